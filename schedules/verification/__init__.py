"""Proofs, with isl, that a kernel stays inside its tensors, has no races, and writes whatever is read or returned."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

from cinn_py.errors import ScheduleError
from cinn_py.ir.expr import Dim, Expr, Var
from cinn_py.ir.indices import TRUE, ZERO
from cinn_py.ir.overflow import positions_fit
from cinn_py.ir.rewriting import accesses, expressions, subexpressions
from cinn_py.ir.stmt import Function, Mode
from cinn_py.ir.tensor import Role, Stage
from cinn_py.ir.tracing import Requirement
from cinn_py.ir.values import as_expr
from cinn_py.schedules.lowering import lower
from cinn_py.schedules.nest import Nest, Span
from cinn_py.schedules.state import ScheduleState
from cinn_py.schedules.verification.checks import with_accesses_checked
from cinn_py.schedules.verification.effects import Checker, Doubts, RaceError
from cinn_py.schedules.verification.sizes import nonlinear_dims, sample_sizes

_MOST_SUSPECTS = 8


def verified(state: ScheduleState, function: Function) -> Function:
    """Verifies `function`, which is `state` lowered, and returns it with the run-time checks that the proof needs.

    The stages are proved as they were written, so that faults show in the user's own terms. The primitives keep what
    holds for those, and the scheduled loops are searched for faults all the same.
    """
    written, doubts = ScheduleState.of(state.outputs), Doubts()
    routines = [nest for nest in written.nests.values() if nest.stage.is_routine]
    plain = _verify_routines(written, routines, function, doubts, "name it in the stage's `ordered`")
    hoisted = [_with_spatial_axes_hoisted(nest, state.nests[nest.stage]) for nest in routines]
    if any(new.loops != old.loops for new, old in zip(hoisted, routines, strict=True)):
        _verify_routines(written, hoisted, function, doubts, "keep its loops inside those of the ordered axes")
    verify_function(_unfolded(state, function))
    for name in sorted({tensor.name for tensor in doubts.written}):
        message = f"the writes to {name} are not linear in the free dimensions, so only some sizes are verified"
        warnings.warn(f"{message} to have no race and no gap; give it an axis for each loop", RuntimeWarning, 1)
    fits = positions_fit(plain.body, _sizes_of(plain))
    too_large = [] if fits is TRUE else [Requirement(fits, "its sizes or indices are too large for 64 bits", "memory")]
    body = lower(with_accesses_checked(state, doubts.accessed)) if doubts.accessed else function.body
    return replace(function, body=body, requirements=(*too_large, *function.requirements), is_trusted=False)


def verify_function(function: Function, doubts: Doubts | None = None) -> None:
    """Raise a ScheduleError that shows a fault, if one is found at sizes that meet the requirements.

    Where isl is not exact for all sizes it tries a few, and `doubts` is told what is left unproved for the others.
    """
    assumptions = [requirement.condition for requirement in function.requirements if requirement.kind == "shape"]
    roots = [*expressions(function.body), *_sizes_of(function)]
    dims, nonlinear = [e for e in subexpressions(roots) if isinstance(e, Dim)], nonlinear_dims(roots)
    for sizes in sample_sizes(nonlinear, assumptions):
        Checker(function, sizes, doubts or Doubts()).check(dims, assumptions)
    if doubts and nonlinear:
        Checker(function, {}, doubts, is_exact=False).check(dims, assumptions)
        for suspect in doubts.sizes[:_MOST_SUSPECTS]:
            sizes = {dim: suspect.get(dim, dim.hint) for dim in nonlinear}
            Checker(function, sizes, doubts).check(dims, assumptions)


def _unfolded(state: ScheduleState, function: Function) -> Function:
    """`function` with whole axes for its ring buffers, so that a row counts as written only if it is computed.

    A remainder cannot leave its ring, and a ring holds all the rows of a step, so folding adds no fault.
    """
    if not any(span.is_folded for spans in state.regions.values() for span in spans):
        return function
    regions = {
        tensor: [Span(ZERO, n) if span.is_folded else span for span, n in zip(spans, tensor.shape, strict=True)]
        for tensor, spans in state.regions.items()
    }
    return replace(function, body=lower(replace(state, regions=regions)))


def _sizes_of(function: Function) -> list[Expr]:
    """The expressions of free dimensions outside the function's body: extents and requirements."""
    tensors = dict.fromkeys((*function.outputs, *(access.tensor for access in accesses(function.body))))
    extents = [as_expr(extent) for tensor in tensors for extent in tensor.shape]
    return [*extents, *(requirement.condition for requirement in function.requirements)]


def _verify_routines(
    state: ScheduleState, routines: Sequence[Nest], like: Function, doubts: Doubts, advice: str
) -> Function:
    """Verifies the routines with each spatial axis as a parallel loop, which shows that its steps are independent."""
    stages: dict[Var, Stage] = {}
    for nest in routines:
        spatial = [loop for loop in nest.loops if loop.role is Role.SPATIAL]
        stages |= {loop.var: nest.stage for loop in spatial}
        state = state.with_nests(replace(nest, modes=dict.fromkeys(spatial, Mode.PARALLEL)))
    try:
        verify_function(function := replace(like, body=lower(state)), doubts)
    except RaceError as race:
        where = f" in the stage {stages[race.var].name}" if race.var in stages else ""
        advice = advice if where else "make it a serial loop"
        raise ScheduleError(f"the steps of {race.var}{where} are not independent: {race}; {advice}") from None
    return function


def _with_spatial_axes_hoisted(written: Nest, scheduled: Nest) -> Nest:
    """Moves each spatial axis outside every ordered axis that one of its scheduled loops has been moved outside."""
    depths = {loop.var: depth for depth, loop in enumerate(scheduled.loops)}
    spans = {
        loop: [depths[var] for var in scheduled.loops_behind(axis) if var in depths] or [0]
        for loop, axis in zip(written.loops, scheduled.axes, strict=True)
    }
    loops = list(written.loops)
    for loop in [loop for loop in loops if loop.role is Role.SPATIAL]:
        ordered = [other for other in loops[: loops.index(loop)] if other.role is Role.ORDERED]
        if overtaken := [other for other in ordered if min(spans[loop]) < max(spans[other])]:
            loops.remove(loop)
            loops.insert(loops.index(overtaken[0]), loop)
    return replace(written, loops=tuple(loops))
