"""The statements that a `prefetch` turns into."""

from collections.abc import Sequence, Set

from cinn_py.ir import indices
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Checked, Expr, Load, Var
from cinn_py.ir.rewriting import accesses, guarded, rewriter, statements, substitution
from cinn_py.ir.stmt import Body, For, Let, Prefetch
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.values import all_of, as_expr
from cinn_py.schedules.nest import PrefetchHint


def prefetches(hints: Sequence[PrefetchHint], tensor: Tensor, body: Body, inputs: Set[Tensor]) -> Body:
    """The prefetches to put before `body`, for hints that differ only in their offsets.

    An index may be loaded from `inputs`; other data is not computed yet.
    """
    then: dict[Var, Expr] = {stmt.var: indices.ZERO for stmt in statements(body) if isinstance(stmt, For)}
    then[hints[0].loop.var] = hints[0].loop.var + hints[0].steps
    named = {stmt.var for stmt in statements(body) if isinstance(stmt, Let)}
    for access in accesses(body):
        if access.tensor is not tensor or not access.args:
            continue
        tables = dict.fromkeys(read.tensor for read in accesses((Prefetch(access),)) if read is not access)
        if access.free.isdisjoint(named) and tables.keys() <= inputs:
            at = tuple(map(rewriter(_safe_to_compute_early), map(substitution(then), access.args)))
            lines = tuple([Prefetch(Load(tensor, (*at[:-1], at[-1] + hint.offset))) for hint in hints])
            return guarded(all_of(as_expr(n) > 0 for table in tables for n in table.shape), lines)
    return ()


def _safe_to_compute_early(e: Expr) -> Expr:
    """Makes an index safe to compute early: its loads are clamped to their tensors, and its checks are dropped."""
    if isinstance(e, Load):
        pairs = zip(e.args, e.tensor.shape, strict=True)
        return Load(
            e.tensor, tuple([indices.maximum(indices.minimum(i, as_expr(n) - 1), indices.ZERO) for i, n in pairs])
        )
    return e.args[0].astype(INDEX) if isinstance(e, Checked) else e
