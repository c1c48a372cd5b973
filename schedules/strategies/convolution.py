"""Dense and grouped convolutions, computed directly."""

from __future__ import annotations

from cinn_py.ir import Mode, dtypes, estimate
from cinn_py.ir.tensor import Role
from cinn_py.ops import packed
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.prefetching import prefetch_tile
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

_WIDEST_UNROLLED_WINDOW = 7
_FEW_CHANNELS = 4


@strategy(packed.packed_conv)
def direct(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """A register tile is a run of pixels in one row by one panel of output channels.

    The tiles at the ends of a row get code of their own, so the others test no bounds.
    """
    inline_all_but(s, call.reductions)
    (output,), (product,), panels = s.outputs, call.reductions, call.arguments["panels"]
    groups, width, itemsize = panels.shape[0], panels.shape[-1], dtypes.itemsize(panels.dtype)
    *lines, pixels, channels = s.loops(output)
    work = steps_in([*lines, pixels]) * estimate(panels.size) / cpu.lanes(itemsize)

    tile, pixel = s.split(pixels, knobs.size("pixels", rows_for(estimate(pixels.extent), width, itemsize, cpu)))
    group, in_group = s.split(channels, call.arguments["outputs"] // groups)
    panel, channel = s.split(in_group, width)
    s.peel(tile)
    filters_fit = estimate(panels.size) * itemsize <= cpu.l2_bytes // 2
    lines_outside = knobs.flag("lines_outside", filters_fit)
    outer = [*lines, group, panel] if lines_outside else [lines[0], group, panel, *lines[1:]]
    s.reorder(*outer, tile, pixel, channel)
    share_out(s, outer, work)
    run_epilogue(s, product, tile, pixel, channel)
    sum_at(s, call, tile, knobs)
    prefetch_tile(s, tile, (pixel.extent, width), cpu)


def sum_at(s: Schedule, call: Call, tile: Loop, knobs: Knobs) -> None:
    """Compute the product in registers at each step of `tile`."""
    (product,) = call.reductions
    s.compute_at(product, tile)
    hold_in_registers(s, product)
    *outer_taps, tap, inputs = with_role(s.loops(product), Role.REDUCTION)
    if isinstance(inputs.extent, int) and inputs.extent <= _FEW_CHANNELS:
        s.unroll(inputs)
    else:
        unroll_sum(s, inputs, knobs)
    if isinstance(tap.extent, int) and tap.extent <= _WIDEST_UNROLLED_WINDOW:
        if s.nest(product).mode(inputs) is Mode.UNROLLED:
            # With both unrolled side by side, LLVM would keep the pixels that taps share in registers, and spill.
            s.reorder(tap, *outer_taps)
        s.unroll(tap)
