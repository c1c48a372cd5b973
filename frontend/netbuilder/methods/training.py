"""Small kernels of training."""

from typing import Literal

from cinn_py.errors import DTypeError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Floats, Numbers, Tensor, method, plain
from cinn_py.graph.composite.layers import widen
from cinn_py.graph.nodes import Value
from cinn_py.ops.broadcasting import is_one

_LOG_GUARD = 1e-12


@method()
def ones_like(x: Tensor) -> Value:
    """Ones, with the shape and dtype of `x`."""
    return plain.full(x.shape, 1, x.dtype)


@method()
def zeros_like(x: Tensor) -> Value:
    """Zeros, with the shape and dtype of `x`."""
    return plain.full(x.shape, 0, x.dtype)


def _require_channels(x: Value) -> None:
    if x.rank < 2:
        raise ShapeError(f"{list(x.shape)} has no axis 1")


@method()
def bias_add(x: Numbers, bias: Numbers) -> Value:
    """`x` plus the vector `bias` along axis 1."""
    _require_channels(x)
    if bias.rank != 1:
        raise ShapeError(f"`bias` must be a vector, not {list(bias.shape)}")
    return x + bias.reshape([x.shape[1], *[1] * (x.rank - 2)])


@method()
def bias_add_grad(dy: Numbers) -> Value:
    """The sum of `dy` over every axis but 1."""
    _require_channels(dy)
    return plain.reduce_sum(dy, [0, *range(2, dy.rank)])


@method()
def binary_cross_entropy(
    x: Floats, y: Floats, weight: Floats | None = None, reduction: Literal["none", "mean", "sum"] = "mean"
) -> Value:
    """`-weight * (y * log(x + 1e-12) + (1 - y) * log(1 - x + 1e-12))`, where only `weight` broadcasts."""
    if {y.dtype, (x if weight is None else weight).dtype} != {x.dtype}:
        raise DTypeError("the operands differ in dtype; cast them to one")
    if [*map(is_one, y.shape)] != [*map(is_one, x.shape)]:
        raise ShapeError(f"`y` must have the shape {list(x.shape)}, not {list(y.shape)}")
    chance, label = widen(x), widen(y)
    loss = label * plain.log(chance + _LOG_GUARD) + (1 - label) * plain.log(1 - chance + _LOG_GUARD)
    loss = -loss if weight is None else -plain.broadcast_to(widen(weight), x.shape) * loss
    if reduction != "none":
        loss = plain.reduce_mean(loss) if reduction == "mean" else plain.reduce_sum(loss)
    return loss.astype(x.dtype)
