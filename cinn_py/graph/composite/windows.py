"""Padding, filter layouts and index tables for convolution and pooling, in the conventions that frameworks share."""

from collections.abc import Mapping, Sequence
from typing import Any

from cinn_py import ir, ops
from cinn_py.graph.composite.layers import along, squeeze
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import Extent
from cinn_py.ir.shapes import as_extent, ceil_div, size_of


def same_padding(extent: Extent, size: Extent, stride: int) -> tuple[Extent, Extent]:
    """SAME padding before and after an axis, so that it has `ceil(extent / stride)` windows of `size`."""
    total = ir.maximum((ceil_div(extent, stride) - 1) * stride + size - extent, 0)
    return as_extent(total // 2), as_extent(total - total // 2)


def conv_filters(w: Value) -> Value:
    """Rearrange [outputs, inputs per group, *window] as [*window, inputs per group, outputs], for `conv`."""
    return apply(ops.transpose, w, [*range(2, w.rank), 1, 0])


def conv_transpose_filters(w: Value, groups: int) -> Value:
    """Rearrange [inputs, outputs per group, *window] as [*window, inputs per group, outputs], for `conv_transpose`."""
    if groups == 1:
        return apply(ops.transpose, w, [*range(2, w.rank), 0, 1])
    inputs, outputs, *window = w.shape
    grouped = w.reshape([groups, inputs // groups, outputs, *window])
    moved = apply(ops.transpose, grouped, [*range(3, w.rank + 1), 1, 0, 2])
    return moved.reshape([*window, inputs // groups, groups * outputs])


def conv_by_im2col(x: Value, w: Value, geometry: Sequence[Any], groups: int) -> Value:
    """Convolve by one GEMM for each group. Unlike `conv`, it takes integers, and a symbolic number of filters.

    `x` is channels-last, `w` is [outputs, inputs per group, *window], and the result is channels-first. `geometry` is
    the strides, paddings and dilations.
    """
    outputs, *per_filter = w.shape
    windows = apply(ops.unfold, x, w.shape[2:], *geometry)
    batch, *grid = windows.shape[: x.rank - 1]
    moved = apply(ops.transpose, windows, [0, -1, *range(x.rank - 1, windows.rank - 1), *range(1, x.rank - 1)])
    columns = moved.reshape([batch, groups, size_of(per_filter), size_of(grid)])
    rows = w.reshape([groups, outputs // groups, size_of(per_filter)])
    return (rows @ columns).reshape([batch, outputs, *grid])


def col2im(columns: Value, size: Sequence[Extent], *geometry: Any) -> Value:
    """Sum the windows [..., channels * taps, positions] into images [..., channels, *size].

    `geometry` is what `unfold` takes. Unfolding an image of cell numbers, counted from 1, shows where each element
    belongs. Those from the padding go to cell 0, which is dropped.
    """
    area = size_of(size)
    cells = apply(ops.unfold, apply(ops.arange, 1, area + 1).reshape([1, *size, 1]), *geometry)
    targets = apply(ops.transpose, cells, [0, 5, 3, 4, 1, 2]).flatten()
    planes = [*columns.shape[:-2], columns.shape[-2] // size_of(cells.shape[3:])]
    zeros = apply(ops.full, [*planes, area + 1], 0, columns.dtype)
    sums = apply(ops.scatter_slices, zeros, targets, columns.reshape([*planes, targets.size]), -1, "add")
    return apply(ops.strided_slice, sums, -1, 1, area, 1).reshape([*planes, *size])


def adaptive_windows(extent: Extent, count: Extent) -> Value:
    """A row of positions for each of the `count` windows of adaptive pooling. A short window repeats its last one."""
    bounds = along(apply(ops.arange, 0, count), 0, 2) * extent
    first, last = apply(ops.floor_divide, bounds, count), apply(ops.floor_divide, bounds + (extent - 1), count)
    longest = extent // count if extent % count == 0 else extent // count + 2
    return apply(ops.minimum, first + apply(ops.arange, 0, longest), last)


def max_with_positions(x: Value, windows: Mapping[int, Value], dtype: str) -> tuple[Value, Value]:
    """The maximum of each window, and its row-major position among the trailing axes that are pooled.

    `windows` has a row of positions for each window along each of those axes. The last axis is pooled first, so that
    the first of a tie wins.
    """
    spatial = x.shape[min(windows) :]
    positions = apply(ops.broadcast_to, apply(ops.arange, 0, size_of(spatial), 1, dtype).reshape(spatial), x.shape)
    for axis in sorted(windows, reverse=True):
        values, positions = (apply(ops.take, y, windows[axis], axis) for y in (x, positions))
        best = apply(ops.argmax, values, axis + 1, True)
        positions = squeeze(apply(ops.take_along_axis, positions, best, axis + 1), axis + 1)
        x = apply(ops.reduce_max, values, axis + 1)
    return x, positions
