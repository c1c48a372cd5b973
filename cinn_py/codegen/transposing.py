"""Turns loads that walk down the columns of a square into row loads and an in-register transpose."""

from cinn_py.ir import indices
from cinn_py.ir.expr import Const, Expr, Load, Prim
from cinn_py.ir.rewriting import rewrite_body, rewriter, subexpressions, written
from cinn_py.ir.stmt import Allocate, Body, For, Mode, Store
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.values import is_lazy


def with_rows_loaded(loop: For) -> Body | None:
    """If the unrolled `loop` holds a vector loop of as many steps, copy the square that they read into registers."""
    match loop:
        case For(column, Const(0), Const(side), _, [For(row, Const(0), end, Mode.VECTOR, body) as inner]) if side > 2:
            if end is not loop.end or not all(isinstance(stmt, Store) for stmt in body):
                return None
        case _:
            return None
    nodes = list(subexpressions(stmt.value for stmt in body if isinstance(stmt, Store)))
    if any(e.has_check or (isinstance(e, Prim) and e.op == "select" and is_lazy(e)) for e in nodes):
        return None  # a guarded load must not be moved earlier
    for load in nodes:
        if isinstance(load, Load) and load.free.isdisjoint(written(body)):
            (step, rest), pitch = indices.collect(load.args[0], column), indices.collect(load.args[0], row)[0]
            start = rest - pitch * row
            is_square = step is indices.ONE and (start.free | pitch.free).isdisjoint({row, column})
            is_close = isinstance(pitch, Const) and abs(pitch.value) < side  # one load and one shuffle will do
            if is_square and not is_close and load.tensor.size != side * side:
                square = Tensor((side * side,), load.dtype, "square")
                copy = Store(Load(square, (row * side + column,)), load)
                by_rows = For(
                    row, inner.begin, end, Mode.UNROLLED, (For(column, loop.begin, end, Mode.VECTOR, (copy,)),)
                )
                replacing: dict[Expr, Expr] = {load: copy.target}
                return (Allocate(square, (by_rows, *rewrite_body((loop,), rewriter(None, None, replacing)))),)
    return None
