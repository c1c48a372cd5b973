"""Diagonals and triangles of matrices."""

from typing import Any

import numpy as np

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import number_of
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.nodes import Value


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
    return b.where(
        _is_on_diagonal(b, op.x.shape[0], op.x.shape[1], offset), number_of(op.attribute("value"), op.x.dtype), op.x
    )


@converter("fill_diagonal_tensor", into="where")
def replace_diagonal(b: Builder, op: Call) -> Value:
    offset, axes = op.integer("offset"), [op.integer("dim1"), op.integer("dim2")]
    x, first = b.moveaxis(op.x, axes, [-2, -1]), max(offset, 0)
    values = b.reshape(op.y, [*x.shape[:-2], 1, -1])
    by_column = b.pad(values, -1, [(first, x.shape[-1] - first - values.shape[-1])])
    return b.moveaxis(b.where(_is_on_diagonal(b, x.shape[-2], x.shape[-1], offset), by_column, x), [-2, -1], axes)


def _is_on_diagonal(b: Builder, rows: ir.Extent, columns: ir.Extent, offset: int) -> Value:
    return b.equal(b.expand_dims(b.arange(offset, rows + offset), 1), b.arange(0, columns))
