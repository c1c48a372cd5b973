"""Convolutions by Winograd's method."""

from __future__ import annotations

from cinn_py.ir import Tensor, estimate
from cinn_py.ops import winograd
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategies.prefetching import is_far, prefetch_next, prefetch_tile
from cinn_py.schedules.strategies.steps import (
    hold_in_registers,
    inline_all_but,
    unroll_sum,
)
from cinn_py.schedules.strategy import Call, Knobs, strategy
from cinn_py.target import Target
from cinn_py.tiles import rows_for

_FEWEST_BLOCKS_TO_SHARE = 8
_TILES_AHEAD = 2
_VECTORS_AT_ONCE = 8
"""Of channels, between the two halves of the input transform: few enough to stay in the first-level cache."""


@strategy(winograd.winograd_conv, winograd.dilated_winograd_conv)
def blocked(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Take a block of tiles through the input transform, then one panel of outputs at a time through the rest."""
    stages = [call.tensor(name) for name in ("half_in", "factors", "sums", "products", "half_out")]
    half_in, factors, sums, products, half_out = stages
    inline_all_but(s, [tensor.stages[0] for tensor in stages])
    panels, box, size, lanes = (call.arguments[name] for name in ("panels", "tile", "block", "lanes"))
    width = panels.shape[-1]

    images, rows, columns, channels = s.loops(s.outputs[0])
    dilations = call.arguments.get("dilations", (1, 1))
    tile_row, row, row_phase = s.split(rows, box[0], dilations[0], tail=Tail.GUARD)
    tile_column, column, column_phase = s.split(columns, box[1], dilations[1], tail=Tail.GUARD)
    tiles_of_image = (tile_row, row_phase, tile_column, column_phase)
    s.reorder(*tiles_of_image, row, column)
    block, tile = s.split(s.fuse(images, *tiles_of_image), size, tail=Tail.GUARD)
    panel, in_panel = s.split(channels, width)
    vector, lane = s.split(in_panel, lanes)
    s.reorder(block, panel, tile, row, vector, column, lane)
    s.unroll(column)
    s.vectorize(lane)
    # With few blocks the threads share out the panels instead, once the whole input is transformed.
    by_blocks = knobs.flag("by_blocks", estimate(block.extent) >= _FEWEST_BLOCKS_TO_SHARE)
    if not by_blocks:
        s.reorder(panel, block)
    task = block if by_blocks else s.fuse(panel, block)
    s.parallel(task)
    if by_blocks and max(dilations) == 1:
        prefetch_tile(s, tile, (*box, width), cpu, ahead=size)

    s.compute_at(half_out, tile)
    _, _, i, j, channel = s.loops(half_out)
    _transform(s, j, i, channel, lanes)

    s.compute_at(products, panel if by_blocks else task)
    *_, tiles, channel = s.loops(products)
    register_tile, tile = s.split(tiles, knobs.size("rows", rows_for(size, width, 4, cpu)))
    s.unroll(tile)
    s.vectorize(channel)
    s.compute_at(sums, register_tile)
    hold_in_registers(s, sums)
    steps = unroll_sum(s, s.loops(sums)[0], knobs)
    if estimate(panels.size) * 4 > cpu.l2_bytes or estimate(block.extent) == 1:  # so they are not in the cache
        prefetch_next(s, panels, factors.shape[-1] * width, width, steps, register_tile)

    if by_blocks:
        s.compute_at(factors, block)
    _transform_input(s, half_in, factors, lanes, is_parallel=not by_blocks)
    if is_far(x := call.arguments["x"], cpu) and not x.stages and max(dilations) == 1:
        *_, vector, _, _ = s.loops(half_in)
        for line in range(estimate(half_in.shape[2])):
            s.prefetch(x, vector, line * x.strides[1] + _TILES_AHEAD * box[1] * x.strides[2])


def _transform_input(s: Schedule, half_in: Tensor, factors: Tensor, lanes: int, is_parallel: bool) -> None:
    block, i, j, tile, channels = s.loops(factors)
    vectors = -(-estimate(channels.extent) // lanes)
    at_once = next(n for n in range(min(_VECTORS_AT_ONCE, vectors), 0, -1) if vectors % n == 0)
    run, channel = s.split(channels, at_once * lanes, tail=Tail.GUARD)
    s.reorder(block, tile, run, i, j, channel)
    if is_parallel:
        s.parallel(s.fuse(block, tile))
    _transform(s, i, j, channel, lanes)
    s.compute_at(half_in, run)
    _, _, i, j, channel = s.loops(half_in)
    _transform(s, j, i, channel, lanes)


def _transform(s: Schedule, line: Loop, point: Loop, channel: Loop, lanes: int) -> None:
    """The points of one line are unrolled, so that they share their loads and their partial sums."""
    vector, lane = s.split(channel, lanes)
    s.reorder(line, vector, point, lane)
    s.unroll(point)
    s.vectorize(lane)
