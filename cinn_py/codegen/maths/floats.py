"""What the definitions share: the fields of a float, polynomials, and rounding without a conversion."""

from collections.abc import Sequence
from typing import NamedTuple

from cinn_py import ir
from cinn_py.ir import Expr, Operand


class Format(NamedTuple):
    integer: str  # the signed dtype of the same width
    fraction_bits: int
    bias: int

    @property
    def rounder(self) -> float:
        """Adding this to a much smaller number rounds it, and leaves it as an integer in the low bits of the sum."""
        return 1.5 * (1 << self.fraction_bits)


FORMATS = {"float32": Format("int32", 23, 127), "float64": Format("int64", 52, 1023)}


def bits_of(x: Expr) -> Expr:
    return ir.bitcast(x, FORMATS[x.dtype].integer)


def has_sign_bit(x: Expr) -> Expr:
    return bits_of(x) < 0


def times_sign(value: Expr, x: Expr) -> Expr:
    """`value`, negated if the sign bit of `x` is set."""
    return ir.bitcast(bits_of(value) ^ (bits_of(x) & bits_of(ir.const(-0.0, x.dtype))), x.dtype)


def small_integer_as(n: Expr, dtype: str) -> Expr:
    """Casts `n`, which must fit in the mantissa, by adding bits. Few CPUs convert vectors of int64."""
    if n.dtype == "int32":
        return n.astype(dtype)
    rounder = ir.const(FORMATS[dtype].rounder, dtype)
    return ir.bitcast(n + bits_of(rounder), dtype) - rounder


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule. The constant term comes first."""
    total = ir.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = ir.fma(total, x, coefficient)
    return total


def odd_series(x: Expr, coefficients: Sequence[float], first_term: Operand) -> Expr:
    """`first_term + x^3 P(x^2)`."""
    square = x * x
    return ir.fma(x * square, polynomial(square, coefficients), first_term)


def nearest_power(x: Expr, factor: float, offset: int = 0) -> tuple[Expr, Expr]:
    """The whole number `n` nearest to `x * factor`, and `2^(n + offset)`, whose exponent wraps if it does not fit."""
    form = FORMATS[x.dtype]
    rounder = form.rounder + form.bias + offset
    rounded = ir.fma(x, factor, rounder)
    return rounded - rounder, ir.bitcast(bits_of(rounded) << form.fraction_bits, x.dtype)
