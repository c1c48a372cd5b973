"""Diagonals and triangles of matrices. Diagonal 0 is the main one, and positive ones lie above it."""

from collections.abc import Callable

from cinn_py import ir
from cinn_py.errors import ShapeError
from cinn_py.ir import Expr, Tensor
from cinn_py.ir.shapes import as_extent, without
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, Size


@op
def tril(x: Tensor, diagonal: Size = 0) -> Tensor:
    """Each matrix in the last two axes, with zeros above `diagonal`."""
    return _triangle("tril", x, lambda offset: offset <= diagonal)


@op
def triu(x: Tensor, diagonal: Size = 0) -> Tensor:
    """Each matrix in the last two axes, with zeros below `diagonal`."""
    return _triangle("triu", x, lambda offset: offset >= diagonal)


def _triangle(name: str, x: Tensor, keeps: Callable[[Expr], Expr]) -> Tensor:
    ir.require(x.rank >= 2, f"{list(x.shape)} holds no matrix")
    return ir.compute(x.shape, lambda *at: ir.select(keeps(at[-1] - at[-2]), x[at], 0), name)


@op
def diagonal(x: Tensor, offset: int = 0, axis1: Axis = 0, axis2: Axis = 1) -> Tensor:
    """The elements at `i` on `axis1` and `i + offset` on `axis2`, along a new last axis that replaces the two."""
    if axis1 == axis2:
        raise ShapeError(f"a diagonal needs two different axes, not {axis1} twice")
    starts = {axis1: max(-offset, 0), axis2: max(offset, 0)}
    length = ir.maximum(ir.minimum(*(x.shape[axis] - start for axis, start in starts.items())), 0)

    def element(*at: Expr) -> Expr:
        others = iter(at)
        return x[[starts[axis] + at[-1] if axis in starts else next(others) for axis in range(x.rank)]]

    return ir.compute((*without(x.shape, axis1, axis2), as_extent(length)), element, "diagonal")
