"""Random ops. They have PyTorch's distributions, but not its numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from cinn_py import ir
from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, factor, fill, promoted, refuse_where
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.dynamic import multinomial
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes


def _fractions(op: AtenCall, shape: Sequence[ir.Extent]) -> Value:
    if op.node.kwargs.get("generator") is not None:
        raise UnsupportedError("it draws from a generator of its own")
    seed, stream = op.next_stream()
    return b.random_fractions(seed, shape, stream)


@converter("rand.default", "rand_like.default")
def rand(op: AtenCall, *_: Any) -> Value:
    """Draws are truncated to the precision of the dtype, since rounding could reach 1."""
    steps = 2 / torch.finfo(op.examples[0].dtype).eps
    return b.floor(_fractions(op, op.shape) * steps) * (1 / steps)


@converter("uniform")
def uniform(op: AtenCall, _like: Value, low: float, high: float, _generator: None) -> Value:
    if low > high:
        raise ArgumentError(f"uniform: the range from {low} to {high} is empty; swap its ends")
    return rand(op) * (high - low) + low


@converter("randn.default", "randn_like.default")
def randn(op: AtenCall, *_: Any) -> Value:
    """Draw normal numbers by the Box-Muller transform."""
    u, v = promoted(1 - _fractions(op, op.shape), dtypes.widened(op.dtype)), _fractions(op, op.shape)
    return b.sqrt(-2 * b.log(u)) * b.cos(as_value(v, u.dtype) * math.tau)


@converter("normal_functional")
def normal(op: AtenCall, _like: Value, mean: float, deviation: float, _generator: None) -> Value:
    return normal_around(op, mean, deviation)


@converter("normal.Tensor_float", "normal.float_Tensor", "normal.Tensor_Tensor", "normal.float_float")
def normal_around(op: AtenCall, mean: Operand, deviation: Operand, *_: Any) -> Value:
    deviation = factor(deviation, op.dtype)
    deviation = refuse_where(op, deviation, b.logical_not(b.greater_equal(deviation, 0)), "a deviation is negative")
    return randn(op) * deviation + factor(mean, op.dtype)


@converter("randint.low")
def randint(op: AtenCall, low: Operand, high: Operand, *_: Any) -> Value:
    """Two draws make 62 bits."""
    upper, lower = (b.cast(_fractions(op, op.shape) * 2.0**31, "int64") for _ in range(2))
    return b.remainder(upper * 2**31 + lower, as_value(high, "int64") - as_value(low, "int64")) + as_value(low, "int64")


@converter("randint.default")
def randint_from_zero(op: AtenCall, high: Operand, *_: Any) -> Value:
    return randint(op, 0, high)


@converter("randint_like.default", "randint_like.low_dtype")
def randint_like(op: AtenCall, _like: Value, *settings: Any) -> Value:
    low, high = (0, settings[0]) if op.node.target is torch.ops.aten.randint_like.default else settings[:2]
    return randint(op, low, high)


@converter("randperm.default")
def randperm(op: AtenCall, *_: Any) -> Value:
    return b.argsort(_fractions(op, op.shape))


@converter("bernoulli.p", "bernoulli.Tensor")
def bernoulli(op: AtenCall, _like: Value, p: Operand, *_: Any) -> Value:
    p = as_value(p, "float64")
    p = refuse_where(op, p, b.not_equal(p, b.clip(p, 0, 1)), "a probability lies outside [0, 1]")
    return b.less(_fractions(op, op.shape), p)


@converter("multinomial.default")
def draw_categories(op: AtenCall, weights: Value, count: ir.Extent, replaces: bool, _generator: None) -> Value:
    return multinomial(op.sizes.builder, weights, count, replaces, lambda shape: _fractions(op, shape))


@converter("native_dropout")
def dropout(op: AtenCall, x: Value, p: float, is_training: bool | None) -> tuple[Value, Value]:
    if is_training is False or p == 0:
        return x, fill(x.shape, True, dtypes.BOOL)
    kept = b.less(_fractions(op, op.shape), 1 - p)
    return promoted(x, op.dtype) * promoted(kept, op.dtype) * (0.0 if p == 1 else 1 / (1 - p)), kept
