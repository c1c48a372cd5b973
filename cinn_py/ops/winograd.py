"""Convolution by Winograd's method F(m, r), which makes m outputs of r taps from m + r - 1 products on each axis.

Tiles of the input and the filters are transformed, multiplied as one matrix per point of a tile, and transformed back.
Each transform evaluates or interpolates a polynomial at 0, at pairs of opposite points, and at infinity.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.ir import Expr, Tensor
from cinn_py.ir.shapes import as_extent, ceil_div, ravel, size_of, unravel
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Ints, Paddings, Shape
from cinn_py.ops.windows import sweeps_of, under_window

POINTS = {1: (), 4: (1.0,), 6: (0.625, 1.5), 8: (0.5625, 1.0, 1.75)}
"""The positive points for each side of an input tile. Those for 6 round several times less than the usual 1 and 2."""


def filter_transform(sides: Sequence[int], window: Sequence[int]) -> NDArray[np.float64]:
    """The matrix that takes the taps of a filter to its factor at each point of a tile."""

    def along_one_axis(side: int, taps: int) -> NDArray[np.float64]:
        points = [0.0, *(sign * point for point in POINTS[side] for sign in (1, -1))] if side > 1 else []
        rows = [p ** np.arange(taps) / math.prod(p - q for q in points if q != p) for p in points]
        return np.array([*rows, np.eye(taps)[-1]])

    return np.kron(*map(along_one_axis, sides, window)).astype(np.float64)


def _transform_input(d: Sequence[Expr]) -> list[Expr]:
    """A point weighs the pixels by the coefficients of the polynomial whose roots are the other finite points."""
    if len(d) == 1:
        return list(d)
    points, pairs = POINTS[len(d)], []
    for p in points:
        others = [q for q in points if q != p]
        even, odd = _weighted(d[2:-1:2], others), _weighted(d[1:-1:2], others)
        pairs += [_plus(even, odd, p), _plus(even, odd, -p)]
    return [_weighted(d[0::2], points), *pairs, _weighted(d[1::2], points)]


def _weighted(d: Sequence[Expr], roots: Sequence[float]) -> Expr:
    """The sum of `d` times the coefficients, lowest first, of the polynomial that is zero at the squares of `roots`."""
    total = d[-1]
    for term, coefficient in zip(d[:-1], np.polynomial.polynomial.polyfromroots(np.square(roots)), strict=False):
        total = _plus(total, term, float(coefficient))
    return total


def _plus(total: Expr, term: Expr, weight: float) -> Expr:
    return total + term if weight == 1 else total - term if weight == -1 else ir.fma(term, weight, total)


def _transform_output(p: Sequence[Expr], count: int) -> list[Expr]:
    """Output i weighs each point by its i-th power. So 0 counts only in the first, and infinity only in the last."""
    totals: list[Expr | None] = [p[0], *[None] * (count - 2), p[-1]][:count]
    for point, plus, minus in zip(POINTS[len(p)], p[1:-1:2], p[2:-1:2], strict=True):
        for i, total in enumerate(totals):
            term, weight = plus - minus if i % 2 else plus + minus, point**i
            if total is None:
                totals[i] = term if weight == 1 else term * weight
            else:
                totals[i] = _plus(total, term, weight)
    return [total for total in totals if total is not None]


@op(internal=True)
def stack_taps(
    x: Floats, extents: Shape, strides: Ints, paddings: Paddings, phases: Ints, chunks: Ints, window: Ints
) -> Tensor:
    """`x` for a convolution with stride 1 and a small `window`, whose other taps have become channels.

    Tap `(chunk * window + k) * stride + phase` is now tap `k`. The result has a chunk and a phase axis for each
    spatial one, just before the channels.
    """
    sweeps = sweeps_of(x.shape, (1,), strides, paddings, (1,))

    def element(*at: Expr) -> Expr:
        taps = [at[3 + 2 * axis] * window[axis] * strides[axis] + at[4 + 2 * axis] for axis in (0, 1)]
        value, inside = under_window(x, sweeps, at[:3], taps, at[-1])
        return ir.select(inside, value, 0)

    return ir.compute((x.shape[0], *extents, chunks[0], phases[0], chunks[1], phases[1], x.shape[-1]), element, "taps")


@op(internal=True)
def winograd_conv(
    x: Floats, panels: Floats, outputs: int, lanes: int, paddings: Paddings, window: Ints, tile: Ints, block: int
) -> Tensor:
    """`conv` with stride 1, given the transformed filters as a packed matrix, with a row per point and input.

    Each `tile` of outputs is made at once. The tiles of all images are numbered in one run, and multiplied `block` at
    a time.
    """
    return _convolved(x, panels, outputs, lanes, paddings, window, tile, block, (1, 1))


@op(internal=True)
def dilated_winograd_conv(
    x: Floats,
    panels: Floats,
    outputs: int,
    lanes: int,
    paddings: Paddings,
    window: Ints,
    tile: Ints,
    block: int,
    dilations: Ints,
) -> Tensor:
    """`winograd_conv` with dilations. The pixels of a tile are as far apart as the taps, so tiles interleave."""
    return _convolved(x, panels, outputs, lanes, paddings, window, tile, block, dilations)


def _convolved(
    x: Tensor,
    panels: Tensor,
    outputs: int,
    lanes: int,
    paddings: Paddings,
    window: Ints,
    tile: Ints,
    block: int,
    dilations: Ints,
) -> Tensor:
    inputs, width = x.shape[-1], panels.shape[-1]
    (tall, wide), (height, side) = tile, [m + taps - 1 for m, taps in zip(tile, window, strict=True)]
    down, across = sweeps_of(x.shape, window, (1,), paddings, dilations)
    dy, dx = dilations
    grid = (x.shape[0], ceil_div(down.count(), tall * dy), dy, ceil_div(across.count(), wide * dx), dx)
    blocks, padded_outputs = ceil_div(size_of(grid), block), as_extent(ceil_div(outputs, lanes) * lanes)

    def down_columns(b: Expr, t: Expr, i: Expr, j: Expr, c: Expr) -> Expr:
        image, tile_row, y, tile_column, z = unravel(ir.minimum(b * block + t, size_of(grid) - 1), grid)
        rows = [down.source(tile_row * tall * dy + y, k) for k in range(height)]
        column = across.source(tile_column * wide * dx + z, j)
        pixels = [ir.select(down.holds(row) & across.holds(column), x[image, row, column, c], 0) for row in rows]
        return ir.choose(i, _transform_input(pixels))

    half_in = ir.compute((blocks, block, height, side, inputs), down_columns, "half_in")
    factors = ir.compute(
        (blocks, height, side, block, inputs),
        lambda b, i, j, t, c: ir.choose(j, _transform_input([half_in[b, t, i, k, c] for k in range(side)])),
        "factors",
    )
    r = ir.reduce_axis(inputs, "c")

    def multiplied(b: Expr, i: Expr, j: Expr, t: Expr, o: Expr) -> Expr:
        return ir.sum(factors[b, i, j, t, r] * panels[o // width, (i * side + j) * inputs + r, o % width], r)

    sums = ir.compute((blocks, height, side, block, padded_outputs), multiplied, "sums")
    products = ir.compute(sums.shape, lambda b, i, j, t, o: sums[b, i, j, t, o], "products")
    half_out = ir.compute(
        (blocks, block, tall, side, padded_outputs),
        lambda b, t, i, j, o: ir.choose(i, _transform_output([products[b, k, j, t, o] for k in range(height)], tall)),
        "half_out",
    )

    def along_rows(image: Expr, row: Expr, column: Expr, o: Expr) -> Expr:
        at = ravel((image, row // (tall * dy), row % dy, column // (wide * dx), column % dx), grid)
        line = [half_out[at // block, at % block, row // dy % tall, k, o] for k in range(side)]
        return ir.choose(column // dx % wide, _transform_output(line, wide))

    return ir.compute((x.shape[0], down.count(), across.count(), outputs), along_rows, "conv")
