"""Rounding to whole numbers. The result keeps its dtype, so integers stay as they are."""

from collections.abc import Callable

from cinn_py import ir
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ops.broadcasting import elementwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Numbers


def _rounded(name: str, formula: Callable[[Expr], Expr], x: Tensor) -> Tensor:
    return elementwise(name, formula if x.dtype in dtypes.FLOATS else lambda v: v, x)


@op
def floor(x: Numbers) -> Tensor:
    """Round down."""
    return _rounded("floor", ir.floor, x)


@op
def ceil(x: Numbers) -> Tensor:
    """Round up."""
    return _rounded("ceil", ir.ceil, x)


@op
def trunc(x: Numbers) -> Tensor:
    """Round towards zero."""
    return _rounded("trunc", ir.trunc, x)


@op
def rint(x: Numbers) -> Tensor:
    """Round to the nearest whole number, halves to even."""
    return _rounded("rint", ir.rint, x)


@op
def round_half_away(x: Numbers) -> Tensor:
    """Round to the nearest whole number, halves away from zero."""

    def nearest(v: Expr) -> Expr:
        whole = ir.trunc(v)  # adding a half first would round the number just below a half up
        return ir.select(abs(v - whole) >= 0.5, whole + ir.copysign(1, v), whole)

    return _rounded("round_half_away", nearest, x)
