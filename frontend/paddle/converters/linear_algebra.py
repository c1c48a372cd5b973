"""Diagonals and triangles of matrices, factorisations, inverses and determinants."""

from typing import Any

import numpy as np

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import number_of, positions, require_fixed
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import broadcast_batches, expand, joint_shape
from cinn_py.graph.composite.layers import swap_last_axes
from cinn_py.graph.nodes import Value

_LARGEST_UNROLLED = 32


@converter("tril", "triu", "tril_triu", into=("tril", "triu"))
def triangle(b: Builder, op: Call) -> Value:
    is_lower = op.attribute("lower", default=op.type.startswith("tril"))
    return (b.tril if is_lower else b.triu)(op.x, op.size("diagonal", default=0))


@converter("tril_indices", "triu_indices")
def triangle_indices(b: Builder, op: Call) -> Value:
    indices = np.tril_indices if op.type == "tril_indices" else np.triu_indices
    rows, columns = op.integer("rows", "row"), op.integer("cols", "col")
    return b.constant(np.array(indices(rows, op.integer("offset"), columns), op.dtype("dtype", default="int64")))


@converter("diagonal", into="diagonal")
def diagonal(b: Builder, op: Call) -> Value:
    return b.diagonal(op.x, op.integer("offset"), op.integer("axis1"), op.integer("axis2"))


@converter("trace", into="diagonal")
def trace(b: Builder, op: Call) -> Value:
    return b.reduce_sum(diagonal(b, op), -1)


@converter("pir:diag", "diag_v2", into="diagonal")
def diag(b: Builder, op: Call) -> Value:
    x, offset, padding = op.x, op.integer("offset"), op.attribute("padding_value")
    if x.rank == 2:
        return b.diagonal(x, offset)
    return _with_diagonal(b, x.flatten(), offset, number_of(padding, x.dtype))


@converter("diag_embed", into="where")
def diag_embed(b: Builder, op: Call) -> Value:
    matrices = _with_diagonal(b, op.x, op.integer("offset"), 0)
    return b.moveaxis(matrices, [-2, -1], [op.integer("dim1"), op.integer("dim2")])


def _with_diagonal(b: Builder, x: Value, offset: int, padding: Any) -> Value:
    """Square matrices that have the rows of `x` on a diagonal."""
    by_column = b.expand_dims(b.pad(x, -1, [(max(offset, 0), max(-offset, 0))]), -2)
    return b.where(_is_on_diagonal(b, by_column.shape[-1], by_column.shape[-1], offset), by_column, padding)


@converter("fill_diagonal", into="where")
def fill_diagonal(b: Builder, op: Call) -> Value:
    op.expect("wrap", False)
    if op.x.rank != 2 or (offset := op.integer("offset")) != 0:
        raise UnsupportedError("only the main diagonal of a matrix is implemented")
    value = number_of(op.attribute("value"), op.x.dtype)
    return b.where(_is_on_diagonal(b, op.x.shape[0], op.x.shape[1], offset), value, op.x)


@converter("fill_diagonal_tensor", into="where")
def replace_diagonal(b: Builder, op: Call) -> Value:
    offset, axes = op.integer("offset"), [op.integer("dim1"), op.integer("dim2")]
    x, first = b.moveaxis(op.x, axes, [-2, -1]), max(offset, 0)
    values = b.reshape(op.y, [*x.shape[:-2], 1, -1])
    by_column = b.pad(values, -1, [(first, x.shape[-1] - first - values.shape[-1])])
    return b.moveaxis(b.where(_is_on_diagonal(b, x.shape[-2], x.shape[-1], offset), by_column, x), [-2, -1], axes)


def _is_on_diagonal(b: Builder, rows: ir.Extent, columns: ir.Extent, offset: int) -> Value:
    return b.equal(b.expand_dims(b.arange(offset, rows + offset), 1), b.arange(0, columns))


@converter("cholesky", into="cholesky")
def cholesky(b: Builder, op: Call) -> Value:
    return b.cholesky(op.x, op.attribute("upper", default=False))


@converter("triangular_solve", into="triangular_solve")
def triangular_solve(b: Builder, op: Call) -> Value:
    is_transposed = op.attribute("transpose", default=False)
    is_upper = op.attribute("upper", default=True) != is_transposed
    has_unit_diagonal = op.attribute("unitriangular", default=False)
    x, y = broadcast_batches(swap_last_axes(op.x, is_transposed), op.y)
    return b.triangular_solve(x, y, is_upper, has_unit_diagonal)


@converter("cholesky_solve", into="triangular_solve")
def cholesky_solve(b: Builder, op: Call) -> Value:
    lower, x = broadcast_batches(swap_last_axes(op.y, op.attribute("upper", default=False)), op.x)
    return b.triangular_solve(swap_last_axes(lower), b.triangular_solve(lower, x), upper=True)


@converter("inverse", into="triangular_solve")
def inverse(b: Builder, op: Call) -> Value:
    return _solve(b, op.x, b.eye(op.x.shape[-1], dtype=op.x.dtype))


@converter("solve", into="triangular_solve")
def solve(b: Builder, op: Call) -> Value:
    x, y = op.x, op.y
    if y.rank == 1 or y.shape == x.shape[:-1]:  # Vectors
        return b.squeeze(_solve(b, x, b.expand_dims(y, -1)), -1)
    return _solve(b, x, y)


@converter("det", "determinant", into="reduce_prod")
def determinant(b: Builder, op: Call) -> Value:
    upper, sign = _eliminate(b, op.x)
    return b.reduce_prod(b.diagonal(upper, 0, -2, -1), -1) * sign


def _solve(b: Builder, x: Value, y: Value) -> Value:
    batch = joint_shape(x.shape[:-2], y.shape[:-2])
    joined = b.concat([expand(side, [*batch, *side.shape[-2:]]) for side in (x, y)], -1)
    return b.triangular_solve(*b.split(_eliminate(b, joined)[0], [x.shape[-1], y.shape[-1]], -1), upper=True)


def _eliminate(b: Builder, x: Value) -> tuple[Value, Value]:
    """Gaussian elimination with partial pivoting, unrolled: the upper triangle, and the sign of the row swaps."""
    if (size := require_fixed(x.shape[-2])) > _LARGEST_UNROLLED:
        raise UnsupportedError(f"matrices of more than {_LARGEST_UNROLLED} rows are not implemented")
    row, sign = positions(b, x, -2), b.full(x.shape[:-2], 1, x.dtype)
    for k in range(size - 1):
        best = b.argmax(b.abs(b.strided_slice(x, [-2, -1], [k, k], [size - k, 1], [1, 1])), -2, keepdims=True) + k
        x = b.take_along_axis(x, b.where(b.equal(row, k), best, b.where(b.equal(row, best), k, row)), -2)
        sign = b.where(b.equal(b.reshape(best, sign.shape), k), sign, -sign)
        column, pivot_row = b.strided_slice(x, -1, k, 1, 1), b.strided_slice(x, -2, k, 1, 1)
        is_cleared = b.logical_and(b.greater(row, k), b.not_equal(column, 0))
        x = b.where(is_cleared, x - column / b.strided_slice(pivot_row, -1, k, 1, 1) * pivot_row, x)
    return x, sign
