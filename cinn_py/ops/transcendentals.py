"""Exponentials, logarithms and trigonometry, element by element."""

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ops.broadcasting import elementwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats


@op
def cbrt(x: Floats) -> Tensor:
    """The cube root, with the sign of `x`."""
    return elementwise("cbrt", ir.cbrt, x)


@op
def exp(x: Floats) -> Tensor:
    """`e ** x`."""
    return elementwise("exp", ir.exp, x)


@op
def exp2(x: Floats) -> Tensor:
    """`2 ** x`."""
    return elementwise("exp2", ir.exp2, x)


@op
def expm1(x: Floats) -> Tensor:
    """`exp(x) - 1`, accurate also near 0."""
    return elementwise("expm1", ir.expm1, x)


@op
def log(x: Floats) -> Tensor:
    """The natural logarithm."""
    return elementwise("log", ir.log, x)


@op
def log2(x: Floats) -> Tensor:
    """The logarithm to base 2."""
    return elementwise("log2", ir.log2, x)


@op
def log10(x: Floats) -> Tensor:
    """The logarithm to base 10."""
    return elementwise("log10", ir.log10, x)


@op
def log1p(x: Floats) -> Tensor:
    """`log(1 + x)`, accurate also near 0."""
    return elementwise("log1p", ir.log1p, x)


@op
def erf(x: Floats) -> Tensor:
    """The error function."""
    return elementwise("erf", ir.erf, x)


@op
def erfc(x: Floats) -> Tensor:
    """`1 - erf(x)`, accurate also where that is tiny."""
    return elementwise("erfc", ir.erfc, x)


@op
def sin(x: Floats) -> Tensor:
    """The sine of an angle in radians."""
    return elementwise("sin", ir.sin, x)


@op
def cos(x: Floats) -> Tensor:
    """The cosine of an angle in radians."""
    return elementwise("cos", ir.cos, x)


@op
def tan(x: Floats) -> Tensor:
    """The tangent of an angle in radians."""
    return elementwise("tan", ir.tan, x)


@op
def asin(x: Floats) -> Tensor:
    """The inverse sine, from -π/2 to π/2."""
    return elementwise("asin", ir.asin, x)


@op
def acos(x: Floats) -> Tensor:
    """The inverse cosine, from 0 to π."""
    return elementwise("acos", ir.acos, x)


@op
def atan(x: Floats) -> Tensor:
    """The inverse tangent, from -π/2 to π/2."""
    return elementwise("atan", ir.atan, x)


@op
def sinh(x: Floats) -> Tensor:
    """The hyperbolic sine."""
    return elementwise("sinh", ir.sinh, x)


@op
def cosh(x: Floats) -> Tensor:
    """The hyperbolic cosine."""
    return elementwise("cosh", ir.cosh, x)


@op
def tanh(x: Floats) -> Tensor:
    """The hyperbolic tangent."""
    return elementwise("tanh", ir.tanh, x)


@op
def asinh(x: Floats) -> Tensor:
    """The inverse hyperbolic sine."""
    return elementwise("asinh", ir.asinh, x)


@op
def acosh(x: Floats) -> Tensor:
    """The inverse hyperbolic cosine."""
    return elementwise("acosh", ir.acosh, x)


@op
def atanh(x: Floats) -> Tensor:
    """The inverse hyperbolic tangent."""
    return elementwise("atanh", ir.atanh, x)


@op
def atan2(y: Floats, x: Floats) -> Tensor:
    """The angle of the point `(x, y)`, from -π to π."""
    return elementwise("atan2", ir.atan2, y, x)
