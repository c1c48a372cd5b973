"""The steps that every kernel with a packed matrix product takes."""

from __future__ import annotations

from cinn_py.ir import Tensor, estimate
from cinn_py.ir.tensor import Role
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


def pack_at(s: Schedule, panels: Tensor, task: Loop, lanes: int) -> None:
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
