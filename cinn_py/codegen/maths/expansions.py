"""Maps each operation to its inline definition."""

from collections.abc import Callable

from cinn_py.codegen.maths import (
    error_functions,
    exponentials,
    halves,
    hyperbolic,
    logarithms,
    powers,
    remainders,
    trigonometry,
)
from cinn_py.ir import dots
from cinn_py.ir.dtypes import HALVES
from cinn_py.ir.expr import Expr, Prim
from cinn_py.target import Target

_IN_EITHER_PRECISION: dict[str, Callable[..., Expr]] = {
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "sigmoid": exponentials.sigmoid,
    "log": logarithms.log,
    "log1p": logarithms.log1p,
    "pow": powers.power,
    "cbrt": powers.cbrt,
    "fmod": remainders.fmod,
    "erf": error_functions.erf,
    "normal_cdf": error_functions.normal_cdf,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "tanh": hyperbolic.tanh,
}
_IN_FLOAT64: dict[str, Callable[..., Expr]] = {
    "log2": logarithms.log2,
    "log10": logarithms.log10,
    "erfc": error_functions.erfc,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
}


def expansion(e: Prim, target: Target) -> Expr | None:
    """`e` in simpler operations, which may need expanding in turn, or None if `target` has instructions for it."""
    if e.op in ("select", "bitcast"):
        return None
    if e.op in dots.OPERATIONS:
        return dots.spelled_out(e)
    if e.dtype in HALVES or e.args[0].dtype in HALVES:
        return halves.conversion(e.args[0], e.dtype, target) if e.op == "cast" else halves.operation(e)
    if e.op in _IN_EITHER_PRECISION:
        return _IN_EITHER_PRECISION[e.op](*e.args)
    if e.op in _IN_FLOAT64:
        return _IN_FLOAT64[e.op](*(x.astype("float64") for x in e.args)).astype(e.dtype)
    return None
