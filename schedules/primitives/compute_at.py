"""The primitives that move one stage into another: into its expressions, or into one of its loops."""

import functools
import itertools
from dataclasses import replace

from cinn_py.errors import ScheduleError
from cinn_py.ir import indices
from cinn_py.ir.expr import Const, Expr, Load, Var
from cinn_py.ir.reductions import Values
from cinn_py.ir.rewriting import load_rewriter, substitution
from cinn_py.ir.shapes import size_of
from cinn_py.ir.stmt import Accumulate, Store
from cinn_py.ir.tensor import Role, Tensor
from cinn_py.ir.values import select
from cinn_py.schedules.nest import Binding, Loop, Nest
from cinn_py.schedules.regions import region_read
from cinn_py.schedules.state import ScheduleState

_STORED_WHOLE = "it is an output, and must be stored whole"
_LONGEST_INLINED_REDUCTION = 32


class PlacementError(ScheduleError):
    """A refusal that still lacks its advice. It might help to inline one of the `moves`, or bring it into its loop."""

    def __init__(self, message: str, *moves: tuple[Nest, Loop | None]) -> None:
        super().__init__(message)
        self.moves = moves


def obstacle_to_moving(state: ScheduleState, nest: Nest) -> str | None:
    """Why a stage can be neither inlined nor computed at a loop of a reader, if there is a reason."""
    return _STORED_WHOLE if _is_output(state, nest) else obstacle_to_placing(state, nest)


def _is_output(state: ScheduleState, nest: Nest) -> bool:
    return not nest.stage.is_routine and any(tensor in state.outputs for tensor in nest.stage.outputs)


def obstacle_to_placing(state: ScheduleState, nest: Nest) -> str | None:
    if nest.stage.is_routine:
        return "it is written as statements; only the results of ir.compute can move"
    if not nest.is_untouched or state.attached(*nest.loops):
        return "its loops are scheduled already; place a stage first, from the outputs back to the inputs"
    if any(tensor in state.regions for tensor in nest.reads):
        return "a tensor that it reads is placed already; place stages from the outputs back to the inputs"
    for tensor in nest.reads:
        if (
            tensor.stages
            and (last := tensor.stages[-1]).is_routine
            and state.position(last) > state.position(nest.stage)
        ):
            return f"{tensor.name}, which it reads, changes afterwards; leave it where it is"
    return None


def compute_inline(state: ScheduleState, nest: Nest) -> ScheduleState:
    refusal = f"cannot inline {nest.stage.name}"
    if _is_output(state, nest):
        raise PlacementError(f"{refusal}: {_STORED_WHOLE}")
    if reason := obstacle_to_placing(state, nest):
        raise ScheduleError(f"{refusal}: {reason}")
    if nest.stage.init and not is_short_reduction(nest):
        sites = [loop for reader in state.readers(nest.stage.outputs) for loop in reader.loops[:1]]
        reason = f"it is a reduction, and not of 1 to {_LONGEST_INLINED_REDUCTION} steps"
        raise PlacementError(f"{refusal}: {reason}", *((nest, site) for site in sites))
    formulas = {stmt.target.tensor: stmt.value for stmt in nest.body if isinstance(stmt, Store)} or _spelled_out(nest)

    def element(access: Load) -> Expr:
        return substitution(dict(zip(nest.axes, access.args, strict=False)))(formulas[access.tensor])

    inline = load_rewriter(formulas.keys(), element)
    state = state.with_nests(*(reader.reading(inline) for reader in state.readers(formulas)))
    return replace(state, nests={stage: other for stage, other in state.nests.items() if other is not nest})


def is_short_reduction(nest: Nest) -> bool:
    steps = size_of([loop.extent for loop in nest.loops if loop.role is Role.REDUCTION])
    return isinstance(steps, int) and 0 < steps <= _LONGEST_INLINED_REDUCTION


def _spelled_out(nest: Nest) -> dict[Tensor, Expr]:
    """The results of a short reduction, as formulas of all its steps."""
    (step,) = nest.body
    assert isinstance(step, Accumulate)
    axes = [loop.var for loop in nest.loops if loop.role is Role.REDUCTION]
    terms = [select(nest.where, *pair) for pair in zip(step.values, step.reducer.start(step.values), strict=True)]
    positions = itertools.product(*(map(Const, range(int(axis.hi) + 1)) for axis in axes))
    steps: list[Values] = [tuple(map(substitution(dict(zip(axes, at, strict=True))), terms)) for at in positions]
    results = functools.reduce(step.reducer.combine, [step.reducer.start(step.values), *steps])
    return {target.tensor: result for target, result in zip(step.targets, results, strict=True)}


def compute_at(state: ScheduleState, nest: Nest, site: Loop) -> ScheduleState:
    owner, readers = state.nest_of("compute at", site), state.readers(nest.stage.outputs)
    refusal = f"cannot compute {nest.stage.name} at {site}"
    if _is_output(state, nest):
        raise PlacementError(f"{refusal}: {_STORED_WHOLE}", (nest, site))
    if reason := obstacle_to_placing(state, nest):
        raise ScheduleError(f"{refusal}: {reason}")
    if owner is nest or not readers:
        raise ScheduleError(f"{refusal}: that is no loop of a stage that reads it; pick one that is")
    if outside := [reader for reader in readers if not state.runs_inside(reader.stage, site)]:
        raise PlacementError(f"{refusal}: {outside[0].stage.name} reads it outside that loop", (outside[0], site))
    spans = region_read(state, nest.stage, readers, site)
    loops, bindings = list(nest.loops), []
    for depth, (loop, span) in enumerate(zip(nest.loops, spans, strict=False)):
        loops[depth] = Loop(Var(loop.var.name, span.extent), loop.role, nest.stage)
        value = span.start + loops[depth].var
        bindings.append(Binding({loop.var: value}, loop.role, (value >= 0) & (value < loop.extent)))
    state = state.with_nests(nest.scheduled(loops=tuple(loops), bindings=tuple(bindings), site=site))
    return replace(state, regions={**state.regions, **dict.fromkeys(nest.stage.outputs, spans)})


def reverse_compute_at(state: ScheduleState, nest: Nest, site: Loop) -> ScheduleState:
    """The consumer gets copies of the producer's spatial loops inside `site`, so it covers exactly their tile."""
    owner = state.nest_of("compute at", site)
    _check_following(state, nest, owner, site)
    inner = [loop for loop in owner.loops[owner.depth(site) + 1 :] if loop.role is Role.SPATIAL]
    varying = {loop.var for loop in inner}
    bindings = [b for b in owner.bindings if any(owner.loops_behind(var) & varying for var in b.values)]
    copies = {var: Var(var.name, var.extent) for var in (*varying, *(var for b in bindings for var in b.values))}
    copy = substitution(copies)
    bindings = [Binding({copies[v]: copy(e) for v, e in b.values.items()}, b.role, copy(b.guard)) for b in bindings]

    pairs = zip(_position_read(nest, owner) or (), owner.axes, strict=False)
    values = {mine: copy(theirs) for mine, theirs in pairs if isinstance(mine, Var)}
    own = [Binding({axis: value}, Role.SPATIAL, value < _extent(axis)) for axis, value in values.items()]
    loops = [Loop(copies[loop.var], Role.SPATIAL, nest.stage) for loop in inner]
    follower = nest.scheduled(
        loops=(*loops, *(loop for loop in nest.loops if loop.var not in values)),
        bindings=(*own, *bindings),
        peeled={copies[var]: takes_borders for var, takes_borders in owner.peeled.items() if var in copies},
        site=site,
        follows=True,
    )
    return state.with_nest_at(state.position(owner.stage) + 1, follower)


def _check_following(state: ScheduleState, nest: Nest, owner: Nest, site: Loop) -> None:
    refusal, producer = f"cannot compute {nest.stage.name} at {site}", owner.stage.name
    others = state.writers(nest.reads - set(owner.stage.outputs))
    if reason := obstacle_to_placing(state, nest):
        raise ScheduleError(f"{refusal}: {reason}")
    if nest.reads.isdisjoint(owner.stage.outputs):
        between = [(other, None) for other in others if not state.is_done_before(other.stage, owner.stage)]
        raise PlacementError(f"{refusal}: it does not read {producer}", (nest, site), *between)
    if reason := _obstacle_to_following(owner, site):
        raise ScheduleError(f"{refusal}: {reason}")
    if _position_read(nest, owner) is None:
        moves = [(owner, loop) for loop in nest.loops[:1]]
        raise PlacementError(f"{refusal}: it must read one element of {producer}, at its own axes", *moves)
    if late := [other for other in others if not state.is_done_before(other.stage, owner.stage)]:
        raise PlacementError(f"{refusal}: it also reads {late[0].stage.name}, which is not ready then", (late[0], site))


def _obstacle_to_following(owner: Nest, site: Loop) -> str | None:
    producer, outer = owner.stage.name, owner.loops[: owner.depth(site) + 1]
    if owner.stage.is_routine or owner.site is not None:
        return f"{producer} is a routine, or runs inside another stage; pick a loop of an outermost ir.compute"
    if unfinished := [loop for loop in outer if loop.role is not Role.SPATIAL]:
        return f"{producer} is not finished inside {unfinished[0]}; pick a loop outside that one"
    if owner.cache_site in outer[:-1]:
        return f"{producer} is still in its cache inside {owner.cache_site}; pick that loop, or one outside it"
    return None


def _position_read(consumer: Nest, producer: Nest) -> tuple[Expr, ...] | None:
    """The one position at which `producer` is read, if it is made of distinct spatial axes that fit inside it."""
    position, *others = {access.args for access in consumer.accesses if access.tensor in producer.stage.outputs}
    unused = {loop.var for loop in consumer.loops if loop.role is Role.SPATIAL}
    for index, axis in zip(position, producer.axes, strict=False):
        if isinstance(index, Var) and index in unused and indices.is_nonnegative(_extent(axis) - _extent(index)):
            unused.remove(index)
        elif not (index is indices.ZERO and axis.extent is indices.ONE):
            return None
    return None if others else position


def _extent(axis: Var) -> Expr:
    assert axis.extent is not None
    return axis.extent
