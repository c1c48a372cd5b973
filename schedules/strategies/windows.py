"""Depthwise convolutions and pools: each channel is on its own, so the lanes run along the channels."""

from __future__ import annotations

from cinn_py import ops
from cinn_py.ir import Extent, Tensor, dtypes, estimate
from cinn_py.ir.shapes import at_most, ceil_div, size_of
from cinn_py.ir.tensor import Role
from cinn_py.ops import packed
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies import convolution, products
from cinn_py.schedules.strategies.steps import in_parts, inline_all_but, run_epilogue, share_out, steps_in, with_role
from cinn_py.schedules.strategy import Call, Knobs, strategy
from cinn_py.target import Target
from cinn_py.tiles import rows_for

_WIDEST_UNROLLED_WINDOW = 9
_MOST_PIXELS = 8
"""Enough to hide latency. More would save few loads, and lengthen the compile."""


@strategy(packed.depthwise_conv, ops.max_pool, ops.avg_pool)
def sliding(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """A register tile is a run of pixels by one vector of channels. Overlapping windows share their loads."""
    x, feeder = call.arguments["x"], call.feeder
    inline_all_but(s, [*call.reductions, *x.stages, *feeder.reductions] if feeder else call.reductions)
    (output,), (total,) = s.outputs, call.reductions
    *lines, pixels, channels = s.loops(output)
    lanes = cpu.lanes(max(dtypes.itemsize(total.outputs[0].dtype), 4))
    work = sum(steps_in(s.loops(stage)) for stage in s.stages if stage.init) / lanes

    tiles = -(-estimate(pixels.extent) // min(cpu.registers // 2, _MOST_PIXELS))
    tile, pixel = s.split(pixels, knobs.size("pixels", -(-estimate(pixels.extent) // max(tiles, 1))))
    if feeder:
        images, line = lines
        band, line = in_parts(s, line, _band_count(x, feeder, cpu), "band", knobs)
        panel, channels = s.split(channels, feeder.arguments["panels"].shape[-1])
        s.reorder(band, panel, line, tile, pixel, channels)
        lines = [images, band, panel]
    vector, lane = s.split(channels, lanes)
    s.peel(tile)
    s.peel(vector)
    s.reorder(tile, vector, pixel, lane)
    task = share_out(s, lines, work)
    s.unroll(pixel)
    s.vectorize(lane)

    s.compute_at(total, vector)
    *positions, lane = with_role(s.loops(total), Role.SPATIAL)
    *outer_taps, tap = with_role(s.loops(total), Role.REDUCTION)
    if isinstance(tap.extent, int) and tap.extent <= _WIDEST_UNROLLED_WINDOW:
        s.reorder(*outer_taps, *positions, tap, lane)
        s.unroll(tap)
    else:
        s.reorder(*outer_taps, tap, *positions, lane)
    s.unroll(*positions)
    s.vectorize(lane)
    if feeder:
        _feed(s, x, feeder, task, knobs, cpu)


def _band_count(x: Tensor, feeder: Call, cpu: Target) -> Extent:
    """So many that one panel's band of `x`, and what it is made from, stay in L2. An even number shares out equally."""
    panel_bytes = x.shape[1] * x.shape[2] * feeder.arguments["panels"].shape[-1] * 4
    all_bytes = panel_bytes + size_of(feeder.arguments["x"].shape[1:]) * 4
    # A small image stays whole, as the lines at a seam are made twice.
    return at_most(ceil_div(all_bytes, cpu.l2_bytes) * 2, ceil_div(all_bytes, cpu.l2_bytes // 8))


def _feed(s: Schedule, x: Tensor, feeder: Call, task: Loop, knobs: Knobs, cpu: Target) -> None:
    """Make the band of `x` that a task reads just before it is read. It never reaches main memory."""
    s.compute_at(x, task)
    *_, pixels, channels = s.loops(x)
    width = feeder.arguments["panels"].shape[-1]
    tile, pixel = s.split(pixels, knobs.size("rows", rows_for(estimate(pixels.extent), width, 4, cpu)))
    s.peel(tile)
    run_epilogue(s, feeder.reductions[-1], tile, pixel, channels)
    (products if feeder.op is packed.packed_matmul else convolution).sum_at(s, feeder, tile, knobs)
