"""Losses, which some exports keep as outputs."""

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import replaced, size_of
from cinn_py.ops.parameters import normal_axis


@converter("cross_entropy_with_softmax", "softmax_with_cross_entropy", into="log_softmax", results=("Softmax", "Loss"))
def cross_entropy(b: Builder, op: Call) -> tuple[Value, Value]:
    op.ignore("numeric_stable_mode")
    x, label, axis = op.tensor(0, "Logits"), op.tensor(1, "Label"), op.integer("axis", default=-1)
    ignored = op.integer("ignore_index", default=-100)
    if op.attribute("use_softmax", default=True):  # Paddle cuts off logits far below the largest.
        shifted = b.maximum(x - b.reduce_max(x, axis, keepdims=True), -64)
        probabilities, logs = b.softmax(shifted, axis), b.log_softmax(shifted, axis)
    else:
        probabilities, logs = x, b.where(b.equal(x, 0), -1e20, b.log(x))
    if op.attribute("soft_label", default=False):
        return probabilities, -b.reduce_sum(label * logs, axis, keepdims=True)
    label = label.astype("int64").reshape(replaced(x.shape, normal_axis(axis, x.rank), 1))
    is_ignored = b.equal(label, ignored)
    return probabilities, b.where(is_ignored, 0, -b.take_along_axis(logs, b.where(is_ignored, 0, label), axis))


@converter("nll_loss", into="take_along_axis", results=("Out", "Total_weight"))
def negative_log_likelihood(b: Builder, op: Call) -> Value:
    x, label, class_weights = op.x, op.tensor(1, "Label"), op.optional(2, "Weight")
    counts = b.not_equal(label, op.integer("ignore_index"))
    label = b.where(counts, label, 0)
    weights = b.cast(counts, x.dtype) if class_weights is None else b.where(counts, b.take(class_weights, label), 0)
    losses = b.where(counts, -b.squeeze(b.take_along_axis(x, b.expand_dims(label, 1), 1), 1) * weights, 0)
    total, weight = b.reduce_sum(losses), b.reduce_sum(weights)
    mean = b.where(b.equal(weight, 0), total, total / weight)
    return op.choice("reduction", among={"none": losses, "sum": total, "mean": mean})


@converter("bce_loss", into="log")
def binary_cross_entropy(b: Builder, op: Call) -> Value:
    x, label = op.x, op.tensor(1, "Label")
    return (label - 1) * b.maximum(b.log(1 - x), -100) - label * b.maximum(b.log(x), -100)


@converter("sigmoid_cross_entropy_with_logits", into="log_sigmoid")
def sigmoid_cross_entropy(b: Builder, op: Call) -> Value:
    x, label, positive_weight = op.x, op.tensor(1, "Label"), op.optional(2, "pos_weight")
    if positive_weight is not None and op.is_legacy:
        raise UnsupportedError("`pos_weight` is not implemented for Paddle 2, where it means something else")
    factor = 1 if positive_weight is None else positive_weight
    counts = b.not_equal(label, op.integer("ignore_index", default=-100))
    losses = b.where(counts, (1 - label) * x - b.log_sigmoid(x) * factor, 0)
    if op.attribute("normalize", default=False):
        return losses / b.maximum(b.reduce_sum(b.cast(counts, x.dtype)), 1e-5)
    return losses


@converter("log_loss", into="log")
def log_loss(b: Builder, op: Call) -> Value:
    x, label, epsilon = op.tensor(0, "Predicted"), op.tensor(1, "Labels"), op.attribute("epsilon")
    return (label - 1) * b.log(1 - x + epsilon) - label * b.log(x + epsilon)


@converter("huber_loss", into="where", results=("Out", "Residual"))
def huber_loss(b: Builder, op: Call) -> tuple[Value, Value]:
    residual, delta = op.y - op.x, op.attribute("delta")
    size = b.abs(residual)
    return b.where(b.less_equal(size, delta), 0.5 * size * size, delta * (size - 0.5 * delta)), residual


@converter("kldiv_loss", into="log")
def kl_divergence(b: Builder, op: Call) -> Value:
    x, target = op.x, op.tensor(1, "Target")
    if op.attribute("log_target", default=False):
        losses = b.exp(target) * (target - x)
    else:
        losses = b.where(b.less_equal(target, 0), 0, target * (b.log(target) - x))
    total = b.reduce_sum(losses)
    results = {"none": losses, "sum": total, "mean": total / x.size, "batchmean": total / size_of(x.shape[:1])}
    return op.choice("reduction", among=results)


@converter("label_smooth", into="add")
def label_smooth(b: Builder, op: Call) -> Value:
    x, prior, epsilon = op.x, op.optional(1, "PriorDist"), op.attribute("epsilon")
    spread = epsilon / b.full((), x.shape[-1], x.dtype) if prior is None else epsilon * b.reshape(prior, [-1])
    return x * (1 - epsilon) + spread
