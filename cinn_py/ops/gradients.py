"""Gradients of convolution and pooling, channels-last. The gradient of a convolution's data is `conv_transpose`."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from cinn_py import ir
from cinn_py.errors import ShapeError
from cinn_py.ir import Expr, Extent, Tensor
from cinn_py.ir.shapes import as_extent, ceil_div, ravel, size_of
from cinn_py.ops.broadcasting import agree, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Ints, Paddings, Shape
from cinn_py.ops.reducing import accurate_sum, position_dtype
from cinn_py.ops.windows import WindowAxis, under_window, window_axes
from cinn_py.support.immutable import immutable


def _require_result_shape(dy: Tensor, shape: ir.Shape) -> None:
    message = f"the gradient {list(dy.shape)} must have the shape of the result, {list(shape)}"
    ir.require(dy.rank == len(shape), message)
    for given, expected in zip(dy.shape, shape, strict=True):
        agree(given, expected, message)


@op
def conv_filter_gradient(
    x: Floats,
    dy: Floats,
    window: Shape,
    strides: Ints = (1,),
    paddings: Paddings = ((0, 0),),
    dilations: Ints = (1,),
    groups: int = 1,
) -> Tensor:
    """The gradient of the filters of `conv`, given `dy`, that of its result."""
    dtype, axes = same_dtype(x, dy), window_axes(x.shape, window, strides, paddings, dilations)
    _require_result_shape(dy, (x.shape[0], *(axis.count() for axis in axes), *dy.shape[-1:]))
    inputs, outputs = x.shape[-1], dy.shape[-1]
    if groups < 1 or not all(isinstance(channels, int) and channels % groups == 0 for channels in (inputs, outputs)):
        raise ShapeError(f"{inputs} input and {outputs} output channels do not make {groups} equal groups")
    positions = [ir.reduce_axis(extent, "position") for extent in dy.shape[:-1]]

    def element(*at: Expr) -> Expr:
        *taps, c, o = at
        group = o // ir.maximum(outputs // groups, 1)
        value, inside = under_window(x, axes, positions, taps, group * (inputs // groups) + c)
        return accurate_sum(widen(value) * widen(dy[(*positions, o)]), positions, inside).astype(dtype)

    return ir.compute((*(axis.size for axis in axes), inputs // groups, outputs), element, "filter_gradient")


@immutable
class _Windows:
    """The windows of a pool along one axis. They may reach into the padding."""

    start: Callable[[Expr], Expr]
    end: Callable[[Expr], Expr]
    counted: Callable[[Expr], Expr]
    """How many elements the mean of a window divides by."""
    last_over: Callable[[Expr], Expr]
    """The last window that starts at or before a position."""
    longest: Extent
    most_over_one: Extent


@op
def pool_gradient(
    x: Floats,
    dy: Floats,
    kind: Literal["max", "avg"],
    window: Shape,
    strides: Ints,
    paddings: Paddings = ((0, 0),),
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """The gradient of `x` under `max_pool` or `avg_pool`. That of a maximum goes to the first largest element."""
    axes = window_axes(x.shape, window, strides, paddings, (1,))
    _require_result_shape(dy, (x.shape[0], *(axis.count(ceil_mode) for axis in axes), x.shape[-1]))

    def windows(axis: WindowAxis) -> _Windows:
        return _Windows(
            start=lambda i: axis.source(i, 0),
            end=lambda i: axis.source(i, axis.size),
            counted=lambda i: axis.counted(i, count_padding),
            last_over=lambda position: (position + axis.before) // axis.stride,
            longest=axis.size,
            most_over_one=ceil_div(axis.size, axis.stride),
        )

    return _spread(x, dy, kind, [*map(windows, axes)])


@op
def adaptive_pool_gradient(x: Floats, dy: Floats, kind: Literal["max", "avg"]) -> Tensor:
    """The gradient of `x` under the `adaptive_max_pool` or `adaptive_avg_pool` whose result has the shape of `dy`."""
    ir.require(x.rank == dy.rank > 2, "the data and the gradient need the same rank, 3 or more")
    _require_result_shape(dy, (x.shape[0], *dy.shape[1:-1], x.shape[-1]))

    def windows(n: Extent, m: Extent) -> _Windows:
        ir.require((n > 0) & (m > 0), "an adaptive pool cannot have an empty spatial axis")
        return _Windows(
            start=lambda i: i * n // m,
            end=lambda i: ((i + 1) * n + m - 1) // m,
            counted=lambda i: ((i + 1) * n + m - 1) // m - i * n // m,
            last_over=lambda position: ((position + 1) * m - 1) // n,
            longest=as_extent(n // m + 2),
            most_over_one=as_extent(m // n + 2),
        )

    return _spread(x, dy, kind, [*map(windows, x.shape[1:-1], dy.shape[1:-1])])


def _spread(x: Tensor, dy: Tensor, kind: str, axes: Sequence[_Windows]) -> Tensor:
    """Spreads a pool's gradient by gathering from the windows over each element, so that threads cannot race."""
    dtype, winners = same_dtype(x, dy), _winners(x, dy.shape, axes) if kind == "max" else None
    steps_back = [ir.reduce_axis(axis.most_over_one, "back") for axis in axes]

    def element(*at: Expr) -> Expr:
        batch, *position, channel = at
        window = [axis.last_over(p) - back for axis, p, back in zip(axes, position, steps_back, strict=True)]
        columns = zip(axes, window, dy.shape[1:-1], position, strict=True)
        covers = ir.all_of((i >= 0) & (i < count) & (p < axis.end(i)) for axis, i, count, p in columns)
        gradient = widen(dy[(batch, *window, channel)])
        if winners is None:
            share = gradient / math.prod(axis.counted(i) for axis, i in zip(axes, window, strict=True))
        else:
            own = ravel(position, x.shape[1:-1]).astype(winners.dtype)
            share = ir.select(winners[(batch, *window, channel)] == own, gradient, 0)
        return accurate_sum(share, steps_back, covers).astype(dtype)

    return ir.compute(x.shape, element, "pool_gradient")


def _winners(x: Tensor, shape: ir.Shape, axes: Sequence[_Windows]) -> Tensor:
    """For each window, the flat spatial position of its first largest element."""
    spatial = x.shape[1:-1]
    taps, counter = [ir.reduce_axis(axis.longest, "tap") for axis in axes], position_dtype(size_of(spatial), "int64")

    def element(*at: Expr) -> Expr:
        batch, *window, channel = at
        source = [axis.start(i) + tap for axis, i, tap in zip(axes, window, taps, strict=True)]
        columns = zip(axes, window, spatial, source, strict=True)
        inside = ir.all_of((p >= 0) & (p < extent) & (p < axis.end(i)) for axis, i, extent, p in columns)
        value = widen(x[(batch, *source, channel)])
        return ir.first_max(value, ravel(source, spatial).astype(counter), taps, inside).position

    return ir.compute(shape, element, "winners")
