"""Pooling."""

import math

import numpy as np

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import (
    Padding,
    from_channels_last,
    is_certain,
    to_channels_last,
    window_paddings,
)
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.windows import adaptive_windows, max_with_positions
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import as_extent, size_of
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.requirements import required


@converter("pool2d", "pool3d", into=("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"))
def pool(b: Builder, op: Call) -> Value:
    return _pool(b, op, op.x, op.choice("pooling_type", among={"max": True, "avg": False}))


def _pool(b: Builder, op: Call, x: Value, is_max: bool) -> Value:
    x, window = to_channels_last(b, op, x), op.sizes(1, "ksize", "kernel_size")
    strides, ceil_mode = op.integers("strides"), op.attribute("ceil_mode", default=False)
    paddings, is_exclusive = window_paddings(op, x, window, strides), op.attribute("exclusive", default=True)
    is_adaptive = op.attribute("adaptive", default=False)
    is_global = op.attribute("global_pooling", default=False)
    if not is_adaptive and not is_global:
        x, paddings = _with_room_for_one(x, paddings, window, strides, ceil_mode)

    if is_global or (is_adaptive and all(map(is_one, window))):
        pooled = (b.reduce_max if is_max else b.reduce_mean)(x, range(1, x.rank - 1), keepdims=True)
    elif is_adaptive:
        pooled = (b.adaptive_max_pool if is_max else b.adaptive_avg_pool)(x, window)
    elif is_max:
        pooled = b.max_pool(x, window, strides, paddings, ceil_mode)
        reaches = [ir.maximum(p[0], p[1] + (s - 1) * ceil_mode) for p, s in zip(paddings, strides, strict=True)]
        if any(is_certain(reach >= size) for reach, size in zip(reaches, window, strict=True)):
            pooled = b.maximum(pooled, _lowest(x))
    elif is_exclusive or all(before == after for before, after in paddings):
        pooled = b.avg_pool(x, window, strides, paddings, ceil_mode, count_padding=not is_exclusive)
    else:  # Paddle counts as much padding after an axis as there is before it.
        befores = [before for before, _ in paddings]
        padded = x if all(before == 0 for before in befores) else b.pad(x, range(1, x.rank - 1), befores)
        pooled = b.avg_pool(padded, window, strides, [(0, after - before) for before, after in paddings], ceil_mode)
    return from_channels_last(b, op, pooled)


def _with_room_for_one(
    x: Value, paddings: list[Padding], window: list[ir.Extent], strides: list[int], ceil_mode: bool
) -> tuple[Value, list[Padding]]:
    """Paddle's count of windows rounds towards zero, so a window less than a stride too long still gives one."""
    widened = []
    for extent, (before, after), size, stride in zip(x.shape[1:-1], paddings, window, strides, strict=True):
        least = size - before - after - (stride - 1) * ceil_mode
        if stride > 1 and isinstance(least, int) and least > 1 and not is_certain(extent >= least):
            message = f"a window of {size} does not fit an axis of {extent} and its padding"
            x = apply(required, x, ir.select(extent > max(least - stride, 0), 1, 0), message)
            after = as_extent(after + ir.maximum(extent, least) - extent)
        widened.append((before, after))
    return x, widened


def _lowest(x: Value) -> float:
    """The maximum of a window that lies wholly in the padding."""
    return float(np.finfo(np.float32).min) if x.dtype in dtypes.FLOATS else dtypes.limits(x.dtype)[0]


@converter("lp_pool2d", into="avg_pool")
def lp_pool(b: Builder, op: Call) -> Value:
    op.ignore("pooling_type", "exclusive")
    op.expect("adaptive", False)
    op.expect("global_pooling", False)
    p = op.attribute("norm_type")
    if p == math.inf:
        return _pool(b, op, op.x, is_max=True)
    x, window, strides = to_channels_last(b, op, op.x), op.sizes(1, "kernel_size"), op.integers("strides")
    ceil_mode = op.attribute("ceil_mode", default=False)
    x, paddings = _with_room_for_one(x, window_paddings(op, x, window, strides), window, strides, ceil_mode)
    if ceil_mode:  # As padding, the overhang counts towards the window's size.
        paddings = [(before, after + stride - 1) for (before, after), stride in zip(paddings, strides, strict=True)]
    sums = b.avg_pool(b.power(x, p), window, strides, paddings, count_padding=True) * size_of(window)
    return from_channels_last(b, op, b.power(sums, 1 / p))


@converter(
    "max_pool2d_with_index", "max_pool3d_with_index", into=("max_pool", "adaptive_max_pool"), results=("Out", "Mask")
)
def max_pool_with_index(b: Builder, op: Call) -> tuple[Value, Value]:
    """The index is the row-major position of the maximum within its channel."""
    pooled = _pool(b, op, op.x, is_max=True)
    windows = {axis: _window_sources(b, op, axis, pooled.shape[axis]) for axis in range(2, pooled.rank)}
    _, cells = max_with_positions(op.x, windows, "int32")
    return pooled, b.where(b.less_equal(pooled, _lowest(pooled)), -1, cells)


def _window_sources(b: Builder, op: Call, axis: int, count: ir.Extent) -> Value:
    """A row of positions on `axis` for each window. A window that is cut short repeats its edge."""
    extent, windows = op.x.shape[axis], b.reshape(b.arange(0, count), [count, 1])
    if op.attribute("adaptive", default=False) or op.attribute("global_pooling", default=False):
        return adaptive_windows(extent, count)
    size, stride = op.sizes("ksize", "kernel_size")[axis - 2], op.integers("strides")[axis - 2]
    return b.clip(windows * stride - op.integers("paddings")[axis - 2] + b.arange(0, size), 0, extent - 1)


@converter("unpool", "unpool3d", into="scatter")
def max_unpool(b: Builder, op: Call) -> Value:
    op.ignore("ksize", "strides", "padding", "paddings", "unpooling_type")
    op.expect("data_format", "NCHW", "NCDHW")
    x, size = op.x, op.sizes(2, "output_size")
    if any(is_certain(n <= 0) for n in size):
        raise UnsupportedError("it has no output size, as its input has free dimensions")
    flat = [*x.shape[:2], size_of(x.shape[2:])]
    zeros = b.full([*x.shape[:2], size_of(size)], 0, x.dtype)
    spread = b.scatter(zeros, b.reshape(op.tensor(1, "Indices"), flat), b.reshape(x, flat), 2)
    return b.reshape(spread, [*x.shape[:2], *size])
