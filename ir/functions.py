"""Mathematical functions of expressions. Code generation expands them into inline vector arithmetic."""

from collections.abc import Callable
from functools import partial

from cinn_py.ir.expr import Expr, Operand
from cinn_py.ir.values import apply

Unary = Callable[[Operand], Expr]
Binary = Callable[[Operand, Operand], Expr]

sqrt: Unary = partial(apply, "sqrt")
cbrt: Unary = partial(apply, "cbrt")
floor: Unary = partial(apply, "floor")
ceil: Unary = partial(apply, "ceil")
trunc: Unary = partial(apply, "trunc")
rint: Unary = partial(apply, "rint")
"""Round to the nearest whole number, halves to even."""
exp: Unary = partial(apply, "exp")
exp2: Unary = partial(apply, "exp2")
expm1: Unary = partial(apply, "expm1")
log: Unary = partial(apply, "log")
log2: Unary = partial(apply, "log2")
log10: Unary = partial(apply, "log10")
log1p: Unary = partial(apply, "log1p")
erf: Unary = partial(apply, "erf")
erfc: Unary = partial(apply, "erfc")
sigmoid: Unary = partial(apply, "sigmoid")
normal_cdf: Unary = partial(apply, "normal_cdf")
"""`(1 + erf(x / sqrt(2))) / 2`, the factor in GELU. Its error bound is absolute, not relative."""
sin: Unary = partial(apply, "sin")
cos: Unary = partial(apply, "cos")
tan: Unary = partial(apply, "tan")
asin: Unary = partial(apply, "asin")
acos: Unary = partial(apply, "acos")
atan: Unary = partial(apply, "atan")
sinh: Unary = partial(apply, "sinh")
cosh: Unary = partial(apply, "cosh")
tanh: Unary = partial(apply, "tanh")
asinh: Unary = partial(apply, "asinh")
acosh: Unary = partial(apply, "acosh")
atanh: Unary = partial(apply, "atanh")
clz: Unary = partial(apply, "clz")
"""The number of leading zero bits."""
popcount: Unary = partial(apply, "popcount")
pow: Binary = partial(apply, "pow")
atan2: Binary = partial(apply, "atan2")
fmod: Binary = partial(apply, "fmod")
"""The exact remainder of floats, with the dividend's sign."""
