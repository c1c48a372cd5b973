"""GEMMs and convolutions of bytes, summed in int32 by the target's dot product.

They serve integer matmuls, and float layers whose operands are both dequantised bytes. Four steps of the sum lie side
by side in both operands. A zero point is taken off afterwards, by way of the sum of each filter.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cinn_py import ir, ops
from cinn_py.cpu import gemm, winograd
from cinn_py.cpu.panel_loops import matrix_product, prefetch_panels, tile_output
from cinn_py.cpu.requantize import rescale
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Result, Value, apply
from cinn_py.graph.passes.algebra import approximate_value
from cinn_py.graph.passes.narrow_values import BYTES, Narrow, integer_range, narrow_form
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Extent, Tensor, dots, dtypes, estimate
from cinn_py.ir.dots import INT8, SMALL_WEIGHTS, DotPlan, Range
from cinn_py.ir.shapes import as_extent, ceil_div, size_of
from cinn_py.ir.tensor import Role
from cinn_py.ir.values import as_expr
from cinn_py.ops.broadcasting import broadcast_position
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Integers, Ints, Paddings
from cinn_py.ops.windows import per_axis, taps_of, under_window, window_axes
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import hold_in_registers, with_role
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.register_tiles import register_tile, rows_for
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

RULES = Rules()
_QUAD = 4
_LONGEST_SUM = 2**16
"""A sum of this many products of bytes, less their zero points, cannot overflow int32."""
_FEWEST_ROWS_TO_PACK = 4
"""With fewer rows, packing a right operand that is no constant costs more than the dot products save."""
_MOST_STEPS_UNROLLED = 4


# ---- Selection ----


@immutable
class Layer:
    """A matmul by a matrix, or a convolution that is not depthwise."""

    node: Node

    @classmethod
    def of(cls, node: Node) -> Layer | None:
        """None if no int8 kernel could run the node."""
        if node.op not in (ops.conv, ops.matmul) or node.results[0].dtype != "float32":
            return None
        (x, w), layer = node.operands, cls(node)
        if x.is_constant or not w.is_constant or 0 in (x.size, w.size) or x.rank < 2 or w.rank < 2:
            return None
        if node.op is ops.matmul and w.rank > 2:
            return None
        is_whole = layer.groups == 1 or w.shape[-2] % _QUAD == 0
        return layer if is_whole and estimate(size_of(w.shape[:-1])) <= _LONGEST_SUM else None

    @property
    def groups(self) -> int:
        return int(self.node.named_args.get("groups", 1))

    @property
    def is_gemm(self) -> bool:
        return self.node.op is ops.matmul or (
            gemm.is_pointwise(self.node) and max(self.node.named_args["strides"]) == 1
        )

    def cycles(self, plan: DotPlan | None, cpu: Target) -> float:
        """About how long the layer takes with a plan's dot products, or in float32."""
        (_, w), (y,) = self.node.operands, self.node.results
        *window, inputs, outputs = map(estimate, w.shape)
        winograd_share = winograd.share_of_direct_time(self.node, cpu) if not plan and self.node.op is ops.conv else 1
        depth = estimate(size_of(window)) * (ceil_div(inputs, _QUAD) * _QUAD if plan else inputs)
        vectors = estimate(size_of(y.shape[:-1])) * self.groups * ceil_div(outputs // self.groups, cpu.lanes(4))
        loading = depth * outputs * (1 if plan else 4) / MODEL.l3_bytes_per_cycle
        return max(vectors * depth / MODEL.fma_ports * (1 / plan.speedup if plan else winograd_share), loading)


def activation_dtype(cpu: Target) -> str:
    """The bytes that the target's dot products multiply with int8 weights."""
    return "uint8" if cpu.is_x86 else "int8"


def _as_bytes(x: Value, dtype: str) -> tuple[Value, int]:
    """Bytes in `dtype`, and the number that was added to them to get there."""
    shift = Range.of(dtype).least - Range.of(x.dtype).least
    return (apply(ops.bitwise_xor, x.astype("uint8"), 128).astype(dtype) if shift else x), shift


def plan_for(weights: Range, cpu: Target) -> DotPlan | None:
    """How `cpu` multiplies weights in this range with any bytes."""
    return dots.plan_dot(Range.of(activation_dtype(cpu)), SMALL_WEIGHTS if SMALL_WEIGHTS.holds(weights) else INT8, cpu)


def quantized_input(x: Value) -> Narrow | None:
    """The bytes behind a layer's input, if they have one scale, and zero points that are bytes and vary by channel."""
    form = narrow_form(x)
    if form is None or not form.is_bytes or (form.scale is not None and form.scale.size != 1):
        return None
    if form.zero is None:
        return form
    zero = approximate_value(form.zero)
    is_byte = zero is not None and np.array_equal(zero, np.rint(zero).clip(*Range.of(form.values.dtype)))
    return form if is_byte and (form.zero.size == 1 or form.zero.size == form.zero.shape[-1] == x.shape[-1]) else None


@RULES.at(ops.conv, ops.matmul)
def select_int8(node: Node, context: Context) -> Value | None:
    if context.is_exact or not (layer := Layer.of(node)) or not (x := quantized_input(node.operands[0])):
        return None
    w, cpu = narrow_form(node.operands[1], takes_whole_floats=True), context.cpu
    if not (w and w.is_bytes and w.zero is None and (weight_scale := w.channel_scale())):
        return None
    plan = plan_for(bounds, cpu) if INT8.holds(bounds := integer_range(w.values)) else None
    if (
        plan is None
        or layer.cycles(plan, cpu) >= layer.cycles(None, cpu)
        or (layer.groups > 1 and x.zero and x.zero.size > 1)
    ):
        return None

    values, shift = _as_bytes(x.values, activation_dtype(cpu))
    zero = (x.zero or apply(ops.full, (), 0, "float32")).flatten() + shift
    is_centred = not np.any(approximate_value(zero))
    if layer.is_gemm:
        sums = _product(values, w.values.reshape(w.values.shape[-2:]), cpu)
    else:
        sums = _convolution(values, w.values, None if is_centred else zero.astype(values.dtype), node, cpu)
    factor = weight_scale * x.scale.flatten() if x.scale else weight_scale
    if is_centred:
        return apply(rescale, sums, factor, 0.0)
    return apply(rescale, sums, factor, -_filter_sums(w.values, zero.astype("int32")).astype("float32") * factor)


def _filter_sums(w: Value, zero: Value) -> Value:
    """What the layer would give for an input that is all `zero`, a number or a vector of channels."""
    return apply(ops.reduce_sum, w.astype("int32") * zero.reshape((zero.size, 1)), range(w.rank - 1))


@RULES.at(ops.matmul)
def select_integer_product(node: Node, context: Context) -> Value | None:
    """A matmul of narrow integers, or of wider ones that were cast from those. Any sum wraps as it would have."""
    (result,), cpu = node.results, context.cpu
    if result.dtype not in dtypes.INTEGERS or dtypes.itemsize(result.dtype) > 4 or result.is_constant:
        return None
    x, y = map(_before_widening, node.operands)
    if not {x.dtype, y.dtype} <= {*BYTES, "int16"} or not dots.plan_dot(Range.of(x.dtype), Range.of(y.dtype), cpu):
        return None
    is_plain = x.rank >= 2 and y.rank == 2 and isinstance(y.size, int) and {x.dtype, y.dtype} <= {*BYTES}
    is_reused = y.is_constant or estimate(size_of(x.shape[:-1])) >= _FEWEST_ROWS_TO_PACK
    if not (is_plain and is_reused and gemm.is_worth_packing(x, y)):
        return apply(widening_matmul, x, y).astype(result.dtype)
    (left, left_shift), (right, right_shift) = _as_bytes(x, activation_dtype(cpu)), _as_bytes(y, "int8")
    sums = _product(left, right, cpu)
    if left_shift:
        sums -= apply(ops.reduce_sum, right.astype("int32"), 0) * left_shift
    if right_shift:
        sums -= apply(ops.reduce_sum, x.astype("int32"), -1, True) * right_shift
    return sums.astype(result.dtype)


def _before_widening(x: Value) -> Value:
    match x:
        case Result(ops.cast, [source, _]) if source.dtype in dtypes.INTEGERS:
            return source if dtypes.itemsize(source.dtype) <= dtypes.itemsize(x.dtype) else x
        case Result(ops.transpose | ops.reshape, [Result(ops.cast) as cast, setting]):
            return apply(x.op, _before_widening(cast), setting)
    return x


def _panels(w: Value, rows: Extent, groups: int, cpu: Target) -> tuple[Value, bool]:
    """The packed weights, and whether they are small."""
    are_small = SMALL_WEIGHTS.holds(integer_range(w))
    width = register_tile(estimate(rows), estimate(w.shape[-1]) // groups, 4, target_for_tiles(are_small, cpu)).columns
    return apply(pack_quads, w.astype("int8"), groups, width), are_small


def target_for_tiles(are_small: bool, cpu: Target) -> Target:
    plan = plan_for(SMALL_WEIGHTS if are_small else INT8, cpu)
    return cpu.with_fewer_registers(plan.temporaries if plan else 0)


def _product(x: Value, w: Value, cpu: Target) -> Value:
    panels, are_small = _panels(w, size_of(x.shape[:-1]), 1, cpu)
    if w.shape[0] % _QUAD:
        x = apply(pad_bytes, x, 0, [(0, 0)] * (x.rank - 1))
    return apply(int8_matmul, x, panels, w.shape[1], cpu.lanes(4), are_small)


def _convolution(x: Value, w: Value, zero: Value | None, node: Node, cpu: Target) -> Value:
    _, _, strides, paddings, dilations, groups = node.args
    panels, are_small = _panels(w, node.results[0].shape[-2], groups, cpu)
    # Skipping the taps that fall on the padding is right only if the zero point is 0.
    if w.shape[-2] % _QUAD or (zero is not None and any(side != 0 for pair in paddings for side in pair)):
        x, paddings = apply(pad_bytes, x, zero or 0, [(0, 0), *per_axis("paddings", paddings, x.rank - 2)]), 0
    return apply(int8_conv, x, panels, w.shape[-1], cpu.lanes(4), are_small, strides, paddings, dilations)


# ---- Ops ----


@op(internal=True)
def widening_matmul(x: Integers, y: Integers) -> Tensor:
    """`x @ y` in int32. The automatic scheduler gives it dot products."""
    product: Tensor = ops.matmul(ops.cast(x, "int32"), ops.cast(y, "int32"))
    return product


@op(internal=True)
def pad_bytes(x: Integers, fill: Integers, paddings: Paddings) -> Tensor:
    """Pads the leading axes with `fill`, which may vary by channel, and the channels to a multiple of 4."""
    *leading, channels = x.shape

    def element(*at: Expr) -> Expr:
        source = [i - before for i, (before, _) in zip(at, paddings, strict=False)]
        inside = ir.all_of((i >= 0) & (i < extent) for i, extent in zip(source, leading, strict=True))
        value = ir.select(inside, x[(*source, at[-1])], fill[broadcast_position(fill.shape, at)])
        return ir.select(at[-1] < channels, value, 0)

    extents = [extent + before + after for extent, (before, after) in zip(leading, paddings, strict=True)]
    return ir.compute((*extents, gemm.rounded_up(channels, _QUAD)), element, "padded")


@op(internal=True)
def pack_quads(w: Integers, groups: int, width: int) -> Tensor:
    """Packs [*window, inputs, outputs] as words [groups, panels, *window, inputs / 4, width], padded with zeros."""
    *window, inputs, outputs = w.shape
    per_group = as_extent(outputs // groups)

    def element(group: Expr, panel: Expr, *at: Expr) -> Expr:
        *taps, quad, lane = at
        sources, output = [quad * _QUAD + byte for byte in range(_QUAD)], panel * width + lane
        parts = [ir.select(i < inputs, w[(*taps, i, group * per_group + output)], 0) for i in sources]
        return ir.select(output < per_group, dots.word(parts), 0)

    return ir.compute((groups, ceil_div(per_group, width), *window, ceil_div(inputs, _QUAD), width), element, "packed")


def _term(value: Expr, panels: Tensor, at: Sequence[Extent], column: Expr, are_small: bool) -> Expr:
    (group, *steps, byte), width = at, panels.shape[-1]
    weight = dots.byte_of(panels[(group, column // width, *steps, column % width)], as_expr(byte))
    return value.astype("int32") * dots.within(weight, SMALL_WEIGHTS if are_small else INT8)


@op(internal=True)
def int8_matmul(x: Integers, panels: Integers, columns: int, lanes: int, are_small: bool) -> Tensor:
    """`x @ w` in int32, with `w` packed by `pack_quads`. `are_small` promises weights from -64 to 64."""
    quad, byte = ir.reduce_axis(panels.shape[-2], "quad"), ir.reduce_axis(_QUAD, "byte")

    def element(row: tuple[Expr, ...], column: Expr) -> Expr:
        return ir.sum(_term(x[(*row, quad * _QUAD + byte)], panels, (0, quad, byte), column, are_small), [quad, byte])

    return matrix_product(x, columns, lanes, element)


@op(internal=True)
def int8_conv(
    x: Integers,
    panels: Integers,
    outputs: int,
    lanes: int,
    are_small: bool,
    strides: Ints,
    paddings: Paddings,
    dilations: Ints,
) -> Tensor:
    """`conv` in int32, with filters packed by `pack_quads`."""
    groups, _, *window, quads, _ = panels.shape
    per_group = as_extent(outputs // groups)
    axes = window_axes(x.shape, window, strides, paddings, dilations)
    taps, quad, byte = taps_of(axes), ir.reduce_axis(quads, "quad"), ir.reduce_axis(_QUAD, "byte")
    pixels = (x.shape[0], *(axis.count() for axis in axes))

    def element(*at: Expr) -> Expr:
        *pixel, group, output = at
        value, inside = under_window(x, axes, pixel, taps, (group * quads + quad) * _QUAD + byte)
        return ir.sum(_term(value, panels, (group, *taps, quad, byte), output, are_small), [*taps, quad, byte], inside)

    sums = ir.compute((*pixels, groups, gemm.rounded_up(per_group, lanes)), element, "product")
    return ir.compute((*pixels, outputs), lambda *at: sums[(*at[:-1], at[-1] // per_group, at[-1] % per_group)], "conv")


# ---- Strategy ----


def dot_product_tiles(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    panels = call.arguments["panels"]
    width, tiled_for = panels.shape[-1], target_for_tiles(call.arguments["are_small"], cpu)
    tiles = tile_output(s, call, width, lambda rows: rows_for(rows, width, 4, tiled_for), knobs, cpu)
    steps, quads = micro_kernel_at(s, call, tiles[-1], knobs)
    if knobs.chosen["stream_panels"] and steps:
        prefetch_panels(s, panels, tiles, steps, quads * width)


def micro_kernel_at(s: Schedule, call: Call, tile: Loop, knobs: Knobs) -> tuple[list[Loop], int]:
    """Sums a tile in registers at each step of `tile`. Returns the serial loops of the sum, and the quads in a step."""
    (accumulator,) = call.reductions
    s.compute_at(accumulator, tile)
    hold_in_registers(s, accumulator)
    *taps, quad, byte = with_role(s.loops(accumulator), Role.REDUCTION)
    s.tensorize(byte)
    quads = estimate(quad.extent)
    count = knobs.size("steps_at_once", quads if quads <= _MOST_STEPS_UNROLLED else 2 - quads % 2)
    steps, step = s.split(quad, count)
    s.unroll(step)
    if taps and call.arguments["paddings"] != ((0, 0),) and estimate(taps[-1].extent) <= 7:
        s.unroll(taps[-1])  # so that the tests for the ends of a row fold away
    return [*taps, steps], count


INT8_LAYERS = Implementation(RULES, (int8_matmul, int8_conv), dot_product_tiles, conflict_stride=MODEL.conflict_stride)
