"""Matrix multiplication. This is the plain definition; `cpu/gemm.py` has the fast kernel."""

from cinn_py import ir
from cinn_py.errors import ShapeError
from cinn_py.ir import Expr, Tensor
from cinn_py.ops.broadcasting import agree, broadcast_position, broadcast_shapes, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Numbers
from cinn_py.ops.reducing import accurate_sum

LONGEST_PLAIN_DOT = 4096
"""A float32 matrix product of more terms accumulates in float64."""


@op
def matmul(x: Numbers, y: Numbers) -> Tensor:
    """The matrix product. Leading axes broadcast; a vector is a row on the left and a column on the right."""
    dtype = same_dtype(x, y)
    if not x.rank or not y.rank:
        raise ShapeError("a 0-d operand has no matrix product; use multiply")
    message = f"the rows of {list(x.shape)} must be as long as the columns of {list(y.shape)}"
    k = ir.reduce_axis(agree(x.shape[-1], y.shape[-min(y.rank, 2)], message), "k")
    batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    rows, columns = x.shape[-2:-1], y.shape[-1:] if y.rank > 1 else ()

    def element(*at: Expr) -> Expr:
        outer, row, column = at[: len(batch)], at[len(batch) :][: len(rows)], at[len(batch) + len(rows) :]
        left = x[(*broadcast_position(x.shape[:-2], outer), *row, k)]
        right = y[(*broadcast_position(y.shape[:-2], outer), k, *column)]
        return accurate_sum(widen(left) * widen(right), [k], longest_plain=LONGEST_PLAIN_DOT).astype(dtype)

    return ir.compute((*batch, *rows, *columns), element, "matmul")
