"""Reading feature maps at positions that a detection model has computed."""

import functools
import itertools

import numpy as np

from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import rearrange, require_fixed
from cinn_py.frontend.paddle.converters.proposals import counts_of, image_of_each
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import Extent
from cinn_py.ir.shapes import size_of
from cinn_py.ops.boxes import average_in_boxes, largest_in_boxes


@converter("roi_align")
def roi_align(b: Builder, op: Call) -> Value:
    x, is_aligned = op.x, op.attribute("aligned", default=False)
    low, high = b.split(op.tensor(1, "ROIs") * op.attribute("spatial_scale") - is_aligned / 2, 2, 1)
    boxes = b.concat([low, high - low if is_aligned else b.maximum(high - low, 1)], 1)
    images = image_of_each(b, boxes, counts_of(op, 2))
    bins, samples = [op.integer("pooled_height"), op.integer("pooled_width")], max(op.integer("sampling_ratio"), 0)
    return b.channels_first(apply(average_in_boxes, b.channels_last(x), boxes, images, bins, samples))


@converter("roi_pool")
def roi_pool(b: Builder, op: Call) -> Value:
    low, high = b.split(b.round_half_away(op.tensor(1, "ROIs") * op.attribute("spatial_scale")), 2, 1)
    boxes = b.concat([low, b.maximum(high - low + 1, 1)], 1)
    images, bins = image_of_each(b, boxes, counts_of(op, 2)), [op.integer("pooled_height"), op.integer("pooled_width")]
    return b.channels_first(apply(largest_in_boxes, b.channels_last(op.x), boxes, images, bins))


@converter("deformable_conv", "deformable_conv_v1", into="conv")
def deformable_conv(b: Builder, op: Call) -> Value:
    """Sample the input at each tap's offset position, and then apply a 1x1 convolution over taps and channels."""
    op.ignore("im2col_step")
    x, offsets, w, mask = op.x, op.tensor(1, "Offset"), op.tensor(2, "Filter"), op.optional(3, "Mask")
    groups, fields = op.integer("groups", default=1), op.integer("deformable_groups", default=1)
    (batch, channels, *extents), (outputs, per_group, *window) = x.shape, w.shape
    taps = np.indices(list(map(require_fixed, window))).reshape(2, -1, 1, 1)
    sweeps = list(zip(extents, window, *map(op.integers, ("strides", "paddings", "dilations")), strict=True))
    size = [(n + 2 * padding - (k - 1) * gap - 1) // stride + 1 for n, k, stride, padding, gap in sweeps]
    grid = [batch, fields, taps.shape[1], *size]
    shifts = b.unstack(b.reshape(offsets, [*grid[:3], 2, *size]), 3)
    places = []
    for axis, (_, _, stride, padding, gap) in enumerate(sweeps):
        starts = along(b.arange(0, size[axis], 1, x.dtype), axis, 2) * stride - padding
        places.append(starts + (taps[axis] * gap).astype(x.dtype) + shifts[axis])

    maps = b.moveaxis(b.reshape(x, [batch, fields, channels // fields, extents[0] * extents[1]]), 2, 3)
    seen = _bilinear(b, maps, extents, places, 1 if mask is None else b.reshape(mask, grid))
    seen = rearrange(b, seen, [*grid, channels // fields], [0, 3, 4, 1, 5, 2], [batch, *size, channels * grid[2]])
    filters = rearrange(b, w, [outputs, per_group * grid[2]], [1, 0], [1, 1, per_group * grid[2], outputs])
    return b.channels_first(b.conv(seen, filters, groups=groups))


def _bilinear(b: Builder, maps: Value, extents: list[Extent], places: list[Value], scale: Value | int) -> Value:
    """Samples of [batch, field, position, channel] at `places`, with zeros all around the map."""
    neighbours = []
    for place, extent in zip(places, extents, strict=True):
        low = b.floor(place)
        sides = []
        for side, weight in [(low, 1 - (place - low)), (low + 1, place - low)]:
            index = b.clip(b.cast(side, "int64"), 0, extent - 1)
            sides.append((index, b.where(b.equal(b.cast(index, side.dtype), side), weight, 0)))
        neighbours.append(sides)
    column = [*maps.shape[:2], size_of(places[0].shape[2:]), 1]
    terms = [
        b.take_along_axis(maps, b.reshape(i * extents[1] + j, column), 2) * b.reshape(down * across * scale, column)
        for (i, down), (j, across) in itertools.product(*neighbours)
    ]
    return functools.reduce(b.add, terms)
