"""Runs stages together by rows, or by strips of columns, where that repeats no work, as in softmax and the norms."""

from collections.abc import Sequence

from cinn_py.ir import Mode, Var, estimate
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tensor import Role, Stage, stages_of
from cinn_py.schedules.autoscheduler.inner_loops import schedule_inside
from cinn_py.schedules.autoscheduler.plan import Plan
from cinn_py.schedules.autoscheduler.vector_loops import reduction_in_lanes
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.strategies import analysis, prefetching
from cinn_py.schedules.strategies.common import steps_in, with_role
from cinn_py.target import Target

WIDEST_STRIP = 2048


def _moving_loops(plan: Plan, stage: Stage) -> list[Loop]:
    return [loop for loop in plan.s.loops(stage) if loop.extent != 1]


def attachable_to(plan: Plan, consumer: Stage) -> tuple[list[Stage], list[Loop]]:
    """The producers that can be computed inside `consumer`, last first, and the loops of it that all share."""
    s, shared = plan.s, with_role(_moving_loops(plan, consumer), Role.SPATIAL)
    follows: dict[Stage, dict[Loop, Var]] = {consumer: {loop: loop.var for loop in shared}}
    for stage in reversed(s.stages[: s.stages.index(consumer)]) if consumer not in plan.tilings else ():
        readers = plan.readers(stage)
        if s.obstacle_to_moving(stage) or not readers or not all(reader.stage in follows for reader in readers):
            continue
        if stage in plan.tilings:  # one row would not fill its register tile
            return [], shared
        axes = {}
        for loop in shared:
            found = {analysis.aligned_axis(reader, s.nest(stage), follows[reader.stage][loop]) for reader in readers}
            if len(found) == 1 and (axis := found.pop()) is not None:
                axes[loop] = axis
        # Giving up a shared loop makes the consumer's rows longer, which only a reduction is worth.
        if axes and (len(axes) == len(shared) or any(earlier.init for earlier in stages_of(stage.outputs))):
            follows[stage], shared = axes, list(axes)
    return list(follows)[1:], shared


def has_short_rows(plan: Plan, consumer: Stage, shared: Sequence[Loop]) -> bool:
    """Whether a row fills few lanes, as in a two-class softmax. Separate stages can put several in a vector."""
    loops = _moving_loops(plan, consumer)
    row = [loop for loop in loops if loop not in shared]
    is_fixed = all(isinstance(loop.extent, int) for loop in row)
    return row == loops[len(shared) :] and is_fixed and 1 < steps_in(row) <= plan.cpu.lanes(4) // 2


def schedule_together(plan: Plan, consumer: Stage, attached: Sequence[Stage], shared: list[Loop]) -> None:
    s, work = plan.s, plan.work([consumer, *attached])
    by_rows = any(reduction_in_lanes(plan, stage, plan.axis_loops(stage)) is not None for stage in attached)
    own = {axis: loop for axis, loop in plan.axis_loops(consumer).items() if loop not in shared}
    if by_rows or shared[-1] is not with_role(_moving_loops(plan, consumer), Role.SPATIAL)[-1]:
        s.reorder(*shared, *own.values())
        site = plan.share_out(shared, work)
        schedule_inside(plan, consumer, own)
    else:
        *outer, columns = shared
        rows = max(steps_in(s.loops(producer)) for producer in attached) // max(steps_in(shared), 1)
        strip, column = s.split(
            columns, plan.knobs.size("strip", _strip_width(columns, steps_in(outer), rows, plan.cpu))
        )
        s.reorder(*outer, strip, *own.values(), column)
        site = plan.share_out([*outer, strip], work)
        s.vectorize(column)
    for producer in attached:
        s.compute_at(producer, site)
    for producer in attached:
        schedule_inside(plan, producer, plan.axis_loops(producer))
    if by_rows:
        _overlap_next_row(plan, [consumer, *attached])


def _overlap_next_row(plan: Plan, stages: Sequence[Stage]) -> None:
    """Prefetches the next row during the pass with most arithmetic, or the first pass would wait for memory."""
    s = plan.s
    passes = [(s.nest(stage), read) for stage in stages if not stage.init for read in s.nest(stage).accesses]
    far = [(nest, x) for nest, x in passes if prefetching.exceeds_l2(x.tensor, plan.cpu) and not x.tensor.stages]
    if far:
        nest, read = max(far, key=lambda pair: analysis.step_cost(pair[0]))
        rolled = [loop for loop in nest.loops if nest.mode(loop) is not Mode.UNROLLED]
        prefetching.prefetch_next_row(s, read.tensor, (rolled or nest.loops)[-1])


def _strip_width(columns: Loop, other_tasks: int, rows: int, cpu: Target) -> int:
    """The columns in a strip: a few vectors, which stay in registers, unless the matrix is too large for L2."""
    extent, narrow = max(estimate(columns.extent), 1), 4 * cpu.lanes(4)
    if rows * extent * 4 <= cpu.l2_bytes // 2:
        return min(narrow, extent) if isinstance(columns.extent, int) else narrow
    strips = max(ceil_div(extent, WIDEST_STRIP), 1 if other_tasks > 1 else 2)
    return ceil_div(extent, strips * cpu.lanes(4)) * cpu.lanes(4)
