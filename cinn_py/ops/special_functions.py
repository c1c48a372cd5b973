"""The gamma function's relatives and the inverse error function, as branch-free arithmetic in float64.

`docs/arithmetic.md` gives their errors.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from cinn_py import ir
from cinn_py.ir import Expr, Tensor
from cinn_py.ops.broadcasting import elementwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_STIRLING_FROM = 11
"""The whole number from which Stirling's series is exact to float64. Smaller arguments are shifted to near 2."""
_TAYLOR_TERMS = {"float32": 16, "float64": 29}
_WINITZKI = 0.147


@op
def lgamma(x: Floats) -> Tensor:
    """The logarithm of the magnitude of the gamma function."""
    return _in_float64("lgamma", _lgamma, x)


@op
def digamma(x: Floats) -> Tensor:
    """The derivative of `lgamma`. It is NaN at the negative whole numbers."""
    return _in_float64("digamma", _digamma, x)


@op
def erfinv(x: Floats) -> Tensor:
    """The inverse of `erf`, on [-1, 1]."""
    return _in_float64("erfinv", _erfinv, x)


def _in_float64(name: str, formula: Callable[[Expr, str], Expr], x: Tensor) -> Tensor:
    return elementwise(name, lambda value: formula(value.astype("float64"), value.dtype).astype(value.dtype), x)


def _lgamma(x: Expr, dtype: str) -> Expr:
    is_reflected, y, whole, offset = _reduced(x)
    factors, _ = _rising_product(whole, offset)
    is_large = whole >= _STIRLING_FROM
    logarithm = ir.log(ir.select(is_large | (whole == 1), y, ir.select(whole == 0, abs(y) * (1 + y), factors)))
    near = offset * _polynomial(offset, _taylor_at_two()[: _TAYLOR_TERMS[dtype]])
    near += ir.select(whole < 2, -logarithm, logarithm)
    series = _polynomial(1 / (y * y), [number / (k * (k - 1)) for k, number in _BERNOULLI.items()]) / y
    far = (y - 0.5) * (logarithm - 1) + ((math.log(math.tau) - 1) / 2 + series)
    direct = ir.select(is_large, far, near + 0.0)
    reflected = ir.log(math.pi / abs(x * ir.sin(math.pi * offset))) - direct
    return ir.select(y == math.inf, y, ir.select(is_reflected, ir.select(offset == 0, math.inf, reflected), direct))


def _digamma(x: Expr, dtype: str) -> Expr:
    is_reflected, y, whole, offset = _reduced(x)
    factors, slope = _rising_product(whole, offset)
    derivative = [k * c for k, c in enumerate(_taylor_at_two()[: _TAYLOR_TERMS[dtype]], 1)]
    shift = ir.select(whole >= 2, slope / factors, -1 / y - ir.select(whole == 0, 1 / (1 + y), 0))
    square = 1 / (y * y)
    far = ir.log(y) - (0.5 / y + square * _polynomial(square, [number / k for k, number in _BERNOULLI.items()]))
    direct = ir.select(whole >= _STIRLING_FROM, far, _polynomial(offset, derivative) + shift)
    reflected = direct + 1 / y + math.pi / ir.tan(math.pi * offset)
    return ir.select(is_reflected, ir.select(offset == 0, math.nan, reflected), direct)


def _reduced(x: Expr) -> tuple[Expr, Expr, Expr, Expr]:
    """Whether the reflection formula applies, the argument after it, and its nearest whole number and exact rest."""
    is_reflected = x < -0.5
    y = ir.select(is_reflected, -x, x)
    return is_reflected, y, ir.rint(y), y - ir.rint(y)


def _rising_product(whole: Expr, offset: Expr) -> tuple[Expr, Expr]:
    """`gamma(whole + offset) / gamma(2 + offset)`, and its derivative."""
    product, slope = ir.const(1, "float64"), ir.const(0, "float64")
    for k in range(2, _STIRLING_FROM - 1):
        slope = ir.select(whole > k, ir.fma(slope, offset + k, product), slope)
        product = ir.select(whole > k, product * (offset + k), product)
    return product, slope


@functools.cache
def _taylor_at_two() -> list[float]:
    """The coefficients of `t`, `t²`, ... in `lgamma(2 + t)`. That of `t^k` is `±(zeta(k) - 1) / k`."""

    def zeta_minus_one(k: int, cut: int = 20) -> float:
        """Euler and Maclaurin's formula gives the terms from `cut` on."""
        tail = [b * math.comb(k + j - 2, j - 1) / j * cut ** (1 - k - j) for j, b in _BERNOULLI.items()]
        return math.fsum([*(n**-k for n in range(2, cut)), cut ** (1 - k) / (k - 1), cut**-k / 2, *tail])

    return [1 - np.euler_gamma, *((-1) ** k * zeta_minus_one(k) / k for k in range(2, _TAYLOR_TERMS["float64"] + 1))]


def _erfinv(x: Expr, dtype: str) -> Expr:
    """Starts from Winitzki's formula, good to three digits, and refines it by the inverse's Taylor series."""
    size = abs(x)
    logarithm = -ir.log((1 - size) * (1 + size))
    middle = 2 / (math.pi * _WINITZKI) - logarithm / 2
    y = ir.sqrt(abs(logarithm) / _WINITZKI / (ir.sqrt(middle * middle + logarithm / _WINITZKI) + middle))
    for _ in range(2 if dtype == "float64" else 1):
        gap = ir.select(size < 0.5, size - ir.erf(y), ir.erfc(y) - (1 - size))
        u = gap * (math.sqrt(math.pi) / 2) * ir.exp(y * y)
        y += u + u * u * (y + u * ((1 + 4 * y * y) / 3 + u * y * (7 + 12 * y * y) / 6))
    return ir.copysign(ir.select(size == 1, math.inf, y), x)


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Evaluates a polynomial by Horner's rule. The constant term comes first."""
    leading = ir.const(coefficients[-1], x.dtype)
    return functools.reduce(lambda total, c: ir.fma(total, x, c), coefficients[-2::-1], leading)
