"""Gives the threads work in a long reduction that has few results."""

from cinn_py.ir import estimate
from cinn_py.ir.tensor import Role, Stage
from cinn_py.schedules.autoscheduler.plan import Plan, nontrivial
from cinn_py.schedules.autoscheduler.rows import WIDEST_STRIP
from cinn_py.schedules.autoscheduler.vector_loops import reduction_in_lanes
from cinn_py.schedules.strategies.common import ENOUGH_TASKS, steps_in, with_role

_FEW_TASKS = 8
_SMALLEST_PART, _FEWEST_STEPS = 2**15, 128
"""The least that one part of a parallel reduction reads: elements in all, and elements for each result."""


def reduce_in_parts(plan: Plan, stage: Stage) -> bool:
    """Parallelises the stage by `rfactor` if that is needed, and returns whether it was.

    The parts depend on the shapes alone, and are combined in order, so the bits do not depend on the threads.
    """
    s, loops = plan.s, plan.axis_loops(stage)
    spatial, reducing = (with_role([*nontrivial(loops).values()], role) for role in (Role.SPATIAL, Role.REDUCTION))
    by_rows, steps = reduction_in_lanes(plan, stage, loops) is not None, steps_in(s.loops(stage))
    if not reducing or not steps or steps_in(spatial) >= _FEW_TASKS * (1 if by_rows else WIDEST_STRIP):
        return False
    loop = max(reducing, key=lambda loop: estimate(loop.extent))
    extent = estimate(loop.extent)
    least = max(_SMALLEST_PART * extent // steps, _FEWEST_STEPS * extent // steps_in(reducing), 1)
    size = 1 << (max(least, extent // ENOUGH_TASKS) - 1).bit_length()
    if extent < 4 * size and (spatial or isinstance(loop.extent, int)):
        return False
    parts = s.split(loop, plan.knobs.size("part", size))[0]
    partial = s.rfactor(parts).stages[0]
    *results, part = with_role(s.loops(partial), Role.SPATIAL)
    s.reorder(part, *results)
    if by_rows:
        s.vectorize(parts)
    else:
        for tensor in partial.outputs:
            s.transform_layout(tensor, lambda *at: (at[-1], *at[:-1]))
        s.reorder(parts, *spatial)
        s.vectorize(spatial[-1])
    return True
