"""Gives the loops of one stage to the scheduler of its kind: a contraction, a stencil, a routine, or any other."""

from cinn_py.ir.tensor import Stage
from cinn_py.schedules.autoscheduler import contractions, routines, stencils
from cinn_py.schedules.autoscheduler.plan import AxisLoops, Plan
from cinn_py.schedules.autoscheduler.vector_loops import tile_and_vectorise, vectorise
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import steps_in


def schedule_alone(plan: Plan, stage: Stage) -> None:
    """Schedules a stage that is stored whole, and has no producer inside it but for its own contraction."""
    if contraction := contractions.contraction_under(plan, stage):
        contractions.schedule_whole(plan, contraction, stage)
        return
    work, own_tasks = plan.work([stage]), analysis.parallel_steps(plan.s.nest(stage))
    if stage.is_routine:
        outer = routines.schedule(plan, stage)
    else:
        outer = stencils.schedule(plan, stage, plan.axis_loops(stage), is_whole=True) if not stage.init else None
    if outer is None:
        outer = tile_and_vectorise(plan, stage, work)
    # A routine's own parallel loops would run serially inside another.
    if outer and (not own_tasks or plan.knobs.flag("share_rows", steps_in(outer) >= own_tasks)):
        plan.share_out(outer, work)


def schedule_inside(plan: Plan, stage: Stage, loops: AxisLoops) -> None:
    """Schedules the `loops` of a stage that run inside one row or tile."""
    if stage in plan.tilings:
        contractions.schedule_inside(plan, stage, loops)
    elif stencils.schedule(plan, stage, loops, is_whole=False) is None:
        vectorise(plan, stage, loops)
