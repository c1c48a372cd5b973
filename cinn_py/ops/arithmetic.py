"""Element-wise arithmetic. Operands broadcast and have one dtype."""

import operator

from cinn_py import ir
from cinn_py.ir import Tensor, dtypes
from cinn_py.ops.broadcasting import elementwise, pointwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import DType, Floats, Numbers


@op
def add(x: Numbers, y: Numbers) -> Tensor:
    """`x + y`."""
    return elementwise("add", operator.add, x, y)


@op
def subtract(x: Numbers, y: Numbers) -> Tensor:
    """`x - y`."""
    return elementwise("subtract", operator.sub, x, y)


@op
def multiply(x: Numbers, y: Numbers) -> Tensor:
    """`x * y`."""
    return elementwise("multiply", operator.mul, x, y)


@op
def divide(x: Numbers, y: Numbers) -> Tensor:
    """`x / y`. Integers truncate, and give 0 when divided by zero."""
    return elementwise("divide", operator.truediv, x, y)


@op
def floor_divide(x: Numbers, y: Numbers) -> Tensor:
    """`x / y` rounded down. Integers give 0 when divided by zero."""
    return elementwise("floor_divide", operator.floordiv, x, y)


@op
def remainder(x: Numbers, y: Numbers) -> Tensor:
    """What `floor_divide` leaves over, which has the sign of `y`. Integers give 0 when divided by zero."""
    return elementwise("remainder", operator.mod, x, y)


@op
def fmod(x: Numbers, y: Numbers) -> Tensor:
    """What a truncating division leaves over, which has the sign of `x`. Integers give 0 when divided by zero."""
    if x.dtype in dtypes.FLOATS:
        return elementwise("fmod", ir.fmod, x, y)
    return elementwise("fmod", lambda a, b: ir.select(b == 0, 0, a - a / b * b), x, y)


@op
def power(x: Numbers, y: Numbers) -> Tensor:
    """`x ** y`. An integer to a negative power is 0, unless it is 1 or -1."""
    return elementwise("power", operator.pow, x, y)


@op
def negative(x: Numbers) -> Tensor:
    """`-x`."""
    return elementwise("negative", operator.neg, x)


@op
def abs(x: Numbers) -> Tensor:
    """The magnitude. That of the least signed integer wraps to itself."""
    return elementwise("abs", operator.abs, x)


@op
def sign(x: Numbers) -> Tensor:
    """-1, 0 or 1. NaN stays NaN."""
    if x.dtype in dtypes.UNSIGNED:
        return elementwise("sign", lambda v: ir.minimum(v, 1), x)
    return elementwise("sign", lambda v: ir.select(v > 0, 1, ir.select(v < 0, -1, operator.abs(v))), x)


@op
def square(x: Numbers) -> Tensor:
    """`x * x`."""
    return elementwise("square", lambda v: v * v, x)


@op
def reciprocal(x: Numbers) -> Tensor:
    """`1 / x`."""
    return elementwise("reciprocal", lambda v: 1 / v, x)


@op
def maximum(x: Tensor, y: Tensor) -> Tensor:
    """The larger of each pair, or NaN if either is NaN."""
    return elementwise("maximum", ir.maximum, x, y)


@op
def minimum(x: Tensor, y: Tensor) -> Tensor:
    """The smaller of each pair, or NaN if either is NaN."""
    return elementwise("minimum", ir.minimum, x, y)


@op
def clip(x: Numbers, min: Numbers | None = None, max: Numbers | None = None) -> Tensor:
    """`x` raised to `min`, then lowered to `max`. NaN stays NaN."""
    if min is None and max is None:
        return elementwise("clip", lambda v: v, x)
    raised = x if min is None else maximum(x, min)
    return raised if max is None else minimum(raised, max)


@op
def sqrt(x: Floats) -> Tensor:
    """The square root, correctly rounded."""
    return elementwise("sqrt", ir.sqrt, x)


@op
def rsqrt(x: Floats) -> Tensor:
    """`1 / sqrt(x)`."""
    return elementwise("rsqrt", lambda v: 1 / ir.sqrt(v), x)


@op
def cast(x: Tensor, dtype: DType) -> Tensor:
    """Convert to `dtype`. Floats become integers by truncation, saturating at the limits; NaN becomes 0."""
    return pointwise("cast", lambda value: value.astype(dtype), x)
