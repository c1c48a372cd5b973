"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cinn_py.ir import Extent, dtypes, estimate
from cinn_py.ir.bounds import high_estimate
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops import packed
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.attention import attend
from cinn_py.schedules.strategies.prefetching import prefetch_next, prefetch_next_rows, prefetch_tile
from cinn_py.schedules.strategies.products import (
    FEWEST_TASKS,
    blocks_that_pack,
    pack_at,
    packs_transposed,
    sum_at,
    sum_in_slabs,
)
from cinn_py.schedules.strategies.steps import in_parts, inline_all_but, run_epilogue, share_out, steps_in
from cinn_py.schedules.strategy import Call, Knobs, strategy
from cinn_py.target import Target
from cinn_py.tiles import is_deep, rows_for

_COST_OF_SHARING = 4
"""Of an element that passes between cores, over that of a weight, which is prefetched."""
_FEWEST_STEPS_TO_PREFETCH = 8
_MOST_ROWS_IN_SLABS, _WIDE_GROUP = 64, 512
_PACKED_SLAB, _DEEP_SLAB = 64, 256
"""The terms in a slab of panels that are packed on the way, and of constant ones."""


@dataclass(frozen=True)
class _Tiles:
    """The loops over a product's register tiles, and the sizes that decide their order."""

    batch: Sequence[Loop]
    row_tile: Loop
    panel: Loop
    height: int
    all_rows: Extent
    depth: int
    columns: int
    itemsize: int
    work: float

    @property
    def rows(self) -> int:
        return estimate(self.all_rows)

    @property
    def is_shared_by_rows(self) -> bool:
        """Whether threads should keep to their rows from layer to layer, and all read the whole right operand."""
        activations, weights = self.rows * (self.depth + self.columns), self.depth * self.columns
        return estimate(self.row_tile.extent) > 4 and _COST_OF_SHARING * activations > weights


@strategy(packed.packed_matmul)
def register_tiled(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Hold a tile of the product in registers for the whole sum, then run the epilogue on it."""
    if call.feeder:
        attend(s, call, knobs, cpu)
        return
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
    tiles = _Tiles(batch, row_tile, panel, estimate(row.extent), rows.extent, k, n, itemsize, work)
    can_take_slabs = panels.stages and isinstance(rows.extent, int) and not packs_transposed(s, panels)
    if can_take_slabs and _wants_slabs(tiles, knobs, cpu):
        task = _share_wide_groups(s, tiles, row, column, knobs)
        pack_at(
            s, panels, sum_in_slabs(s, call, task, (tiles.height, width), _PACKED_SLAB, knobs).loop, cpu.lanes(itemsize)
        )
        return
    is_large = n * k * itemsize > cpu.l2_bytes // 2 or high_estimate(row_tile.extent) <= 8
    streams = not panels.stages and knobs.flag("stream_panels", is_large)
    if streams and is_deep(m, k, itemsize, cpu) and knobs.flag("slabs", True):
        _sum_blocks_in_slabs(s, call, tiles, row, column, knobs, cpu)
        return
    if panels.stages:
        task, tile = _keep_some_panels(s, tiles, knobs, cpu)
    else:
        tile = _keep_some_rows(s, tiles, knobs, cpu) if streams else _keep_all_panels(s, tiles)
    run_epilogue(s, call.reductions[-1], tile, row, column)
    steps = sum_at(s, call, tile, knobs, is_one_pass=streams and estimate(row_tile.extent) == 1)
    if panels.stages:
        pack_at(s, panels, task, cpu.lanes(itemsize))
    elif streams and len(call.reductions) == 1 and estimate(row_tile.extent) > 1:
        prefetch_next(s, panels, depth * width, width, steps, tile)
    has_close_rows = estimate(x.strides[-2]) <= 2 * k
    if (
        not streams
        and len(call.reductions) == 1
        and has_close_rows
        and high_estimate(rows.extent) * k * itemsize > cpu.l1_bytes
    ):
        prefetch_next(s, x, row.extent * x.strides[-2], 1, steps, tile)
    if k >= _FEWEST_STEPS_TO_PREFETCH:
        prefetch_tile(s, tile, (row.extent, width), cpu)


def _keep_all_panels(s: Schedule, tiles: _Tiles) -> Loop:
    """All the panels stay in the cache, so each row is read once and written once. Gives the innermost loop."""
    share_out(s, [*tiles.batch, tiles.row_tile], tiles.work)
    return tiles.panel


def _keep_some_rows(s: Schedule, tiles: _Tiles, knobs: Knobs, cpu: Target) -> Loop:
    """A block of rows stays in the cache while the panels stream past it. Gives the innermost loop."""
    blocks = ceil_div(tiles.all_rows * tiles.depth * tiles.itemsize, cpu.l2_bytes // 2)
    blocks = ceil_div(blocks, 2) * 2 if tiles.is_shared_by_rows else blocks
    block, tile = in_parts(s, tiles.row_tile, blocks, "block", knobs)
    s.reorder(block, tiles.panel, tile)
    share_out(s, [*tiles.batch, block, tiles.panel], tiles.work)
    return tile


def _keep_some_panels(s: Schedule, tiles: _Tiles, knobs: Knobs, cpu: Target) -> tuple[Loop, Loop]:
    """A task packs a group of panels, which stay in the cache while the rows stream past.

    Gives the loop over tasks, and the innermost.
    """
    groups = -(-tiles.columns * tiles.depth * tiles.itemsize // (cpu.l2_bytes // 2))
    tasks = -(-FEWEST_TASKS // max(steps_in(tiles.batch), 1))
    block, row_tile = blocks_that_pack(s, tiles.row_tile, tiles.height, -(-tasks // max(groups, 1)), knobs)
    groups = max(groups, tasks // (2 * max(estimate(block.extent), 1)))
    group, panel = in_parts(s, tiles.panel, groups, "group", knobs)
    s.reorder(block, group, row_tile, panel)
    return share_out(s, [*tiles.batch, block, group], tiles.work), panel


def _sum_blocks_in_slabs(
    s: Schedule, call: Call, tiles: _Tiles, row: Loop, column: Loop, knobs: Knobs, cpu: Target
) -> None:
    """A task keeps a block of accumulators in L2, beside one slab of its panels and the next, which it prefetches."""
    x, panels = call.arguments["x"], call.arguments["panels"]
    width = panels.shape[-1]
    side = cpu.l2_bytes // 4 // (_DEEP_SLAB * tiles.itemsize)
    groups = ceil_div(tiles.columns, max(side, width))
    group, panel = in_parts(s, tiles.panel, groups + groups % 2 * (tiles.columns > 2 * width), "group", knobs)
    block, row_tile = in_parts(s, tiles.row_tile, ceil_div(tiles.all_rows, _DEEP_SLAB * 3 // 2), "block", knobs)
    s.reorder(block, group, row_tile, row, panel, column)
    s.vectorize(column)
    task = share_out(s, [*tiles.batch, block, group], tiles.work)
    slab = sum_in_slabs(s, call, task, (tiles.height, width), _DEEP_SLAB, knobs)
    prefetch_next(s, panels, slab.terms * width, width, slab.steps, slab.row_tile)
    if not x.stages and estimate(x.strides[-1]) == 1:
        prefetch_next_rows(s, x, tiles.height, slab.terms, slab.panel)


def _wants_slabs(tiles: _Tiles, knobs: Knobs, cpu: Target) -> bool:
    """With few rows the packing takes most of the time, and panels of full depth would read memory in short pieces."""
    if not 0 < tiles.rows <= _MOST_ROWS_IN_SLABS or tiles.columns < 2 * _WIDE_GROUP:
        return False
    return knobs.flag("slabs", tiles.depth * tiles.columns * tiles.itemsize > cpu.l3_bytes // 2)


def _share_wide_groups(s: Schedule, tiles: _Tiles, row: Loop, column: Loop, knobs: Knobs) -> Loop:
    """A task takes all the rows of a wide group of panels. Gives the loop over tasks."""
    group, panel = in_parts(s, tiles.panel, 2 * -(-tiles.columns // (2 * _WIDE_GROUP)), "group", knobs)
    s.reorder(group, tiles.row_tile, row, panel, column)
    s.peel(group)
    s.vectorize(column)
    return share_out(s, [*tiles.batch, group], tiles.work)
