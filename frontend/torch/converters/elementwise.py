"""Element-wise ops. Operands are first converted to the dtype that PyTorch promotes them to."""

from typing import Any

from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.node import map_arg

from cinn_py.errors import ArgumentError
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, divisor, factor, is_number, promoted
from cinn_py.frontend.torch.preconditions import require_fit
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.frontend.torch.tensors import dtype_name
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes

_ARITHMETIC = {
    **{name: name for name in ("abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "cos")},
    **{name: name for name in ("cosh", "erf", "erfc", "exp", "exp2", "expm1", "floor", "log")},
    **{name: name for name in ("log10", "log1p", "log2", "mish", "reciprocal", "relu", "rsqrt")},
    **{name: name for name in ("sigmoid", "silu", "sin", "sinh", "sqrt", "tan", "tanh", "trunc")},
    **{name: name for name in ("digamma", "erfinv", "lgamma")},
    **{"neg": "negative", "round": "rint"},
    **{"hardswish": "hard_swish", "hardsigmoid": "hard_sigmoid"},
}
_EXACT = {
    **{name: name for name in ("bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "maximum", "minimum")},
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), "left_shift"),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), "right_shift"),
}
_COMPARISONS = {
    **{"eq": "equal", "lt": "less", "le": "less_equal"},
    **{"ne": "not_equal", "gt": "greater", "ge": "greater_equal"},
}
_TESTS = {
    **{name: name for name in ("logical_and", "logical_not", "logical_or", "logical_xor")},
    **{"isinf": "is_inf", "isnan": "is_nan"},
}


@converter(*_ARITHMETIC)
def arithmetic(op: AtenCall, *operands: Operand) -> Value:
    return getattr(b, _ARITHMETIC[op.name])(*(promoted(x, op.dtype) for x in operands))


@converter("atan2.out")
def atan2_out(op: AtenCall, y: Value, x: Value, _out: Value) -> Value:
    """Graphs are functional by now, so the caller reads the result, not `out`."""
    return arithmetic(op, y, x)


@converter(*_EXACT)
def exact(op: AtenCall, *operands: Operand) -> Value:
    return getattr(b, _EXACT[op.name])(*(as_value(x, op.dtype) for x in operands))


@converter(*_COMPARISONS, *(f"python.{name}" for name in _COMPARISONS))
def compare(op: AtenCall, x: Operand, y: Operand) -> Value:
    examples = map_arg(op.node.args, lambda node: node.meta["val"])
    _, common = elementwise_dtypes(*examples, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
    are_numbers = not any(hasattr(example, "dtype") for example in examples)
    dtype = "float64" if are_numbers and common.is_floating_point else dtype_name(common)
    return getattr(b, _COMPARISONS[op.name])(as_value(x, dtype), as_value(y, dtype))


@converter(*_TESTS)
def test(op: AtenCall, *operands: Value) -> Value:
    return getattr(b, _TESTS[op.name])(*operands)


@converter("add", "sub")
def add(op: AtenCall, x: Operand, y: Operand, alpha: Operand) -> Value:
    alpha = require_fit(op.name, alpha, op.dtype)
    term = promoted(y, op.dtype) if is_number(alpha, 1) else promoted(y, op.dtype) * promoted(alpha, op.dtype)
    return (b.add if op.name == "add" else b.subtract)(promoted(x, op.dtype), term)


@converter("mul")
def multiply(op: AtenCall, x: Operand, y: Operand) -> Value:
    return promoted(x, op.dtype) * factor(y, op.dtype)


@converter("remainder", "fmod")
def remainder(op: AtenCall, x: Operand, y: Operand) -> Value:
    return getattr(b, op.name)(promoted(x, op.dtype), promoted(divisor(op, y), op.dtype))


@converter("floor_divide")
def floor_divide(op: AtenCall, x: Operand, y: Operand) -> Value:
    return div(op, x, y, "floor")


@converter("ldexp")
def ldexp(op: AtenCall, x: Value, exponent: Value) -> Value:
    """A whole exponent is applied in steps, each of which fits. The largest go last, so only one of them rounds."""
    if exponent.dtype in dtypes.FLOATS or x.dtype not in dtypes.FLOATS:
        return promoted(x, op.dtype) * promoted(b.exp2(promoted(exponent, op.dtype)), op.dtype)
    left, steps, result = as_value(exponent, "int64"), [], as_value(x, "float64")
    for _ in range(3 if x.dtype == "float64" else 1):
        steps.append(b.clip(left, -1022, 1023))
        left -= steps[-1]
    for step in reversed(steps):
        result *= b.bitcast(b.left_shift(step + 1023, 52), "float64")
    return result


@converter("div", "true_divide")
def div(op: AtenCall, x: Operand, y: Operand, rounding: str | None = None) -> Value:
    x, y = promoted(x, op.dtype), factor(divisor(op, y), op.dtype)
    if rounding == "trunc":  # PyTorch first rounds the quotient of two tensors to their half type
        return b.trunc(x / y if y.size == 1 else promoted(x / y, op.dtype))
    return b.floor_divide(x, y) if rounding == "floor" else x / y


@converter("prims.fma")
def multiply_add(op: AtenCall, x: Operand, y: Operand, z: Operand) -> Value:
    """`addcmul_` and its like decompose into this. The product is rounded, as in all our element-wise arithmetic."""
    return factor(x, op.dtype) * factor(y, op.dtype) + promoted(z, op.dtype)


@converter("fmax", "fmin")
def extreme_of_numbers(op: AtenCall, x: Value, y: Value) -> Value:
    x, y, extreme = as_value(x, op.dtype), as_value(y, op.dtype), b.maximum if op.name == "fmax" else b.minimum
    return b.where(b.is_nan(x), y, b.where(b.is_nan(y), x, extreme(x, y)))


@converter("signbit")
def sign_bit(_: AtenCall, x: Value) -> Value:
    bits = b.bitcast(x, f"int{8 * dtypes.itemsize(x.dtype)}") if x.dtype in dtypes.FLOATS else promoted(x, x.dtype)
    return b.less(bits, 0)


@converter("copysign")
def copy_sign(op: AtenCall, x: Value, y: Operand) -> Value:
    size = b.abs(promoted(x, op.dtype))
    return b.where(sign_bit(op, promoted(y, op.dtype)), -size, size)


_POWERS: dict[float, Any] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: b.sqrt,
    -0.5: b.rsqrt,
    -1: b.reciprocal,
    -2: lambda x: 1 / (x * x),
}
"""The exponents that PyTorch special-cases. These forms are faster, and differ from `power` at -inf."""


@converter("pow", "python.pow")
def power(op: AtenCall, x: Operand, exponent: Operand) -> Value:
    if isinstance(exponent, int) and exponent < 0 and op.dtype not in dtypes.FLOATS:
        raise ArgumentError(f"pow: integers cannot be raised to the negative power {exponent}; cast them to floats")
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](promoted(x, op.dtype))
    return b.power(promoted(x, op.dtype), promoted(exponent, op.dtype))


@converter("round.decimals")
def round_to_decimals(op: AtenCall, x: Value, decimals: int) -> Value:
    x, unit = promoted(x, op.dtype), 10.0 ** abs(decimals)
    return b.rint(x * unit) / unit if decimals >= 0 else b.rint(x / unit) * unit


@converter("sign")
def sign(op: AtenCall, x: Value) -> Value:
    """PyTorch gives 0 as the sign of NaN."""
    return b.where(b.is_nan(x), 0, b.sign(promoted(x, op.dtype)))


@converter("clamp", "hardtanh")
def clamp(op: AtenCall, *operands: Operand | None) -> Value:
    return b.clip(*(x if x is None else promoted(require_fit(op.name, x, op.dtype), op.dtype) for x in operands))


@converter("where.self")
def where(op: AtenCall, condition: Value, x: Value, y: Value) -> Value:
    return b.where(as_value(condition, dtypes.BOOL), as_value(x, op.dtype), as_value(y, op.dtype))


@converter("gelu")
def gelu(_: AtenCall, x: Value, approximate: str) -> Value:
    return b.gelu(x, approximate == "tanh")


@converter("leaky_relu")
def leaky_relu(op: AtenCall, x: Value, slope: Operand) -> Value:
    return b.where(b.greater(x, 0), promoted(x, op.dtype), promoted(x, op.dtype) * factor(slope, op.dtype))


@converter("elu")
def elu(op: AtenCall, *operands: Operand) -> Value:
    x, alpha, scale, input_scale = (factor(operand, op.dtype) for operand in operands)
    return b.where(b.greater(x, 0), x * scale, b.expm1(x * input_scale) * (alpha * scale))
