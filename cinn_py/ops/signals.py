"""The parts of signal processing that `graph/composite/fft.py` cannot make from other ops."""

import math
from collections.abc import Callable

from cinn_py import ir
from cinn_py.ir import Expr, Mode, Tensor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import agree, same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Numbers

_Number = tuple[Expr, Expr]
"""The real and the imaginary part."""
_MOST_LANES = 8
"""This many rows at most are transformed together, one in each vector lane."""


@op(hidden=True)
def overlap_add(frames: Numbers, hop: int) -> Tensor:
    """The sum of [..., frames, length], each placed `hop` after the one before, as [..., blocks, hop]."""
    ir.require(frames.rank >= 2 and hop > 0, "it takes frames of rank 2 or more, and a hop of at least 1")
    *batch, count, length = frames.shape
    overlap = ceil_div(length, hop)

    def element(*at: Expr) -> Expr:
        back = ir.reduce_axis(overlap)
        frame, offset = at[-2] - back, back * hop + at[-1]
        return ir.sum(frames[(*at[:-2], frame, offset)], back, (frame >= 0) & (frame < count) & (offset < length))

    return ir.compute((*batch, ir.maximum(count + overlap - 1, 0), hop), element, "overlap_add")


@op(hidden=True)
def fourier_rows(real: Floats, imaginary: Floats) -> list[Tensor]:
    """The Fourier transform of each row of a matrix, for a symbolic length.

    Bluestein's identity makes it a circular convolution with a chirp, whose length is a power of two. That takes a
    transform that leaves its result in bit-reversed order and an inverse that starts from it, so nothing is permuted.
    """
    dtype, message = same_dtype(real, imaginary), "the two parts must be matrices of one shape"
    ir.require(real.rank == imaginary.rank == 2, message)
    rows, n = (agree(a, b, message) for a, b in zip(real.shape, imaginary.shape, strict=True))
    room, lanes = 4 * n, max(min(ir.estimate(rows), _MOST_LANES), 1)
    levels = _bit_length(ir.maximum(2 * n - 2, 1))

    def root(k: Expr) -> Expr:
        """Entry `h + j`, for a power of two `h > j`, is the angle `-π j / h`."""
        half = _two_to(_bit_length(ir.maximum(k, 1)) - 1)
        return (k.astype("float64") / half.astype("float64") - 1) * -math.pi

    def chirp_angle(k: Expr) -> Expr:
        """`-π k² / n`, reduced in integers, which keeps it exact."""
        turns = k.astype("int64") * k.astype("int64") % ir.cast(2 * n, "int64")
        return turns.astype("float64") * -math.pi / ir.cast(n, "float64")

    roots, chirp = _unit_numbers(room, root, dtype), _unit_numbers(n, chirp_angle, dtype)
    response = ir.buffer((room, 2, 1), dtype, "response")
    with ir.stage([ir.minimum(n, 1)], [0], "response"):
        length = ir.let(ir.minimum(_two_to(levels), room), "length")
        with ir.loop(0, length) as k:
            distance = ir.clamp(ir.minimum(k, length - k), 0, n - 1)
            response[k, 0, 0] = chirp[distance, 0] / length.astype(dtype)
            response[k, 1, 0] = -chirp[distance, 1] / length.astype(dtype)
        _butterflies(response, roots, levels, is_inverse=False)

    results = [ir.buffer((rows, n), dtype, name) for name in ("real", "imaginary")]
    with ir.stage([ceil_div(rows, lanes) * ir.minimum(n, 1)], name="fourier") as (group,):
        length, work = ir.let(ir.minimum(_two_to(levels), room), "length"), ir.local((room, 2, lanes), dtype, "work")
        with ir.loop(0, n) as k, ir.loop(0, lanes, Mode.VECTOR) as lane:
            row = ir.minimum(group * lanes + lane, rows - 1)
            _put(work, k, lane, _times((real[row, k], imaginary[row, k]), (chirp[k, 0], chirp[k, 1])))
        with ir.loop(n, length) as k, ir.loop(0, lanes, Mode.VECTOR) as lane:
            work[k, 0, lane] = work[k, 1, lane] = 0
        _butterflies(work, roots, levels, is_inverse=False)
        with ir.loop(0, length) as k, ir.loop(0, lanes, Mode.VECTOR) as lane:
            _put(work, k, lane, _times(_get(work, k, lane), _get(response, k, 0)))
        _butterflies(work, roots, levels, is_inverse=True)
        with ir.loop(0, ir.minimum(rows - group * lanes, lanes)) as lane, ir.loop(0, n, Mode.VECTOR) as k:
            for result, part in zip(results, _times(_get(work, k, lane), (chirp[k, 0], chirp[k, 1])), strict=True):
                result[group * lanes + lane, k] = part
    return results


def _butterflies(work: Tensor, roots: Tensor, levels: Expr, *, is_inverse: bool) -> None:
    """A radix-2 transform, in place, of the first `2 ** levels` entries of [entries, 2, lanes]."""
    with ir.loop(0, levels) as step:
        level = step if is_inverse else levels - 1 - step
        half, blocks = ir.let(_two_to(level), "half"), ir.let(_two_to(levels - 1 - level), "blocks")
        with ir.loop(0, blocks) as block, ir.loop(0, half) as j, ir.loop(0, work.shape[2], Mode.VECTOR) as lane:
            low = block * half * 2 + j
            a, b = _get(work, low, lane), _get(work, low + half, lane)
            twiddle = roots[half + j, 0], roots[half + j, 1]
            b = _times(b, (twiddle[0], -twiddle[1])) if is_inverse else b
            difference = a[0] - b[0], a[1] - b[1]
            _put(work, low, lane, (a[0] + b[0], a[1] + b[1]))
            _put(work, low + half, lane, difference if is_inverse else _times(difference, twiddle))


def _unit_numbers(count: ir.Extent, angle: Callable[[Expr], Expr], dtype: str) -> Tensor:
    table = ir.buffer((count, 2), dtype, "unit_numbers")
    with ir.stage([count], name="unit_numbers") as (k,):
        radians = ir.let(angle(k), "angle")
        table[k, 0], table[k, 1] = ir.cos(radians).astype(dtype), ir.sin(radians).astype(dtype)
    return table


def _get(work: Tensor, k: Expr, lane: ir.Extent) -> _Number:
    return ir.let(work[k, 0, lane]), ir.let(work[k, 1, lane])


def _put(work: Tensor, k: Expr, lane: Expr, number: _Number) -> None:
    work[k, 0, lane], work[k, 1, lane] = number


def _times(a: _Number, b: _Number) -> _Number:
    return ir.fma(a[0], b[0], -(a[1] * b[1])), ir.fma(a[0], b[1], a[1] * b[0])


def _bit_length(n: ir.Extent) -> Expr:
    return (64 - ir.clz(ir.cast(n, "int64"))).astype(ir.INDEX)


def _two_to(power: Expr) -> Expr:
    return (ir.const(1, "int64") << power.astype("int64")).astype(ir.INDEX)
