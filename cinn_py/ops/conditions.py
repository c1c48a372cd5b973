"""Comparisons and logic, which give bool, and the choice between two tensors."""

import operator

from cinn_py import ir
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ops.broadcasting import elementwise, pointwise, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Bools, Numbers


@op
def equal(x: Tensor, y: Tensor) -> Tensor:
    """`x == y`. NaN equals nothing."""
    return elementwise("equal", operator.eq, x, y)


@op
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x != y`."""
    return elementwise("not_equal", operator.ne, x, y)


@op
def less(x: Tensor, y: Tensor) -> Tensor:
    """`x < y`."""
    return elementwise("less", operator.lt, x, y)


@op
def less_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x <= y`."""
    return elementwise("less_equal", operator.le, x, y)


@op
def greater(x: Tensor, y: Tensor) -> Tensor:
    """`x > y`."""
    return elementwise("greater", operator.gt, x, y)


@op
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x >= y`."""
    return elementwise("greater_equal", operator.ge, x, y)


def truth(value: Expr) -> Expr:
    """Whether a value is other than zero."""
    return value if value.dtype == dtypes.BOOL else widen(value) != 0


@op
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    """Whether both are other than zero. Their dtypes may differ."""
    return pointwise("logical_and", lambda a, b: truth(a) & truth(b), x, y)


@op
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    """Whether either is other than zero. Their dtypes may differ."""
    return pointwise("logical_or", lambda a, b: truth(a) | truth(b), x, y)


@op
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    """Whether just one is other than zero. Their dtypes may differ."""
    return pointwise("logical_xor", lambda a, b: truth(a) ^ truth(b), x, y)


@op
def logical_not(x: Tensor) -> Tensor:
    """Whether `x` is zero."""
    return elementwise("logical_not", lambda v: ~truth(v), x)


@op
def is_nan(x: Tensor) -> Tensor:
    """Whether `x` is NaN."""
    return elementwise("is_nan", ir.is_nan, x)


@op
def is_finite(x: Tensor) -> Tensor:
    """Whether `x` is neither infinite nor NaN."""
    return elementwise("is_finite", ir.is_finite, x)


@op
def is_inf(x: Tensor) -> Tensor:
    """Whether `x` is infinite."""
    return elementwise("is_inf", lambda v: ~ir.is_finite(v) & ~ir.is_nan(v), x)


@op
def isclose(x: Numbers, y: Numbers, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """`|x - y| <= atol + rtol * |y|`. An infinity is close only to itself."""

    def is_close(a: Expr, b: Expr) -> Expr:
        if a.dtype not in dtypes.FLOATS:
            a, b = a.astype("float64"), b.astype("float64")
        is_near = (abs(a - b) <= atol + rtol * abs(b)) & ir.is_finite(b)
        return is_near | (a == b) | (ir.is_nan(a) & ir.is_nan(b) & equal_nan)

    return elementwise("isclose", is_close, x, y)


@op
def where(condition: Bools, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` holds, and `y` elsewhere. All three broadcast."""
    same_dtype(x, y)
    return pointwise("where", ir.select, condition, x, y)
