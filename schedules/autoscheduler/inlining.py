"""Decides which stages are not stored at all, and which outputs share their loops so as to share inlined work."""

from collections.abc import Collection

from cinn_py.ir import estimate
from cinn_py.ir.dots import narrowed
from cinn_py.ir.expr import Load
from cinn_py.ir.rewriting import subexpressions
from cinn_py.ir.stmt import Store
from cinn_py.ir.tensor import Role, Stage, stages_of
from cinn_py.schedules.autoscheduler.contractions import reuses_operands
from cinn_py.schedules.autoscheduler.plan import Plan
from cinn_py.schedules.autoscheduler.stencils import MOST_CHANNELS
from cinn_py.schedules.autoscheduler.vector_loops import lanes_for
from cinn_py.schedules.nest import Nest
from cinn_py.schedules.primitives.compute_at import is_short_reduction
from cinn_py.schedules.primitives.precompute import invariant_parts
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import steps_in, with_role

_CHEAP = 4
"""The most instructions that are worth repeating to save a store and a load."""
_MOST_REPEATED, _MOST_LOADS = 14, 48
"""The most slots that inlining a stencil may add, and loads that it may make. Both grow exponentially along a chain."""
_LONG_ROW = 64
_COSTLY, _FEWEST_REPEATS = 12, 8
_ARGUABLE = 4
"""Within this factor of `_MOST_REPEATED`, the choice is a knob."""


def merge_outputs(plan: Plan) -> None:
    """Computes outputs of one shape in the same loops, if they have a producer in common."""
    s, hosts = plan.s, list[Stage]()
    stages = dict.fromkeys(output.stages[-1] for output in s.outputs)
    for stage in (x for x in stages if x.axes and not x.init and not x.is_routine and not s.readers(x)):
        for host in hosts:
            has_same_shape = host.outputs[0].shape == stage.outputs[0].shape
            if has_same_shape and not {*stages_of(host.inputs)}.isdisjoint(stages_of(stage.inputs)):
                s.compute_with(s.loops(stage)[-1], s.loops(host)[-1])
                plan.merged[stage] = host
                break
        else:
            hosts.append(stage)


def inline_cheap_stages(plan: Plan, stored: Collection[Stage]) -> None:
    s = plan.s
    for stage in reversed(s.stages):
        if stage in stored or s.obstacle_to_moving(stage):
            continue
        if _mixes_channels(plan, stage) if stage.init else _pays(plan, stage):
            s.compute_inline(stage)
    plan.forget_costs()


def precompute_invariants(plan: Plan) -> None:
    """Stores a costly part of a formula that every row would repeat, such as the sines of a rotary embedding."""
    s = plan.s
    for stage in s.stages:
        loops = [loop for loop in s.loops(stage) if loop.extent != 1 and s.nest(stage).is_untouched]
        if (
            stage.init
            or stage.is_routine
            or stage in plan.merged.values()
            or analysis.step_cost(s.nest(stage)) < _COSTLY
        ):
            continue
        for rows in (loop for loop in loops[:-1] if estimate(loop.extent) >= _FEWEST_REPEATS):
            parts = invariant_parts(s.nest(stage), rows.var, loops[-1].var)
            if sum(map(analysis.instructions, subexpressions(parts))) >= _COSTLY:
                plan.packings |= {x.stages[0]: stage for x in s.precompute(rows, along=loops[-1])}
                break
    plan.forget_costs()


def _mixes_channels(plan: Plan, stage: Stage) -> bool:
    """Whether a short reduction has rows too short for the lanes. Spelled out, it can put many of them in a vector."""
    nest, readers = plan.nest(stage), plan.readers(stage)
    *outer, last = [loop.extent for loop in with_role(nest.loops, Role.SPATIAL) if loop.extent != 1] or [1]
    reads = [read for reader in readers for read in reader.accesses if read.tensor in stage.outputs]
    is_read_once = len(reads) == 1 and steps_in(readers[0].loops) <= estimate(stage.outputs[0].size)
    has_channels = isinstance(last, int) and last <= MOST_CHANNELS and bool(outer) and estimate(outer[-1]) >= _LONG_ROW
    return has_channels and is_read_once and is_short_reduction(nest) and not _fills_lanes(plan, nest)


def _fills_lanes(plan: Plan, nest: Nest) -> bool:
    """Whether the terms of one result lie side by side, and are enough for a vector."""
    terms = nest.loops[-1]
    is_long = estimate(terms.extent) >= lanes_for(plan, nest)
    return is_long and analysis.is_consecutive(analysis.largest_read(nest), terms.var)


def _is_gathered_for_reduction(nest: Nest, reader: Nest, read: Load) -> bool:
    """Whether `reader` reduces along rows that `nest` gathers element by element. Stored, they are plain vectors."""
    axes = [axis for axis, role in zip(reader.axes, reader.stage.axes.values(), strict=True) if role is Role.REDUCTION]
    is_reduced = read.tensor.rank > 1 and any(axis in read.args[-1].free for axis in axes)
    return is_reduced and analysis.gathers(nest, nest.axes[-1])


def _pays(plan: Plan, stage: Stage) -> bool:
    nest, readers = plan.nest(stage), plan.readers(stage)
    reads = [(reader, a) for reader in readers for a in reader.accesses if a.tensor in stage.outputs]
    evaluations = sum(steps_in(reader.loops) * (8 if analysis.has_inner_loops(reader) else 1) for reader, _ in reads)
    only_moves = all(isinstance(stmt, Store) and isinstance(narrowed(stmt.value), Load) for stmt in nest.body)
    if only_moves and any(_is_gathered_for_reduction(nest, reader, read) for reader, read in reads):
        return False
    if only_moves or (evaluations <= steps_in(nest.loops) and len(reads) <= 1):
        return True
    if any(map(reuses_operands, readers)):  # it would land in a micro-kernel
        return False
    cost, loads = analysis.step_cost(nest), sum(access.tensor in nest.reads for access in nest.accesses)
    if len(readers) == len(reads) or not loads:
        return cost <= _CHEAP or evaluations <= steps_in(nest.loops)
    # The rows of a stencil are computed a few at a time, so those that differ only in the row share their work.
    columns = len({(reader.stage, read.args[-1:]) for reader, read in reads})
    enlarging = max(evaluations / len(reads) / max(steps_in(nest.loops), 1), 1)
    repeated = ((columns + (len(reads) - 1) / 4) * enlarging - 1) * (cost + loads - 1)
    is_cheap = repeated <= _MOST_REPEATED and len(reads) * loads <= _MOST_LOADS
    is_arguable = _MOST_REPEATED / _ARGUABLE <= repeated <= _MOST_REPEATED * _ARGUABLE
    return plan.knobs.flag(f"inline {stage.name}", is_cheap) if is_arguable else is_cheap
