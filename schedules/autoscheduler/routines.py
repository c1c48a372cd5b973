"""Routines whose steps are each a serial chain, such as a recursive filter or an iteration to convergence.

Neighbouring steps run together: in the lanes if their data lies side by side, and else interleaved to hide latency.
"""

from cinn_py.ir import Var, estimate
from cinn_py.ir.indices import ONE, ZERO
from cinn_py.ir.lanes import obstacle_to_lanes
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import Allocate, For, If, Let, Mode, While
from cinn_py.ir.tensor import Role, Stage
from cinn_py.schedules.autoscheduler.costs import WIDEST_SHUFFLE, StageCost
from cinn_py.schedules.autoscheduler.plan import Plan, nontrivial
from cinn_py.schedules.jamming import with_locals_per_lane
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.strategies import analysis

_MOST_LOCAL_ELEMENTS = 64
_LONGEST_INTERLEAVED_STEP = 64


def schedule(plan: Plan, stage: Stage) -> list[Loop] | None:
    """Schedules a routine of that kind, and returns its outer loops, which threads may share."""
    s, cost, loops = plan.s, plan.cost(stage), nontrivial(plan.axis_loops(stage))
    spatial = [axis for axis, loop in loops.items() if loop.role is Role.SPATIAL]
    if not spatial or not _is_regular(cost):
        return None
    outer, ordered = [loops[axis] for axis in spatial[:-1]], [x for x in loops.values() if x.role is Role.ORDERED]
    axis, ones = spatial[-1], [loop for loop in s.loops(stage) if loop.extent == 1]
    if analysis.has_inner_loops(cost.nest) and _fits_lanes(cost, axis):
        vectors = plan.knobs.choose(
            f"vectors {stage.name}", (2, 1, 4) if cost.extents[axis] >= 4 * cost.lanes else (1,)
        )
        block, lanes = s.split(loops[axis], vectors * cost.lanes)
        s.reorder(*ones, *outer, block, *ordered, lanes)
        s.vectorize(lanes, lanes=cost.lanes, interleave=vectors)
        return [*outer, block]
    has_chain = analysis.has_inner_loops(cost.nest) or (ordered and [*loops.values()][-1] is ordered[-1])
    branches = any(isinstance(stmt, If | While) for stmt in statements(cost.nest.body))
    if not has_chain or branches or len(cost.nodes) > _LONGEST_INTERLEAVED_STEP:
        return None
    block, row = s.split(loops[axis], min(plan.knobs.size(f"rows {stage.name}", 4), cost.extents[axis]))
    s.reorder(*ones, *outer, block, *ordered, row)
    s.unroll(row, jam=analysis.has_inner_loops(cost.nest))
    if ordered and analysis.borders(cost.nest, ordered[-1].var):
        s.peel(ordered[-1])
    return [*outer, block]


def _is_regular(cost: StageCost) -> bool:
    """Whether the routine has few locals and no vector or parallel loops of its own, and takes no index from data."""
    inside = list(statements(cost.nest.body))
    named = {stmt.var for stmt in inside if isinstance(stmt, Let)}
    indexes = [index for access in cost.nest.accesses for index in access.args]
    indexes += [bound for stmt in inside if isinstance(stmt, For) for bound in (stmt.begin, stmt.end)]
    return (
        sum(estimate(stmt.tensor.size) for stmt in inside if isinstance(stmt, Allocate)) <= _MOST_LOCAL_ELEMENTS
        and not any(isinstance(stmt, For) and stmt.mode in (Mode.VECTOR, Mode.PARALLEL) for stmt in inside)
        and not any(index.reads_data or not index.free.isdisjoint(named) for index in indexes)
    )


def _fits_lanes(cost: StageCost, axis: Var) -> bool:
    if cost.extents[axis] < cost.lanes or any(cost.distance(x, axis) > WIDEST_SHUFFLE for x in cost.nest.accesses):
        return False
    body = with_locals_per_lane(For(axis, ZERO, ONE, Mode.VECTOR, cost.nest.body))
    return not obstacle_to_lanes(next(stmt for stmt in statements(body) if isinstance(stmt, For)))
