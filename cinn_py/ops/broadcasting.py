"""NumPy's broadcasting, and the compute that every element-wise op is built from."""

import math
from collections.abc import Callable, Sequence

from cinn_py import ir
from cinn_py.errors import DTypeError
from cinn_py.ir import dtypes, indices
from cinn_py.ir.shapes import as_extent


def is_one(extent: ir.Extent) -> bool:
    return isinstance(extent, int) and extent == 1


def may_be_one(extent: ir.Extent) -> bool:
    """Whether `extent` can be 1. Its bounds may rule that out, or a common factor, as in twice a height."""
    if isinstance(extent, int):
        return extent == 1
    terms, constant = indices.terms_of(extent)
    return (extent == 1) is not indices.FALSE and (1 - constant) % math.gcd(*terms.values()) == 0


def agree(a: ir.Extent, b: ir.Extent, message: str) -> ir.Extent:
    """Requires two extents to be equal, and returns the constant one if there is one."""
    ir.require(a == b, message)
    return as_extent(b if isinstance(b, int) else a)


def broadcast_shapes(*shapes: ir.Shape) -> ir.Shape:
    """NumPy's broadcasting, except that a symbolic extent must equal the other side unless that is 1."""
    result: list[ir.Extent] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if is_one(result[axis]):
                result[axis] = extent
            elif not is_one(extent) and extent is not result[axis]:
                listed = " and ".join(str(list(shape)) for shape in shapes)
                is_free = not isinstance(extent, int) or not isinstance(result[axis], int)
                remedy = "; a free size that is 1 broadcasts once `shapes=` fixes it" if is_free else ""
                result[axis] = agree(result[axis], extent, f"the shapes {listed} do not broadcast{remedy}")
    return tuple(result)


def require_broadcast(shape: ir.Shape, target: ir.Shape) -> None:
    """Require `shape` to broadcast to `target`, which does not grow."""
    message = f"{list(shape)} does not broadcast to {list(target)}"
    ir.require(len(shape) <= len(target), message)
    for extent, wanted in zip(reversed(shape), reversed(target), strict=False):
        ir.require(is_one(extent) or extent == wanted, message)


def broadcast_position(shape: ir.Shape, at: Sequence[ir.Expr]) -> tuple[ir.Extent, ...]:
    """Where a tensor of `shape` holds the element `at` of a broadcast result."""
    return tuple([0 if is_one(extent) else i for extent, i in zip(shape, at[len(at) - len(shape) :], strict=True)])


def same_dtype(*tensors: ir.Tensor) -> str:
    if len({tensor.dtype for tensor in tensors}) > 1:
        listed = " and ".join(dict.fromkeys(tensor.dtype for tensor in tensors))
        raise DTypeError(f"the operands are {listed}; cast them to one dtype")
    return tensors[0].dtype


def widen(value: ir.Expr) -> ir.Expr:
    """Casts a half-precision value to float32, and leaves any other as it is."""
    return value.astype(dtypes.widened(value.dtype))


def pointwise(name: str, formula: Callable[..., ir.Expr], *operands: ir.Tensor) -> ir.Tensor:
    """Applies `formula` to each tuple of broadcast elements, whatever their dtypes."""
    shape = broadcast_shapes(*(x.shape for x in operands))
    return ir.compute(shape, lambda *at: formula(*(x[broadcast_position(x.shape, at)] for x in operands)), name)


def elementwise(name: str, formula: Callable[..., ir.Expr], *operands: ir.Tensor) -> ir.Tensor:
    """`pointwise` for operands of one dtype. The half types compute in float32 and round once, at the end."""
    dtype = same_dtype(*operands)

    def element(*values: ir.Expr) -> ir.Expr:
        result = formula(*map(widen, values))
        return result.astype(dtype) if result.dtype == dtypes.widened(dtype) else result

    return pointwise(name, element, *operands)
