"""Gives the lanes and the threads work in a long reduction that has few results."""

import math

from cinn_py.ir import estimate
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tensor import Role, Stage
from cinn_py.schedules.autoscheduler.plan import Plan, nontrivial
from cinn_py.schedules.autoscheduler.rows import WIDEST_STRIP
from cinn_py.schedules.autoscheduler.vector_loops import reduction_in_lanes
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import ENOUGH_TASKS, steps_in, with_role

_FEW_TASKS = 8
_FEWEST_ROUNDS = 12
"""The steps that each accumulator must take to repay combining them."""
_SMALLEST_PART, _FEWEST_STEPS = 2**15, 128
"""The least that one part of a parallel reduction reads: elements in all, and elements for each result."""


def reduce_few_columns(plan: Plan, stage: Stage) -> Stage | None:
    """Schedules a reduction down a few contiguous columns, if the stage is one. Returns the stage of partial results.

    Each of several consecutive rows gets accumulators of its own, so that together they fill whole vectors.
    """
    s, loops, cost = plan.s, nontrivial(plan.axis_loops(stage)), plan.cost(stage)
    spatial, reducing = ([x for x in loops if loops[x].role is role] for role in (Role.SPATIAL, Role.REDUCTION))
    if not spatial or len(reducing) != 1 or reduction_in_lanes(plan, stage, loops) is not None:
        return None
    (rows,), columns, reads = reducing, spatial[-1], [read for read in cost.reads if reducing[0] in read.free]
    width, length = loops[columns].extent, loops[rows].extent
    if not (isinstance(width, int) and isinstance(length, int) and 0 < width < 2 * cost.lanes and width % cost.lanes):
        return None
    count = cost.lanes // math.gcd(width, cost.lanes)
    if (
        length < max(_FEWEST_STEPS, _FEWEST_ROUNDS * count)
        or not reads
        or not all(analysis.is_run(x, rows, columns) for x in reads)
    ):
        return None
    work, part_count = plan.work([stage]), max(min(length // (_FEWEST_STEPS * count), _FEW_TASKS), 1)
    parts, steps, row = s.split(loops[rows], ceil_div(length, part_count * count), count)
    s.reorder(parts, row, steps)
    partial = s.rfactor(lane_rows := s.fuse(parts, row)).stages[0]
    s.reorder(lane_rows, loops[columns])
    s.vectorize(loops[columns])

    *batch, lane_rows = with_role(s.loops(partial), Role.SPATIAL)
    column = batch.pop(cost.spatial[columns])
    plan.store_innermost(partial, cost.spatial[columns])
    (parts, row), rest = s.split(lane_rows, count), with_role(s.loops(partial), Role.REDUCTION)
    s.reorder(*batch, parts, *rest, row, column)
    s.vectorize(s.fuse(row, column))
    s.peel(max(rest, key=lambda loop: estimate(loop.extent)))
    plan.share_out([*batch, parts], work)
    return partial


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
