"""Logarithms, all from `x = 2^n (1 + f)`, where `n` is whole and `1 + f` is within a factor of sqrt(2) of 1."""

import math

from cinn_py import ir
from cinn_py.codegen.maths.coefficients import ATANH, ATANH_PRECISE, LOG
from cinn_py.codegen.maths.exponentials import LN2_PARTS
from cinn_py.codegen.maths.floats import FORMATS, bits_of, polynomial, small_integer_as
from cinn_py.codegen.maths.pairs import Pair, exact_sum
from cinn_py.ir import Expr

_LOG2_E = Pair.of(1.4426950408889634, 2.0355273740931033e-17)
_LOG10_E = Pair.of(0.4342944819032518, 1.098319650216765e-17)
_TWO_THIRDS = Pair.of(0.6666666666666666, 3.700743415417188e-17)


def log(x: Expr) -> Expr:
    n, f = _decompose(x)
    return with_special_values(x, _assemble(n, f, _tail(f)))


def log1p(x: Expr) -> Expr:
    total = 1 + x
    return ir.select(x == 0, x, log_of_sum(total, x - (total - 1)))


def log2(x: Expr) -> Expr:
    return _log_times(x, _LOG2_E)


def log10(x: Expr) -> Expr:
    return _log_times(x, _LOG10_E)


def log_of_sum(high: Expr, low: Expr) -> Expr:
    """`log(high + low)`, where `low` is no more than a rounding error of `high`."""
    n, f = _decompose(high)
    return with_special_values(high, _assemble(n, f, _tail(f) + low / high))


def precise_log(x: Expr) -> Pair:
    """The logarithm of a positive, finite float64 to about 64 bits, as `log(1 + f) = 2 atanh(f / (2 + f))`."""
    n, f = _decompose(x)
    s = Pair.of(f) / exact_sum(2, f)
    square = s * s
    series = _TWO_THIRDS + Pair.of(2 * square.rounded() * polynomial(square.high, ATANH_PRECISE[x.dtype]))
    return (_times_ln2(n) + (Pair(2 * s.high, 2 * s.low) + s * square * series)).normalised()


def with_special_values(x: Expr, logarithm: Expr) -> Expr:
    """`logarithm` where `x` is positive and finite, and what any logarithm gives elsewhere."""
    at_most_zero = ir.select(x == 0, ir.const(-math.inf, x.dtype), math.nan)
    return ir.select(x > 0, ir.select(x < math.inf, logarithm, x), at_most_zero)


def _decompose(x: Expr) -> tuple[Expr, Expr]:
    """Splits `x` exactly into the `n` and `f` of `2^n (1 + f)`."""
    form = FORMATS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - form.bias)
    bits = ir.select(is_subnormal, bits_of(x * 2.0**64) - (64 << form.fraction_bits), bits_of(x))
    n = (bits - bits_of(ir.const(math.sqrt(0.5), x.dtype))) >> form.fraction_bits
    return small_integer_as(n, x.dtype), ir.bitcast(bits - (n << form.fraction_bits), x.dtype) - 1


def _tail(f: Expr) -> Expr:
    """`log(1 + f) - f`."""
    if f.dtype == "float32":
        return f * f * polynomial(f, LOG[f.dtype])
    s = f / (2 + f)  # a division halves the degree; 2 s is f - s f
    return s * ir.fma(2 * (s * s), polynomial(s * s, ATANH[f.dtype]), -f)


def _assemble(n: Expr, f: Expr, tail: Expr) -> Expr:
    high, low = LN2_PARTS[f.dtype]
    return ir.fma(n, high, f + ir.fma(n, low, tail))


def _times_ln2(n: Expr) -> Pair:
    high, low = LN2_PARTS[n.dtype]
    return Pair(n * high, n * low)


def _log_times(x: Expr, factor: Pair) -> Expr:
    n, f = _decompose(x)
    return with_special_values(x, ((_times_ln2(n) + Pair(f, _tail(f)).normalised()) * factor).rounded())
