"""The exact remainder of floats, in a fixed number of steps however large the quotient is."""

import math

from cinn_py import ir
from cinn_py.codegen.maths.floats import FORMATS, bits_of, times_sign
from cinn_py.ir import Expr

# So many squarings lead from a power of two that fits in an int64 to any ratio of two exponents.
_SQUARINGS = {"float32": 3, "float64": 6}


def fmod(x: Expr, y: Expr) -> Expr:
    """With `x = a 2^(e + gap)` and `y = m 2^e`, the remainder is `(a (2^gap mod m) mod m) 2^e`."""
    form = FORMATS[x.dtype]
    (a, x_exponent), (modulus, y_exponent) = _significand_and_exponent(x), _significand_and_exponent(y)
    gap = x_exponent - y_exponent
    factor = (1 << (gap >> _SQUARINGS[x.dtype])) % modulus
    for bit in reversed(range(_SQUARINGS[x.dtype])):
        factor = (_congruent_product(factor, factor, modulus, x.dtype) << ((gap >> bit) & 1)) % modulus
    left = _congruent_product(a, factor, modulus, x.dtype) % modulus
    unit = ir.bitcast((y_exponent << form.fraction_bits).astype(form.integer), x.dtype)
    size = left.astype(x.dtype) * 2.0**-form.fraction_bits * unit
    is_defined = ir.is_finite(x) & (abs(y) > 0)
    return ir.select(is_defined, ir.select(abs(x) < abs(y), x, times_sign(size, x)), math.nan)


def _significand_and_exponent(x: Expr) -> tuple[Expr, Expr]:
    """The significand and exponent as int64. The exponent keeps its bias, and is 1 for subnormals."""
    fraction_bits = FORMATS[x.dtype].fraction_bits
    bits = bits_of(abs(x)).astype("int64")
    exponent = ir.maximum(bits >> fraction_bits, 1)
    return bits - ((exponent - 1) << fraction_bits), exponent


def _congruent_product(a: Expr, b: Expr, modulus: Expr, dtype: str) -> Expr:
    """`a * b`, less enough multiples of `modulus` that twice the result fits in an int64."""
    if dtype == "float32":
        return a * b
    # The estimate is off by a few at most. Both products wrap, but their difference is small, and so it is right.
    quotient = a.astype(dtype) * b.astype(dtype) / modulus.astype(dtype)
    return a * b - quotient.astype("int64") * modulus
