"""The steps that every kernel with a packed matrix product takes."""

from __future__ import annotations

from dataclasses import dataclass

from cinn_py.ir import Tensor, estimate
from cinn_py.ir.tensor import Role, Stage
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.steps import hold_in_registers, unroll_sum, with_role
from cinn_py.schedules.strategy import Call, Knobs

FEWEST_TASKS = 16
_FEWEST_ROWS_PER_PACKING = 96
_ROWS_AHEAD = 8
_STREAMS = 4
"""Weights that are read just once come from memory, which is a third faster at several places than at one."""


def blocks_that_pack(s: Schedule, row_tile: Loop, height: int, wanted: int, knobs: Knobs) -> tuple[Loop, ...]:
    """Up to `wanted` blocks of tiles of `height` rows. Each packs for itself, so none is short, whatever the hints."""
    count, least = estimate(row_tile.extent), -(-_FEWEST_ROWS_PER_PACKING // height)
    blocks = max(min(wanted, count // least), 1)
    size = -(-count // (blocks - blocks % 2 or 1))  # an even number, which two threads share equally
    size = size if isinstance(row_tile.extent, int) else max(size, least)
    return s.split(row_tile, knobs.size("block", size), tail=Tail.GUARD)


def packs_transposed(s: Schedule, panels: Tensor) -> bool:
    return analysis.is_consecutive(analysis.largest_read(s.nest(panels)), s.loops(panels)[-2])


def pack_at(s: Schedule, panels: Tensor, task: Loop, lanes: int) -> None:
    """Walk along the operand as it lies in memory. If it is transposed, squares of it are turned in registers."""
    source, is_transposed = analysis.largest_read(s.nest(panels)), packs_transposed(s, panels)
    row_stride = None if source is None else analysis.stride(source, s.loops(panels)[-2].var)
    s.compute_at(panels, task)
    *_, panel, step, column = s.loops(panels)
    if is_transposed:
        (square, step), (vector, column) = s.split(step, lanes), s.split(column, lanes)
        s.reorder(vector, square, step, column)
        s.unroll(step)
        s.peel(panel)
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
    if terms is not total:
        _sum_chunk_at(s, terms, s.loops(total)[0])
    steps = with_role(s.loops(terms), Role.REDUCTION)[-1]
    if is_one_pass and isinstance(steps.extent, int) and steps.extent % _STREAMS == 0:
        part, steps = s.split(steps, steps.extent // _STREAMS)
        s.reorder(steps, part)
        s.unroll(part)
        return steps
    return unroll_sum(s, steps, knobs)


@dataclass(frozen=True)
class Slab:
    """The loops of a sum that is taken `terms` at a time, outermost first."""

    loop: Loop
    row_tile: Loop
    panel: Loop
    steps: Loop
    terms: int


def sum_in_slabs(s: Schedule, call: Call, task: Loop, tile_shape: tuple[int, int], size: int, knobs: Knobs) -> Slab:
    """Add to all of a task's results about `size` terms at a time, tile by tile."""
    terms, total = call.reductions[0], call.reductions[-1]
    s.compute_at(total, task)
    *_, rows, columns, slab = s.loops(total)
    row_tile, panel, row, column = s.tile(rows, columns, *tile_shape)
    if terms is total:
        slab, steps = s.split(slab, knobs.size("slab", size))
        s.reorder(slab, row_tile, panel, steps, row, column)
        s.cache_write(total.outputs[0], at=panel)
    else:
        s.reorder(slab, row_tile, panel, row, column)
        steps = _sum_chunk_at(s, terms, panel)
    s.peel(row_tile)
    s.peel(panel)
    s.unroll(row)
    s.vectorize(column)
    return Slab(slab, row_tile, panel, unroll_sum(s, steps, knobs), estimate(steps.extent))


def _sum_chunk_at(s: Schedule, terms: Stage, site: Loop) -> Loop:
    """A long sum is made of chunks, each of which is added up in registers. Gives the loop over its terms."""
    s.compute_at(terms, site)
    *rows, lanes, chunk, steps = s.loops(terms)
    s.reorder(chunk, steps, *rows, lanes)
    s.unroll(*rows)
    s.vectorize(lanes)
    return steps
