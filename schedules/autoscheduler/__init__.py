"""The automatic scheduler. It serves any kernel without a strategy, and reads only how stages index their tensors.

It inlines cheap stages and finds the contractions. Then, from the outputs back, each stage that is still stored whole
gets the producers that run inside it, row by row (`rows.py`) or tile by tile (`pipelines.py`), and its inner loops.
"""

from collections.abc import Collection, Sequence

from cinn_py.ir.tensor import Stage, Tensor, stages_of
from cinn_py.schedules.autoscheduler import contractions, pipelines, rows
from cinn_py.schedules.autoscheduler.inlining import inline_cheap_stages, merge_outputs, precompute_invariants
from cinn_py.schedules.autoscheduler.inner_loops import schedule_alone
from cinn_py.schedules.autoscheduler.long_reductions import reduce_few_columns, reduce_in_parts
from cinn_py.schedules.autoscheduler.plan import Plan
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.streaming import outgrow_caches, stream_outputs
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import Target, TargetChoice, target_from


def auto(outputs: Sequence[Tensor] | Tensor, target: TargetChoice = None, knobs: Knobs | None = None) -> Schedule:
    """A fast schedule for `outputs`, made of the public primitives, so it can be printed and edited further.

    With the `knobs` of a kernel that is being tuned, its choices are the tuner's to change.
    """
    s = Schedule([outputs] if isinstance(outputs, Tensor) else outputs)
    knobs, cpu = knobs or Knobs(), target_from(target)
    schedule_automatically(s, knobs, cpu)
    operands = {tensor for stage in stages_of(s.outputs) for tensor in stage.inputs if not tensor.stages}
    if outgrow_caches(s.outputs, operands, cpu):
        stream_outputs(s, knobs)
    return s


def schedule_automatically(
    s: Schedule, knobs: Knobs, cpu: Target, stored: Collection[Stage] = (), scheduled: Collection[Stage] = ()
) -> None:
    """Schedules every stage of `s` but those that the caller has `scheduled`. It inlines none of `stored`."""
    plan = Plan(s, knobs, cpu)
    merge_outputs(plan)
    inline_cheap_stages(plan, stored)
    if contractions.choose_and_pack(plan):
        inline_cheap_stages(plan, {*stored, *plan.packings})
    precompute_invariants(plan)
    done: set[Stage] = set()
    for stage in [stage for stage in s.stages if stage.init and stage not in plan.tilings]:
        if partial := reduce_few_columns(plan, stage):
            done |= {stage, partial}
        elif reduce_in_parts(plan, stage):
            done.add(stage)
    for stage in reversed(s.stages):
        if stage not in done and stage not in scheduled and s.nest(stage).site is None:
            _schedule_with_producers(plan, stage)


def _schedule_with_producers(plan: Plan, consumer: Stage) -> None:
    attached, shared = rows.attachable_to(plan, consumer)
    if pipelines.needs_tiles(plan, consumer, attached) and pipelines.schedule_in_tiles(plan, consumer):
        return
    if attached and not rows.has_short_rows(plan, consumer, shared):
        rows.schedule_together(plan, consumer, attached, shared)
    else:
        schedule_alone(plan, consumer)
