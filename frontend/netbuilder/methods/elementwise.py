"""Element-wise methods. The operands have one dtype: nothing is promoted."""

import functools
import operator
from typing import Literal

from cinn_py import ir
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import (
    Bools,
    Floats,
    Numbers,
    Tensor,
    Tensors,
    alias,
    c_cast,
    method,
    plain,
    require_shape,
)
from cinn_py.graph.composite.layers import widen
from cinn_py.graph.nodes import Value, apply
from cinn_py.ops.broadcasting import broadcast_shapes, is_one
from cinn_py.ops.definition import BUILT_IN_OPS
from cinn_py.ops.parameters import Scalar

alias("round", "round_half_away")
alias("popc", "popcount")
alias("bitcast_convert", "bitcast")

_BINARY_OPS = {
    **{name: name for name in ("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "atan2")},
    **{name: name for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor")},
    **{name: name for name in ("left_shift", "right_shift", "logical_right_shift")},
    **{name: name for name in ("equal", "not_equal", "greater_equal", "less_equal")},
    "elementwise_add": "add",
    "elementwise_mul": "multiply",
    "mod": "remainder",
    "max": "maximum",
    "min": "minimum",
    "pow": "power",
    "greater_than": "greater",
    "less_than": "less",
}
_ON_BOOLS = {"add": "bitwise_or", "multiply": "bitwise_and"}


def _aligned_shapes(x: Value, y: Value, axis: int) -> list[ir.Shape]:
    """Pad both shapes to one rank. The shorter starts at `axis` of the longer, or is right-aligned if that is -1."""
    rank, gap = max(x.rank, y.rank), abs(x.rank - y.rank)
    if not -1 <= axis <= gap:
        raise ShapeError(f"`axis` is where the operand of lower rank starts, so it runs from -1 to {gap}")
    before = gap if axis == -1 else axis
    return [v.shape if v.rank == rank else (*[1] * before, *v.shape, *[1] * (gap - before)) for v in (x, y)]


def _offer_binary(name: str, op_name: str) -> None:
    @method(name)
    def binary(x: Tensor, y: Tensor, axis: int = -1) -> Value:
        if axis != -1:
            x, y = map(plain.reshape, (x, y), _aligned_shapes(x, y, axis))
        return apply(BUILT_IN_OPS[_ON_BOOLS.get(op_name, op_name) if x.dtype == "bool" else op_name], x, y)

    binary.__doc__ = f"{BUILT_IN_OPS[op_name].__doc__} The operand of lower rank starts at `axis`; -1 is NumPy's rule."


for _name, _op_name in _BINARY_OPS.items():
    _offer_binary(_name, _op_name)


@method()
def scale(x: Numbers, scale: Scalar = 1.0, bias: Scalar = 0.0, bias_after_scale: bool = True) -> Value:
    """`x * scale + bias`, or `(x + bias) * scale`. For integers, `scale` and `bias` are truncated first."""
    wide, factor, offset = widen(x), c_cast(scale, x.dtype), c_cast(bias, x.dtype)
    return (wide * factor + offset if bias_after_scale else (wide + offset) * factor).astype(x.dtype)


@method("sum")
def add_all(inputs: Tensors) -> Value:
    """The sum of a list of tensors of one shape."""
    for x in inputs:
        require_shape("inputs", x, max((other.shape for other in inputs), key=len))
    return functools.reduce(operator.add, inputs)


@method()
def select(condition: Bools, true_value: Tensor, false_value: Tensor) -> Value:
    """`true_value` where `condition` holds, and `false_value` elsewhere. Their shapes are equal; `where` broadcasts."""
    require_shape("true_value", true_value, condition.shape)
    require_shape("false_value", false_value, condition.shape)
    return plain.where(condition, true_value, false_value)


@method()
def relu6(a: Numbers, threshold: float = 6.0) -> Value:
    """`a` clipped to [0, `threshold`]."""
    return plain.clip(a, 0, threshold)


@method()
def dropout_infer(
    x: Floats,
    dropout_prob: float = 0.5,
    dropout_implementation: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
) -> Value:
    """Dropout at inference: `x * (1 - dropout_prob)`, or `x` itself if training scaled it up."""
    if not 0 <= dropout_prob <= 1:
        raise ArgumentError("`dropout_prob` must be from 0 to 1")
    return x if dropout_implementation == "upscale_in_train" else (widen(x) * (1 - dropout_prob)).astype(x.dtype)


@method()
def relu_grad(dout: Numbers, x: Numbers) -> Value:
    """`dout` where `x`, the input or the output of the relu, is positive, and 0 elsewhere."""
    require_shape("dout", dout, x.shape)
    return plain.where(plain.greater(x, 0), dout, 0)


@method()
def elementwise_add_grad(dout: Numbers, x: Numbers, y: Numbers, axis: int = -1) -> list[Value]:
    """The gradients of `add(x, y, axis)`: `dout`, summed over the axes that each operand was broadcast along."""
    shapes = _aligned_shapes(x, y, axis)
    require_shape("dout", dout, broadcast_shapes(*shapes))

    def gradient(operand: Value, aligned: ir.Shape) -> Value:
        axes = [i for i in range(dout.rank) if is_one(aligned[i]) and not is_one(dout.shape[i])]
        return plain.reshape(plain.reduce_sum(dout, axes) if axes else dout, operand.shape)

    return [*map(gradient, (x, y), shapes)]
