"""Activation functions."""

from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import axes_of, channel_axis
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.nodes import Value
from cinn_py.ops.parameters import normal_axis


def _register(name: str, *op_types: str, **defaults: float) -> None:
    """Convert `op_types` to our op `name`, whose settings are the attributes in `defaults`, in that order."""

    @converter(*op_types or [name], into=name)
    def convert(b: Builder, op: Call) -> Value:
        return getattr(b, name)(op.x, *(op.attribute(key, default=value) for key, value in defaults.items()))


_register("clip", "hardtanh", "brelu", t_min=0, t_max=24)
_register("hard_sigmoid", "hardsigmoid", "hard_sigmoid", slope=0.2, offset=0.5)
_register("gelu", approximate=False)
_register("elu", alpha=1)
_register("celu", alpha=1)
_register("softplus", beta=1, threshold=20)


@converter("relu6", into="clip")
def relu6(b: Builder, op: Call) -> Value:
    return b.clip(op.x, 0, op.attribute("threshold", default=6))


@converter("hardswish", "hard_swish", into="hard_swish")
def hard_swish(b: Builder, op: Call) -> Value:
    scale, offset = op.attribute("scale", default=6), op.attribute("offset", default=3)
    threshold = op.attribute("threshold", default=6)
    result: Value = b.hard_swish(op.x, 1 / threshold, offset / threshold)
    return result if threshold == scale else result * (threshold / scale)


@converter("swish", into="silu")
def swish(b: Builder, op: Call) -> Value:
    beta = op.attribute("beta", default=1)
    return b.silu(op.x) if beta == 1 else op.x * b.sigmoid(op.x * beta)


@converter("softmax", into="softmax")
def softmax(b: Builder, op: Call) -> Value:
    op.ignore("data_format")
    return b.softmax(op.x, axes_of(op.x, op.integers("axis", default=-1)))


@converter("log_softmax", into="log_softmax")
def log_softmax(b: Builder, op: Call) -> Value:
    return b.log_softmax(op.x, axes_of(op.x, op.integers("axis", default=-1)))


@converter("leaky_relu", into="leaky_relu")
def leaky_relu(b: Builder, op: Call) -> Value:
    return b.leaky_relu(op.x, op.attribute("negative_slope", "alpha", default=0.02))


@converter("rrelu", into="leaky_relu")
def randomized_relu(b: Builder, op: Call) -> Value:
    op.expect("is_test", True)
    return b.leaky_relu(op.x, (op.attribute("lower") + op.attribute("upper")) / 2)


@converter("prelu", into="where")
def prelu(b: Builder, op: Call) -> Value:
    x, slopes, axis = op.x, op.tensor(1, "Alpha"), channel_axis(op, op.x)
    shapes = {"all": (), "channel": (slopes.size, *[1] * (x.rank - 1 - axis)), "element": x.shape[1:]}
    return b.where(b.greater(x, 0), x, x * slopes.reshape(op.choice("mode", among=shapes)))


@converter("selu", into="selu")
def selu(b: Builder, op: Call) -> Value:
    return b.selu(op.x, op.attribute("scale"), op.attribute("alpha"))


@converter("mish", into="mish")
def mish(b: Builder, op: Call) -> Value:
    threshold = op.attribute("lambda", "threshold", default=20)
    return b.mish(op.x) if threshold >= 20 else op.x * b.tanh(b.softplus(op.x, 1, threshold))


@converter("stanh", into="tanh")
def scaled_tanh(b: Builder, op: Call) -> Value:
    return b.tanh(op.x * op.attribute("scale_a")) * op.attribute("scale_b")


@converter("tanh_shrink", into="tanh")
def tanh_shrink(b: Builder, op: Call) -> Value:
    return op.x - b.tanh(op.x)


@converter("hardshrink", "hard_shrink", into="where")
def hard_shrink(b: Builder, op: Call) -> Value:
    is_within = b.less_equal if op.is_legacy else b.less  # Paddle 3 keeps the threshold itself.
    return b.where(is_within(b.abs(op.x), op.attribute("threshold", default=0.5)), 0, op.x)


@converter("softshrink", into="clip")
def soft_shrink(b: Builder, op: Call) -> Value:
    threshold = op.attribute("threshold", "lambda", default=0.5)
    return op.x - b.clip(op.x, -threshold, threshold)


@converter("thresholded_relu", into="where")
def thresholded_relu(b: Builder, op: Call) -> Value:
    return b.where(b.greater(op.x, op.attribute("threshold", default=1)), op.x, op.attribute("value", default=0))


@converter("maxout", into="reduce_max")
def maxout(b: Builder, op: Call) -> Value:
    x, axis, groups = op.x, normal_axis(op.integer("axis", default=1), op.x.rank), op.integer("groups")
    grouped = b.reshape(x, [*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :]])
    return b.reduce_max(grouped, axis + 1)


@converter("swiglu", into="silu")
def swiglu(b: Builder, op: Call) -> Value:
    gate, value = b.split(op.x, 2, -1) if op.optional(1, "y") is None else (op.x, op.y)
    return b.silu(gate) * value
