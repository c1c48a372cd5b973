"""Python's `//`, `%` and `**`, where they take more than one operation."""

from cinn_py.ir import dtypes, values
from cinn_py.ir.dtypes import FLOATS, INDEX
from cinn_py.ir.expr import Const, Expr, Operand

_HIGHEST_MULTIPLIED_POWER = 4
"""The powers of a float up to this one are products, which stay within 3 ULP."""


def floor_divide(x: Operand, y: Operand) -> Expr:
    """On floats, `floor(x / y)` would be one too large where the quotient rounds up, as 1 / 0.1 does."""
    a, b = values.unified("floordiv", (x, y))
    if a.dtype not in FLOATS:
        return values.apply("floordiv", a, b)
    rest = values.apply("fmod", a, b)
    nearly_whole = (a - rest) / b - _has_other_sign(rest, b).astype(a.dtype)
    below = values.apply("floor", nearly_whole)
    whole = values.select(nearly_whole - below > 0.5, below + 1, below)
    return values.select(b == 0, a / b, values.copysign(whole, a / b))


def remainder(x: Operand, y: Operand) -> Expr:
    a, b = values.unified("mod", (x, y))
    if a.dtype not in FLOATS:
        return values.apply("mod", a, b)
    rest = values.apply("fmod", a, b)
    return values.select(_has_other_sign(rest, b), rest + b, values.copysign(rest, b))


def _has_other_sign(rest: Expr, divisor: Expr) -> Expr:
    return (rest != 0) & ((rest < 0) ^ (divisor < 0))


def power(x: Operand, y: Operand) -> Expr:
    """An integer to a negative power is 0, unless it is 1 or -1."""
    base, exponent = values.unified("pow", (x, y))
    if isinstance(exponent, Const) and exponent.value in range(_HIGHEST_MULTIPLIED_POWER + 1):
        return _product(base, int(exponent.value))
    if base.dtype == INDEX:
        return power(base.astype("int64"), exponent.astype("int64")).astype(INDEX)
    if base.dtype not in dtypes.INTEGERS:
        return values.apply("pow", base, exponent)
    if isinstance(exponent, Const) and exponent.value > 0:
        return _product(base, exponent.value)
    result, squared = values.const(1, base.dtype), base
    for bit in range(8 * dtypes.itemsize(base.dtype)):
        result *= values.select((exponent >> bit) & 1 == 1, squared, 1)
        squared *= squared
    return values.select((exponent < 0) & (abs(base) != 1), 0, result)


def _product(factor: Expr, count: int) -> Expr:
    if count < 2:
        return factor if count else values.const(1, factor.dtype)
    half = _product(factor, count // 2)
    return half * half * factor if count % 2 else half * half
