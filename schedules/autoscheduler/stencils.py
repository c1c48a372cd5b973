"""The inner loops of a stencil: a stage that reads around its own position.

Several rows are computed together, so that they share their loads and any inlined work. The borders get code of their
own, which leaves the interior with plain loads.
"""

import math

from cinn_py.ir import Var
from cinn_py.ir.tensor import Stage
from cinn_py.ir.tightening import LONGEST_STRAIGHT_VECTOR_LOOP
from cinn_py.schedules.autoscheduler.costs import Extents, StageCost
from cinn_py.schedules.autoscheduler.plan import AxisLoops, Plan, extents_of, nontrivial
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import steps_in

_LEAST_SHARED = 4
"""The fewest slots, and below the least share of a step, that computing rows together must save."""
_LEAST_SHARE = 0.2
_MOST_ROWS, _LARGEST_BLOCK = 8, 256
"""The most rows to compute together, and the most slots that they may take."""
_MOST_CHANNELS, _LONGEST_PERIOD = 4, 4
_FEWEST_VECTORS_TO_PEEL = 4


def _columns(cost: StageCost, extents: Extents) -> tuple[Var, list[Var]] | None:
    """The axis for the lanes, and a short last one that joins it there, such as the channels of an image."""
    axes = [axis for axis in cost.spatial if extents.get(axis, 1) > 1]
    if cost.nest.stage.init or cost.nest.stage.is_routine or not axes:
        return None
    last = analysis.extent_of(axes[-1])
    has_channels = len(axes) > 1 and isinstance(last, int) and last <= _MOST_CHANNELS and last == extents[axes[-1]]
    return (axes[-2], axes[-1:]) if has_channels else (axes[-1], [])


def _rows(cost: StageCost, extents: Extents, columns: Var, channels: list[Var]) -> tuple[Var, int] | None:
    """The axis whose steps to compute together, and how many."""
    lanes = (columns, *channels)[-1]
    axes = [axis for axis, at in cost.spatial.items() if at < cost.spatial[columns] and extents.get(axis, 1) > 1]
    whole = cost.step_slots(lanes)
    if not axes or whole < 2 * _LEAST_SHARED:
        return None
    rows = max(reversed(axes), key=lambda axis: cost.shared_slots(axis, lanes))
    shared, period = cost.shared_slots(rows, lanes), analysis.period(cost.nest, rows)
    count = 1
    if shared >= max(_LEAST_SHARED, _LEAST_SHARE * whole):
        fitting = _LARGEST_BLOCK / math.prod(extents[axis] for axis in channels) / max(whole - shared, 1)
        count = min(1 << int(math.log2(max(fitting, 1))), _MOST_ROWS)
    if period <= _LONGEST_PERIOD and analysis.selects_on(cost.nest, rows):  # unrolling decides the selects
        count = max(count // period, 1) * period
    return (rows, min(count, extents[rows])) if count > 1 else None


def cycles(cost: StageCost, extents: Extents) -> float | None:
    """The estimated time of a stage without a reduction."""
    if (found := _columns(cost, extents)) is None:
        return None
    columns, channels = found
    lanes = (columns, *channels)[-1]
    total = cost.cycles(lanes, extents, extents[columns] if channels else 1)
    if jam := _rows(cost, extents, columns, channels):
        total *= 1 - cost.shared_slots(jam[0], lanes) / cost.step_slots(lanes) * (1 - 1 / jam[1])
    return total


def schedule(plan: Plan, stage: Stage, loops: AxisLoops, is_whole: bool) -> list[Loop] | None:
    """Schedules `loops` if the stage is a stencil, and returns the outer ones, which threads may share."""
    s, cost, extents = plan.s, plan.cost(stage), extents_of(loops)
    if (found := _columns(cost, extents)) is None:
        return None
    (columns, channels), nest = found, cost.nest
    is_stencil = len(cost.reads) > len({read.tensor for read in cost.reads}) or analysis.border_tests(
        nest, columns, ("min", "max")
    )
    period = analysis.period(nest, columns)
    is_long = extents[columns] >= _FEWEST_VECTORS_TO_PEEL * cost.lanes
    peels = is_stencil and is_long and analysis.border_tests(nest, columns)
    is_patterned = bool(channels) or 1 < period <= _LONGEST_PERIOD
    jam = _rows(cost, extents, columns, channels) if is_long else None
    if not (peels or jam or (is_patterned and is_long and not is_whole)):
        return None

    outer = {axis: loop for axis, loop in nontrivial(loops).items() if axis not in {columns, *channels}}
    ones = [loop for loop in loops.values() if loop.extent == 1]
    row: list[Loop] = []
    if jam:
        rows, count = jam
        outer[rows], *row = s.split(outer[rows], plan.knobs.size(f"rows {stage.name}", count))
        s.unroll(*row)
    for axis in list(outer)[-1:]:
        if analysis.border_tests(nest, axis, ("nonnegative",)) or (row and not is_whole):
            s.peel(outer[axis])
    lanes, blocks = loops[columns], []
    if peels or is_patterned:
        # The lanes of every block then lie at the same fixed distances, which is a load and a shuffle.
        width = min(cost.lanes, LONGEST_STRAIGHT_VECTOR_LOOP // _MOST_CHANNELS) if is_patterned else cost.lanes
        block, lanes = s.split(lanes, math.lcm(width, period if period <= _LONGEST_PERIOD else 1))
        s.peel(block)
        blocks = [block]
    inner = [loops[axis] for axis in channels]
    s.reorder(*ones, *outer.values(), *blocks, lanes, *inner, *row)
    s.vectorize(s.fuse(lanes, *inner))
    return [*outer.values(), *(blocks if steps_in([*outer.values()]) == 1 else ())]
