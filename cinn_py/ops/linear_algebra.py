"""Diagonals, triangles, factorising and solving. Diagonal 0 is the main one, and positive ones lie above it."""

from collections.abc import Callable

from cinn_py import ir
from cinn_py.errors import ShapeError
from cinn_py.ir import Expr, Extent, Tensor, dtypes
from cinn_py.ir.shapes import as_extent, without
from cinn_py.ops.broadcasting import agree, broadcast_position, broadcast_shapes, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, Floats, Size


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


def _order(x: Tensor) -> Extent:
    message = f"{list(x.shape)} does not end in square matrices"
    ir.require(x.rank >= 2, message)
    return agree(x.shape[-2], x.shape[-1], message)


@op
def cholesky(x: Floats, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.T == x`, or with `upper` its transpose.

    Only that triangle of `x` is read. A matrix that is not positive definite gives NaN.
    """
    n = _order(x)
    factor = ir.buffer(x.shape, dtypes.widened(x.dtype), "factor")
    with ir.stage(x.shape[:-2], name="factorise") as batch, ir.loop(0, n, name="i") as i:
        with ir.loop(0, i + 1, name="j") as j:
            rest = ir.local((), factor.dtype, "rest")
            rest[()] = widen(x[(*batch, j, i) if upper else (*batch, i, j)])
            with ir.loop(0, j) as k:
                rest[()] -= factor[(*batch, i, k)] * factor[(*batch, j, k)]
            factor[(*batch, i, j)] = ir.select(j < i, rest[()] / factor[(*batch, j, j)], ir.sqrt(rest[()]))
        with ir.loop(i + 1, n, name="j") as j:
            factor[(*batch, i, j)] = 0

    def element(*at: Expr) -> Expr:
        return factor[(*at[:-2], at[-1], at[-2]) if upper else at].astype(x.dtype)

    return ir.compute(x.shape, element, "cholesky")


@op
def triangular_solve(a: Floats, b: Floats, upper: bool = False, unit_diagonal: bool = False) -> Tensor:
    """The X with `a @ X == b`, reading only the lower or `upper` triangle of `a`. Leading axes broadcast."""
    dtype = same_dtype(a, b)
    message = f"{list(b.shape)} must end in matrices with as many rows as those of {list(a.shape)}"
    ir.require(b.rank >= 2, message)
    n = agree(_order(a), b.shape[-2], message)
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), n, b.shape[-1])
    solution = ir.buffer(shape, dtypes.widened(dtype), "solution")

    def row_of(step: Expr) -> Expr:
        return n - 1 - step if upper else step

    with ir.stage(shape, ordered=[len(shape) - 2], name="substitute") as at:
        batch, step, column = at[:-2], at[-2], at[-1]
        matrix, i = broadcast_position(a.shape[:-2], batch), row_of(step)
        unknown = (*batch, i, column)
        solution[unknown] = widen(b[(*broadcast_position(b.shape[:-2], batch), i, column)])
        with ir.loop(0, step) as earlier:
            solution[unknown] -= widen(a[(*matrix, i, row_of(earlier))]) * solution[(*batch, row_of(earlier), column)]
        if not unit_diagonal:
            solution[unknown] /= widen(a[(*matrix, i, i)])
    return ir.compute(shape, lambda *at: solution[at].astype(dtype), "triangular_solve")
