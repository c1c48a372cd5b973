"""Making and decoding the boxes of detection models. The last axis of a box is (left, top, right, bottom)."""

import math

import numpy as np

from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.nodes import Value
from cinn_py.ir import Extent


@converter("yolo_box", results=("Boxes", "Scores"))
def yolo_box(b: Builder, op: Call) -> tuple[Value, Value]:
    x, anchors = op.x, np.array(op.integers("anchors"), op.x.dtype).reshape(-1, 1, 1, 2)
    (batch, _, rows, columns), count, classes = x.shape, len(anchors), op.integer("class_num")
    share, overlap = op.attribute("iou_aware_factor", default=0.5), None
    if op.attribute("iou_aware", default=False):
        overlap, x = b.split(x, [count, -1], 1)
    fields = b.moveaxis(b.reshape(x, [batch, count, 5 + classes, rows, columns]), 2, -1)
    shift, size, confidence, scores = b.split(fields, [2, 2, 1, classes], -1)
    confidence = b.sigmoid(confidence)
    if overlap is not None:
        confidence = b.power(confidence, 1 - share) * b.power(b.sigmoid(b.expand_dims(overlap, -1)), share)

    image = b.reshape(b.cast(b.flip(op.tensor(1, "ImgSize"), 1), x.dtype), [batch, 1, 1, 1, 2])
    grid, stretch = _pair(b, columns, rows, x.dtype), op.attribute("scale_x_y", default=1)
    centre = (_cells(b, rows, columns, x.dtype) + b.sigmoid(shift) * stretch - (stretch - 1) / 2) * image / grid
    size = b.exp(size) * anchors * image / (grid * op.integer("downsample_ratio"))
    low, high = centre - size / 2, centre + size / 2
    if op.attribute("clip_bbox", default=True):
        low, high = b.maximum(low, 0), b.minimum(high, image - 1)
    is_faint = b.less(confidence, op.attribute("conf_thresh"))
    boxes, scores = (b.where(is_faint, 0, y) for y in (b.concat([low, high], -1), confidence * b.sigmoid(scores)))
    total = count * rows * columns
    return b.reshape(boxes, [batch, total, 4]), b.reshape(scores, [batch, total, classes])


@converter("prior_box", results=("Boxes", "Variances"))
def prior_box(b: Builder, op: Call) -> tuple[Value, Value]:
    (rows, columns), (height, width), dtype = op.x.shape[2:], op.tensor(1, "Image").shape[2:], op.x.dtype
    image, steps = _pair(b, width, height, dtype), [op.attribute(name, default=0) for name in ("step_w", "step_h")]
    step = b.constant(np.array(steps, dtype)) if all(steps) else image / _pair(b, columns, rows, dtype)
    centre = b.expand_dims((_cells(b, rows, columns, dtype) + op.attribute("offset", default=0.5)) * step, 2)
    reach = np.array(_prior_sizes(op), dtype) / 2
    boxes = b.concat([(centre - reach) / image, (centre + reach) / image], -1)
    variances = b.broadcast_to(np.array(op.attribute("variances"), dtype), boxes.shape)
    return b.clip(boxes, 0, 1) if op.attribute("clip", default=True) else boxes, variances


def _prior_sizes(op: Call) -> list[tuple[float, float]]:
    ratios, flips = [1.0], op.attribute("flip", default=True)
    for ratio in op.attribute("aspect_ratios", default=()):
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flips else [ratio]
    largest = op.attribute("max_sizes", default=())
    squares_first = op.attribute("min_max_aspect_ratios_order", default=0)
    sizes: list[tuple[float, float]] = []
    for i, side in enumerate(op.attribute("min_sizes")):
        shapes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if largest:
            shapes.insert(1 if squares_first else len(shapes), (math.sqrt(side * largest[i]),) * 2)
        sizes += shapes
    return sizes


@converter("box_coder", results=["OutputBox"])
def box_coder(b: Builder, op: Call) -> Value:
    priors, spread, targets = op.tensor(0, "PriorBox"), op.optional(1, "PriorBoxVar"), op.tensor(2, "TargetBox")
    listed, edge = op.attribute("variance", default=()), int(not op.attribute("box_normalized", default=True))
    decodes = op.choice("code_type", among={"encode_center_size": False, "decode_center_size": True})
    if op.integer("axis", default=0) == 1 and decodes:
        priors, spread = b.expand_dims(priors, 1), spread and b.expand_dims(spread, 1)
    spread = spread or b.constant(np.array(listed or [1] * 4, priors.dtype))
    low, high = b.split(priors, 2, -1)
    size = high - low + edge
    centre = low + size / 2
    if decodes:
        shift, growth = b.split(targets * spread, 2, -1)
        centre, size = shift * size + centre, b.exp(growth) * size
        return b.concat([centre - size / 2, centre + size / 2 - edge], -1)
    low, high = b.split(b.expand_dims(targets, 1), 2, -1)
    return b.concat([((low + high) / 2 - centre) / size, b.log(b.abs((high - low + edge) / size))], -1) / spread


def _pair(b: Builder, across: Extent, down: Extent, dtype: str) -> Value:
    return b.concat([b.full([1], extent, dtype) for extent in (across, down)])


def _cells(b: Builder, rows: Extent, columns: Extent, dtype: str) -> Value:
    """The (column, row) of each cell of a grid."""
    across, down = b.arange(0, columns, 1, dtype), b.expand_dims(b.arange(0, rows, 1, dtype), 1)
    return b.stack([b.broadcast_to(side, (rows, columns)) for side in (across, down)], -1)
