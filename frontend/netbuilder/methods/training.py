"""Softmax, batch normalisation and the small kernels of training."""

from typing import Literal

from cinn_py.errors import DTypeError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import (
    Floats,
    Layout,
    Numbers,
    Tensor,
    composite,
    method,
    plain,
    require_shape,
)
from cinn_py.graph.composite import norms
from cinn_py.graph.composite.layers import at_least_1d, widen
from cinn_py.graph.composite.norms import per_channel
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import size_of, without
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.parameters import Ints

composite(norms.batch_norm, x=Floats, mean=Floats, variance=Floats, scale=Floats | None, bias=Floats | None)
_LOG_GUARD = 1e-12


@method()
def softmax(
    x: Floats, axes: Ints = (-1,), mode: Literal["fast", "accurate", "log"] = "fast", data_format: Layout = "AnyLayout"
) -> Value:
    """`exp(x)` over its sum along `axes`, without overflow. The mode `log` gives its logarithm."""
    return plain.reshape((plain.log_softmax if mode == "log" else plain.softmax)(at_least_1d(x), axes), x.shape)


@method()
def batchnorm(
    x: Floats,
    scale: Floats,
    bias: Floats,
    mean: Floats,
    variance: Floats,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    data_layout: Layout = "NCHW",
    is_test: bool = True,
) -> list[Value]:
    """`[y]`. In training: y, the batch's mean and variance, and the running ones, with `momentum` of the old."""
    axis = _channel_axis(x, data_layout)
    if is_test:
        return [norms.batch_norm(x, mean, variance, scale, bias, epsilon, axis)]
    batch_mean, batch_variance = norms.moments(x, without(range(x.rank), axis))
    factor = plain.rsqrt(batch_variance + epsilon) * per_channel(scale, x, axis)
    y = (widen(x) - batch_mean) * factor + per_channel(bias, x, axis)
    running_mean = per_channel(mean, x, axis) * momentum + batch_mean * (1 - momentum)
    running_variance = per_channel(variance, x, axis) * momentum + batch_variance * (1 - momentum)
    statistics = (batch_mean, batch_variance, running_mean, running_variance)
    return [y.astype(x.dtype), *(plain.reshape(s, mean.shape).astype(mean.dtype) for s in statistics)]


@method()
def batch_norm_grad(
    dy: Floats,
    x: Floats,
    scale: Floats,
    save_mean: Floats,
    save_variance: Floats,
    epsilon: float = 1e-5,
    data_layout: Layout = "NCHW",
) -> list[Value]:
    """The gradients of `x`, the scale and the bias, from the batch's mean and variance that `batchnorm` gave."""
    require_shape("dy", dy, x.shape)
    axis, wide_dy = _channel_axis(x, data_layout), widen(dy)
    inverse_deviation = plain.rsqrt(per_channel(save_variance, x, axis) + epsilon)
    standard = (widen(x) - per_channel(save_mean, x, axis)) * inverse_deviation
    dscale, dbias = (plain.reduce_sum(terms, without(range(x.rank), axis)) for terms in (wide_dy * standard, wide_dy))
    count = size_of(without(x.shape, axis))
    through_statistics = (per_channel(dbias, x, axis) + standard * per_channel(dscale, x, axis)) / count
    dx = (wide_dy - through_statistics) * (per_channel(scale, x, axis) * inverse_deviation)
    return [dx.astype(x.dtype), dscale.astype(scale.dtype), dbias.astype(scale.dtype)]


def _channel_axis(x: Value, layout: str = "NCHW") -> int:
    if x.rank < 2:
        raise ShapeError(f"{list(x.shape)} has no axis 1; it needs a batch axis and a channel axis")
    return x.rank - 1 if layout == "NHWC" else 1


@method()
def ones_like(x: Tensor) -> Value:
    """Ones, with the shape and dtype of `x`."""
    return plain.full(x.shape, 1, x.dtype)


@method()
def zeros_like(x: Tensor) -> Value:
    """Zeros, with the shape and dtype of `x`."""
    return plain.full(x.shape, 0, x.dtype)


@method()
def bias_add(x: Numbers, bias: Numbers) -> Value:
    """`x` plus the vector `bias` along axis 1."""
    axis = _channel_axis(x)
    if bias.rank != 1:
        raise ShapeError(f"`bias` must be a vector, not {list(bias.shape)}")
    return x + bias.reshape([x.shape[axis], *[1] * (x.rank - 2)])


@method()
def bias_add_grad(dy: Numbers) -> Value:
    """The sum of `dy` over every axis but 1."""
    return plain.reduce_sum(dy, without(range(dy.rank), _channel_axis(dy)))


@method()
def binary_cross_entropy(
    x: Floats, y: Floats, weight: Floats | None = None, reduction: Literal["none", "mean", "sum"] = "mean"
) -> Value:
    """`-weight * (y * log(x + 1e-12) + (1 - y) * log(1 - x + 1e-12))`, where only `weight` broadcasts."""
    if {y.dtype, (x if weight is None else weight).dtype} != {x.dtype}:
        raise DTypeError("the operands differ in dtype; cast them to one")
    if [*map(is_one, y.shape)] != [*map(is_one, x.shape)]:
        raise ShapeError(f"`y` must have the shape {list(x.shape)}, not {list(y.shape)}")
    chance, label = widen(x), widen(y)
    loss = label * plain.log(chance + _LOG_GUARD) + (1 - label) * plain.log(1 - chance + _LOG_GUARD)
    loss = -loss if weight is None else -plain.broadcast_to(widen(weight), x.shape) * loss
    if reduction != "none":
        loss = plain.reduce_mean(loss) if reduction == "mean" else plain.reduce_sum(loss)
    return loss.astype(x.dtype)
