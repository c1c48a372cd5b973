"""Cache blocking and packing for a kernel that packs its own panels: the built-in GEMM, or a user's contraction."""

from collections.abc import Sequence

from cinn_py.ir import Extent, Tensor, estimate
from cinn_py.ir.shapes import ceil_div
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import in_parts, share_out, steps_in
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategy import Knobs
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

FEWEST_TASKS = 16
_FEWEST_ROWS_PER_PACKING = 96
_ROWS_AHEAD = 8


@immutable
class Tiles:
    """The loops over a GEMM's register tiles, and the sizes that decide their order."""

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
    def fewest_shared_rows(self) -> int:
        """From this many, the rows are divided among the threads, layer after layer, each reading all the weights."""
        rows_like_weights = self.depth * self.columns / (MODEL.sharing_cost * max(self.depth + self.columns, 1))
        return max(4 * self.height, int(rows_like_weights)) + 1


def block_panels(s: Schedule, tiles: Tiles, knobs: Knobs, cpu: Target) -> tuple[Loop, Loop]:
    """Each task packs a group of panels, which stay in L2 while the rows stream past.

    Returns the loop over tasks, and the innermost loop.
    """
    groups = ceil_div(tiles.columns * tiles.depth * tiles.itemsize, cpu.l2_bytes // 2)
    tasks = ceil_div(FEWEST_TASKS, max(steps_in(tiles.batch), 1))
    block, row_tile = split_row_blocks(s, tiles.row_tile, tiles.height, ceil_div(tasks, max(groups, 1)), knobs)
    groups = max(groups, tasks // (2 * max(estimate(block.extent), 1)))
    group, panel = in_parts(s, tiles.panel, groups, "group", knobs)
    s.reorder(block, group, row_tile, panel)
    return share_out(s, [*tiles.batch, block, group], tiles.work), panel


def split_row_blocks(s: Schedule, row_tile: Loop, height: int, wanted: int, knobs: Knobs) -> tuple[Loop, ...]:
    """Splits the row tiles into at most `wanted` blocks, each tall enough to repay packing the panels again."""
    count, least = estimate(row_tile.extent), ceil_div(_FEWEST_ROWS_PER_PACKING, height)
    blocks = max(min(wanted, count // least), 1)
    size = ceil_div(count, blocks - blocks % 2 or 1)  # an even number, which two threads share equally
    size = size if isinstance(row_tile.extent, int) else max(size, least)
    return s.split(row_tile, knobs.size("block", size), tail=Tail.GUARD)


def packs_transposed(s: Schedule, panels: Tensor) -> bool:
    nest = s.nest(panels)
    return analysis.is_consecutive(analysis.largest_read(nest), nest.axes[-2])


def pack_at(s: Schedule, panels: Tensor, task: Loop, lanes: int) -> None:
    """Packs [*batch, panels, depth, width] inside `task`."""
    s.compute_at(panels, task)
    *_, panel, step, column = s.loops(panels)
    pack(s, panel, step, column, packs_transposed(s, panels), lanes)


def pack(s: Schedule, panel: Loop, step: Loop, column: Loop, is_transposed: bool, lanes: int) -> None:
    """Orders the loops of a packing to read the operand in memory order. A transposed one is turned in registers."""
    if is_transposed:
        (square, step), (vector, column) = s.split(step, lanes), s.split(column, lanes)
        s.reorder(panel, vector, square, step, column)
        s.unroll(step)
        s.peel(panel)
    else:
        s.reorder(step, panel, column)
        nest = s.nest(step.stage)
        source = analysis.largest_read(nest)
        if source is not None and (row_stride := analysis.stride(source, nest.axes[-2])) is not None:
            s.prefetch(source.tensor, panel, row_stride * _ROWS_AHEAD)
    s.vectorize(column)
