"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cinn_py.ir import Tensor, dtypes, estimate
from cinn_py.ir.tensor import Role
from cinn_py.ops import packed
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.prefetching import prefetch_next, prefetch_tile
from cinn_py.schedules.strategies.steps import (
    hold_in_registers,
    inline_all_but,
    run_epilogue,
    share_out,
    steps_in,
    unroll_sum,
    with_role,
)
from cinn_py.schedules.strategy import Call, Knobs, strategy
from cinn_py.target import Target
from cinn_py.tiles import rows_for

_COST_OF_SHARING = 4
"""Of an element that passes between cores, over that of a weight, which is prefetched."""
_FEWEST_TASKS = 16
_FEWEST_ROWS_PER_PACKING = 96
_ROWS_AHEAD = 8
_STREAMS = 4
"""Weights that are read just once come from memory, which is a third faster at several places than at one."""
_FEWEST_STEPS_TO_PREFETCH = 16


@dataclass(frozen=True)
class _Tiles:
    """The loops over a product's register tiles, and the sizes that decide their order."""

    batch: Sequence[Loop]
    row_tile: Loop
    panel: Loop
    rows: int
    depth: int
    columns: int
    itemsize: int
    work: float

    @property
    def is_shared_by_rows(self) -> bool:
        """Whether threads should keep to their rows from layer to layer, and all read the whole right operand."""
        activations, weights = self.rows * (self.depth + self.columns), self.depth * self.columns
        return estimate(self.row_tile.extent) > 4 and _COST_OF_SHARING * activations > weights


@strategy(packed.packed_matmul)
def register_tiled(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Hold a tile of the product in registers for the whole sum, then run the epilogue on it."""
    (output,), x, panels = s.outputs, call.arguments["x"], call.arguments["panels"]
    inline_all_but(s, [*call.reductions, *panels.stages])
    *_, depth, width = panels.shape
    itemsize = max(dtypes.itemsize(panels.dtype), 4)
    *leading, columns = s.loops(output)
    batch = leading[:-1] if panels.rank > 3 else []
    rows = s.fuse(*leading[len(batch) :])
    m, k, n = estimate(rows.extent), estimate(depth), estimate(columns.extent)

    row_tile, row = s.split(rows, knobs.size("rows", rows_for(m, width, itemsize, cpu)))
    panel, column = s.split(columns, width)
    s.reorder(row_tile, panel, row, column)
    work = steps_in(batch) * m * n * (k + 8) / cpu.lanes(itemsize)
    tiles = _Tiles(batch, row_tile, panel, m, k, n, itemsize, work)
    is_large = n * k * itemsize > cpu.l2_bytes // 2 or estimate(row_tile.extent) <= 8
    streams = not panels.stages and knobs.flag("stream_panels", is_large)
    if panels.stages:
        task, tile = _keep_some_panels(s, tiles, knobs, cpu)
    else:
        tile = _keep_some_rows(s, tiles, knobs, cpu) if streams else _keep_all_panels(s, tiles)
    run_epilogue(s, call.reductions[-1], tile, row, column)
    steps = sum_at(s, call, tile, knobs, is_one_pass=streams and estimate(row_tile.extent) == 1)
    if panels.stages:
        _pack_at(s, panels, task, cpu.lanes(itemsize))
    elif streams and len(call.reductions) == 1 and estimate(row_tile.extent) > 1:
        prefetch_next(s, panels, depth * width, width, steps, tile)
    if not streams and len(call.reductions) == 1 and m * k * itemsize > cpu.l1_bytes:
        prefetch_next(s, x, row.extent * x.strides[-2], 1, steps, tile)
    if k >= _FEWEST_STEPS_TO_PREFETCH:
        prefetch_tile(s, tile, (row.extent, width), cpu)


def _keep_all_panels(s: Schedule, tiles: _Tiles) -> Loop:
    """All the panels stay in the cache, so each row is read once and written once. Gives the innermost loop."""
    share_out(s, [*tiles.batch, tiles.row_tile], tiles.work)
    return tiles.panel


def _keep_some_rows(s: Schedule, tiles: _Tiles, knobs: Knobs, cpu: Target) -> Loop:
    """A block of rows stays in the cache while the panels stream past it. Gives the innermost loop."""
    blocks = -(-tiles.rows * tiles.depth * tiles.itemsize // (cpu.l2_bytes // 2))
    blocks += blocks % 2 * tiles.is_shared_by_rows
    block, tile = _in_parts(s, tiles.row_tile, blocks, "block", knobs)
    s.reorder(block, tiles.panel, tile)
    share_out(s, [*tiles.batch, block, tiles.panel], tiles.work)
    return tile


def _keep_some_panels(s: Schedule, tiles: _Tiles, knobs: Knobs, cpu: Target) -> tuple[Loop, Loop]:
    """A task packs a group of panels, which stay in the cache while the rows stream past.

    Gives the loop over tasks, and the innermost.
    """
    groups = -(-tiles.columns * tiles.depth * tiles.itemsize // (cpu.l2_bytes // 2))
    tasks = -(-_FEWEST_TASKS // max(steps_in(tiles.batch), 1))
    blocks = max(min(-(-tasks // max(groups, 1)), tiles.rows // _FEWEST_ROWS_PER_PACKING), 1)
    blocks += blocks % 2 * (tasks > 2 and tiles.is_shared_by_rows and tiles.rows >= 2 * _FEWEST_ROWS_PER_PACKING)
    block, row_tile = _in_parts(s, tiles.row_tile, blocks, "block", knobs)
    group, panel = _in_parts(s, tiles.panel, max(groups, tasks // (2 * blocks)), "group", knobs)
    s.reorder(block, group, row_tile, panel)
    return share_out(s, [*tiles.batch, block, group], tiles.work), panel


def _in_parts(s: Schedule, loop: Loop, count: int, knob: str, knobs: Knobs) -> tuple[Loop, ...]:
    return s.split(loop, knobs.size(knob, -(-estimate(loop.extent) // max(count, 1))), tail=Tail.GUARD)


def _pack_at(s: Schedule, panels: Tensor, task: Loop, lanes: int) -> None:
    """Walk along the operand as it lies in memory. If it is transposed, squares of it are turned in registers."""
    source = analysis.largest_read(s.nest(panels))
    is_transposed = analysis.is_consecutive(source, s.loops(panels)[-2])
    row_stride = None if source is None else analysis.stride(source, s.loops(panels)[-2].var)
    s.compute_at(panels, task)
    *_, panel, step, column = s.loops(panels)
    if is_transposed:
        (square, step), (vector, column) = s.split(step, lanes), s.split(column, lanes)
        s.reorder(vector, square, step, column)
        s.unroll(step)
    else:
        s.reorder(step, panel)
        if source is not None and row_stride is not None:
            s.prefetch(source.tensor, panel, row_stride * _ROWS_AHEAD)
    s.vectorize(column)


def sum_at(s: Schedule, call: Call, tile: Loop, knobs: Knobs, is_one_pass: bool = False) -> Loop:
    """Compute the product in registers at each step of `tile`. Gives the innermost loop of its sum."""
    terms, total = call.reductions[0], call.reductions[-1]
    s.compute_at(total, tile)
    hold_in_registers(s, total)
    if terms is not total:  # a long sum is made of chunks
        s.compute_at(terms, s.loops(total)[0])
        *rows, lanes, chunk, steps = s.loops(terms)
        s.reorder(chunk, steps, *rows, lanes)
        s.unroll(*rows)
        s.vectorize(lanes)
    steps = with_role(s.loops(terms), Role.REDUCTION)[-1]
    if is_one_pass and isinstance(steps.extent, int) and steps.extent % _STREAMS == 0:
        part, steps = s.split(steps, steps.extent // _STREAMS)
        s.reorder(steps, part)
        s.unroll(part)
        return steps
    return unroll_sum(s, steps, knobs)
