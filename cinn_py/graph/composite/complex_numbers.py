"""Complex tensors, as front ends hold them while they build a graph. The graph itself has only real ones."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cinn_py import ops
from cinn_py.errors import DTypeError
from cinn_py.graph.composite.layers import stack, unstack
from cinn_py.graph.nodes import Value, apply
from cinn_py.specs import COMPLEX_OF

PART_OF = {whole: part for part, whole in COMPLEX_OF.items()}


class Complex(Value):
    """A pair of real tensors. No op takes it as an operand. The other side of `*`, `/` and `@` may be real."""

    def __init__(self, real: Value, imaginary: Value) -> None:
        if real.dtype not in COMPLEX_OF:
            raise DTypeError(f"the parts of a complex tensor are float32 or float64, not {real.dtype}")
        super().__init__(real.shape, COMPLEX_OF[real.dtype])
        self.real, self.imaginary = real, imaginary

    @staticmethod
    def of(x: Value) -> Complex:
        """`x`, with an imaginary part of 0 if it is real."""
        return x if isinstance(x, Complex) else Complex(x, apply(ops.full, x.shape, 0, x.dtype))

    @staticmethod
    def from_pairs(x: Value) -> Complex:
        """Reads a real tensor whose last axis holds the real and imaginary parts."""
        return Complex(*unstack(apply(ops.reshape, x, [*x.shape[:-1], 2]), -1))

    @staticmethod
    def polar(size: Value, angle: Value) -> Complex:
        return Complex(size * apply(ops.cos, angle), size * apply(ops.sin, angle))

    def pairs(self) -> Value:
        return stack([self.real, self.imaginary], -1)

    def map(self, change: Callable[[Value], Value]) -> Complex:
        return Complex(change(self.real), change(self.imaginary))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imaginary)

    def magnitude(self) -> Value:
        """The absolute value. The larger part is factored out, so that no square overflows."""
        sizes = apply(ops.abs, self.real), apply(ops.abs, self.imaginary)
        larger, smaller = apply(ops.maximum, *sizes), apply(ops.minimum, *sizes)
        ratio = apply(ops.where, apply(ops.equal, larger, smaller), 1, smaller / larger)
        return larger * apply(ops.sqrt, 1 + ratio * ratio)

    def angle(self) -> Value:
        return apply(ops.atan2, self.imaginary, self.real)

    def exp(self) -> Complex:
        return Complex.polar(apply(ops.exp, self.real), self.imaginary)

    def log(self) -> Complex:
        return Complex(apply(ops.log, self.magnitude()), self.angle())

    def __mul__(self, other: Any) -> Complex:
        return product(self, other, Value.__mul__)

    def __matmul__(self, other: Any) -> Complex:
        return product(self, other, Value.__matmul__)

    def __truediv__(self, other: Any) -> Complex:
        if not isinstance(other, Complex):
            return self.map(lambda part: part / other)
        size = other.magnitude()
        return self * (other.conjugate() / size) / size


def product(x: Value, y: Value, times: Callable[[Value, Value], Value]) -> Complex:
    """Extends the bilinear function `times` to two operands of which at least one is complex."""
    if not isinstance(x, Complex):
        return Complex.of(y).map(lambda part: times(x, part))
    if not isinstance(y, Complex):
        return x.map(lambda part: times(part, y))
    real = times(x.real, y.real) - times(x.imaginary, y.imaginary)
    return Complex(real, times(x.real, y.imaginary) + times(x.imaginary, y.real))
