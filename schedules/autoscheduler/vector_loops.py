"""The inner loops of a stage that streams through its operands: which goes in the lanes, and how to tile the rest."""

import math
from collections.abc import Sequence

from cinn_py.ir import Var, estimate, indices
from cinn_py.ir.tensor import Role, Stage
from cinn_py.ir.tightening import LONGEST_STRAIGHT_VECTOR_LOOP
from cinn_py.schedules.autoscheduler.plan import AxisLoops, Plan, extents_of, nontrivial
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.schedule import Tail
from cinn_py.schedules.strategies import analysis, prefetching
from cinn_py.schedules.strategies.common import ENOUGH_TASKS, LEAST_PARALLEL_WORK, steps_in, with_role

_CHUNK = 2048
"""The elements in one task of a long loop."""
_COSTLY = 8
"""From this many instructions a step, a loop is compute-bound rather than memory-bound."""
_BLOCK = (256, 16)
"""The rows and columns of a cache block of a transpose."""
_LONGEST_UNROLLED_REDUCTION = 16
_SCALAR_STEPS = 4
_CLOSE_CALL = 3
"""If the cost of two vector axes differs by less than this factor, the choice is a knob."""


def reduction_in_lanes(plan: Plan, stage: Stage, loops: AxisLoops) -> Var | None:
    """The reduction axis to vectorise, if the cost model prefers one to the last spatial axis."""
    moving = nontrivial(loops)
    spatial, reducing = (
        [x for x, loop in moving.items() if loop.role is role] for role in (Role.SPATIAL, Role.REDUCTION)
    )
    if not reducing:
        return None
    cost, extents = plan.cost(stage), extents_of(loops)

    def cycles(axis: Var) -> float:
        run = _run_ending_at(cost.nest, moving, axis)[:-1]
        return cost.cycles(axis, extents, math.prod(extents[x] for x in run))

    best = min(reversed(reducing), key=cycles)
    if not spatial:
        return best
    ratio = cycles(best) / cycles(spatial[-1])
    is_close = 1 / _CLOSE_CALL < ratio < _CLOSE_CALL
    return best if (plan.knobs.flag(f"reduce in lanes {stage.name}", ratio < 1) if is_close else ratio < 1) else None


def vectorise(plan: Plan, stage: Stage, loops: AxisLoops) -> None:
    """Orders `loops`, the innermost of a stage, and vectorises the best."""
    outer, run = _arrange(plan, stage, loops)
    if across := _run_across(plan, stage, outer, run):
        _transpose_in_squares(plan, outer, across, run)
    elif run:
        _set_lanes(plan, plan.s.fuse(*run.values()))


def tile_and_vectorise(plan: Plan, stage: Stage, work: float) -> list[Loop]:
    """Orders, tiles and vectorises all the loops of a stage. Returns the outer ones, which threads may share."""
    s, cpu, knobs, nest = plan.s, plan.cpu, plan.knobs, plan.nest(stage)
    cost, read = analysis.step_cost(nest), analysis.largest_read(nest)
    others, in_lanes = _arrange(plan, stage, {loop.var: loop for loop in nest.loops})
    outer, run = [*others.values()], [*in_lanes.values()]
    if not run or run[0].role is Role.REDUCTION:
        if run:
            _set_lanes(plan, s.fuse(*run))
        elif (last := s.loops(stage)[-1:]) and last[0].role is Role.ORDERED and cost < _COSTLY:
            return _unroll_scalar_steps(plan, others, outer, last[0])
        return outer
    inner = [loop for loop in s.loops(stage) if loop.role is not Role.SPATIAL and loop.extent != 1]
    period = analysis.period(nest, run[-1].var)
    if not inner and outer and _is_too_short(nest, outer[-1], run, lanes_for(plan, nest)):
        period = steps_in(run)
        run.insert(0, outer.pop())
    elif across := _run_across(plan, stage, others, in_lanes):
        return _transpose_in_blocks(plan, others, across, in_lanes)
    is_gather = analysis.gathers(nest, run[-1].var)
    if read is not None and outer and not inner and not is_gather:
        prefetching.prefetch_odd_rows(s, read, outer[-1], run, cpu)
    lanes, block = s.fuse(*run), math.lcm(period, cpu.lanes(4))
    if (not isinstance(lanes.extent, int) and not outer) or _needs_chunks(outer, lanes, work):
        size = knobs.size("chunk", _CHUNK // (2 if inner else 1))
        chunk, lanes = s.split(lanes, max(size // block, 1) * block, tail=Tail.GUARD if period == 1 else Tail.PEEL)
        is_repeated = read is not None and read.free.isdisjoint(others) and not inner  # so a chunk is read from L1
        outer.insert(0 if is_repeated else len(outer), chunk)
        s.reorder(*(outer if is_repeated else [chunk]), *inner, lanes)
    if 1 < period < estimate(lanes.extent) and not inner:
        # In each block the lanes read at fixed distances, which is a load and a shuffle.
        lanes = s.split(lanes, block if block <= LONGEST_STRAIGHT_VECTOR_LOOP else period)[1]
    # Gather instructions are mostly no quicker than scalar loads with scalar address arithmetic.
    if not is_gather or knobs.flag("vector_gather", cost >= _COSTLY):
        _set_lanes(plan, lanes)
    elif not inner:
        return _unroll_scalar_steps(plan, others, outer, lanes)
    return outer


def _unroll_scalar_steps(plan: Plan, by_axis: AxisLoops, outer: list[Loop], loop: Loop) -> list[Loop]:
    """Unrolls a gather or a scatter whose steps are a few instructions. Returns the new `outer` loops.

    Rows that share their indices are computed together, so that each index is loaded and checked once.
    """
    s, nest = plan.s, plan.s.nest(loop.stage)
    if analysis.has_inner_loops(nest):
        return outer
    rows = next((axis for axis, each in by_axis.items() if each is outer[-1]), None)
    indexes = [index for access in nest.accesses for index in access.args if index.reads_data]
    if rows is not None and indexes and not any(rows in index.free for index in indexes):
        tile, row = s.split(outer[-1], plan.knobs.size("rows", min(2 * _SCALAR_STEPS, estimate(outer[-1].extent) or 1)))
        s.reorder(*s.loops(loop.stage)[s.loops(loop.stage).index(row) + 1 :], row)
        s.unroll(row)
        return [*outer[:-1], tile]
    if estimate(loop.extent) >= LONGEST_STRAIGHT_VECTOR_LOOP:
        s.unroll(s.split(loop, plan.knobs.size("steps_at_once", _SCALAR_STEPS))[1])
    return outer


def _arrange(plan: Plan, stage: Stage, loops: AxisLoops) -> tuple[dict[Var, Loop], dict[Var, Loop]]:
    """Orders `loops`. Returns the outer spatial ones, and the innermost run, which can be fused to fill the lanes."""
    s, nest, moving = plan.s, plan.nest(stage), nontrivial(loops)
    spatial = {axis: loop for axis, loop in moving.items() if loop.role is Role.SPATIAL}
    others = [loop for axis, loop in moving.items() if axis not in spatial]
    lanes = reduction_in_lanes(plan, stage, loops)
    if lanes is None and spatial and not analysis.has_inner_loops(nest):
        lanes = list(spatial)[-1]
        if others and others[-1].role is Role.ORDERED and nest.depth(others[-1]) > nest.depth(loops[lanes]):
            lanes = None  # each row is a serial chain, and rows are far apart
    run = {} if lanes is None else {axis: loops[axis] for axis in _run_ending_at(nest, moving, lanes)}
    outer = {axis: loop for axis, loop in spatial.items() if axis not in run}
    ones = [loop for loop in loops.values() if loop.extent == 1]
    order = [*ones, *outer.values(), *(loop for loop in others if loop not in run.values()), *run.values()]
    if order != list(loops.values()):
        s.reorder(*order)
    if outer and lanes is not None and loops[lanes].role is Role.REDUCTION and nest.where is not indices.TRUE:
        s.peel([*outer.values()][-1])  # of a row of blocks, only the last is partial
    return outer, run


def _run_ending_at(nest: Nest, loops: AxisLoops, last: Var) -> list[Var]:
    """The axes up to `last` that walk through memory as one. Those that a tile cuts do not."""
    peers = [axis for axis, loop in loops.items() if loop.role is loops[last].role]
    run, at = [last], next(at for at, axis in enumerate(peers) if axis is last)
    while (
        at
        and all(loops[x].var is x for x in peers[at - 1 : at + 1])
        and analysis.continues(nest, peers[at - 1], run[0])
    ):
        at -= 1
        run.insert(0, peers[at])
    return run


def _run_across(plan: Plan, stage: Stage, outer: AxisLoops, run: AxisLoops) -> dict[Var, Loop]:
    """The outer loops along which the main operand is contiguous, if the lanes run across it, as in a transpose."""
    nest = plan.nest(stage)
    read = analysis.largest_read(nest)
    is_plain = all(loop.role is Role.SPATIAL or loop.extent == 1 for loop in nest.loops)
    if not run or not is_plain or read is None or [*run][-1] not in read.free:
        return {}
    last = next((axis for axis in outer if analysis.is_consecutive(read, axis)), None)
    return {} if last is None else {axis: outer[axis] for axis in _run_ending_at(nest, outer, last)}


def _set_lanes(plan: Plan, lanes: Loop) -> None:
    """Vectorises `lanes`. If they hold accumulators, several reduction steps are combined for each update."""
    s, nest = plan.s, plan.nest(lanes.stage)
    reducing = [loop for loop in with_role(nest.loops, Role.REDUCTION) if loop.extent != 1]
    if lanes.role is Role.SPATIAL and reducing and analysis.step_cost(nest) < _COSTLY and nest.where is indices.TRUE:
        if all(isinstance(x.extent, int) for x in reducing) and steps_in(reducing) <= _LONGEST_UNROLLED_REDUCTION:
            s.reorder(lanes, *reducing)
            s.unroll(*reducing)
        elif estimate(reducing[-1].extent) >= 4 * (count := plan.knobs.size("steps_at_once", 4)):
            step = s.split(reducing[-1], count)[1]
            s.reorder(lanes, step)
            s.unroll(step)
    dot = plan.cost(lanes.stage).dot if lanes.role is Role.REDUCTION else None
    if dot and estimate(lanes.extent) >= dot.group * plan.cpu.lanes(4):
        lanes, quad = s.split(lanes, dot.group)
        s.tensorize(quad)
    is_long = estimate(lanes.extent) >= LONGEST_STRAIGHT_VECTOR_LOOP
    s.vectorize(lanes, interleave=plan.knobs.choose("interleave", (None, 1, 2, 4, 8)) if is_long else None)


def _is_too_short(nest: Nest, outer: Loop, run: Sequence[Loop], width: int) -> bool:
    """Whether `run` fills few lanes, and would fill them all at fixed distances if `outer` joined it."""
    if not all(isinstance(loop.extent, int) for loop in run) or not 0 < steps_in(run) < width:
        return False
    return estimate(outer.extent) >= width and analysis.has_fixed_strides(nest, [loop.var for loop in (outer, *run)])


def _needs_chunks(outer: Sequence[Loop], lanes: Loop, work: float) -> bool:
    return work >= LEAST_PARALLEL_WORK and steps_in(outer) < ENOUGH_TASKS and estimate(lanes.extent) > _CHUNK // 2


def lanes_for(plan: Plan, nest: Nest) -> int:
    """How many of the stage's widest elements, or floats if those are wider, fill a vector."""
    return plan.cpu.lanes(max(analysis.widest_element(nest), 4))


def _transpose_in_squares(plan: Plan, outer: AxisLoops, across: AxisLoops, run: AxisLoops) -> tuple[Loop, Loop]:
    """Schedules a transpose, contiguous to read along `across` and to write along `run`, in register squares.

    Returns the loops over the rows and the columns of squares.
    """
    s = plan.s
    s.reorder(*(loop for axis, loop in outer.items() if axis not in across), *across.values(), *run.values())
    rows, columns = s.fuse(*across.values()), s.fuse(*run.values())
    side = lanes_for(plan, s.nest(rows.stage))
    row_tile, row = s.split(rows, min(side, rows.extent) if isinstance(rows.extent, int) and rows.extent else side)
    column_tile, lane = s.split(columns, side)
    s.reorder(row_tile, column_tile, row, lane)
    s.unroll(row)
    s.vectorize(lane)
    if s.nest(rows.stage).site:  # a tile at the border of the tensor is partial
        s.peel(row_tile)
        s.peel(column_tile)
    return row_tile, column_tile


def _transpose_in_blocks(plan: Plan, outer: AxisLoops, across: AxisLoops, run: AxisLoops) -> list[Loop]:
    """Visits the squares of a transpose in blocks, which write whole cache lines and read a few long streams."""
    s, knobs = plan.s, plan.knobs
    row_tile, column_tile = _transpose_in_squares(plan, outer, across, run)
    side = lanes_for(plan, s.nest(row_tile.stage))
    height = min(_BLOCK[0] // side, estimate(row_tile.extent))
    row_block, row_tile = s.split(row_tile, knobs.size("block_rows", height), tail=Tail.GUARD)
    column_block, column_tile = s.split(column_tile, knobs.size("block_columns", _BLOCK[1] // side), tail=Tail.GUARD)
    s.reorder(row_block, column_block, row_tile, column_tile)
    return [*(loop for axis, loop in outer.items() if axis not in across), row_block, column_block]
