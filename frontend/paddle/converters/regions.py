"""Two-stage detectors: region proposals, and reading feature maps at computed positions.

The boxes of all images lie in one matrix, with a count for each.
"""

import functools
import itertools
import math

import numpy as np

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import positions, rearrange, require_fixed
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import Extent
from cinn_py.ir.shapes import size_of
from cinn_py.ops.boxes import average_in_boxes, largest_in_boxes
from cinn_py.ops.suppression import at_most, greedy_suppression

_LARGEST_GROWTH = math.log(1000 / 16)
"""Paddle's limit on the logarithm of the factor by which an anchor grows."""


@converter("generate_proposals", "generate_proposals_v2", results=("RpnRois", "RpnRoiProbs", "RpnRoisNum"))
def generate_proposals(b: Builder, op: Call) -> tuple[Value, ...]:
    """Decode the best anchors of each image, clip them, drop the small ones and suppress the rest."""
    scores, deltas = (b.channels_last(op.tensor(*places)) for places in [(0, "Scores"), (1, "BboxDeltas")])
    batch, rows, columns, per_cell = scores.shape
    count, edge = rows * columns * per_cell, int(op.attribute("pixel_offset", default=True))
    most_ranked, most_kept = (op.integer(f"{when}_nms_top_n", f"{when}_nms_topN") or -1 for when in ("pre", "post"))
    scores, order = b.top_k(b.reshape(scores, (batch, count)), at_most(count, most_ranked))
    anchors, variances = (
        b.take(b.reshape(op.tensor(*places), (-1, 4)), order) for places in [(3, "Anchors"), (4, "Variances")]
    )
    deltas = b.take(b.reshape(deltas, (batch * count, 4)), order + positions(b, order, 0) * count)

    image = b.expand_dims(op.tensor(2, "ImShape", "ImInfo"), 1)
    limits = b.flip(b.slice(image, 2, [0], [2]), 2)
    low, high = (b.maximum(b.minimum(x, limits - edge), 0) for x in _decode_boxes(b, anchors, variances * deltas, edge))
    # The first version of the op has a scale beside each image's size, and measures boxes in the unscaled image.
    size = (high - low) / b.slice(image, 2, [2], [3]) if op.optional("ImInfo") else high - low
    fits = b.greater_equal(size + edge, max(op.attribute("min_size"), 1))
    if edge:
        fits = b.logical_and(fits, b.less_equal(low + (high - low + 1) / 2, limits))
    boxes, is_kept = b.concat([low, high], 2), b.reduce_all(fits, 2)

    threshold, decay = op.attribute("nms_thresh"), op.attribute("eta", default=1)
    if threshold > 0:
        measure = "pixels" if edge else "normalised"
        is_kept = apply(greedy_suppression, boxes, is_kept, threshold, decay, measure, most_kept)
    # An image with no proposal gets one of zeros.
    is_kept = b.concat([is_kept, b.logical_not(b.reduce_any(is_kept, 1, True))], 1)
    chosen = b.flat_nonzero(is_kept)
    padded = (b.pad(x, 1, [(0, 1)]) for x in (boxes, b.expand_dims(scores, 2)))
    listed = (b.take(b.reshape(x, (is_kept.size, x.shape[2])), chosen) for x in padded)
    return *listed, b.reduce_sum(b.cast(is_kept, "int32"), 1)


def _decode_boxes(b: Builder, anchors: Value, deltas: Value, edge: int) -> tuple[Value, Value]:
    (low, high), (shift, growth) = b.split(anchors, 2, -1), b.split(deltas, 2, -1)
    size = high - low + edge
    centre, size = shift * size + (low + size / 2), b.exp(b.minimum(growth, _LARGEST_GROWTH)) * size
    return centre - size / 2, centre + size / 2 - edge


@converter("distribute_fpn_proposals", results=("MultiFpnRois", "MultiLevelRoIsNum", "RestoreIndex"))
def distribute_fpn_proposals(b: Builder, op: Call) -> tuple[list[Value], list[Value], Value]:
    """Each box goes to the level of the pyramid that suits its area."""
    boxes, edge = op.tensor(0, "FpnRois"), int(op.attribute("pixel_offset", default=True))
    lowest, highest = op.integer("min_level"), op.integer("max_level")
    low, high = b.split(boxes, 2, 1)
    area = b.where(b.reduce_any(b.less(high, low), 1), 0, b.reduce_prod(high - low + edge, 1))
    level = b.floor(b.log2(b.sqrt(area) / op.integer("refer_scale") + 1e-6) + op.integer("refer_level"))
    level = b.clip(b.cast(level, "int64"), lowest, highest) - lowest
    is_at = b.equal(along(b.arange(0, highest - lowest + 1), 0, 2), level)  # [level, box]

    ranks = b.cumsum(b.reshape(b.cast(is_at, "int32"), [is_at.size]), 0, exclusive=True)
    restoring = b.take(ranks, level * boxes.shape[0] + positions(b, level, 0))
    counts = counts_of(op, 1)
    zeros = b.full((is_at.shape[0], counts.shape[0]), 0, "int32")
    totals = b.scatter_slices(zeros, image_of_each(b, boxes, counts), b.cast(is_at, "int32"), 1, "add")
    by_level = [b.take(boxes, b.flat_nonzero(row)) for row in b.unstack(is_at, 0)]
    return by_level, b.unstack(totals, 0), b.expand_dims(restoring, 1)


def counts_of(op: Call, position: int) -> Value:
    """The operand that says how many boxes each image has."""
    if (counts := op.optional(position, "RoisNum")) is None:
        raise UnsupportedError("without RoisNum it needs LoD tensors, which are not implemented")
    return counts


def image_of_each(b: Builder, boxes: Value, counts: Value) -> Value:
    return b.reshape(b.repeat_each(positions(b, counts, 0), counts, 0), boxes.shape[:1])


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
