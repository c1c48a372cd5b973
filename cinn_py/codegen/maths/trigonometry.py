"""Trigonometric functions and their inverses."""

import math

from cinn_py import ir
from cinn_py.codegen.maths.angles import HALF_PI, reduce_angle
from cinn_py.codegen.maths.coefficients import ASIN, ATAN, COS, SIN
from cinn_py.codegen.maths.floats import has_sign_bit, odd_series, polynomial, times_sign
from cinn_py.codegen.maths.pairs import Pair, exact_sum
from cinn_py.ir import Expr


def sin(x: Expr) -> Expr:
    return times_sign(_shifted_sin(abs(x), quarter_turns=0), x)


def cos(x: Expr) -> Expr:
    return _shifted_sin(abs(x), quarter_turns=1)


def tan(x: Expr) -> Expr:
    quadrant, r = reduce_angle(abs(x))
    sine, cosine = _sin_near_zero(r.high, r.low), _cos_near_zero(r.high, r.low)
    is_even = (quadrant & 1) == 0
    above = Pair(*(ir.select(is_even, s, -c) for s, c in zip(sine, cosine, strict=True)))
    below = Pair(*(ir.select(is_even, c, s) for s, c in zip(sine, cosine, strict=True)))
    return ir.select(ir.is_finite(x), times_sign((above / below).rounded(), x), math.nan)


def asin(x: Expr) -> Expr:
    is_small, angle = _asin_of_half_or_less(abs(x))
    quarter_turns = ir.select(is_small, _number(0), 1)
    return times_sign(_add_quarter_turns(quarter_turns, ir.select(is_small, _number(1), -2), angle), x)


def acos(x: Expr) -> Expr:
    is_small, angle = _asin_of_half_or_less(abs(x))
    quarter_turns = ir.select(is_small, 1, ir.select(x < 0, _number(2), 0))
    return _add_quarter_turns(quarter_turns, times_sign(ir.select(is_small, _number(-1), 2), x), angle)


def atan(x: Expr) -> Expr:
    return atan2(x, _number(1))


def atan2(y: Expr, x: Expr) -> Expr:
    """Reduces the angle by three reflections to the range of a polynomial, and undoes them in reverse."""
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    slope = ir.select(is_steep, run, rise) / ir.select(is_steep, rise, run)
    slope = ir.select(rise == run, (rise > 0).astype("float64"), slope)  # settles 0 / 0 and inf / inf
    is_wide = slope > 0.6
    t = ir.select(is_wide, (1 - slope) / (1 + slope), slope)
    quarter_turns, sign = _number(0), _number(1)
    for is_reflected, twice_the_mirror in (is_wide, 0.5), (is_steep, 1), (has_sign_bit(x), 2):
        quarter_turns = ir.select(is_reflected, twice_the_mirror - quarter_turns, quarter_turns)
        sign = ir.select(is_reflected, -sign, sign)
    return times_sign(_add_quarter_turns(quarter_turns, sign, Pair(t, odd_series(t, ATAN["float64"], 0))), y)


def _shifted_sin(size: Expr, quarter_turns: int) -> Expr:
    quadrant, r = reduce_angle(size)
    quadrant += quarter_turns
    high = r.high.astype(size.dtype)
    low = (r.high - high.astype("float64") + r.low).astype(size.dtype)
    (sine, sine_tail), (cosine, cosine_tail) = _sin_near_zero(high, low), _cos_near_zero(high, low)
    value = ir.select((quadrant & 1) == 0, sine + sine_tail, cosine + cosine_tail)
    return ir.select(size < math.inf, ir.select((quadrant & 2) == 0, value, -value), math.nan)


def _sin_near_zero(high: Expr, low: Expr) -> tuple[Expr, Expr]:
    """`sin(high + low)`, as a head and a tail."""
    return high, odd_series(high, SIN[high.dtype], low * ir.fma(high * high, -0.5, 1))


def _cos_near_zero(high: Expr, low: Expr) -> tuple[Expr, Expr]:
    """`cos(high + low)`, as a head and a tail."""
    square = high * high
    head = ir.fma(square, -0.5, 1)
    lost = ir.fma(square, -0.5, 1 - head)
    return head, ir.fma(square * square, polynomial(square, COS[high.dtype]), ir.fma(-high, low, lost))


def _asin_of_half_or_less(size: Expr) -> tuple[Expr, Pair]:
    """Whether `size` is small; if so its arc sine, and if not, half of its arc cosine."""
    is_small = size < 0.5
    square = ir.select(is_small, size * size, ir.fma(size, -0.5, 0.5))
    sine = ir.select(is_small, size, ir.sqrt(square))
    return is_small, Pair(sine, sine * square * polynomial(square, ASIN["float64"]))


def _add_quarter_turns(quarter_turns: Expr, factor: Expr, angle: Pair) -> Expr:
    """`quarter_turns * pi / 2 + factor * angle`. Both multipliers have so few bits that their products are exact."""
    head = exact_sum(quarter_turns * HALF_PI.high, factor * angle.high)
    return head.high + ir.fma(factor, angle.low, ir.fma(quarter_turns, HALF_PI.low, head.low))


def _number(value: float) -> Expr:
    return ir.const(value, "float64")
