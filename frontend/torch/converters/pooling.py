"""Pooling and resampling, with their gradients. The batch axis is optional in PyTorch."""

from collections.abc import Sequence
from typing import Any

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.torch.converters.common import b, crop, fill
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import along, widen
from cinn_py.graph.composite.windows import adaptive_windows, max_with_positions
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import size_of
from cinn_py.ops.antialiasing import resize_antialiased
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.windows import window_axes


def _spatial_rank(op: AtenCall) -> int:
    """The number of spatial axes, which is the digit in the op's name."""
    return next(int(letter) for letter in op.name if letter.isdigit())


def _channels_last(op: AtenCall, x: Value) -> Value:
    return b.channels_last(x if x.rank == _spatial_rank(op) + 2 else b.expand_dims(x, 0))


def _as_result(op: AtenCall, y: Value) -> Value:
    """With `ceil_mode`, PyTorch has no last window that would start beyond the data."""
    y = b.channels_first(y)
    return crop(y, (*y.shape[:2], *op.shape[-_spatial_rank(op) :]))


@converter("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(
    op: AtenCall, x: Value, window: Any, strides: Any, paddings: Any, dilations: Any, ceil: bool
) -> list[Value]:
    arguments = (_channels_last(op, x), window, strides or window, paddings, ceil, dilations)
    return [_as_result(op, b.max_pool(*arguments)), _as_result(op, b.max_pool_positions(*arguments))]


@converter("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(op: AtenCall, x: Value, size: Sequence[ir.Extent]) -> tuple[Value, Value]:
    windows = {axis: adaptive_windows(x.shape[axis], n) for axis, n in enumerate(size, x.rank - _spatial_rank(op))}
    return max_with_positions(x, windows, "int64")


@converter("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
@converter("adaptive_max_pool2d_backward", "adaptive_max_pool3d_backward")
def max_pool_backward(op: AtenCall, dy: Value, x: Value, *settings: Any) -> Value:
    def planes(y: Value) -> Value:
        return b.reshape(y, [size_of(y.shape[: -_spatial_rank(op)]), size_of(y.shape[-_spatial_rank(op) :])])

    dy = planes(widen(dy))
    return b.scatter(fill(planes(x).shape, 0, dy.dtype), planes(settings[-1]), dy, 1, "add")


def _over_divisor(x: Value, geometry: Sequence[Any], divisor: int) -> Value:
    """The factor that turns the mean of each window, padding left out, into its sum over `divisor`."""
    window, strides, paddings, ceil = geometry
    factor = b.full((), 1 / divisor, x.dtype)
    for axis, sweep in enumerate(window_axes(x.shape, window, strides, [(p, p) for p in paddings], [1]), 1):
        starts = b.arange(0, sweep.count(ceil)) * sweep.stride - sweep.before
        counts = b.minimum(starts + sweep.size, sweep.extent) - b.maximum(starts, 0)
        factor *= along(b.cast(counts, x.dtype), axis, x.rank)
    return factor


def _integer_means(x: Value, geometry: Sequence[Any], counts_padding: bool, divisor: int) -> Value:
    """Average-pool integers, rounding towards zero, since our `avg_pool` takes only floats."""
    window, strides, paddings, ceil = geometry
    sweeps, spatial = window_axes(x.shape, window, strides, [(p, p) for p in paddings], [1]), range(1, x.rank - 1)

    def sums(y: Value, padding: int) -> Value:
        y = b.pad(y, spatial, [(s.before, s.after) for s in sweeps], "constant", padding)
        windows = b.unfold(y, window, strides, [(0, (s.stride - 1) * ceil) for s in sweeps])
        return b.reduce_sum(windows, range(x.rank - 1, windows.rank - 1))

    return sums(x, 0) / (divisor or sums(fill([1, *x.shape[1:-1], 1], 1, x.dtype), int(counts_padding)))


@converter("avg_pool1d", "avg_pool2d", "avg_pool3d")
def avg_pool(
    op: AtenCall, x: Value, window: Any, strides: Any, paddings: Any, ceil: bool, counts_padding: bool, divisor: int = 0
) -> Value:
    x, geometry = _channels_last(op, widen(x)), (window, strides or window, paddings, ceil)
    if x.dtype not in dtypes.FLOATS:
        return _as_result(op, _integer_means(x, geometry, counts_padding, divisor))
    means = b.avg_pool(x, *geometry, counts_padding and not divisor)
    return _as_result(op, means * _over_divisor(x, geometry, divisor) if divisor else means)


@converter("avg_pool2d_backward", "avg_pool3d_backward")
def avg_pool_backward(
    op: AtenCall, dy: Value, x: Value, window: Any, strides: Any, paddings: Any, *settings: Any
) -> Value:
    ceil, counts_padding, divisor = settings
    x, dy = _channels_last(op, widen(x)), _channels_last(op, widen(dy))
    geometry = (window, strides or window, paddings, ceil)
    lacks = [(0, n - m) for n, m in zip(b.avg_pool(x, *geometry).shape, dy.shape, strict=True)]
    dy = b.pad(dy, range(dy.rank), lacks) if ceil else dy
    dy = dy * _over_divisor(x, geometry, divisor) if divisor else dy
    return b.channels_first(b.pool_gradient(x, dy, "avg", *geometry, counts_padding and not divisor))


@converter("adaptive_avg_pool1d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_avg_pool(op: AtenCall, x: Value, size: Sequence[ir.Extent]) -> Value:
    if 0 in op.shape:
        return fill(op.shape, 0, op.dtype)
    if all(map(is_one, size)):
        return b.reduce_mean(x, range(-_spatial_rank(op), 0), True)
    return b.channels_first(b.adaptive_avg_pool(_channels_last(op, x), size))


@converter("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def adaptive_avg_pool_backward(op: AtenCall, dy: Value, x: Value) -> Value:
    return b.channels_first(b.adaptive_pool_gradient(_channels_last(op, x), _channels_last(op, dy), "avg"))


@converter("upsample_nearest2d.vec")
def upsample_nearest(op: AtenCall, x: Value, _size: Any, factors: Sequence[float] | None) -> Value:
    for axis, factor in zip((2, 3), factors or (None, None), strict=True):
        is_special = op.shape[axis] in (x.shape[axis], 2 * x.shape[axis])  # PyTorch then ignores the factor
        step = None if is_special or not factor else 1 / factor
        x = b.resize(x, axis, op.shape[axis], "nearest", "origin", step, "floor")
    return x


@converter("upsample_bilinear2d.vec")
def upsample_bilinear(
    op: AtenCall, x: Value, _size: Any, aligns_corners: bool, factors: Sequence[float] | None
) -> Value:
    x, align = widen(x), "corners" if aligns_corners else "half_pixel"
    for axis, factor in zip((2, 3), factors or (None, None), strict=True):
        if op.shape[axis] != x.shape[axis]:
            x = b.resize(
                x, axis, op.shape[axis], "linear", align, 1 / factor if factor and not aligns_corners else None
            )
    return x


@converter("_upsample_bilinear2d_aa.default", "_upsample_bicubic2d_aa.default")
def resize_with_antialiasing(op: AtenCall, x: Value, _size: Any, aligns_corners: bool, *factors: float | None) -> Value:
    if x.dtype not in dtypes.FLOATS:
        raise UnsupportedError("it is implemented for floats only")
    mode = "linear" if "linear" in op.name else "cubic"
    for axis, factor in zip((2, 3), factors, strict=True):
        if op.shape[axis] != x.shape[axis]:
            step = 1 / factor if factor and not aligns_corners else None
            x = apply(resize_antialiased, widen(x), axis, op.shape[axis], mode, aligns_corners, step)
    return x


@converter("grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(_: AtenCall, x: Value, grid: Value, mode: int, padding: int, aligns_corners: bool) -> Value:
    settings = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding], aligns_corners
    return b.channels_first(b.grid_sample(b.channels_last(x), grid, *settings))
