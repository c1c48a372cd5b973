"""Batch normalisation, the steps that other normalisation layers share with it, and vector norms."""

import math
from collections.abc import Sequence

from cinn_py import ops
from cinn_py.errors import ShapeError
from cinn_py.graph.composite.layers import widen
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ops.parameters import normal_axis


def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    epsilon: float = 1e-5,
    axis: int = 1,
) -> Value:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, where all but `x` are vectors along `axis`."""
    axis = normal_axis(axis, x.rank)
    # The mean is subtracted first, or a large one would cancel. Constant statistics still fold into the weights.
    deviation = apply(ops.sqrt, per_channel(variance, x, axis) + epsilon)
    factor = (1.0 if scale is None else per_channel(scale, x, axis)) / deviation
    y = (widen(x) + -per_channel(mean, x, axis)) * factor
    return (y if bias is None else y + per_channel(bias, x, axis)).astype(x.dtype)


def per_channel(vector: Value, x: Value, axis: int) -> Value:
    """Shape a vector to broadcast along the channel `axis` of `x`, in the dtype of `widen(x)`."""
    if vector.rank != 1:
        raise ShapeError(f"the statistics, scale and bias must be vectors, not {vector}")
    return vector.astype(dtypes.widened(x.dtype)).reshape((x.shape[axis], *[1] * (x.rank - 1 - axis)))


def moments(x: Value, axes: Sequence[int] | None) -> tuple[Value, Value]:
    """The mean and the biased variance over `axes`, which are kept. Half types give float32."""
    wide = widen(x)
    mean = apply(ops.reduce_mean, wide, axes, True)
    return mean, apply(ops.reduce_mean, apply(ops.square, wide - mean), axes, True)


def scale_and_shift(x: Value, scale: Value | None, bias: Value | None) -> Value:
    """`x * scale + bias` in the dtype of `x`."""
    scaled = x if scale is None else x * scale.astype(x.dtype)
    return scaled if bias is None else scaled + bias.astype(x.dtype)


def vector_norm(x: Value, p: float, axes: Sequence[int] | None = None, keepdims: bool = False) -> Value:
    """The p-norm over `axes`. For a `p` of 0, it counts the elements that are not 0."""
    if math.isinf(p):
        return apply(ops.reduce_max if p > 0 else ops.reduce_min, apply(ops.abs, x), axes, keepdims)
    if p in (0, 1):
        terms = apply(ops.abs, x) if p else apply(ops.not_equal, x, 0).astype(x.dtype)
        return apply(ops.reduce_sum, terms, axes, keepdims)
    if p == 2:
        return apply(ops.sqrt, apply(ops.reduce_sum, apply(ops.square, x), axes, keepdims))
    return apply(ops.power, apply(ops.reduce_sum, apply(ops.power, apply(ops.abs, x), p), axes, keepdims), 1 / p)
