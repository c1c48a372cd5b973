"""Depthwise convolutions and pools. Channels are independent, so the vector lanes run along them.

A cheap GEMM or convolution with a large result is fused in as a producer, computed in bands of rows that stay in L2.
"""

from collections.abc import Callable, Mapping
from typing import Any

from cinn_py import ir, ops
from cinn_py.cpu import direct_conv, gemm, int8
from cinn_py.graph import patterns
from cinn_py.graph.implementation import Implementation, Producer, ProducerOf
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.passes.narrow_values import BYTES, narrow_form
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Extent, Tensor, dtypes, estimate
from cinn_py.ir.shapes import at_most, ceil_div, size_of
from cinn_py.ir.tensor import Role
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.definition import Op, op
from cinn_py.ops.parameters import Ints, Numbers, Paddings
from cinn_py.ops.windows import taps_of, under_window, window_axes
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import (
    in_parts,
    inline_all_but,
    run_epilogue,
    share_out,
    steps_in,
    with_role,
)
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.register_tiles import rows_for
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target

RULES = Rules()
_SPARE_PIXELS = 7
"""Padding after a row of symbolic length, so that its last register tile can be computed whole."""
_WIDEST_UNROLLED_WINDOW = 9
_MOST_PIXELS = 8
"""This many accumulators hide the FMA latency. More would lengthen the compile, unless they span a whole row."""
_MOST_STEPS_TO_REPEAT = 48
"""The longest reduction that is cheap enough to compute twice where two bands overlap."""
_MICRO_KERNELS: Mapping[Op[Any], Callable[[Schedule, Call, Loop, Knobs], object]] = {
    gemm.packed_matmul: gemm.micro_kernel_at,
    direct_conv.packed_conv: direct_conv.micro_kernel_at,
    **dict.fromkeys(int8.INT8_LAYERS.anchors, int8.micro_kernel_at),
}
"""The ops that can be computed in bands."""


@RULES.at(ops.conv)
def select_depthwise(node: Node, context: Context) -> Value | None:
    x, w, strides, paddings, dilations, groups = node.args
    if groups == 1 or not is_one(w.shape[-2]) or w.shape[-1] > 2 * groups:
        return None
    form = None if context.is_exact or x.is_constant else narrow_form(x)
    if form and form.is_bytes and form.zero is None and (scale := form.channel_scale()) and w.shape[-1] == groups:
        return apply(depthwise_conv, form.values, w * scale.astype(w.dtype), strides, paddings, dilations)
    copies = w.shape[-1] // groups
    spread = x if copies == 1 else apply(ops.repeat, x, copies, -1)
    return apply(depthwise_conv, spread, w, strides, paddings, dilations)


def _absorb_in_bands(window: Node, producer_of: ProducerOf) -> Mapping[str, Producer] | None:
    """Matches a GEMM or convolution that produces the window's input."""
    x, producer = window.operands[0], producer_of(window)
    if not producer or x.rank != 4 or x.dtype != "float32":
        return None
    layer, *epilogue = producer
    if layer.op not in _MICRO_KERNELS or not all(map(patterns.is_elementwise, epilogue)):
        return None
    panels = layer.operands[1]
    is_ungrouped = panels.rank == 3 if layer.op is gemm.packed_matmul else panels.shape[0] == 1
    return {"input": producer} if is_ungrouped else None


def _bands_pay(window: Node, producers: Mapping[str, Producer]) -> bool:
    """Whether the window's input is large, and cheap to compute."""
    size, layer = estimate(window.operands[0].size), producers["input"][0]
    steps = patterns.reductions_in(layer.traced) / (4 if _is_int8(layer.op) else 1)
    return size >= MODEL.fewest_banded_elements and steps <= _MOST_STEPS_TO_REPEAT * size


@op(internal=True)
def depthwise_conv(x: Numbers, w: Numbers, strides: Ints, paddings: Paddings, dilations: Ints) -> Tensor:
    """`conv` with one group per channel. The filters are [*window, 1, channels], which needs no packing.

    `x` may be bytes. They are widened in registers, since a window has too few steps for a dot product to pay.
    """
    axes = window_axes(x.shape, w.shape[:-2], strides, paddings, dilations)
    taps, across = taps_of(axes), axes[-1]
    shape = (x.shape[0], *(axis.count() for axis in axes), x.shape[-1])

    def element(*at: Expr) -> Expr:
        value, inside = under_window(x, axes, at[:-1], taps, at[-1])
        if not isinstance(across.extent, int):
            # Where a row ends is known only at run time. Reading zeros there needs no branch for each tap.
            value = ir.select(across.holds(across.source(at[-2], taps[-1])), value, 0)
            inside = ir.all_of(
                axis.holds(axis.source(i, tap)) for axis, i, tap in zip(axes[:-1], at[1:], taps, strict=False)
            )
        return direct_conv.window_sum(value.astype(w.dtype) * w[(*taps, 0, at[-1])], taps, inside)

    if isinstance(across.extent, int):
        return ir.compute(shape, element, "depthwise")
    sums = ir.compute((*shape[:-2], shape[-2] + _SPARE_PIXELS, shape[-1]), element, "depthwise")
    return ir.compute(shape, lambda *at: sums[at], "pixels")


def sliding(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """A register tile is a run of pixels by one vector of channels. Overlapping windows share their loads."""
    x, producer = call.arguments["x"], call.producers.get("input")
    inline_all_but(s, [*call.reductions, *x.stages, *producer.reductions] if producer else call.reductions)
    (output,), (accumulator,) = s.outputs, call.reductions
    *lines, pixels, channels = s.loops(output)
    dtype = accumulator.outputs[0].dtype
    lanes = cpu.lanes(1 if dtype in BYTES and output.dtype in BYTES else max(dtypes.itemsize(dtype), 4))
    work = sum(steps_in(s.loops(stage)) for stage in s.stages if stage.init) / lanes

    fits_whole = isinstance(pixels.extent, int) and pixels.extent <= cpu.registers // 2
    tiles = 1 if fits_whole else ceil_div(estimate(pixels.extent), min(cpu.registers // 2, _MOST_PIXELS))
    tile, pixel = s.split(pixels, knobs.size("pixels", ceil_div(estimate(pixels.extent), max(tiles, 1))))
    if producer:
        images, line = lines
        band, line = in_parts(s, line, _band_count(x, producer, cpu), "band", knobs)
        panel, channels = s.split(channels, producer.arguments["panels"].shape[-1])
        s.reorder(band, panel, line, tile, pixel, channels)
        lines = [images, band, panel]
    vector, lane = s.split(channels, lanes)
    s.peel(tile)
    s.peel(vector)
    s.reorder(tile, vector, pixel, lane)
    task = share_out(s, lines, work)
    s.unroll(pixel)
    s.vectorize(lane)

    s.compute_at(accumulator, vector)
    *positions, lane = with_role(s.loops(accumulator), Role.SPATIAL)
    *outer_taps, tap = with_role(s.loops(accumulator), Role.REDUCTION)
    if isinstance(tap.extent, int) and tap.extent <= _WIDEST_UNROLLED_WINDOW:
        s.reorder(*outer_taps, *positions, tap, lane)
        s.unroll(tap)
    else:
        s.reorder(*outer_taps, tap, *positions, lane)
    s.unroll(*positions)
    s.vectorize(lane)
    if producer:
        _compute_band_at(s, x, producer, task, knobs, cpu)


def _band_count(x: Tensor, producer: Call, cpu: Target) -> Extent:
    """Enough bands that each fits in L2 with its inputs, rounded to an even number for the threads to share."""
    source = producer.arguments["x"]
    panel_bytes = x.shape[1] * x.shape[2] * producer.arguments["panels"].shape[-1] * 4
    all_bytes = panel_bytes + size_of(source.shape[1:]) * dtypes.itemsize(source.dtype)
    # A small image stays whole, since the rows where bands overlap are computed twice.
    return at_most(ceil_div(all_bytes, cpu.l2_bytes) * 2, ceil_div(all_bytes, cpu.l2_bytes // 8))


def _compute_band_at(s: Schedule, x: Tensor, producer: Call, task: Loop, knobs: Knobs, cpu: Target) -> None:
    """Computes the band of `x` that a task reads inside that task, so that it never reaches main memory."""
    s.compute_at(x, task)
    *_, pixels, channels = s.loops(x)
    tiled_for = int8.target_for_tiles(producer.arguments["are_small"], cpu) if _is_int8(producer.op) else cpu
    height = rows_for(estimate(pixels.extent), producer.arguments["panels"].shape[-1], 4, tiled_for)
    tile, pixel = s.split(pixels, knobs.size("rows", height))
    s.peel(tile)
    run_epilogue(s, producer.reductions[-1], tile, pixel, channels)
    _MICRO_KERNELS[producer.op](s, producer, tile, knobs)


def _is_int8(op: Op[Any]) -> bool:
    return op in int8.INT8_LAYERS.anchors


_WINDOWS = (depthwise_conv, ops.max_pool, ops.avg_pool)
BANDED_DEPTHWISE = Implementation(
    anchors=_WINDOWS,
    strategy=sliding,
    absorb=_absorb_in_bands,
    fusion_pays=_bands_pay,
    conflict_stride=MODEL.conflict_stride,
)
DEPTHWISE = Implementation(RULES, _WINDOWS, sliding)
