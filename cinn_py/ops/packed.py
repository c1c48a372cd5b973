"""Matrix products and convolutions whose right operand is laid out for a register tile.

It is cut into panels of columns, so that a tile reads it from start to end. Packing is an op of its
own: for weights, constant folding removes it. Each product is a stage of its own, rounded up to whole
vectors, which a strategy computes tile by tile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Tensor
from cinn_py.ir.shapes import as_extent, ceil_div, ravel, size_of, unravel
from cinn_py.ops.broadcasting import broadcast_position, broadcast_shapes
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Ints, Numbers, Paddings, Shape, Size
from cinn_py.ops.reducing import LONGEST_PLAIN_SUM, accurate_sum
from cinn_py.ops.windows import sweeps_of, taps_of, under_window

_LONGEST_PLAIN_PRODUCT = 4096
_LONGEST_PLAIN_WINDOW = 2**15
_SPARE_PIXELS = 7
"""Past the end of a row of free length, so that its last register tile can be computed whole."""


@op(internal=True)
def pack_matrix(y: Numbers, width: int) -> Tensor:
    """[*batch, k, n] as [*batch, panels, k, width], padded with zeros."""
    *batch, depth, columns = y.shape

    def element(*at: Expr) -> Expr:
        column = at[-3] * width + at[-1]
        return ir.select(column < columns, y[(*at[:-3], at[-2], column)], 0)

    return ir.compute((*batch, ceil_div(columns, width), depth, width), element, "packed")


@op(internal=True)
def packed_matmul(x: Numbers, panels: Numbers, columns: Size, lanes: int) -> Tensor:
    """`x @ y`, given `pack_matrix(y)`. If `y` has no batch axes, those of `x` are just more rows."""
    *right_batch, _, _, width = panels.shape
    batch = broadcast_shapes(x.shape[:-2], tuple(right_batch)) if right_batch else ()
    rows = x.shape[-2:-1] if right_batch else x.shape[:-1]

    def element(*at: Expr) -> Expr:
        outer, row, column = at[:-2], at[-2], at[-1]
        left = (*broadcast_position(x.shape[: -1 - len(rows)], outer), *unravel(row, rows))
        right = (*broadcast_position(tuple(right_batch), outer), column // width)
        return _dot(x.shape[-1], lambda k: x[(*left, k)] * panels[(*right, k, column % width)])

    product = ir.compute((*batch, size_of(rows), _rounded_up(columns, lanes)), element, "product")
    return ir.compute(
        (*batch, *rows, columns),
        lambda *at: product[(*at[: len(batch)], ravel(at[len(batch) : -1], rows), at[-1])],
        "matmul",
    )


def _dot(depth: Extent, term: Callable[[Expr], Expr]) -> Expr:
    """A long float32 sum is made of short ones, which are added up in float64."""
    k = ir.reduce_axis(depth, "k")
    if term(k).dtype != "float32" or (isinstance(depth, int) and depth <= _LONGEST_PLAIN_PRODUCT):
        return ir.sum(term(k), k)
    chunk, step = ir.reduce_axis(ceil_div(depth, LONGEST_PLAIN_SUM), "chunk"), ir.reduce_axis(LONGEST_PLAIN_SUM, "k")
    position = chunk * LONGEST_PLAIN_SUM + step
    return ir.sum(ir.sum(term(position), step, position < depth).astype("float64"), chunk).astype("float32")


def _rounded_up(extent: Extent, multiple: int) -> Extent:
    return as_extent(ceil_div(extent, multiple) * multiple)


@op(internal=True)
def pack_filters(w: Numbers, groups: int, width: int) -> Tensor:
    """[*window, inputs, outputs] as [groups, panels, *window, inputs, width], padded with zeros."""
    per_group = as_extent(w.shape[-1] // groups)

    def element(group: Expr, panel: Expr, *at: Expr) -> Expr:
        output = panel * width + at[-1]
        return ir.select(output < per_group, w[(*at[:-1], group * per_group + output)], 0)

    return ir.compute((groups, ceil_div(per_group, width), *w.shape[:-1], width), element, "packed")


@op(internal=True)
def packed_conv(
    x: Numbers, panels: Numbers, outputs: int, lanes: int, strides: Ints, paddings: Paddings, dilations: Ints
) -> Tensor:
    """`conv`, given `pack_filters(w)`."""
    groups, _, *window, inputs, width = panels.shape
    per_group = as_extent(outputs // groups)
    sweeps = sweeps_of(x.shape, window, strides, paddings, dilations)
    taps, c = taps_of(sweeps), ir.reduce_axis(inputs, "c")
    pixels = (x.shape[0], *(sweep.count() for sweep in sweeps))

    def element(*at: Expr) -> Expr:
        *pixel, group, output = at
        value, inside = under_window(x, sweeps, pixel, taps, group * inputs + c)
        return _window_sum(value * panels[(group, output // width, *taps, c, output % width)], [*taps, c], inside)

    product = ir.compute((*pixels, groups, _rounded_up(per_group, lanes)), element, "product")
    return ir.compute(
        (*pixels, outputs), lambda *at: product[(*at[:-1], at[-1] // per_group, at[-1] % per_group)], "conv"
    )


@op(internal=True)
def depthwise_conv(x: Numbers, w: Numbers, strides: Ints, paddings: Paddings, dilations: Ints) -> Tensor:
    """`conv` with one group per channel. The filters are [*window, 1, channels], which needs no packing."""
    sweeps = sweeps_of(x.shape, w.shape[:-2], strides, paddings, dilations)
    taps, across = taps_of(sweeps), sweeps[-1]
    shape = (x.shape[0], *(sweep.count() for sweep in sweeps), x.shape[-1])

    def element(*at: Expr) -> Expr:
        value, inside = under_window(x, sweeps, at[:-1], taps, at[-1])
        if not isinstance(across.extent, int):
            # Where a row ends is known only at run time. Reading zeros there needs no branch for each tap.
            value = ir.select(across.holds(across.source(at[-2], taps[-1])), value, 0)
            inside = ir.all_of(
                sweep.holds(sweep.source(i, tap)) for sweep, i, tap in zip(sweeps[:-1], at[1:], taps, strict=False)
            )
        return _window_sum(value * w[(*taps, 0, at[-1])], taps, inside)

    if isinstance(across.extent, int):
        return ir.compute(shape, element, "depthwise")
    sums = ir.compute((*shape[:-2], shape[-2] + _SPARE_PIXELS, shape[-1]), element, "depthwise")
    return ir.compute(shape, lambda *at: sums[at], "pixels")


def _window_sum(term: Expr, axes: Sequence[ir.Var], inside: Expr) -> Expr:
    count = size_of(axis.extent for axis in axes if axis.extent is not None)
    is_short = isinstance(count, int) and count <= _LONGEST_PLAIN_WINDOW
    return ir.sum(term, axes, inside) if is_short else accurate_sum(term, axes, inside)


@op(internal=True)
def interleave(x: Tensor, steps: Ints, groups: int, starts: Ints, extents: Shape) -> Tensor:
    """Channels of [group, *phases, channel] become `steps` times as many pixels, of which `extents` are kept."""
    per_group = as_extent(x.shape[-1] // (groups * size_of(steps)))

    def element(batch: Expr, *at: Expr) -> Expr:
        pixel = [i + start for i, start in zip(at[:-1], starts, strict=True)]
        phases = [i % step for i, step in zip(pixel, steps, strict=True)]
        channel = ravel([at[-1] // per_group, *phases, at[-1] % per_group], [groups, *steps, per_group])
        return x[(batch, *(i // step for i, step in zip(pixel, steps, strict=True)), channel)]

    return ir.compute((x.shape[0], *extents, groups * per_group), element, "interleave")
