"""Normalisation layers, and dropout. Of the extra results for training, only the statistics are implemented."""

import functools

from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import channel_axis, scalar_like
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along, widen
from cinn_py.graph.composite.norms import moments, scale_and_shift
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import without
from cinn_py.ops.parameters import normal_axis

_BATCH_NORM_RESULTS = ("Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance")


@converter("batch_norm", "sync_batch_norm", into=("multiply", "add"), results=_BATCH_NORM_RESULTS)
def batch_norm(b: Builder, op: Call) -> tuple[Value, ...]:
    x, axis, epsilon = op.x, channel_axis(op, op.x), _epsilon(op)
    mean, variance = op.tensor(1, "Mean"), op.tensor(2, "Variance")
    scale, bias = op.optional(3, "Scale"), op.optional(4, "Bias")
    momentum = scalar_like(op.scalar("MomentumTensor", "momentum", default=0.9), mean)
    is_trained, is_test = op.attribute("trainable_statistics", default=False), op.attribute("is_test", default=True)
    if op.attribute("use_global_stats", default=False) or (is_test and not is_trained):
        return b.batch_norm(x, mean, variance, scale, bias, epsilon, axis), mean, variance, mean, variance
    others = without(range(x.rank), axis)
    batch = [moment.flatten() for moment in moments(x, others)]
    running = [
        old * momentum + new.astype(mean.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), batch, strict=True)
    ]
    y = _scale_channels(b.standardize(x, others, epsilon), axis, scale, bias)
    return y, *running, batch[0], b.rsqrt(batch[1] + epsilon)  # what Paddle saves is the inverse deviation


@converter("affine_channel", into=("multiply", "add"))
def affine_channel(b: Builder, op: Call) -> Value:
    return _scale_channels(op.x, channel_axis(op, op.x), *_scale_and_bias(op))


@converter("layer_norm", into="standardize", results=("Y", "Mean", "Variance"))
def layer_norm(b: Builder, op: Call) -> tuple[Value, ...]:
    x, first = op.x, normal_axis(op.integer("begin_norm_axis", default=1), op.x.rank)
    axes, (scale, bias) = range(first, x.rank), (w and w.reshape(x.shape[first:]) for w in _scale_and_bias(op))
    y = scale_and_shift(b.standardize(x, axes, _epsilon(op)), scale, bias)
    return y, *(moment.reshape(x.shape[:first]) for moment in moments(x, axes))


@converter("instance_norm", into="standardize")
def instance_norm(b: Builder, op: Call) -> Value:
    return _scale_channels(b.standardize(op.x, range(2, op.x.rank), _epsilon(op)), 1, *_scale_and_bias(op))


@converter("group_norm", into="standardize")
def group_norm(b: Builder, op: Call) -> Value:
    x, axis, groups = op.x, channel_axis(op, op.x), op.integer("groups")
    grouped = b.reshape(x, [*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]])
    standard = b.standardize(grouped, without(range(grouped.rank), 0, axis), _epsilon(op))
    return _scale_channels(b.reshape(standard, x.shape), axis, *_scale_and_bias(op))


@converter("rms_norm", into="reduce_mean", results=("y",))
def rms_norm(b: Builder, op: Call) -> Value:
    x, scale = widen(op.x), op.optional(1, "scale")
    axes = range(-max(len(op.sizes("normalized_shape", default=())), 1), 0)
    result = x * b.rsqrt(b.reduce_mean(x * x, axes, keepdims=True) + _epsilon(op))
    return (result if scale is None else result * scale.astype(x.dtype)).astype(op.x.dtype)


@converter("norm", into="reduce_sum", results=("Out", "Norm"))
def l2_normalize(b: Builder, op: Call) -> tuple[Value, Value]:
    length = b.sqrt(b.reduce_sum(op.x * op.x, op.integer("axis"), keepdims=True) + _epsilon(op))
    return op.x / length, length


@converter("lrn", into="reduce_sum")
def local_response_norm(b: Builder, op: Call) -> Value:
    x, axis, count = op.x, channel_axis(op, op.x), op.integer("n", default=5)
    squares = b.pad(x * x, [axis], [((count - 1) // 2, count // 2)])
    neighbours = [b.strided_slice(squares, axis, start, x.shape[axis], 1) for start in range(count)]
    energy = functools.reduce(b.add, neighbours) * op.attribute("alpha", default=1e-4) + op.attribute("k", default=2)
    return x * b.power(energy, -op.attribute("beta", default=0.75))


@converter("spectral_norm", into="matmul")
def spectral_norm(b: Builder, op: Call) -> Value:
    w, u, v = op.tensor(0, "Weight"), op.tensor(1, "U"), op.tensor(2, "V")
    axis, epsilon = op.integer("dim"), op.attribute("eps")
    matrix = b.reshape(b.moveaxis(w, axis, 0), [w.shape[axis], -1])
    for _ in range(op.integer("power_iters")):
        v = u @ matrix
        v /= b.sqrt(v @ v) + epsilon
        u = matrix @ v
        u /= b.sqrt(u @ u) + epsilon
    return w / (u @ (matrix @ v))


@converter("dropout")
def dropout(b: Builder, op: Call) -> Value:
    op.ignore(1, "Seed", "seed", "fix_seed")
    share = op.scalar(2, "dropout_prob", "p")
    if share != 0:
        op.expect("is_test", True)
    modes = {"upscale_in_train": False, "downgrade_in_infer": True}
    if op.choice("mode", "dropout_implementation", among=modes, default="downgrade_in_infer") and share != 0:
        return op.x * (1 - scalar_like(share, op.x))
    return op.x


def _epsilon(op: Call) -> float:
    return float(op.attribute("epsilon", default=1e-5))


def _scale_and_bias(op: Call) -> tuple[Value | None, Value | None]:
    return op.optional(1, "Scale"), op.optional(2, "Bias")


def _scale_channels(x: Value, axis: int, scale: Value | None, bias: Value | None) -> Value:
    """Scale and shift each channel in the dtype of the parameters, which is float32 in half-precision models."""
    result = x
    if scale is not None:
        result = result.astype(scale.dtype) * along(scale, axis, x.rank)
    if bias is not None:
        result = result.astype(bias.dtype) + along(bias, axis, x.rank)
    return result.astype(x.dtype)
