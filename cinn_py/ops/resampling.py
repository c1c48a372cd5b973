"""Reading a tensor between its elements. Element `i` of an axis lies at position `i`."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import Literal

from cinn_py import ir
from cinn_py.errors import ArgumentError, DTypeError
from cinn_py.ir import Expr, Extent, Tensor, dtypes
from cinn_py.ir.shapes import as_extent, replaced
from cinn_py.ops.broadcasting import agree, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, Floats, Size

Interpolation = Literal["nearest", "linear", "cubic"]

_CUBIC_SLOPE = -0.75
"""The slope of the cubic kernel one element from its centre, as in Paddle, PyTorch and OpenCV."""


@op(axiswise=True)
def resize(
    x: Tensor,
    axis: Axis,
    size: Size,
    mode: Interpolation = "nearest",
    align: Literal["half_pixel", "corners", "origin"] = "half_pixel",
    step: float | None = None,
    rounding: Literal["half_up", "floor"] = "half_up",
    copies: Size = 0,
    single_has_step: bool = True,
) -> Tensor:
    """Resample `axis` from its `n` elements to `size`. Beyond its ends, the end elements repeat.

    Output `i` reads position `(i + 0.5) * step - 0.5` with `half_pixel`, and otherwise `i * step`. `step` is by default
    exactly `n / size`, or `(n - 1) / (size - 1)` with `corners`. `rounding` takes a position to its `nearest` element.
    Without `single_has_step`, `step` is 0 when `size` is 1. When `copies` is not 0, output `i` reads position `i`.
    """
    extent, real = x.shape[axis], dtypes.widened(x.dtype) if mode != "nearest" else "float32"
    if real not in dtypes.FLOATS:
        raise DTypeError(f"{mode} interpolation needs floats, not {x.dtype}; cast it")
    if step is not None and not 0 <= step < math.inf:
        raise ArgumentError(f"`step` must be finite and 0 or more, not {step}")
    ir.require((extent > 0) | (size == 0), f"axis {axis} of {list(x.shape)} is empty, so there is nothing to resample")
    ratio = _exact_step(extent, size, align, step)
    halves_before = int(align == "half_pixel")
    halves_after = int(mode == "nearest" and rounding == "half_up") - halves_before

    def whole_and_fraction(i: Expr) -> tuple[Expr, Expr]:
        if ratio is None:
            position = (i.astype(real) + halves_before / 2) * (step or 0.0) + halves_after / 2
            return ir.floor(ir.minimum(position, extent)).astype(ir.INDEX), position - ir.floor(position)
        above, below = (2 * i + halves_before) * ratio[0] + halves_after * ratio[1], 2 * ratio[1]
        return above // below, (above % below).astype(real) / below

    def element(*at: Expr) -> Expr:
        whole, fraction = whole_and_fraction(at[axis])
        if not single_has_step:
            whole = ir.select(size == 1, halves_after // 2, whole)
            fraction = ir.select(size == 1, halves_after % 2 / 2, fraction)
        whole, fraction = ir.select(copies != 0, at[axis], whole), ir.select(copies != 0, 0, fraction)

        def neighbour(offset: int) -> Expr:
            return x[replaced(at, axis, ir.clamp(whole + offset, 0, extent - 1))]

        if mode == "nearest":
            return neighbour(0)
        weights = _weights(mode, fraction).items()
        return _total(widen(neighbour(offset)) * weight for offset, weight in weights).astype(x.dtype)

    return ir.compute(replaced(x.shape, axis, size), element, "resize")


def _exact_step(extent: Extent, size: Extent, align: str, step: float | None) -> tuple[Extent, Extent] | None:
    """The step as a fraction in its lowest terms, which makes enlarging by a whole factor read `i // factor`."""
    if step is not None:
        factor = round(1 / step) if step > 2**-20 else 0
        return (1, factor) if math.isclose(factor * step, 1, rel_tol=1e-7) else None
    above, below = (as_extent(extent - 1), as_extent(size - 1)) if align == "corners" else (extent, size)
    if isinstance(below, int) and below < 1:
        return 0, 1
    if isinstance(above, int) and isinstance(below, int):
        return above // math.gcd(above, below), below // math.gcd(above, below)
    if above != 0 and below % above == 0 and isinstance(times := as_extent(below // above), int):
        return 1, times
    return above, as_extent(ir.maximum(below, 1))


def _weights(mode: str, fraction: Expr) -> dict[int, Expr]:
    """The weight of each neighbour, by its offset from the element that a position lies `fraction` past."""
    if mode == "linear":
        return {0: 1 - fraction, 1: fraction}

    def near(distance: Expr) -> Expr:
        return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1

    def far(excess: Expr) -> Expr:
        return _CUBIC_SLOPE * excess * (1 - excess) * (1 - excess)

    return {-1: far(fraction), 0: near(fraction), 1: near(1 - fraction), 2: far(1 - fraction)}


def _total(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)


@op
def grid_sample(
    x: Floats,
    grid: Floats,
    mode: Interpolation = "linear",
    padding: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
    rounding: Literal["half_even", "half_away"] = "half_even",
) -> Tensor:
    """Read [batch, *spatial, channels] at the points of [batch, *points, coordinates]: [batch, *points, channels].

    Coordinates come last spatial axis first, as in (x, y). -1 and 1 are the outer edges of the end elements, or with
    `align_corners` their centres. `padding` says what lies beyond. `rounding` serves `nearest`.
    """
    dtype, spatial = same_dtype(x, grid), x.shape[1:-1]
    message = f"the grid {list(grid.shape)} needs the batch of {list(x.shape)}, and a coordinate for each spatial axis"
    ir.require(x.rank > 2 and grid.rank > 1 and grid.shape[-1] == len(spatial), message)
    ir.require(ir.all_of(extent > 0 for extent in spatial), f"{list(x.shape)} has an empty spatial axis")

    def padded(position: Expr, last: Expr) -> Expr:
        if padding == "reflection":
            margin = 0.0 if align_corners else 0.5
            span = ir.maximum(last + 2 * margin, 1)
            period, from_edge = 2 * span, position + margin
            position = abs(from_edge - ir.rint(from_edge / period) * period) - margin
        return position if padding == "zeros" else ir.clamp(position, 0, last)

    def taps(coordinate: Expr, extent: Extent) -> list[tuple[Expr, Expr, Expr]]:
        """For each neighbour along one axis: an index that is safe to read, whether it is inside, and its weight."""
        last = ir.cast(extent - 1, coordinate.dtype)
        position = (coordinate + 1) / 2 * last if align_corners else ((coordinate + 1) * (last + 1) - 1) / 2
        if mode == "nearest":
            position = padded(position, last)
            is_moved = (abs(position - ir.trunc(position)) == 0.5) & (rounding == "half_away")
            nearest = ir.select(is_moved, position + ir.copysign(0.5, position), ir.rint(position))
            weighted = [(nearest, ir.const(1, last.dtype))]
        else:
            position = padded(position, last) if mode == "linear" else position
            whole = ir.floor(position)
            weighted = [(whole + offset, weight) for offset, weight in _weights(mode, position - whole).items()]
        if mode == "cubic":  # its taps reach past the ends even from a position inside
            weighted = [(padded(place, last), weight) for place, weight in weighted]
        return [(ir.clamp(at.astype(ir.INDEX), 0, extent - 1), (at >= 0) & (at <= last), w) for at, w in weighted]

    def element(*at: Expr) -> Expr:
        per_axis = [taps(widen(grid[(*at[:-1], len(spatial) - 1 - axis)]), n) for axis, n in enumerate(spatial)]
        terms = []
        for corner in itertools.product(*per_axis):
            indices, inside, weights = zip(*corner, strict=True)
            weighted = widen(x[(at[0], *indices, at[-1])]) * functools.reduce(operator.mul, weights)
            terms.append(ir.select(ir.all_of(inside), weighted, 0))
        return _total(terms).astype(dtype)

    return ir.compute((agree(x.shape[0], grid.shape[0], message), *grid.shape[1:-1], x.shape[-1]), element, "sample")
