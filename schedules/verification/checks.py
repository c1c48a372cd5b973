"""Run-time checks for the accesses that are not proved to stay inside their tensors."""

from collections.abc import Set
from dataclasses import replace

from cinn_py.ir.expr import Checked, Expr, Load
from cinn_py.ir.indices import is_nonnegative
from cinn_py.ir.rewriting import load_rewriter, map_bodies
from cinn_py.ir.stmt import Body, Prefetch
from cinn_py.ir.tensor import Tensor, stages_of
from cinn_py.ir.values import as_expr
from cinn_py.schedules.state import ScheduleState


def with_accesses_checked(state: ScheduleState, unproved: Set[Tensor]) -> ScheduleState:
    """Adds bounds checks to the `unproved` tensors, to caches, and to what an inlined unproved tensor reads."""
    tensors = set(unproved)
    for stage in reversed(stages_of(state.outputs)):
        if stage not in state.nests and not tensors.isdisjoint(stage.outputs):
            tensors.update(stage.inputs)
    written = set(stages_of(state.outputs))
    tensors.update(cache for stage in state.nests if stage not in written for cache in stage.outputs)

    def without_prefetches(body: Body) -> Body:
        """Drops prefetches of the checked tensors, since a prefetch may be out of bounds."""
        kept = [stmt for stmt in body if not (isinstance(stmt, Prefetch) and stmt.target.tensor in tensors)]
        return tuple([map_bodies(stmt, without_prefetches) for stmt in kept])

    check = load_rewriter(tensors, _checked)
    return state.with_nests(*(replace(x, body=without_prefetches(x.body)).reading(check) for x in state.nests.values()))


def _checked(access: Load) -> Expr:
    tensor = access.tensor
    positions = [
        i if is_nonnegative(i) and is_nonnegative(n - 1 - i) else Checked(i, as_expr(n), tensor.name)
        for i, n in zip(access.args, tensor.shape, strict=True)
    ]
    return Load(tensor, tuple(positions))
