"""Normalisation layers and their gradients. Each also gives its mean and its inverse standard deviation."""

from collections.abc import Sequence
from typing import Any

from cinn_py import ir
from cinn_py.frontend.torch.converters.common import as_value, b, fill
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import along, widen
from cinn_py.graph.composite.norms import moments, scale_and_shift
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import size_of

Weight = Value | None


def _standardize(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    mean, variance = moments(x, axes)
    return b.standardize(widen(x), axes, epsilon), mean, b.rsqrt(variance + epsilon)


def _standardize_gradient(dy: Value, standard: Value, inverse_deviation: Value, axes: Sequence[int]) -> Value:
    return (
        dy - b.reduce_mean(dy, axes, True) - standard * b.reduce_mean(dy * standard, axes, True)
    ) * inverse_deviation


def _per_channel(x: Value, *vectors: Weight) -> list[Weight]:
    return [vector and along(vector, 1, x.rank) for vector in vectors]


@converter("native_layer_norm")
def layer_norm(
    _: AtenCall, x: Value, shape: Sequence[Any], weight: Weight, bias: Weight, epsilon: float
) -> list[Value]:
    standard, mean, inverse_deviation = _standardize(x, range(x.rank - len(shape), x.rank), epsilon)
    if size_of(shape) == 0:
        mean = fill(mean.shape, 0, mean.dtype)
    return [scale_and_shift(standard, weight, bias), mean, inverse_deviation]


@converter("native_layer_norm_backward")
def layer_norm_backward(
    _: AtenCall,
    dy: Value,
    x: Value,
    shape: Sequence[Any],
    mean: Value,
    inverse_deviation: Value,
    weight: Weight,
    *_r: Any,
) -> list[Value]:
    dy, inverse_deviation, rows = widen(dy), widen(inverse_deviation), range(x.rank - len(shape))
    standard = (widen(x) - widen(mean)) * inverse_deviation
    dx = _standardize_gradient(scale_and_shift(dy, weight, None), standard, inverse_deviation, range(len(rows), x.rank))
    return [dx, b.reduce_sum(dy * standard, rows), b.reduce_sum(dy, rows)]


def _split_groups(x: Value, groups: int) -> Value:
    return b.reshape(widen(x), [x.shape[0], groups, x.shape[1] // groups, size_of(x.shape[2:])])


@converter("native_group_norm")
def group_norm(_: AtenCall, x: Value, weight: Weight, bias: Weight, *settings: Any) -> list[Value]:
    *_sizes, groups, epsilon = settings
    standard, *statistics = _standardize(_split_groups(x, groups), [2, 3], epsilon)
    return [scale_and_shift(b.reshape(standard, x.shape), *_per_channel(x, weight, bias)), *statistics]


@converter("native_group_norm_backward")
def group_norm_backward(
    _: AtenCall, dy: Value, x: Value, mean: Value, inverse_deviation: Value, weight: Weight, *settings: Any
) -> list[Value]:
    groups = settings[3]
    mean, inverse_deviation = (b.expand_dims(widen(statistic), [2, 3]) for statistic in (mean, inverse_deviation))
    standard = (_split_groups(x, groups) - mean) * inverse_deviation
    scaled = _split_groups(scale_and_shift(widen(dy), weight and along(weight, 1, x.rank), None), groups)
    dx, dy = _standardize_gradient(scaled, standard, inverse_deviation, [2, 3]), _split_groups(dy, groups)
    return [dx, b.reduce_sum(dy * standard, [0, 3]), b.reduce_sum(dy, [0, 3])]


@converter("_native_batch_norm_legit_no_training")
def batch_norm_inference(
    op: AtenCall, x: Value, weight: Weight, bias: Weight, mean: Value, variance: Value, _momentum: float, epsilon: float
) -> list[Value]:
    unused = (fill(op.sizes.shape_of(example), 0, x.dtype) for example in op.examples[1:3])
    return [b.batch_norm(x, mean, variance, weight, bias, epsilon), *unused]


@converter("_native_batch_norm_legit.no_stats")
def batch_norm_training(_: AtenCall, x: Value, weight: Weight, bias: Weight, *settings: Any) -> list[Value]:
    standard, *statistics = _standardize(x, [0, *range(2, x.rank)], settings[-1])
    return [scale_and_shift(standard, *_per_channel(x, weight, bias)), *statistics]


@converter("_native_batch_norm_legit.default", "_native_batch_norm_legit_functional")
def batch_norm(
    op: AtenCall, x: Value, weight: Weight, bias: Weight, mean: Value, variance: Value, *settings: Any
) -> list[Value]:
    """PyTorch turns the first form into the second, which returns the running statistics instead of changing them."""
    is_training, momentum, epsilon = settings
    if not is_training:
        results = batch_norm_inference(op, x, weight, bias, mean, variance, momentum, epsilon)
        return [*results, mean, variance][: len(op.examples)]
    count: ir.Extent = size_of([x.shape[0], *x.shape[2:]])
    new_mean, spread = (b.reshape(moment, mean.shape) for moment in moments(x, [0, *range(2, x.rank)]))
    pairs = ((mean, new_mean), (variance, spread * count / (count - 1)))
    running = [as_value(old, new.dtype) * (1 - momentum) + new * momentum for old, new in pairs]
    return [*batch_norm_training(op, x, weight, bias, epsilon), *running][: len(op.examples)]


@converter("_weight_norm_interface_backward")
def weight_norm_backward(_: AtenCall, dy: Value, v: Value, lengths: Value, norms: Value, axis: int) -> list[Value]:
    dy, lengths, norms = map(widen, (dy, lengths, norms))
    unit = widen(v) / norms
    d_lengths = b.reduce_sum(dy * unit, [other for other in range(v.rank) if other != axis % v.rank], True)
    return [(dy - unit * d_lengths) * (lengths / norms), d_lengths]
