"""The inner loops of a stencil: a stage that reads around its own position.

Several rows are computed together, so that they share their loads and any inlined work. The borders get code of their
own, which leaves the interior with plain loads.
"""

import math

from cinn_py.ir import INDEX, Var
from cinn_py.ir.expr import Const, Load
from cinn_py.ir.rewriting import expressions, subexpressions, substitution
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
MOST_CHANNELS, _LONGEST_PERIOD = 4, 4
_WIDEST_PATTERN = LONGEST_STRAIGHT_VECTOR_LOOP // MOST_CHANNELS
_FEWEST_VECTORS = 4
"""A shorter row is not worth the code."""
_SHUFFLED_LOAD = 2.5


def _columns(cost: StageCost, extents: Extents) -> tuple[Var, list[Var]] | None:
    """The axis for the lanes, and a short last one that joins it there, such as the channels of an image."""
    axes = [axis for axis in cost.spatial if extents.get(axis, 1) > 1]
    if cost.nest.stage.init or cost.nest.stage.is_routine or not axes:
        return None
    last = analysis.extent_of(axes[-1])
    has_channels = len(axes) > 1 and isinstance(last, int) and last <= MOST_CHANNELS and last == extents[axes[-1]]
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
    if period <= _LONGEST_PERIOD:  # unrolling decides selects on a parity, and shows which rows an upsampling shares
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


def _phases(cost: StageCost, columns: Var, channels: list[Var]) -> int:
    """How many neighbouring elements get a vector each, to be interleaved as they are stored. Usually that is one.

    With more, a select on a channel or a parity is decided, and what the channels of a pixel share is computed once.
    """
    axis = (columns, *channels)[-1]
    count = cost.extents[axis] if channels else analysis.period(cost.nest, axis)
    if not 1 < count <= _LONGEST_PERIOD or not any(map(analysis.instructions, cost.nodes)):
        return 1
    roots = list(expressions(cost.nest.body))
    unrolled = [
        substitution({axis: Const(n) if channels else axis * count + n})(e) for n in range(count) for e in roots
    ]
    apart = sum(analysis.instructions(e) + _SHUFFLED_LOAD * isinstance(e, Load) for e in subexpressions(unrolled))
    is_plain = {x: analysis.is_consecutive(x, axis) and columns in x.free for x in cost.reads}
    together = sum(map(analysis.instructions, cost.nodes)) + sum(1 if x else _SHUFFLED_LOAD for x in is_plain.values())
    return count if apart < count * (together + 1) else 1


def schedule(plan: Plan, stage: Stage, loops: AxisLoops, is_whole: bool) -> list[Loop] | None:
    """Schedules `loops` if the stage is a stencil, and returns the outer ones, which threads may share."""
    s, knobs, cost, extents = plan.s, plan.knobs, plan.cost(stage), extents_of(loops)
    found = _columns(cost, extents)
    if found is None or extents[found[0]] < _FEWEST_VECTORS * min(cost.lanes, _WIDEST_PATTERN):
        return None
    (columns, channels), nest = found, cost.nest
    is_stencil = len(cost.reads) > len({read.tensor for read in cost.reads})
    has_borders = any(is_stencil or e.dtype == INDEX for e in analysis.borders(nest, columns))
    period = analysis.period(nest, columns)
    period = period if period <= _LONGEST_PERIOD else 1
    is_patterned = bool(channels) or period > 1
    jam, phases = _rows(cost, extents, columns, channels), _phases(cost, columns, channels)
    if not (has_borders or jam or phases > 1 or (is_patterned and not is_whole)):
        return None

    outer = {axis: loop for axis, loop in nontrivial(loops).items() if axis not in {columns, *channels}}
    ones = [loop for loop in loops.values() if loop.extent == 1]
    unrolled: list[Loop] = []
    if jam:
        rows, count = jam
        outer[rows], *unrolled = s.split(outer[rows], knobs.size(f"rows {stage.name}", count))
    for axis in jam[:1] if jam else list(outer)[-1:]:
        if analysis.has_border_tests(nest, axis) or (jam and not is_whole):
            s.peel(outer[axis])

    lanes, blocks, fused = loops[columns], [], [loops[axis] for axis in channels]
    is_phased = phases > 1 and knobs.flag(f"phases {stage.name}", True)
    if is_patterned or (has_borders and knobs.flag(f"peel {stage.name}", True)):
        # The lanes of every block then lie at the same fixed distances, which is a load and a shuffle.
        width = min(cost.lanes, _WIDEST_PATTERN) if is_patterned else cost.lanes
        block, lanes = s.split(lanes, width * phases if is_phased and not channels else math.lcm(width, period))
        s.peel(block)
        blocks = [block]
    if is_phased and not channels:
        lanes, *fused = s.split(lanes, phases)
    if is_phased:
        unrolled, fused = [*unrolled, *fused], []
    s.reorder(*ones, *outer.values(), *blocks, lanes, *fused, *unrolled)
    if unrolled:
        s.unroll(*unrolled)
    s.vectorize(s.fuse(lanes, *fused))
    return [*outer.values(), *(blocks if steps_in([*outer.values()]) == 1 else ())]
