"""Dense and grouped convolutions, computed directly with packed filters. It applies where no other algorithm does."""

from collections.abc import Sequence

from cinn_py import ir, ops
from cinn_py.cpu.gemm import rounded_up
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Mode, Tensor, dtypes, estimate
from cinn_py.ir.shapes import as_extent, ceil_div, size_of
from cinn_py.ir.tensor import Role
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Ints, Numbers, Paddings, Size
from cinn_py.ops.reducing import accurate_sum
from cinn_py.ops.windows import taps_of, under_window, window_axes
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import (
    hold_in_registers,
    inline_all_but,
    run_epilogue,
    share_out,
    steps_in,
    unroll_sum,
    with_role,
)
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.prefetching import prefetch_tile
from cinn_py.schedules.strategies.register_tiles import panel_widths, rows_for
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target

RULES = Rules()
_LONGEST_PLAIN_WINDOW = 2**15
_WIDEST_UNROLLED_WINDOW = 7
_FEW_CHANNELS = 4


@RULES.at(ops.conv)
def select_direct(node: Node, context: Context) -> Value | None:
    x, w, strides, paddings, dilations, groups = node.args
    if 0 in (x.size, w.size):
        return None
    outputs, itemsize = w.shape[-1], dtypes.itemsize(x.dtype)
    widths = panel_widths(estimate(node.results[0].shape[-2]), outputs // groups, itemsize, context.cpu)
    panels = apply(pack_filters, w, groups, context.knobs_for(node).choose("width", widths))
    return apply(packed_conv, x, panels, outputs, context.cpu.lanes(itemsize), strides, paddings, dilations)


@op(internal=True)
def pack_filters(w: Numbers, groups: int, width: Size) -> Tensor:
    """Packs [*window, inputs, outputs] filters as [groups, panels, *window, inputs, width], padded with zeros."""
    per_group = as_extent(w.shape[-1] // groups)

    def element(group: Expr, panel: Expr, *at: Expr) -> Expr:
        output = panel * width + at[-1]
        return ir.select(output < per_group, w[(*at[:-1], group * per_group + output)], 0)

    return ir.compute((groups, ceil_div(per_group, width), *w.shape[:-1], width), element, "packed")


@op(internal=True)
def packed_conv(
    x: Numbers, panels: Numbers, outputs: int, lanes: int, strides: Ints, paddings: Paddings, dilations: Ints
) -> Tensor:
    """`conv` with filters packed by `pack_filters`."""
    groups, _, *window, inputs, width = panels.shape
    per_group = as_extent(outputs // groups)
    axes = window_axes(x.shape, window, strides, paddings, dilations)
    taps, c = taps_of(axes), ir.reduce_axis(inputs, "c")
    pixels = (x.shape[0], *(axis.count() for axis in axes))

    def element(*at: Expr) -> Expr:
        *pixel, group, output = at
        value, inside = under_window(x, axes, pixel, taps, group * inputs + c)
        return window_sum(value * panels[(group, output // width, *taps, c, output % width)], [*taps, c], inside)

    accumulator = ir.compute((*pixels, groups, rounded_up(per_group, lanes)), element, "product")
    return ir.compute(
        (*pixels, outputs), lambda *at: accumulator[(*at[:-1], at[-1] // per_group, at[-1] % per_group)], "conv"
    )


def window_sum(term: Expr, axes: Sequence[ir.Var], inside: Expr) -> Expr:
    count = size_of(axis.extent for axis in axes if axis.extent is not None)
    is_short = isinstance(count, int) and count <= _LONGEST_PLAIN_WINDOW
    return ir.sum(term, axes, inside) if is_short else accurate_sum(term, axes, inside)


def direct(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """A register tile is a run of pixels in one row by one panel of output channels.

    The tiles at the ends of a row get code of their own, so the others test no bounds.
    """
    inline_all_but(s, call.reductions)
    (output,), (accumulator,), panels = s.outputs, call.reductions, call.arguments["panels"]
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
    run_epilogue(s, accumulator, tile, pixel, channel)
    micro_kernel_at(s, call, tile, knobs)
    prefetch_tile(s, tile, (pixel.extent, width), cpu)


def micro_kernel_at(s: Schedule, call: Call, tile: Loop, knobs: Knobs) -> None:
    """Schedules the micro-kernel: at each step of `tile`, one tile of accumulators is summed in registers."""
    (accumulator,) = call.reductions
    s.compute_at(accumulator, tile)
    hold_in_registers(s, accumulator)
    *outer_taps, tap, inputs = with_role(s.loops(accumulator), Role.REDUCTION)
    if isinstance(inputs.extent, int) and inputs.extent <= _FEW_CHANNELS:
        s.unroll(inputs)
    else:
        unroll_sum(s, inputs, knobs)
    if isinstance(tap.extent, int) and tap.extent <= _WIDEST_UNROLLED_WINDOW:
        if s.nest(accumulator).mode(inputs) is Mode.UNROLLED:
            # With both unrolled side by side, LLVM would keep the pixels that taps share in registers, and spill.
            s.reorder(tap, *outer_taps)
        s.unroll(tap)


DIRECT_CONV = Implementation(RULES, (packed_conv,), direct, conflict_stride=MODEL.conflict_stride)
