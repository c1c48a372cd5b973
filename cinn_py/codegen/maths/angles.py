"""Payne and Hanek's reduction of an angle of any size to within an eighth of a turn of zero.

An angle is `m 2^e` with a whole `m`. The bits of `2^e / (2 pi)` before the point only add whole turns, and those
far after it are too small to matter, so `m` is multiplied by a short window of them, in integers.
"""

import math

from cinn_py import ir
from cinn_py.codegen.maths.coefficients import TURNS_PER_RADIAN
from cinn_py.codegen.maths.floats import FORMATS, bits_of, small_integer_as
from cinn_py.codegen.maths.pairs import Pair, exact_sum
from cinn_py.ir import Expr

HALF_PI = Pair.of(1.5707963267948966, 6.123233995736766e-17)

_WINDOW_WORDS = {"float32": 2, "float64": 3}
_LIMB = 2**32 - 1  # long numbers are lists of 32-bit limbs, most significant first, so that products fit in uint64


def reduce_angle(size: Expr) -> tuple[Expr, Pair]:
    """`quadrant` and `r` such that a finite `size >= 0` is `quadrant * pi / 2 + r`, give or take whole turns."""
    form = FORMATS[size.dtype]
    bits = bits_of(size).astype("uint64")
    significand = (bits & (2**form.fraction_bits - 1)) | 2**form.fraction_bits
    # The table starts with one word of zeros, for the angles whose `e` is negative.
    first_bit = (bits >> form.fraction_bits) + 64 - (form.bias + form.fraction_bits)
    window = _window(first_bit, 64 + form.bias - form.fraction_bits, _WINDOW_WORDS[size.dtype])
    multiplier = [significand] if size.dtype == "float32" else [significand >> 32, significand & _LIMB]
    top, *rest = _fraction_of_product(window, multiplier)

    quadrant = (top + 2**29) >> 30
    limbs = [ir.bitcast(limb, "int64") for limb in (top - (quadrant << 30), *rest[:3])]
    parts = [small_integer_as(limb, "float64") * 2.0 ** (-30 - 32 * i) for i, limb in enumerate(limbs)]
    if size.dtype == "float32":
        r = Pair.of((parts[0] + parts[1] + parts[2]) * HALF_PI.high)
    else:
        r = ((exact_sum(parts[0], parts[1]) + Pair(parts[2], parts[3])) * HALF_PI).normalised()

    is_small = size < math.pi / 4
    high, low = ir.select(is_small, size.astype("float64"), r.high), ir.select(is_small, 0, r.low)
    return ir.select(is_small, 0, quadrant.astype(form.integer)), Pair(high, low)


def _window(first_bit: Expr, greatest: int, count: int) -> list[Expr]:
    """Extracts `count` 64-bit words of the table from `first_bit` on, as limbs, by selects instead of loads."""
    words = [ir.const(word, "uint64") for word in TURNS_PER_RADIAN[: greatest // 64 + count + 1]]
    for stride in reversed([1 << level for level in range((greatest // 64).bit_length())]):
        skips = (first_bit & (64 * stride)) != 0
        later = words[stride:] + words[len(words) - stride :]  # the padding is never reached
        words = [ir.select(skips, later[i], words[i]) for i in range(count + stride)]
    shift = first_bit & 63
    aligned = [(words[i] << shift) | (words[i + 1] >> (64 - shift)) for i in range(count)]
    return [limb for word in aligned for limb in (word >> 32, word & _LIMB)]


def _fraction_of_product(fraction: list[Expr], whole: list[Expr]) -> list[Expr]:
    """Long multiplication that drops everything before the point."""
    zero = ir.const(0, "uint64")
    product = [zero] * len(fraction)
    for place, digit in enumerate(reversed(whole)):
        carry = zero
        for i in reversed(range(len(fraction) - place)):
            total = digit * fraction[i + place] + product[i] + carry
            product[i], carry = total & _LIMB, total >> 32
    return product
