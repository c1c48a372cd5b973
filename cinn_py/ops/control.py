"""Control-flow nodes. They state only their types, and `graph/passes/partition.py` gives them meaning.

The graph stays flat. A branch or a loop body is whatever its results need that nothing has computed yet, and
`captured` lists the values from outside that it reads, which are computed first. A size that comes from data is a
`Dim` like any other, defined by the node that lists it in `defines`.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ops.definition import BUILT_IN_OPS, Op
from cinn_py.ops.parameters import Bools, DType, Indices, Shape, Sizes, Tensors

R = TypeVar("R", bound=Tensor | Sequence[Tensor])


def _control(function: Callable[..., R]) -> Op[R]:
    defined = BUILT_IN_OPS[function.__name__] = Op(function, is_axiswise=False)
    defined.is_control = True
    return defined


def _like(x: Tensor) -> Tensor:
    return ir.placeholder(x.shape, x.dtype)


@_control
def define_size(count: Indices, defines: Sizes) -> Tensor:
    """Defines a dimension as the one element of `count`."""
    return _like(count)


@_control
def with_sizes(x: Tensor, definitions: Tensors) -> Tensor:
    """Ties an output `x` to the nodes that define the dimensions which it may need."""
    return _like(x)


@_control
def variable(shape: Shape, dtype: DType) -> Tensor:
    """A tensor that a branch or a loop assigns to."""
    return ir.placeholder(shape, dtype)


@_control
def branch(
    condition: Bools, variables: Tensors, then: Tensors, otherwise: Tensors, captured: Tensors | None, defines: Sizes
) -> list[Tensor]:
    """Gives `variables` the values and shapes of `then` or of `otherwise`."""
    return list(map(_like, variables))


@_control
def loop(
    variables: Tensors, initial: Tensors, following: Tensors, captured: Tensors | None, defines: Sizes
) -> list[Tensor]:
    """`variables` start as `initial`, and become `following` for as long as the first of them is true."""
    return list(map(_like, variables))
