"""Numbers held as the sum of two float64 values, for the steps that need about twice the precision."""

from __future__ import annotations

from cinn_py import ir
from cinn_py.codegen.maths.floats import bits_of
from cinn_py.ir import Expr, Operand
from cinn_py.support.immutable import immutable


@immutable
class Pair:
    """`high + low`, where `low` is much the smaller. Operators need a Pair on their left, and finite values."""

    high: Expr
    low: Expr

    @staticmethod
    def of(high: Operand, low: Operand = 0) -> Pair:
        return Pair(ir.cast(high, "float64"), ir.cast(low, "float64"))

    def rounded(self) -> Expr:
        return self.high + self.low

    def normalised(self) -> Pair:
        """The same number, with `low` below the last bit of `high`."""
        high = self.rounded()
        return Pair(high, self.low - (high - self.high))

    def __add__(self, other: Pair) -> Pair:
        total = exact_sum(self.high, other.high)
        return Pair(total.high, total.low + (self.low + other.low))

    def __mul__(self, other: Pair) -> Pair:
        product = exact_product(self.high, other.high)
        return Pair(product.high, ir.fma(self.high, other.low, ir.fma(self.low, other.rounded(), product.low)))

    def __truediv__(self, other: Pair) -> Pair:
        quotient = self.high / other.high
        product = exact_product(quotient, other.high)
        remainder = (self.high - product.high) - product.low + ir.fma(-quotient, other.low, self.low)
        return Pair(quotient, remainder / other.rounded())

    def sqrt(self) -> Pair:
        root = ir.sqrt(self.rounded())
        square = exact_product(root, root)
        remainder = (self.high - square.high) + self.low - square.low
        return Pair(root, ir.select(root > 0, remainder / (root + root), 0))


def exact_sum(a: Operand, b: Expr) -> Pair:
    """Knuth's two-sum."""
    total = a + b
    share_of_b = total - a
    return Pair(total, (a - (total - share_of_b)) + (b - share_of_b))


def exact_product(a: Expr, b: Expr) -> Pair:
    """Dekker's product, good to 103 bits. It does not rely on a fused multiply-add."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    error = ir.fma(a_high, b_high, -product)
    for x, y in (a_high, b_low), (a_low, b_high), (a_low, b_low):
        error = ir.fma(x, y, error)
    return Pair(product, error)


def _halves(x: Expr) -> tuple[Expr, Expr]:
    high = ir.bitcast(bits_of(x) & -(1 << 27), "float64")
    return high, x - high
