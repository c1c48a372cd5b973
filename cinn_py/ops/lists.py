"""One element-wise formula over many tensors. A list is one node and one kernel, however long it is."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

from cinn_py import ir
from cinn_py.ir import Expr, Tensor
from cinn_py.ops.broadcasting import pointwise, same_dtype, widen
from cinn_py.ops.definition import BUILT_IN_OPS, op
from cinn_py.ops.parameters import Floats, Ints, Numbers, Setting, Tensors

T = TypeVar("T")
Settings = Annotated[tuple[Any, ...], Setting(lambda settings, _: tuple(settings))]


@op(hidden=True, overwrites=lambda operands, width, **_: rows_of(operands, width))
def foreach(
    formula: str, operands: Tensors, width: int, scalars: Tensor | None, picks: Ints, settings: Settings
) -> list[Tensor]:
    """Applies the op called `formula` to each row of `width` operands of one shape. This states only the types.

    After its operands, row `i` takes the element `picks[i]` of `scalars`, if there are any, and then `settings`.
    """
    scalar = [] if scalars is None else [ir.placeholder((), scalars.dtype)]
    result = BUILT_IN_OPS[formula](*(ir.placeholder([1], x.dtype) for x in operands[:width]), *scalar, *settings)
    for first, *others in rows_of(operands, width):
        for other in (x for x in others if x.shape != first.shape):
            message = f"{list(first.shape)} and {list(other.shape)} have one position in the lists, and must be equal"
            ir.require(other.rank == first.rank, message)
            ir.require(ir.all_of(a == b for a, b in zip(first.shape, other.shape, strict=True)), message)
    if scalars is not None:
        ir.require(scalars.shape[0] > max(picks), f"{list(scalars.shape)} has too few scalars")
    return [ir.placeholder(x.shape, result.dtype) for x in operands[::width]]


foreach.has_own_kernel = True


def rows_of(operands: Sequence[T], width: int) -> list[Sequence[T]]:
    return [operands[start : start + width] for start in range(0, len(operands), width)]


def _scaled(name: str, formula: Callable[..., Expr], *operands: Tensor) -> Tensor:
    """The last operand is a scalar that is widened already, so that a half type does not round it."""
    dtype = same_dtype(*operands[:-1])
    return pointwise(name, lambda *values: formula(*map(widen, values)).astype(dtype), *operands)


@op(hidden=True)
def add_scaled(x: Numbers, y: Numbers, scalar: Numbers) -> Tensor:
    return _scaled("add_scaled", lambda x, y, s: x + y * s, x, y, scalar)


@op(hidden=True)
def subtract_scaled(x: Numbers, y: Numbers, scalar: Numbers) -> Tensor:
    return _scaled("subtract_scaled", lambda x, y, s: x - y * s, x, y, scalar)


@op(hidden=True)
def add_product(x: Numbers, y: Numbers, z: Numbers, scalar: Numbers) -> Tensor:
    return _scaled("add_product", lambda x, y, z, s: x + y * z * s, x, y, z, scalar)


@op(hidden=True)
def add_quotient(x: Floats, y: Floats, z: Floats, scalar: Floats) -> Tensor:
    return _scaled("add_quotient", lambda x, y, z, s: x + y / z * s, x, y, z, scalar)
