"""Exponentials, all from `e^x = 2^n e^r`, where `n` is whole and `|r| <= ln(2) / 2`."""

import math

from cinn_py import ir
from cinn_py.codegen.maths.coefficients import EXP
from cinn_py.codegen.maths.floats import FORMATS, bits_of, has_sign_bit, nearest_power, polynomial
from cinn_py.codegen.maths.pairs import Pair, exact_sum
from cinn_py.ir.expr import Const, Expr, Prim

LOG2_E = 1 / math.log(2)
# The first part of each is so short that its product with an exponent is exact.
LN2_PARTS = {"float32": (0.693145751953125, 1.4286068e-06), "float64": (0.6931471805598903, 5.497923018708371e-14)}
# Beyond these, e^x and e^-x are far outside the range of the dtype.
LIMIT = {"float32": 110.0, "float64": 750.0}
_LIFT = 64  # a power of two that brings every result within the limits into the normal range


def remainder(x: Expr, n: Expr, unit: float = 1) -> Expr:
    """`x - n * unit * ln(2)`."""
    high, low = LN2_PARTS[x.dtype]
    return ir.fma(n, -unit * low, ir.fma(n, -unit * high, x))


class Scale:
    """`2^(n + offset)` for the whole `n` nearest to `x * factor`. It may lie outside the range of the dtype."""

    def __init__(self, x: Expr, factor: float, offset: int = 0) -> None:
        # The extra bias is taken out again when the bits of the last step are subtracted.
        self.n, power = nearest_power(x, factor, offset + FORMATS[x.dtype].bias)
        self._last = ir.select(has_sign_bit(x), ir.const(2.0**-_LIFT, x.dtype), 2.0**_LIFT)
        self._first = ir.bitcast(bits_of(power) - bits_of(self._last), x.dtype)

    def times(self, value: Expr) -> Expr:
        """Scales `value` in two steps: the first is exact, and the last overflows or underflows correctly."""
        return value * self._first * self._last


def exp(x: Expr) -> Expr:
    if _has_normal_power(x):
        n, power = nearest_power(x, LOG2_E)
        return _exp_near_zero(remainder(x, n)) * power
    x = ir.clamp(x, -LIMIT[x.dtype], LIMIT[x.dtype])
    scale = Scale(x, LOG2_E)
    return scale.times(_exp_near_zero(remainder(x, scale.n)))


def exp2(x: Expr) -> Expr:
    x = ir.clamp(x, -LIMIT[x.dtype] * LOG2_E, LIMIT[x.dtype] * LOG2_E)
    scale = Scale(x, 1)
    return scale.times(_exp_near_zero((x - scale.n) * math.log(2)))


def expm1(x: Expr) -> Expr:
    bounded = ir.clamp(x, -40, (FORMATS[x.dtype].bias + 1.25) * math.log(2))
    n, half_power = nearest_power(bounded, LOG2_E, offset=-1)  # the whole power could overflow too early
    head, tail = _expm1_near_zero(bounded, n, ir.const(0, x.dtype))
    half = ir.fma(half_power, tail, ir.fma(half_power, head, half_power - 0.5))
    return ir.select(abs(x) < 2.0**-60, x, half + half)


def sigmoid(x: Expr) -> Expr:
    small = _exp_of_nonpositive(-abs(x))
    # Both e / (1 + e) and 1 / (1 + e) are their numerator less a share of it; this damps the division's error.
    numerator = ir.select(has_sign_bit(x), small, 1)
    return ir.fma(-numerator, small / (1 + small), numerator)


def precise_exp(x: Pair) -> tuple[Pair, Scale]:
    """Two factors of `e^x`, to a fraction of the last bit. `x.low` must be tiny wherever `x.high` is in range."""
    high = ir.clamp(x.high, -LIMIT["float64"], LIMIT["float64"])
    scale = Scale(high, LOG2_E)
    head, tail = _expm1_near_zero(high, scale.n, ir.select(high == x.high, x.low, 0))
    total = exact_sum(1, head)
    return Pair(total.high, total.low + tail), scale


def _has_normal_power(x: Expr) -> bool:
    """Whether `x` is clamped so that `2^n` is a normal number, which scales in one step."""
    bias = FORMATS[x.dtype].bias
    match x:
        case Prim("min", [Prim("max", [_, Const(least)]), Const(most)]):
            return bool(1 - bias <= least * LOG2_E <= most * LOG2_E <= bias)
    return False


def _exp_near_zero(r: Expr, factor: float = 1) -> Expr:
    return polynomial(r, [factor * coefficient for coefficient in (1, 1, *EXP[r.dtype])])


def _exp_of_nonpositive(x: Expr) -> Expr:
    """A shorter `exp` for `x <= 0`: one of the two scaling steps is a constant, folded into the coefficients."""
    x = ir.maximum(x, -LIMIT[x.dtype])
    n, power = nearest_power(x, LOG2_E, _LIFT)
    return _exp_near_zero(remainder(x, n), 2.0**-_LIFT) * power


def _expm1_near_zero(x: Expr, n: Expr, nudge: Expr) -> tuple[Expr, Expr]:
    """`e^r - 1` for `r = x + nudge - n ln(2)`, as an exact head and a small tail."""
    high, low = LN2_PARTS[x.dtype]
    head, rest = ir.fma(n, -high, x), ir.fma(n, -low, nudge)
    r = head + rest
    return head, ir.fma(r * r, polynomial(r, EXP[x.dtype]), rest)
