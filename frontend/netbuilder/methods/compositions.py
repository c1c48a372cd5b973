"""The graph's compositions that CINN has no method for. They have their plain meanings."""

from __future__ import annotations

from typing import Annotated

from cinn_py.frontend.netbuilder.methods.definition import Floats, Tensor, Tensors, method
from cinn_py.graph.composite import einsum, layers, norms
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ops.parameters import Holds, Ints


@method()
def stack(xs: Tensors, axis: int = 0) -> Value:
    return layers.stack(xs, axis)


@method()
def unstack(x: Tensor, axis: int = 0) -> list[Value]:
    return layers.unstack(x, axis)


@method()
def moveaxis(x: Tensor, source: Ints, destination: Ints) -> Value:
    return layers.moveaxis(x, source, destination)


@method()
def channels_last(x: Tensor) -> Value:
    return layers.channels_last(x)


@method()
def channels_first(x: Tensor) -> Value:
    return layers.channels_first(x)


@method()
def batch_norm(
    x: Floats,
    mean: Floats,
    variance: Floats,
    scale: Floats | None = None,
    bias: Floats | None = None,
    epsilon: float = 1e-5,
    axis: int = 1,
) -> Value:
    return norms.batch_norm(x, mean, variance, scale, bias, epsilon, axis)


@method("einsum")
def sum_products(equation: str, *xs: Annotated[Value, Holds(dtypes.ALL, many=True)]) -> Value:
    return einsum.einsum(equation, *xs)


batch_norm.__doc__ = norms.batch_norm.__doc__
sum_products.__doc__ = einsum.einsum.__doc__
for _function in (stack, unstack, moveaxis, channels_last, channels_first):
    _function.__doc__ = getattr(layers, _function.__name__).__doc__
