"""Softmax and batch normalisation."""

from __future__ import annotations

from typing import Literal

from cinn_py.errors import ShapeError
from cinn_py.frontend.netbuilder.methods.common import require_shape
from cinn_py.frontend.netbuilder.methods.definition import Floats, Layout, method, plain
from cinn_py.graph.composite import layers
from cinn_py.graph.composite.layers import at_least_1d, widen
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import replaced, size_of, without
from cinn_py.ops.parameters import Ints


@method()
def softmax(
    x: Floats, axes: Ints = (-1,), mode: Literal["fast", "accurate", "log"] = "fast", data_format: Layout = "AnyLayout"
) -> Value:
    """`exp(x)` over its sum along `axes`, without overflow. The mode `log` gives its logarithm."""
    return plain.reshape((plain.log_softmax if mode == "log" else plain.softmax)(at_least_1d(x), axes), x.shape)


class _Channels:
    """Moves between a tensor and vectors with one entry for each of its channels, in float32 or wider."""

    def __init__(self, x: Value, layout: str) -> None:
        if x.rank < 2:
            raise ShapeError("`x` needs a batch axis and a channel axis")
        self.axis = x.rank - 1 if layout == "NHWC" else 1
        self.others = without(range(x.rank), self.axis)
        self._shape = replaced([1] * x.rank, self.axis, x.shape[self.axis])
        self._dtype = dtypes.widened(x.dtype)

    def spread(self, vector: Value) -> Value:
        if vector.rank != 1:
            raise ShapeError(f"the statistics, scale and bias must be vectors, not {vector}")
        return plain.reshape(vector.astype(self._dtype), self._shape)

    def mean(self, x: Value) -> Value:
        return plain.reduce_mean(x, self.others, keepdims=True)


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
    channels = _Channels(x, data_layout)
    if is_test:
        return [layers.batch_norm(x, mean, variance, scale, bias, epsilon, channels.axis)]
    wide = widen(x)
    batch_mean = channels.mean(wide)
    centred = wide - batch_mean
    batch_variance = channels.mean(centred * centred)
    y = centred * (plain.rsqrt(batch_variance + epsilon) * channels.spread(scale)) + channels.spread(bias)
    running_mean = channels.spread(mean) * momentum + batch_mean * (1 - momentum)
    running_variance = channels.spread(variance) * momentum + batch_variance * (1 - momentum)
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
    channels, wide_dy = _Channels(x, data_layout), widen(dy)
    inverse_deviation = plain.rsqrt(channels.spread(save_variance) + epsilon)
    standard = (widen(x) - channels.spread(save_mean)) * inverse_deviation
    dscale, dbias = (plain.reduce_sum(terms, channels.others) for terms in (wide_dy * standard, wide_dy))
    count = size_of(without(x.shape, channels.axis))
    through_statistics = (channels.spread(dbias) + standard * channels.spread(dscale)) / count
    dx = (wide_dy - through_statistics) * (channels.spread(scale) * inverse_deviation)
    return [dx.astype(x.dtype), dscale.astype(scale.dtype), dbias.astype(scale.dtype)]
