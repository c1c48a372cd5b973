"""Contractions: reductions that use each operand element many times, such as matmuls, convolutions and distances.

Whatever their formula, they get a GEMM's schedule. A tile of accumulators stays in registers for the whole reduction.
An operand that the tile's rows share is packed into panels, which stay in L2 while the rows stream past.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cinn_py.ir import Var, estimate
from cinn_py.ir.rewriting import subexpressions
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tensor import Role, Stage
from cinn_py.ir.tightening import LONGEST_STRAIGHT_VECTOR_LOOP
from cinn_py.schedules.autoscheduler.costs import StageCost, Tiling
from cinn_py.schedules.autoscheduler.plan import AxisLoops, Plan, extents_of
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.primitives.precompute import invariant_parts
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import has_short_epilogue, hold_in_registers, steps_in, unroll_sum, with_role
from cinn_py.schedules.strategies.panels import Tiles, block_panels, pack
from cinn_py.schedules.strategies.register_tiles import rows_for

_LEAST_REUSE = 2.5
"""A reduction that reads each element less often than this is bound by memory, and gains nothing from tiles."""
_MOST_TILINGS, _MOST_VECTORS = 4, 8
_LONGEST_UNROLLED_WINDOW = 192
"""The most accumulator updates in the unrolled steps of a window."""
_SLAB = 256
"""The steps of a reduction that is too deep for its panels to fit in L2 are taken this many at a time."""


def reuses_operands(nest: Nest) -> bool:
    read = analysis.largest_read(nest)
    if not nest.stage.init or read is None or nest.where.reads_data or not steps_in(nest.loops):
        return False
    results = steps_in(with_role(nest.loops, Role.SPATIAL))
    return results > 1 and steps_in(nest.loops) >= _LEAST_REUSE * max(estimate(read.tensor.size), results)


def choose_and_pack(plan: Plan) -> bool:
    """Chooses the tile axes of each contraction, and gives its operands their stages. Returns whether any has."""
    s, count = plan.s, len(plan.s.stages)
    for stage in reversed(s.stages):
        if not reuses_operands(s.nest(stage)):
            continue
        tiling = plan.knobs.choose(f"tile {stage.name}", _ranked_tilings(plan, stage))
        if tiling is None:
            continue
        if _has_free_layout(plan, stage):
            plan.store_innermost(stage, plan.cost(stage).spatial[tiling.lanes])
        plan.tilings[stage], loops = Tiling(tiling.lanes, tiling.rows), plan.axis_loops(stage)
        if tiling.packed and tiling.rows is not None:
            plan.packings |= {x.stages[0]: stage for x in s.precompute(loops[tiling.rows], along=loops[tiling.lanes])}
            plan.forget_costs()
        if _has_costly_rows(plan.cost(stage), tiling):
            plan.packings |= {x.stages[0]: stage for x in s.precompute(loops[tiling.lanes])}
            plan.forget_costs()
    return len(s.stages) > count


def _ranked_tilings(plan: Plan, stage: Stage) -> list[Tiling | None]:
    """The best tilings, best first. None stands for no tile, and lanes along the reduction."""
    cost, is_free = plan.cost(stage), _has_free_layout(plan, stage)
    axes = [axis for axis in reversed(cost.spatial) if cost.extents[axis] > 1]
    tilings = []
    for lanes in axes:
        for rows in [axis for axis in axes if axis is not lanes]:
            packed = tuple(invariant_parts(cost.nest, rows, lanes))
            tilings += [Tiling(lanes, rows, packed)] if packed else []
            tilings.append(Tiling(lanes, rows))
        tilings.append(Tiling(lanes, None))
    reading = {axis: _reading_cycles(plan, stage, cost.spatial[axis]) if is_free else 0 for axis in axes}
    cycles: dict[Tiling | None, float] = {
        x: cost.tiled_cycles(x, cost.extents, is_free) + reading[x.lanes] for x in tilings
    }
    cycles[None] = min(cost.cycles(axis, cost.extents) for axis in cost.reducing) + reading[axes[0]]
    return sorted(cycles, key=cycles.__getitem__)[:_MOST_TILINGS]


def _has_free_layout(plan: Plan, stage: Stage) -> bool:
    """Whether only plain reductions read the result, as an argmin reads distances. They can follow any layout."""
    readers = plan.readers(stage)
    return not plan.s.obstacle_to_moving(stage) and all(x.stage.init and not reuses_operands(x) for x in readers)


def _reading_cycles(plan: Plan, stage: Stage, innermost: int) -> float:
    costs = [StageCost(x, plan.cpu, dict.fromkeys(stage.outputs, innermost)) for x in plan.readers(stage)]
    return sum(min(x.cycles(axis, x.extents) for axis in (*[*x.spatial][-1:], *x.reducing)) for x in costs)


def _has_costly_rows(cost: StageCost, tiling: Tiling) -> bool:
    """Whether the scalar operands take arithmetic, which every panel would repeat."""
    parts = invariant_parts(cost.nest, tiling.lanes)
    work = sum(map(analysis.instructions, subexpressions(parts)))
    return work > 0 and cost.extents[tiling.lanes] > cost.tile(tiling, cost.extents).columns


def contraction_under(plan: Plan, stage: Stage) -> Stage | None:
    """The contraction whose register tiles the loops of `stage` are to follow: its own, or one whose epilogue it is."""
    if stage in plan.tilings:
        return stage
    s, nest = plan.s, plan.nest(stage)
    found = {writer for tensor in nest.reads for writer in tensor.stages if writer in plan.tilings}
    if stage.init or stage.is_routine or len(found) != 1 or s.obstacle_to_moving(producer := found.pop()):
        return None
    position, *others = {access.args for access in nest.accesses if access.tensor in producer.outputs}
    moving = [(i, n) for i, n in zip(position, producer.outputs[0].shape, strict=True) if n != 1]
    is_permuted = len(moving) == len({i for i, n in moving if isinstance(i, Var) and analysis.extent_of(i) == n})
    is_whole = is_permuted and len(moving) == len([axis for axis in nest.axes if analysis.extent_of(axis) != 1])
    is_only_read = not others and len(plan.readers(producer)) == 1
    return producer if is_whole and is_only_read and not _is_deep(plan, producer) else None


def _is_deep(plan: Plan, stage: Stage) -> bool:
    """Whether not even one of a contraction's panels fits in half of L2."""
    cost = plan.cost(stage)
    depth = math.prod(cost.extents[axis] for axis in cost.reducing)
    panel_bytes = depth * cost.tile(plan.tilings[stage], cost.extents).columns * cost.itemsize
    return plan.tilings[stage].rows is not None and panel_bytes > plan.cpu.l2_bytes // 2


def _panels_of(plan: Plan, stage: Stage) -> list[Stage]:
    lanes = plan.tilings[stage].lanes
    packed = [read.tensor for read in plan.cost(stage).reads if read.args and read.args[-1] is lanes]
    return [writer for tensor in packed for writer in tensor.stages if writer in plan.packings]


class _Tile(NamedTuple):
    """The loops over a contraction's register tiles, and within one. A tile without rows has no `row` loops."""

    others: dict[Var, Loop]
    row_tile: list[Loop]
    panel: Loop
    row: list[Loop]
    column: Loop


def schedule_inside(plan: Plan, stage: Stage, loops: AxisLoops) -> None:
    """Gives register tiles to the contraction under `loops`, which run inside a tile of a pipeline."""
    tile = _split(plan, stage, loops)
    _micro_kernel(plan, stage, tile, tile.panel, with_role([*loops.values()], Role.REDUCTION))


def schedule_whole(plan: Plan, stage: Stage, host: Stage) -> None:
    """Schedules a contraction that is stored whole, or whose epilogue `host` is."""
    s, cost, work = plan.s, plan.cost(stage), plan.work([stage])
    panels, is_deep = _panels_of(plan, stage), _is_deep(plan, stage)
    reducing = with_role(s.loops(host), Role.REDUCTION)
    tile = _split(plan, stage, plan.axis_loops(host))
    if not tile.row or not (panels or is_deep):
        outer = [*tile.others.values(), *tile.row_tile]
        site = plan.share_out(outer if steps_in(outer) > 1 else [*outer, tile.panel], work)
        _micro_kernel(plan, stage, tile, tile.panel if steps_in(outer) > 1 else site, reducing)
        return

    # The axes that the panels depend on make a batch of GEMMs. The others are more rows.
    reads = [read for read in cost.reads if not {*read.tensor.stages}.isdisjoint(panels)]
    batch = [loop for axis, loop in tile.others.items() if any(axis in read.free for read in reads)]
    more_rows = [loop for loop in tile.others.values() if loop not in batch]
    s.reorder(*batch, *more_rows, *tile.row_tile)
    row_tile, height = s.fuse(*more_rows, *tile.row_tile), estimate(tile.row[0].extent)
    depth = _SLAB if is_deep else math.prod(cost.extents[axis] for axis in cost.reducing)
    columns = cost.extents[plan.tilings[stage].lanes]
    sizes = (height, row_tile.extent * height, depth * max(len(panels), 1), columns, cost.itemsize, work)
    site, panel = block_panels(s, Tiles(batch, row_tile, tile.panel, *sizes), plan.knobs, plan.cpu)
    if is_deep:
        first = next(loop for loop in reducing if loop.extent != 1)
        steps = ceil_div(_SLAB * estimate(first.extent), steps_in(reducing))
        slab, step = s.split(first, plan.knobs.size("slab", steps))
        inner = [loop for loop in s.loops(host)[s.loops(host).index(site) + 1 :] if loop is not slab]
        s.reorder(slab, *inner)
        site, reducing = slab, [step if loop is first else loop for loop in reducing]
    _micro_kernel(plan, stage, tile, panel, reducing)
    for packing in panels:
        _pack_at(plan, packing, site, estimate(tile.column.extent), len(cost.reducing))


def _split(plan: Plan, stage: Stage, loops: AxisLoops) -> _Tile:
    """Splits the loops of a contraction, or of its epilogue, into register tiles."""
    s, cost, tiling = plan.s, plan.cost(stage), plan.tilings[stage]
    host = next(iter(loops.values())).stage
    reducing = with_role([*loops.values()], Role.REDUCTION)
    if host is stage:
        spatial = {axis: loop for axis, loop in loops.items() if loop not in reducing}
    else:
        position = next(access.args for access in plan.nest(host).accesses if access.tensor in stage.outputs)
        spatial = {axis: loops[i] for axis, i in zip(cost.spatial, position, strict=True) if isinstance(i, Var)}
    extents = cost.extents | extents_of(spatial)
    best = cost.tile(tiling, extents).columns // cost.lanes
    most = min(ceil_div(extents[tiling.lanes], cost.lanes), _MOST_VECTORS, LONGEST_STRAIGHT_VECTOR_LOOP // cost.lanes)
    vectors = plan.knobs.choose(f"vectors {stage.name}", sorted(range(1, most + 1), key=lambda n: abs(n - best)))
    columns = spatial.pop(tiling.lanes)
    width = min(vectors * cost.lanes, columns.extent) if isinstance(columns.extent, int) else vectors * cost.lanes
    panel, column = s.split(columns, width)
    row_tile, row = [], []
    if tiling.rows is not None:
        height = rows_for(extents[tiling.rows], width, cost.itemsize, cost.registers_for(tiling))
        outer, inner = s.split(spatial.pop(tiling.rows), plan.knobs.size(f"rows {stage.name}", height))
        row_tile, row = [outer], [inner]
    for axis, tiles in ((tiling.lanes, [panel]), (tiling.rows, row_tile)):
        if axis is not None and (s.nest(host).site or analysis.borders(cost.nest, axis)):
            s.peel(tiles[0])
    others = {axis: loop for axis, loop in spatial.items() if loop.extent != 1}
    ones = [loop for loop in loops.values() if loop.extent == 1 and loop in s.loops(host) and loop not in reducing]
    s.reorder(*ones, *others.values(), *row_tile, panel, *reducing, *row, column)
    return _Tile(others, row_tile, panel, row, column)


def _micro_kernel(plan: Plan, stage: Stage, tile: _Tile, site: Loop, reducing: Sequence[Loop]) -> None:
    """Keeps the accumulators of each step of `site` in registers, and unrolls the innermost steps of the reduction."""
    s, cost, tiling = plan.s, plan.cost(stage), plan.tilings[stage]
    if site.stage is stage:
        s.cache_write(stage, at=site)
        _in_lanes(plan, tile)
    else:
        _epilogue(plan, stage, tile, site)
        s.compute_at(stage, site)
        hold_in_registers(s, stage, cost.spatial[tiling.lanes])
        reducing = with_role(s.loops(stage), Role.REDUCTION)
    # Neighbouring rows load the same elements at neighbouring steps of a window, if those are unrolled.
    sliding = {axis for read in cost.reads if tiling.rows is not None for axis in cost.slides(read, tiling.rows)}
    steps = sorted((loop for loop in reducing if loop.extent != 1), key=lambda loop: loop.var in sliding)
    if not steps:
        return
    if cost.dot and (long := [loop for loop in steps if estimate(loop.extent) >= cost.dot.group]):
        quads, quad = s.split(along := max(long, key=lambda loop: estimate(loop.extent)), cost.dot.group)
        s.reorder(*(loop for loop in steps if loop is not along), quads, quad)
        s.tensorize(quad)
        return
    s.reorder(*steps)
    updates = steps_in(tile.row) * ceil_div(estimate(tile.column.extent), cost.lanes) * len(stage.outputs)
    work = updates * max(sum(map(analysis.instructions, cost.nodes)), 1)
    if isinstance(steps[-1].extent, int) and steps[-1].extent * work <= _LONGEST_UNROLLED_WINDOW:
        s.unroll(steps[-1])
    elif 4 * work <= _LONGEST_UNROLLED_WINDOW:
        unroll_sum(s, steps[-1], plan.knobs)


def _in_lanes(plan: Plan, tile: _Tile) -> None:
    for row in tile.row:
        plan.s.unroll(row)
    plan.s.vectorize(tile.column)


def _epilogue(plan: Plan, stage: Stage, tile: _Tile, site: Loop) -> None:
    """Runs the epilogue on the accumulators, or on a copy on the stack if it is long or writes across the lanes."""
    s, cost, lanes = plan.s, plan.cost(stage), plan.tilings[stage].lanes
    nest = s.nest(site.stage)
    last = next(axis for axis in reversed(nest.axes) if analysis.extent_of(axis) != 1)
    is_in_order = tile.column.var in nest.loops_behind(last)
    if is_in_order and has_short_epilogue(plan.nest(site.stage)):
        _in_lanes(plan, tile)
        return
    if is_in_order:
        s.vectorize(tile.column)
    else:
        s.reorder(tile.column, *tile.row)
        for row in tile.row:
            s.unroll(row)
    for tensor in stage.outputs:
        if tensor in plan.nest(site.stage).reads:
            hold_in_registers(s, s.cache_read(tensor, at=site), cost.spatial[lanes])


def _pack_at(plan: Plan, packing: Stage, site: Loop, width: int, most_steps: int) -> None:
    """Packs an operand [*batch, *steps, columns] inside `site`, as panels of `width` columns."""
    s, cost, (tensor,) = plan.s, plan.cost(packing), packing.outputs
    s.compute_at(packing, site)
    *outer, columns = s.loops(packing)
    cut = max(len(outer) - most_steps, 0)
    s.transform_layout(tensor, lambda *at: (*at[:cut], at[-1] // width, *at[cut:-1], at[-1] % width))
    panel, column = s.split(columns, width)
    if not outer:
        s.vectorize(column)
        return
    source, axes = analysis.largest_read(cost.nest), cost.nest.axes
    run = 1  # the last steps that are contiguous in the operand, as a filter's channels and window are
    while source is not None and run < len(outer) - cut and analysis.is_run(source, axes[-run - 2], axes[-run - 1]):
        run += 1
    is_transposed = analysis.is_consecutive(source, axes[-2]) and steps_in(outer[-run:]) >= cost.lanes
    step = s.fuse(*outer[-run:]) if is_transposed else outer[-1]
    pack(s, panel, step, column, is_transposed, cost.lanes)
