"""The inner loops of one stage: which of them goes in the vector lanes, and how the others are tiled around it."""

import math
from collections.abc import Sequence

from cinn_py.ir import estimate, indices
from cinn_py.ir.expr import Load
from cinn_py.ir.tensor import Role, Stage
from cinn_py.ir.tightening import LONGEST_STRAIGHT_VECTOR_LOOP
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategies import analysis, prefetching
from cinn_py.schedules.strategies.common import ENOUGH_TASKS, LEAST_PARALLEL_WORK, steps_in, with_role
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import Target

_FEWEST_LANES = 4
_CHUNK = 2048
"""The elements in one task of a long loop."""
_COSTLY = 8
"""From this many instructions a step, a loop is compute-bound rather than memory-bound."""
_BLOCK = (256, 16)
"""The rows and columns of a cache block of a transpose."""


def nontrivial(loops: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in loops if loop.extent != 1]


def consecutive_reduction(nest: Nest) -> Loop | None:
    """The reduction loop to vectorise: one that reads the main operand contiguously, or the last if none is spatial."""
    read = analysis.largest_read(nest)
    reducing = nontrivial(with_role(nest.loops, Role.REDUCTION))
    spatial = nontrivial(with_role(nest.loops, Role.SPATIAL))
    is_narrow = not spatial or estimate(spatial[-1].extent) < _FEWEST_LANES
    for loop in reversed(reducing):
        if analysis.is_consecutive(read, loop) and (is_narrow or estimate(loop.extent) >= _FEWEST_LANES):
            return loop
    return reducing[-1] if reducing and not spatial else None


def vectorise(s: Schedule, stage: Stage, loops: Sequence[Loop], knobs: Knobs) -> None:
    """Orders `loops`, the innermost of a stage, and vectorises the best."""
    cost = analysis.step_cost(s.nest(stage))
    if run := _arrange(s, stage, loops)[1]:
        _set_lanes(s, s.fuse(*run), cost, knobs)


def tile_and_vectorise(s: Schedule, stage: Stage, work: float, knobs: Knobs, cpu: Target) -> list[Loop]:
    """Orders, tiles and vectorises all the loops of a stage. Returns the outer ones, which threads may share."""
    nest = s.nest(stage)
    cost, read = analysis.step_cost(nest), analysis.largest_read(nest)
    outer, run = _arrange(s, stage, nest.loops)
    if not run or run[0].role is Role.REDUCTION:
        if run:
            _set_lanes(s, s.fuse(*run), cost, knobs)
        return outer
    inner = [loop for loop in nontrivial(s.loops(stage)) if loop.role is not Role.SPATIAL]
    width, period = cpu.lanes(max(analysis.widest_element(nest), 4)), analysis.period(nest, run[-1])
    if not inner and outer and _is_too_short(nest, outer[-1], run, width):
        period = steps_in(run)
        run.insert(0, outer.pop())
    elif not inner and read is not None and run[-1].var in read.free and (across := _run_along(nest, outer, read)):
        return _schedule_transpose(s, [loop for loop in outer if loop not in across], across, run, width, knobs)
    is_gather = analysis.gathers(nest, run[-1])
    if read is not None and outer and not inner and not is_gather:
        prefetching.prefetch_odd_rows(s, read, outer[-1], run, cpu)
    lanes, block = s.fuse(*run), math.lcm(period, cpu.lanes(4))
    if (not isinstance(lanes.extent, int) and not outer) or _needs_chunks(outer, lanes, work):
        size = knobs.size("chunk", _CHUNK // (2 if inner else 1))
        chunk, lanes = s.split(lanes, max(size // block, 1) * block, tail=Tail.GUARD if period == 1 else Tail.PEEL)
        s.reorder(chunk, *inner, lanes)
        outer.append(chunk)
    if 1 < period < estimate(lanes.extent) and not inner:
        # In each block the lanes read at fixed distances, which is a load and a shuffle.
        lanes = s.split(lanes, block if block <= LONGEST_STRAIGHT_VECTOR_LOOP else period)[1]
    # Gather instructions are mostly no quicker than scalar loads with scalar address arithmetic.
    if not is_gather or knobs.flag("vector_gather", cost >= _COSTLY):
        _set_lanes(s, lanes, cost, knobs)
    return outer


def _arrange(s: Schedule, stage: Stage, loops: Sequence[Loop]) -> tuple[list[Loop], list[Loop]]:
    """Orders `loops`. Returns the outer spatial ones, and the innermost run, which can be fused to fill the lanes."""
    nest = s.nest(stage)
    spatial = nontrivial(with_role(loops, Role.SPATIAL))
    others = [loop for loop in nontrivial(loops) if loop not in spatial]
    lanes = consecutive_reduction(nest) if others else None
    if lanes is None and spatial and not analysis.has_inner_loops(nest):
        lanes = spatial[-1]
        if others and others[-1].role is Role.ORDERED and nest.depth(others[-1]) > nest.depth(lanes):
            lanes = None  # each row is a serial chain, and rows are far apart
    peers = [loop for loop in nontrivial(loops) if lanes is not None and loop.role is lanes.role]
    run = [] if lanes is None else [lanes] if nest.site else _run_ending_at(nest, peers, lanes)
    outer = [loop for loop in spatial if loop not in run]
    order = [*(loop for loop in loops if loop.extent == 1), *outer, *(loop for loop in others if loop not in run), *run]
    if order != list(loops):
        s.reorder(*order)
    if outer and run and run[0].role is Role.REDUCTION and nest.where is not indices.TRUE:
        s.peel(outer[-1])  # of a row of blocks, only the last is partial
    return outer, run


def _run_ending_at(nest: Nest, loops: Sequence[Loop], last: Loop) -> list[Loop]:
    run = [last]
    while (at := loops.index(run[0])) and analysis.continues(nest, loops[at - 1], run[0]):
        run.insert(0, loops[at - 1])
    return run


def _run_along(nest: Nest, outer: Sequence[Loop], read: Load | None) -> list[Loop]:
    """The outer loops along which the main operand is contiguous, if the lanes run across it."""
    last = next((loop for loop in outer if analysis.is_consecutive(read, loop)), None)
    return [] if last is None else _run_ending_at(nest, outer, last)


def _set_lanes(s: Schedule, lanes: Loop, cost: int, knobs: Knobs) -> None:
    """Vectorises `lanes`. If they hold accumulators, several reduction steps are combined for each update."""
    reducing = nontrivial(with_role(s.loops(lanes.stage), Role.REDUCTION))
    if lanes.role is Role.SPATIAL and reducing and cost < _COSTLY and s.nest(lanes.stage).where is indices.TRUE:
        steps = reducing[-1]
        if estimate(steps.extent) >= 4 * (count := knobs.size("steps_at_once", 4)):
            step = s.split(steps, count)[1]
            s.reorder(lanes, step)
            s.unroll(step)
    is_long = estimate(lanes.extent) >= LONGEST_STRAIGHT_VECTOR_LOOP
    s.vectorize(lanes, interleave=knobs.choose("interleave", (None, 1, 2, 4, 8)) if is_long else None)


def _is_too_short(nest: Nest, outer: Loop, run: Sequence[Loop], width: int) -> bool:
    """Whether `run` fills few lanes, and would fill them all at fixed distances if `outer` joined it."""
    if not all(isinstance(loop.extent, int) for loop in run) or not 0 < steps_in(run) < width:
        return False
    return estimate(outer.extent) >= width and analysis.has_fixed_strides(nest, [outer, *run])


def _needs_chunks(outer: Sequence[Loop], lanes: Loop, work: float) -> bool:
    return work >= LEAST_PARALLEL_WORK and steps_in(outer) < ENOUGH_TASKS and estimate(lanes.extent) > _CHUNK // 2


def _schedule_transpose(
    s: Schedule, outer: list[Loop], across: list[Loop], run: list[Loop], side: int, knobs: Knobs
) -> list[Loop]:
    """Schedules a transpose, contiguous to read along `across` and to write along `run`, in register squares.

    Squares are visited in blocks, which write whole cache lines and read a few long streams.
    """
    s.reorder(*outer, *across, *run)
    rows, columns = s.fuse(*across), s.fuse(*run)
    row_tile, row = s.split(rows, min(side, rows.extent) if isinstance(rows.extent, int) and rows.extent else side)
    column_tile, lane = s.split(columns, side)
    height = min(_BLOCK[0] // side, estimate(row_tile.extent))
    row_block, row_tile = s.split(row_tile, knobs.size("block_rows", height), tail=Tail.GUARD)
    column_block, column_tile = s.split(column_tile, knobs.size("block_columns", _BLOCK[1] // side), tail=Tail.GUARD)
    s.reorder(row_block, column_block, row_tile, column_tile, row, lane)
    s.unroll(row)
    s.vectorize(lane)
    return [*outer, row_block, column_block]
