"""The region proposals of two-stage detectors. The boxes of all images lie in one matrix, with a count for each."""

import math

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import positions
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value, apply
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
