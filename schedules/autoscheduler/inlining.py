"""Decides which stages are not stored at all, and which outputs share their loops so as to share inlined work."""

from collections.abc import Collection

from cinn_py.ir.expr import Load
from cinn_py.ir.stmt import Store
from cinn_py.ir.tensor import Stage, stages_of
from cinn_py.schedules.autoscheduler.contractions import reuses_operands
from cinn_py.schedules.autoscheduler.plan import Plan
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import steps_in

_CHEAP = 4
"""The most instructions that are worth repeating to save a store and a load."""
_MOST_REPEATED = 24
"""The most instructions and loads that inlining a stencil may add. Along a chain they would grow exponentially."""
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
        if stage not in stored and not stage.init and not s.obstacle_to_moving(stage) and _pays(plan, stage):
            s.compute_inline(stage)
    plan.forget_costs()


def _pays(plan: Plan, stage: Stage) -> bool:
    nest, readers = plan.nest(stage), plan.readers(stage)
    reads = [(reader, a) for reader in readers for a in reader.accesses if a.tensor in stage.outputs]
    evaluations = sum(steps_in(reader.loops) * (8 if analysis.has_inner_loops(reader) else 1) for reader, _ in reads)
    only_moves = all(isinstance(stmt, Store) and isinstance(stmt.value, Load) for stmt in nest.body)
    if only_moves or (evaluations <= steps_in(nest.loops) and len(reads) <= 1):
        return True
    if any(map(reuses_operands, readers)):  # it would land in a micro-kernel
        return False
    cost, loads = analysis.step_cost(nest), sum(access.tensor in nest.reads for access in nest.accesses)
    if len(readers) == len(reads) or not loads:
        return cost <= _CHEAP or evaluations <= steps_in(nest.loops)
    # The rows of a stencil are computed a few at a time, so those that differ only in the row share their work.
    columns = len({(reader.stage, read.args[-1]) for reader, read in reads})
    repeated = (columns + len(reads) / 4 - 1.25) * (cost + loads - 1)
    is_cheap = repeated <= _MOST_REPEATED and len(reads) * loads <= 2 * _MOST_REPEATED
    is_arguable = _MOST_REPEATED / _ARGUABLE <= repeated <= _MOST_REPEATED * _ARGUABLE
    return plan.knobs.flag(f"inline {stage.name}", is_cheap) if is_arguable else is_cheap
