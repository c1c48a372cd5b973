"""Conditions that a front end puts on free dimensions and on data."""

from cinn_py import ir
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ir.expr import Checked, Const
from cinn_py.ops.broadcasting import pointwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Bools, Size


@op(axiswise=True, hidden=True)
def required(x: Tensor, holds: Size, message: str) -> Tensor:
    """Returns `x`, and makes the program refuse any call in which `holds` is 0."""
    ir.require(holds != 0, message)
    return ir.compute(x.shape, lambda *at: x[at], "required")


@op(hidden=True)
def refusing(x: Tensor, is_wrong: Bools, message: str) -> Tensor:
    """Returns `x`, or raises OutOfRangeError at run time if any of `is_wrong` is true. The two broadcast.

    `message` is the name of an op, a colon and the problem, in which `{value}` stands for the whole number in `x`.
    """

    def element(value: Expr, fails: Expr) -> Expr:
        shown = value if x.dtype in dtypes.INTEGERS else fails
        failure = Checked(shown.astype("int64"), Const(0), message)  # a check against extent 0 always fails
        return ir.select(fails, failure.astype(x.dtype), value)

    return pointwise("refusing", element, x, is_wrong)
