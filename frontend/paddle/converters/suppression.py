"""Non-maximum suppression. Scores are [image, class, box]."""

import math

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import largest_or, positions
from cinn_py.frontend.paddle.converters.regions import counts_of
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value, apply
from cinn_py.ops.sorting.tournament import ranked_above
from cinn_py.ops.suppression import at_most, greedy_suppression, matrix_decay, multiclass_suppression


@converter("nms", results=["KeepBoxesIdxs"])
def nms(b: Builder, op: Call) -> Value:
    """The boxes are already in order."""
    boxes, threshold = op.tensor(0, "Boxes"), op.attribute("iou_threshold", "threshold")
    is_candidate = b.full(boxes.shape[:1], True, "bool")
    return b.flat_nonzero(apply(greedy_suppression, boxes, is_candidate, threshold, 1, "plain"))


@converter("multiclass_nms3", "multiclass_nms2", "multiclass_nms", results=("Out", "Index", "NmsRoisNum"))
def multiclass_nms(b: Builder, op: Call) -> tuple[Value | None, ...]:
    """An image's results are sorted by class and then by score, or by box if each class has its own boxes."""
    boxes, scores = _boxes_of(op), op.tensor(1, "Scores")
    if scores.rank != 2:
        op.ignore(2, "RoisNum")
        _, classes, count = scores.shape
        images, found, totals = _compact(b, _suppress(op, boxes, scores))
        labels, sources = b.floor_divide(found, count), images * count + b.remainder(found, count)
        best = b.take(scores.flatten(), images * (classes * count) + found)
    else:
        labels, sources, totals = _suppress_per_class_boxes(b, op, boxes, scores, counts_of(op, 2).astype("int64"))
        best = b.take(scores.flatten(), sources)
    rows, index = _detections(b, boxes, labels, best, sources)
    if op.count_results(1, "Index"):
        return rows, index, totals
    # Without its result Index, the op reports that it found nothing as one detection of a single -1.
    has_any, first = b.greater(b.reduce_sum(totals), 0), b.cast(b.equal(positions(b, totals, 0), 0), "int32")
    (marked,) = b.cond(has_any, lambda: [rows], lambda: [b.full((1, 1), -1, rows.dtype)])
    return marked, None, b.where(has_any, totals, first)


def _suppress(op: Call, boxes: Value, scores: Value) -> Value:
    candidates = op.attribute("score_threshold"), op.integer("background_label", default=0), op.integer("nms_top_k")
    overlaps = op.attribute("nms_threshold", default=0.3), op.attribute("nms_eta", default=1), _measure(op)
    return apply(multiclass_suppression, boxes, scores, *candidates, op.integer("keep_top_k"), *overlaps)


def _suppress_per_class_boxes(
    b: Builder, op: Call, boxes: Value, scores: Value, counts: Value
) -> tuple[Value, Value, Value]:
    """Labels, sources and totals for [box, class] scores, of which the images have `counts` rows each."""
    classes, longest = scores.shape[1], b.size_from(largest_or(b, counts, 0), 1000)
    starts, places = b.cumsum(counts, 0, exclusive=True), b.arange(0, longest)
    is_present = b.less(places, along(counts, 0, 2))
    rows = b.where(is_present, along(starts, 0, 2) + places, 0)
    padded = b.where(b.expand_dims(is_present, 2), b.take(scores, rows), -math.inf)
    images, found, totals = _compact(b, _suppress(op, *(b.moveaxis(x, 2, 1) for x in (b.take(boxes, rows), padded))))
    found = b.take(found, b.argsort(images * (classes * longest) + found))
    labels = b.floor_divide(found, longest)
    return labels, (b.take(starts, images) + b.remainder(found, longest)) * classes + labels, totals


@converter("matrix_nms", results=("Out", "Index", "RoisNum"))
def matrix_nms(b: Builder, op: Call) -> tuple[Value, ...]:
    """An image's results are sorted by decayed score. Each class is padded to the largest number of candidates."""
    boxes, scores, threshold = _boxes_of(op), op.tensor(1, "Scores"), op.attribute("score_threshold")
    is_class = b.not_equal(positions(b, scores, 1), op.integer("background_label", default=0))
    passing = b.where(is_class, b.reduce_sum(b.cast(b.greater(scores, threshold), "int32"), 2, True), 0)
    (batch, classes, count), limit = scores.shape, op.integer("nms_top_k")
    ranks = b.size_from(b.minimum(largest_or(b, passing.flatten(), 0), at_most(count, limit)))
    places = apply(ranked_above, scores, threshold, ranks)
    is_candidate, places = b.logical_and(is_class, b.greater_equal(places, 0)), b.maximum(places, 0)
    sources = positions(b, places, 0) * count + places

    sigma, is_gaussian = op.attribute("gaussian_sigma", default=2), op.attribute("use_gaussian", default=False)
    settings = is_candidate, sigma if is_gaussian else None, _measure(op)
    lowered = b.take_along_axis(scores, places, 2) * apply(matrix_decay, _boxes_at(b, boxes, sources), *settings)
    lowered = b.reshape(b.where(is_candidate, lowered, -math.inf), (batch, classes * ranks))
    most = at_most(classes * ranks, op.integer("keep_top_k"))
    images, found, totals = _compact(b, apply(ranked_above, lowered, op.attribute("post_threshold", default=0), most))
    best, sources = (b.take(x.flatten(), images * (classes * ranks) + found) for x in (lowered, sources))
    return *_detections(b, boxes, b.floor_divide(found, ranks), best, sources), totals


def _boxes_of(op: Call) -> Value:
    _, _, sides = (boxes := op.tensor(0, "BBoxes")).shape
    if isinstance(sides, int) and sides != 4:
        raise UnsupportedError("polygons are not implemented")
    return boxes


def _boxes_at(b: Builder, boxes: Value, sources: Value) -> Value:
    return b.take(b.reshape(boxes, (boxes.shape[0] * boxes.shape[1], 4)), sources)


def _measure(op: Call) -> str:
    return "normalised" if op.attribute("normalized", default=True) else "pixels"


def _compact(b: Builder, padded: Value) -> tuple[Value, Value, Value]:
    """Drop the -1s that pad rows. It gives the row of each entry, the entries, and the count of each row."""
    is_entry = b.greater_equal(padded, 0)
    at = b.flat_nonzero(is_entry)
    entries = b.take(padded.flatten(), at)
    return b.floor_divide(at, padded.shape[1]), entries, b.reduce_sum(b.cast(is_entry, "int32"), 1)


def _detections(b: Builder, boxes: Value, labels: Value, scores: Value, sources: Value) -> tuple[Value, Value]:
    """Rows of label, score and box, and the index of each among the boxes of all images."""
    columns = [b.expand_dims(x, 1) for x in (b.cast(labels, boxes.dtype), scores)]
    return b.concat([*columns, _boxes_at(b, boxes, sources)], 1), b.expand_dims(b.cast(sources, "int32"), 1)
