"""Gives stages of their own to the parts of a formula that a loop does not change, such as the operands of a GEMM."""

from collections.abc import Sequence

from cinn_py.errors import ScheduleError
from cinn_py.ir import indices
from cinn_py.ir.computes import compute
from cinn_py.ir.dots import narrowed
from cinn_py.ir.dtypes import BOOL, INDEX
from cinn_py.ir.expr import Expr, Load, Prim, Var
from cinn_py.ir.rewriting import expressions, rewriter, subexpressions, substitution
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.values import all_of, as_expr, conjuncts, is_lazy, select
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.primitives.compute_at import obstacle_to_placing
from cinn_py.schedules.state import ScheduleState


def precompute(state: ScheduleState, loop: Loop, along: Loop | None) -> tuple[ScheduleState, tuple[Tensor, ...]]:
    nest = state.nest_of("precompute outside", loop, *([] if along is None else [along]))
    if reason := obstacle_to_placing(state, nest):
        raise ScheduleError(f"cannot precompute outside {loop}: {reason}")
    last = None if along is None else along.var
    parts = invariant_parts(nest, loop.var, last)
    if not parts:
        wanted = "has arithmetic" if along is None else f"varies with {along}"
        raise ScheduleError(
            f"cannot precompute outside {loop}: no part of the formula that {wanted} is the same at each of its steps, "
            "and safe to compute early; pick another loop"
        )
    loads: dict[Expr, Expr] = {}
    tensors = []
    for part in parts:
        axes = sorted((axis for axis in nest.axes if axis in part.free), key=lambda axis: axis is last)
        tensors.append(
            tensor := _stored(nest, narrowed(part), axes, f"{nest.stage.name}_{'packed' if along else 'invariant'}")
        )
        loads[part] = tensor[axes].astype(part.dtype)
        state = state.with_nest_at(state.position(nest.stage), Nest.of(tensor.stages[0]))
    return state.with_nests(nest.reading(rewriter(None, None, loads))), tuple(tensors)


def invariant_parts(nest: Nest, axis: Var, along: Var | None = None) -> list[Expr]:
    """The largest values in a stage's formula that do not vary with `axis`, and are safe to compute early.

    With `along`, they are those that vary with it. Without, they are those that are more than a load.
    """
    always = set(subexpressions(expressions(nest.body), _evaluates_all_operands))
    always.update(e.args[0] for e in list(always) if not _evaluates_all_operands(e))

    def is_part(e: Expr) -> bool:
        if e.dtype in (INDEX, BOOL) or axis in e.free or not e.free.isdisjoint(nest.stage.outputs):
            return False
        is_wanted = (
            along in e.free if along is not None else not isinstance(e, Load) and not e.free.isdisjoint(nest.axes)
        )
        is_guarded = all(_axes_of(test) <= _axes_of(e) for test in conjuncts(nest.where))
        return is_wanted and ((e in always and is_guarded) or _cannot_fail(e))

    return [e for e in subexpressions(expressions(nest.body), lambda e: not is_part(e)) if is_part(e)]


def _evaluates_all_operands(e: Expr) -> bool:
    return not (isinstance(e, Prim) and e.op == "select" and is_lazy(e))


def _axes_of(e: Expr) -> set[Var]:
    return {source for source in e.free if isinstance(source, Var)}


def _cannot_fail(e: Expr) -> bool:
    loads = [load for load in subexpressions([e]) if isinstance(load, Load)]
    margins = [x for load in loads for i, n in zip(load.args, load.tensor.shape, strict=True) for x in (i, n - 1 - i)]
    return not e.has_check and all(map(indices.is_nonnegative, margins))


def _stored(nest: Nest, part: Expr, axes: Sequence[Var], name: str) -> Tensor:
    """A tensor of `part` over `axes`. It reads nothing where the stage itself would not have."""
    if not _cannot_fail(part):
        runs = [as_expr(loop.extent) > 0 for loop in nest.loops if loop.var not in part.free]
        part = select(all_of([nest.where, *runs]), part, 0)
    shape = [loop.extent for axis in axes for loop in nest.loops if loop.var is axis]
    return compute(shape, lambda *at: substitution(dict(zip(axes, at, strict=True)))(part), name)
