"""Paddle programs whose course or sizes depend on data, each with several sets of inputs. Paddle 2 runs this too."""

import numpy as np
import paddle
from paddle.base.layer_helper import LayerHelper
from paddle.vision import ops as vision

MODELS = {}
_random = np.random.default_rng(0)


def add(function, *runs):
    """An axis whose extent differs between runs is exported as free. (Paddle would trace a decorator's arguments.)"""
    MODELS[function.__name__] = function, [[np.asarray(x) for x in run] for run in runs]


def floats(*shape, low=-2, high=2):
    return _random.uniform(low, high, shape).astype("float32")


def digits(*shape, below=3):
    return _random.integers(0, below, shape)


def int32(*numbers):
    return np.array(numbers, "int32")


def boxes(*shape, side=20):
    low = floats(*shape, 2, low=0, high=side)
    return np.concatenate([low, low + floats(*shape, 2, low=side / 4, high=side)], -1)


def scores(*shape):
    return floats(*shape, low=0, high=1)


def selections(i, x):
    chosen = paddle.masked_select(x, i > 0)
    return paddle.nonzero(i), chosen, x[i[:, 0] > 0] * 2, paddle.repeat_interleave(x, i[:, 1], 0)


add(
    selections,
    [digits(3, 4), floats(3, 4)],
    [np.zeros((2, 4), "int64"), floats(2, 4)],
    [np.ones((1, 4), "int64"), floats(1, 4)],
)


def distinct(i):
    rest = {"return_inverse": True, "return_counts": True}
    return (
        *paddle.unique(i, return_index=True, **rest),
        *paddle.unique(i.astype("float32"), return_index=True, axis=0, dtype="int32", **rest),
        *paddle.unique_consecutive(i, **rest),
        paddle.bincount(i[:, 0], minlength=2),
    )


add(distinct, [digits(7, 2)], [digits(1, 2)], [digits(15, 2)])


def sizes(x, a, b):
    halves = paddle.cast(a, "float32") / 2
    return (
        paddle.slice(x, [1], [a], [b]),
        paddle.topk(x, b)[1],
        paddle.roll(x, a, 1),
        paddle.tile(x, [b, 1]),
        paddle.arange(halves, 5.0, paddle.cast(b, "float32"), "float32"),
        paddle.arange(b, a - 2, -2, "int32") if a < b else paddle.arange(a, b + 3, 1, "int32"),
        paddle.nn.functional.interpolate(x[None, None], paddle.concat([b - 1, b + 1]), mode="bilinear"),
    )


add(sizes, *([floats(4, 6), int32(a), int32(b)] for a, b in [(1, 3), (-3, 5), (-9, 6), (2, 2)]))


def shape_codes(x, shape, wide):
    return paddle.reshape(x, shape), paddle.expand(x, wide)


add(
    shape_codes,
    *(
        [floats(4, 1, 6), int32(*shape), int32(*wide)]
        for shape, wide in [((3, 8), (4, 2, 6)), ((0, -1), (-1, 3, -1)), ((-1, 2), (4, 1, 6))]
    ),
)


def axes(x, axis):
    joined = paddle.concat([x, x + 1], axis)
    return joined, paddle.argmax(x, axis), paddle.sum(x, axis), paddle.unsqueeze(x, axis), *paddle.split(x, 2, axis)


add(axes, *([floats(2, 3, 4), int32(axis)] for axis in (0, 2)))


def nested_branches(x):
    if x.sum() > 0:
        y = x[0] * 2 if x.min() > 1 else x.flatten()
    else:
        x = x * 2
        y = paddle.masked_select(x, x < -1)
    return y + 1


add(nested_branches, [floats(2, 3, low=0)], [floats(4, 3, high=0)], [floats(1, 3, low=1.5)])


def nested_loops(x, n):
    i, total = paddle.zeros([], "int64"), paddle.zeros_like(x)
    while i < n:
        j = paddle.zeros([], "int64")
        while j < i:
            total = total + x if j % 2 == 0 else total * 0.9
            j += 1
        if total.abs().max() > 6:
            break
        i += 1
    return total, i


add(nested_loops, *([floats(rows, 2), np.array(n)] for rows, n in [(2, 0), (1, 1), (3, 4), (2, 60)]))


def growing_value(x, n):
    i = paddle.zeros([], "int64")
    while i < n:
        x = paddle.concat([x, paddle.tanh(x.mean(0, keepdim=True))])
        i += 1
    return x


add(growing_value, *([floats(rows, 3), np.array(n)] for rows, n in [(2, 0), (1, 1), (3, 5)]))


def stacked_list(x, n):
    states, i = [x + 1], paddle.zeros([], "int64")
    while i < n:
        x = paddle.tanh(x) * 2
        states.append(x + 1)
        i += 1
    last = states.pop()
    return paddle.stack(states, 1), paddle.concat(states, 1), last


add(stacked_list, *([floats(rows, 3), np.array(n)] for rows, n in [(2, 1), (3, 4)]))


def ragged_list(x):
    parts = []
    for i in range(paddle.shape(x)[0]):
        row = x[i] * 2
        if row.max() > 0:
            parts.append(paddle.masked_select(row, row > 0))
    return row, parts[0], paddle.concat(parts)


_rows = [floats(1, 5, low=0)], [floats(6, 5)]
if paddle.__version__ < "3":  # Paddle 3 joins only lists of one shape, and can crash while it exports this.
    add(ragged_list, *_rows)


def assigned_in_a_loop(x):
    for i in range(paddle.shape(x)[0]):
        row = x[i] * 2
    return row


add(assigned_in_a_loop, *_rows)


def assigned_items(x):
    doubled, marks = paddle.zeros_like(x), paddle.zeros_like(x)
    for i in range(paddle.shape(x)[0]):
        doubled[i] = x[i] * 2
        if paddle.__version__ < "3" or x[i].sum() > 0:  # Paddle 2 cannot run an assignment in a branch.
            marks[i, 1:3] = 1
    return doubled, marks


add(assigned_items, *_rows)


def rows_by_count(x, counts):
    """As R-CNN spreads the size of each image over its boxes."""
    parts = []
    for i in range(paddle.shape(x)[0]):
        parts.append(paddle.expand(x[i : i + 1], [counts[i : i + 1], 3]))
    return paddle.concat(parts)


if paddle.__version__ < "3":
    add(rows_by_count, [floats(1, 3), int32(2)], [floats(4, 3), int32(2, 1, 5, 3)])


class Recurrent(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm = paddle.nn.LSTM(3, 9, num_layers=2, direction="bidirect", dropout=0.5)
        self.gru = paddle.nn.GRU(3, 5, direction="bidirect", time_major=True)
        self.tanh, self.relu = paddle.nn.SimpleRNN(3, 4), paddle.nn.SimpleRNN(3, 4, activation="relu")

    def forward(self, x, lengths):
        across, start = x.transpose([1, 0, 2]), paddle.tile(x[None, :, 0, :1], [2, 1, 5])
        layers = [self.lstm(x, None, lengths), self.gru(across, start), self.tanh(x), self.relu(x, None, lengths)]
        return paddle.utils.flatten(layers)


add(Recurrent, [floats(1, 1, 3), [1]], [floats(4, 6, 3), [6, 1, 3, 5]])


class CellInALoop(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.layer = paddle.nn.RNN(paddle.nn.GRUCell(3, 4), is_reverse=True)

    def forward(self, x):
        return self.layer(x)


add(CellInALoop, [floats(1, 2, 3)], [floats(3, 5, 3)])


def multiclass_nms(boxes, scores, counts=None, **settings):
    settings = {
        **{"score_threshold": 0.3, "nms_top_k": -1, "keep_top_k": -1, "nms_threshold": 0.3},
        **{"normalized": True, "nms_eta": 1.0, "background_label": -1, **settings},
    }
    if paddle.framework.in_pir_mode():
        return paddle._C_ops.multiclass_nms3(boxes, scores, counts, *settings.values())
    helper = LayerHelper("multiclass_nms3")
    results = {name: helper.create_variable_for_type_inference("int32") for name in ("Index", "NmsRoisNum")}
    results = {"Out": helper.create_variable_for_type_inference("float32"), **results}
    operands = {"BBoxes": boxes, "Scores": scores, **({} if counts is None else {"RoisNum": counts})}
    helper.append_op(type="multiclass_nms3", inputs=operands, outputs=results, attrs=settings)
    return list(results.values())


def suppression(boxes, scores):
    matrix = {"return_index": True, "score_threshold": 0.2, "post_threshold": 0.3}
    return (
        *multiclass_nms(boxes, scores),
        *multiclass_nms(
            boxes,
            scores,
            nms_top_k=12,
            keep_top_k=7,
            nms_threshold=0.7,
            nms_eta=0.8,
            background_label=1,
            normalized=False,
        ),
        *vision.matrix_nms(boxes, scores, nms_top_k=-1, keep_top_k=-1, **matrix),
        *vision.matrix_nms(
            boxes,
            scores,
            nms_top_k=12,
            keep_top_k=7,
            use_gaussian=True,
            normalized=False,
            background_label=-1,
            **matrix,
        ),
        vision.nms(boxes[0], 0.4),
    )


add(
    suppression,
    [boxes(1, 16), scores(1, 3, 16)],
    [boxes(3, 16), scores(3, 3, 16) * np.array([1, 0.1, 1], "float32")[:, None, None]],
    [boxes(2, 16), scores(2, 3, 16) / 10],
)


def crowded_suppression(boxes, scores):
    """Tied scores in many groups of boxes, with limits that end the search early or that close a class."""
    ties, matrix = paddle.floor(scores * 20) / 20, {"score_threshold": 0.5, "post_threshold": 0.1, "nms_top_k": 90}
    return (
        *multiclass_nms(boxes, ties, nms_top_k=70, keep_top_k=150, nms_threshold=0.5, background_label=2),
        # Paddle's matrix NMS sorts a NaN among the scores, which leaves their order undefined.
        *vision.matrix_nms(boxes, paddle.where(scores.isnan(), 0.0, scores), keep_top_k=40, **matrix),
    )


_crowds = [[boxes(n, count, side=9), scores(n, classes, count)] for n, classes, count in [(2, 7, 333), (1, 4, 97)]]
_crowds[1][1][0, :, ::5] = np.nan
if paddle.__version__ >= "3":
    add(crowded_suppression, *_crowds, [boxes(1, 1), scores(1, 1, 1)])


def suppression_by_class(boxes, scores, counts):
    return multiclass_nms(boxes, scores, counts, keep_top_k=8, background_label=0)


def first_suppression(boxes, scores):
    """The op's first two versions, which only Paddle 2 writes."""
    settings = {"score_threshold": 0.3, "nms_top_k": 40, "keep_top_k": 9, "nms_threshold": 0.2}
    made = []
    for version, dtypes in [("", {"Out": "float32"}), ("2", {"Out": "float32", "Index": "int32"})]:
        helper = LayerHelper(f"multiclass_nms{version}")
        results = {name: helper.create_variable_for_type_inference(dtype) for name, dtype in dtypes.items()}
        helper.append_op(
            type=helper.layer_type, inputs={"BBoxes": boxes, "Scores": scores}, outputs=results, attrs=settings
        )
        made += results.values()
    return made


if paddle.__version__ < "3":
    add(first_suppression, [boxes(2, 70), scores(2, 3, 70)], [boxes(1, 70), scores(1, 3, 70) / 10])


add(suppression_by_class, [boxes(14, 3), scores(14, 3), int32(9, 0, 5)], [boxes(2, 3), scores(2, 3) / 10, int32(2)])


def anchors(x, sizes):
    image = paddle.tile(x, [1, 1, 8, 9])
    return (
        *vision.yolo_box(x, sizes, [10, 13, 16, 30], 3, 0.4, 32),
        *vision.yolo_box(x, sizes, [10, 13, 16, 30], 2, 0.3, 8, False, None, 1.1, True, 0.4),
        *vision.prior_box(x, image, [4.0, 8.0], [9.0, 12.0], [2.0, 0.5, 3.0], flip=True, clip=True),
        *vision.prior_box(
            x, image, [4.0], [9.0], [2.0], steps=[7.0, 6.0], offset=0.3, min_max_aspect_ratios_order=True
        ),
    )


add(anchors, [floats(1, 16, 3, 4), int32([90, 120])], [floats(2, 16, 2, 5), int32([64, 64], [30, 200])])


def box_codes(priors, spread, codes):
    return (
        vision.box_coder(priors, spread, priors * 1.5),
        vision.box_coder(priors, [0.1, 0.1, 0.2, 0.2], priors + 1, box_normalized=False),
        vision.box_coder(priors, spread, codes, "decode_center_size", axis=1),
        vision.box_coder(priors, [0.1, 0.1, 0.2, 0.2], codes, "decode_center_size", False),
    )


add(box_codes, [boxes(3), scores(3, 4) + 0.1, floats(3, 3, 4)], [boxes(1), scores(1, 4) + 0.1, floats(1, 1, 4)])


def regions(x, boxes, counts):
    return vision.roi_align(x, boxes, counts, (2, 3), 0.5), vision.roi_align(x, boxes, counts, 2, 0.25, 2, False)


add(
    regions,
    [floats(3, 10, 9, 8), boxes(5) - 6, int32(2, 0, 3)],
    [floats(1, 10, 1, 5), boxes(2) / 3, int32(2)],
    [floats(2, 10, 4, 4), boxes(0), int32(0, 0)],
)


def pooled_regions(x, boxes, counts):
    return vision.roi_pool(x, boxes, counts, (2, 3), 0.5)


add(pooled_regions, [floats(3, 10, 9, 8), boxes(7) - 9, int32(2, 0, 5)], [floats(1, 10, 1, 5), boxes(2) / 3, int32(2)])


def proposals(scores, deltas, sizes, anchors):
    operands = scores, deltas, sizes, anchors, anchors * 0.01 + 0.5
    few = vision.generate_proposals(*operands, 30, 6, 0.7, 9.0, 0.8, pixel_offset=True, return_rois_num=True)
    boxes, best, counts = vision.generate_proposals(*operands, -1, -1, 0.4, return_rois_num=True)
    levels, order, totals = vision.distribute_fpn_proposals(boxes, 2, 5, 4, 20, rois_num=counts)
    return *few, boxes, best, counts, *levels, order, *totals


add(
    proposals,
    [scores(1, 3, 4, 5), floats(1, 12, 4, 5), np.float32([[40, 30]]), boxes(4, 5, 3)],
    [scores(3, 3, 2, 3), floats(3, 12, 2, 3), np.float32([[25, 60], [6, 6], [90, 90]]), boxes(2, 3, 3)],
)


def counted_filters(x, w, votes):
    w = paddle.gather(w, paddle.nonzero(votes > 0).flatten())
    conv = paddle.nn.functional.conv2d
    return conv(x[:, :2], w[:, :, :1, :1]), conv(x, paddle.concat([w, -w]), None, [2, 1], 1, [1, 2], 2)


_filters = [[floats(n, 4, 5, 6), floats(5, 2, 3, 2), np.arange(5) - below] for n, below in [(1, 3), (2, 0)]]
if paddle.__version__ >= "3":  # Paddle 2 cannot divide an unknown number of filters into groups.
    add(counted_filters, *_filters)


def deformable(x, offsets, mask, w):
    settings = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2], "deformable_groups": 2, "groups": 2}
    return vision.deform_conv2d(x, offsets, w, mask=mask, **settings), vision.deform_conv2d(x, offsets, w, **settings)


add(
    deformable,
    *(
        [floats(n, 4, h, 6), floats(n, 24, (h + 1) // 2, 4), scores(n, 12, (h + 1) // 2, 4), floats(6, 2, 3, 2)]
        for n, h in [(1, 5), (2, 2)]
    ),
)


def export(name, prefix):
    """Save a model, and give each run's inputs and Paddle's results for the saved file."""
    function, runs = MODELS[name]
    shapes = [
        [extents[0] if len(set(extents)) == 1 else -1 for extents in zip(*(x.shape for x in xs), strict=True)]
        for xs in zip(*runs, strict=True)
    ]
    specs = [
        paddle.static.InputSpec(shape, x.dtype.name, f"in{i}")
        for i, (shape, x) in enumerate(zip(shapes, runs[0], strict=True))
    ]
    paddle.seed(0)
    if isinstance(function, type):
        (function := function()).eval()
    paddle.jit.save(paddle.jit.to_static(function, input_spec=specs, full_graph=True), str(prefix))
    paddle.enable_static()
    try:
        with paddle.static.scope_guard(paddle.static.Scope()):
            return [(run, _results(prefix, run)) for run in runs]
    finally:
        paddle.disable_static()


def _results(prefix, run):
    executor = paddle.static.Executor(paddle.CPUPlace())
    program, _, fetches = paddle.static.load_inference_model(str(prefix), executor)
    feeds = {f"in{i}": x.copy() for i, x in enumerate(run)}
    return list(map(np.array, executor.run(program, feed=feeds, fetch_list=fetches, return_numpy=False)))
