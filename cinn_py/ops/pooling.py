"""Pooling over any number of spatial axes, on data of [batch, *spatial, channels]."""

import math
from collections.abc import Callable

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Tensor, Var
from cinn_py.ir.shapes import as_extent, ravel, size_of
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Ints, Numbers, Paddings, Shape
from cinn_py.ops.reducing import accurate_sum, position_dtype
from cinn_py.ops.windows import per_axis, taps_of, under_window, window_axes


@op
def max_pool(
    x: Numbers,
    window: Shape,
    strides: Ints,
    paddings: Paddings = ((0, 0),),
    ceil_mode: bool = False,
    dilations: Ints = (1,),
) -> Tensor:
    """The largest element of each window, padding left out. `ceil_mode` adds a last window that overhangs."""
    axes = window_axes(x.shape, window, strides, paddings, dilations)
    taps = taps_of(axes)

    def element(*at: Expr) -> Expr:
        value, inside = under_window(x, axes, at[:-1], taps, at[-1])
        return ir.max(widen(value), taps, inside).astype(x.dtype)

    return ir.compute((x.shape[0], *(axis.count(ceil_mode) for axis in axes), x.shape[-1]), element, "max_pool")


@op
def max_pool_positions(
    x: Numbers,
    window: Shape,
    strides: Ints,
    paddings: Paddings = ((0, 0),),
    ceil_mode: bool = False,
    dilations: Ints = (1,),
) -> Tensor:
    """Where `max_pool` finds each element, as an int64 position among the flattened spatial axes.

    It is that of the first NaN, or else of the first largest element. A window with nothing but padding gives -1.
    """
    axes, spatial = window_axes(x.shape, window, strides, paddings, dilations), x.shape[1:-1]
    taps, counter = taps_of(axes), position_dtype(size_of(spatial) + 1, "int64")

    def element(*at: Expr) -> Expr:
        value, inside = under_window(x, axes, at[:-1], taps, at[-1])
        place = ravel([axis.source(i, tap) for axis, i, tap in zip(axes, at[1:-1], taps, strict=True)], spatial)
        best = ir.first_max(widen(value), place.astype(counter), taps, inside).position
        return ir.select(best < size_of(spatial), best, -1).astype("int64")

    return ir.compute((x.shape[0], *(axis.count(ceil_mode) for axis in axes), x.shape[-1]), element, "positions")


@op
def avg_pool(
    x: Floats,
    window: Shape,
    strides: Ints,
    paddings: Paddings = ((0, 0),),
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """The mean of each window. Padding counts as zeros with `count_padding`; the overhang of `ceil_mode` never does."""
    axes = window_axes(x.shape, window, strides, paddings, (1,))
    taps = taps_of(axes)

    def element(*at: Expr) -> Expr:
        value, inside = under_window(x, axes, at[:-1], taps, at[-1])
        count = math.prod(axis.counted(i, count_padding) for axis, i in zip(axes, at[1:-1], strict=True))
        return (accurate_sum(value, taps, inside) / count).astype(x.dtype)

    return ir.compute((x.shape[0], *(axis.count(ceil_mode) for axis in axes), x.shape[-1]), element, "avg_pool")


@op
def adaptive_max_pool(x: Numbers, size: Shape) -> Tensor:
    """Pool to the spatial `size`. Window `i` of `m` over `n` elements runs from floor(i·n/m) to ceil((i+1)·n/m)."""
    return _adaptive("adaptive_max_pool", x, size, lambda v, taps, inside, _: ir.max(widen(v), taps, inside))


@op
def adaptive_avg_pool(x: Floats, size: Shape) -> Tensor:
    """The mean of each window of `adaptive_max_pool`."""
    return _adaptive("adaptive_avg_pool", x, size, lambda v, taps, inside, n: accurate_sum(v, taps, inside) / n)


def _adaptive(name: str, x: Tensor, size: ir.Shape, pool: Callable[[Expr, list[Var], Expr, Extent], Expr]) -> Tensor:
    ir.require(x.rank > 2, f"{list(x.shape)} has no spatial axis beside its batch and channels")
    axes = list(zip(x.shape[1:-1], per_axis("size", size, x.rank - 2), strict=True))
    ir.require(ir.all_of((n > 0) & (m > 0) for n, m in axes), "an adaptive pool cannot have an empty spatial axis")
    taps = [ir.reduce_axis(as_extent(n // m if n % m == 0 else n // m + 2), "tap") for n, m in axes]

    def element(*at: Expr) -> Expr:
        starts = [i * n // m for i, (n, m) in zip(at[1:-1], axes, strict=True)]
        lengths = [((i + 1) * n + m - 1) // m - start for i, start, (n, m) in zip(at[1:-1], starts, axes, strict=True)]
        value = x[(at[0], *(start + tap for start, tap in zip(starts, taps, strict=True)), at[-1])]
        inside = ir.all_of(tap < length for tap, length in zip(taps, lengths, strict=True))
        return pool(value, taps, inside, math.prod(lengths)).astype(x.dtype)

    return ir.compute((x.shape[0], *(m for _, m in axes), x.shape[-1]), element, name)
