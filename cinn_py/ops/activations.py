"""Activation functions. Each has an error bound rather than a fixed order of roundings."""

import math

from cinn_py import ir
from cinn_py.errors import ArgumentError
from cinn_py.ir import Expr, Tensor
from cinn_py.ops.broadcasting import elementwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Numbers


@op
def relu(x: Numbers) -> Tensor:
    """`max(x, 0)`."""
    return elementwise("relu", lambda v: ir.maximum(v, 0), x)


@op
def sigmoid(x: Floats) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return elementwise("sigmoid", ir.sigmoid, x)


@op
def silu(x: Floats) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return elementwise("silu", lambda v: v * ir.sigmoid(v), x)


@op
def hard_sigmoid(x: Floats, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    """`clip(slope * x + offset, 0, 1)`."""
    return elementwise("hard_sigmoid", lambda v: ir.clamp(ir.fma(v, slope, offset), 0, 1), x)


@op
def hard_swish(x: Floats, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    """`x * hard_sigmoid(x, slope, offset)`."""
    return elementwise("hard_swish", lambda v: v * ir.clamp(ir.fma(v, slope, offset), 0, 1), x)


@op
def gelu(x: Floats, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`; `approximate` is the tanh form."""

    def tanh_form(v: Expr) -> Expr:
        scale = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2u)
        return v * ir.sigmoid(v * ir.fma(v * v, scale * 0.044715, scale))

    return elementwise("gelu", tanh_form if approximate else lambda v: v * ir.normal_cdf(v), x)


@op
def leaky_relu(x: Floats, slope: float = 0.01) -> Tensor:
    """`x` above zero, and `slope * x` below."""
    return elementwise("leaky_relu", lambda v: ir.select(v > 0, v, v * slope), x)


@op
def elu(x: Floats, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x) - 1)` below."""
    return elementwise("elu", lambda v: ir.select(v > 0, v, alpha * ir.expm1(v)), x)


@op
def selu(x: Floats, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    """`scale * elu(x, alpha)`."""
    return elementwise("selu", lambda v: scale * ir.select(v > 0, v, alpha * ir.expm1(v)), x)


@op
def celu(x: Floats, alpha: float = 1.0) -> Tensor:
    """`x` above zero, and `alpha * (exp(x / alpha) - 1)` below."""
    if alpha == 0:
        raise ArgumentError("`alpha` cannot be 0")
    return elementwise("celu", lambda v: ir.select(v > 0, v, alpha * ir.expm1(v / alpha)), x)


def _softplus(v: Expr) -> Expr:
    """`log(1 + exp(v))`, in a form that cannot overflow."""
    return ir.maximum(v, 0) + ir.log1p(ir.exp(-abs(v)))


@op
def softplus(x: Floats, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` is above `threshold`."""
    return elementwise("softplus", lambda v: ir.select(v * beta > threshold, v, _softplus(v * beta) / beta), x)


@op
def softsign(x: Floats) -> Tensor:
    """`x / (1 + |x|)`."""
    return elementwise("softsign", lambda v: v / (1 + abs(v)), x)


@op
def mish(x: Floats) -> Tensor:
    """`x * tanh(log(1 + exp(x)))`."""

    def element(v: Expr) -> Expr:
        grown = ir.exp(ir.minimum(v, 20))  # the tanh is 1 from there on, also in float64
        excess = grown * (grown + 2)  # tanh(log(u)) is (u² - 1) / (u² + 1)
        return v * (excess / (excess + 2))

    return elementwise("mish", element, x)


@op
def log_sigmoid(x: Floats) -> Tensor:
    """`log(sigmoid(x))`, accurate at both ends."""
    return elementwise("log_sigmoid", lambda v: -_softplus(-v), x)
