"""Replaces each convolution and matrix product by the fastest form for its shapes and the processor."""

from __future__ import annotations

from collections.abc import Sequence

from cinn_py import ops
from cinn_py.graph.algebra import either_way
from cinn_py.graph.nodes import Constant, Node, Result, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.graph.winograd_costs import Axis, plan_winograd
from cinn_py.ir import Extent, Shape, dtypes, estimate
from cinn_py.ir.shapes import as_extent, at_least, at_most, ceil_div, size_of
from cinn_py.ops import packed, winograd
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.windows import Sweep, per_axis, sweeps_of
from cinn_py.tiles import is_deep, register_tile

RULES = Rules()
_NARROWEST_PANEL = 3
"""A product with fewer columns would waste most lanes, and is better vectorised along its sum."""


@RULES.at(ops.conv, ops.conv_transpose, ops.matmul)
def widen_halves(node: Node, _: Context) -> Value | None:
    if node.results[0].dtype not in dtypes.HALVES:
        return None
    wide = apply(node.op, *node.arguments(lambda operand: apply(ops.cast, operand, "float32")))
    return apply(ops.cast, wide, node.results[0].dtype)


@RULES.at(ops.matmul)
def gate_right_operand(node: Node, context: Context) -> Value | None:
    """One factor per column of the left operand, as in squeeze-and-excite, scales the right one if that is smaller."""
    gated, y = node.operands
    if context.is_exact or y.rank != 2 or y.dtype not in dtypes.FLOATS or not context.is_read_once(gated):
        return None
    for x, gate in either_way(gated) if isinstance(gated, Result) and gated.op is ops.multiply else ():
        is_per_column = gate.rank and x.shape == gated.shape and gate.size == gate.shape[-1] == x.shape[-1]
        if is_per_column and 2 * estimate(y.size) <= estimate(x.size):
            return apply(ops.matmul, x, y * apply(ops.reshape, gate, (gate.size, 1)))
    return None


@RULES.at(ops.matmul)
def pack_right_operand(node: Node, context: Context) -> Value | None:
    (x, y), (result,) = node.operands, node.results
    if y.rank < 2 or estimate(y.shape[-1]) < _NARROWEST_PANEL or 0 in (x.size, y.size):
        return None
    if x.rank < 2:
        return apply(ops.reshape, apply(ops.reshape, x, (1, *x.shape)) @ y, result.shape)
    rows = estimate(size_of(x.shape[:-1]) if y.rank == 2 else x.shape[-2])
    if is_one(size_of(x.shape[:-1]) if y.rank == 2 else x.shape[-2]) and not y.is_constant:
        return None  # each element is read once, so packing it would only cost time
    itemsize = max(dtypes.itemsize(x.dtype), 4)
    width = register_tile(rows, estimate(y.shape[-1]), itemsize, context.cpu).columns
    # Where a partial last panel cannot get code of its own, computing it whole is far quicker than masking it.
    is_blocked = y.is_constant and is_deep(rows, estimate(y.shape[-2]), itemsize, context.cpu)
    needs_masks = not isinstance(y.shape[-1], int) or (is_blocked and y.shape[-1] % width)
    granule = width if needs_masks else context.cpu.lanes(itemsize)
    return apply(packed.packed_matmul, x, apply(packed.pack_matrix, y, width), y.shape[-1], granule)


@RULES.at(ops.conv)
def depthwise(node: Node, _: Context) -> Value | None:
    x, w, strides, paddings, dilations, groups = node.args
    if groups == 1 or not is_one(w.shape[-2]) or w.shape[-1] > 2 * groups:
        return None
    copies = w.shape[-1] // groups
    spread = x if copies == 1 else apply(ops.repeat, x, copies, -1)
    return apply(packed.depthwise_conv, spread, w, strides, paddings, dilations)


@RULES.at(ops.conv)
def pointwise_as_matmul(node: Node, _: Context) -> Value | None:
    x, w, strides, paddings, _dilations, groups = node.args
    if groups > 1 or not all(map(is_one, w.shape[:-2])) or any(side != 0 for pair in paddings for side in pair):
        return None
    spatial = range(1, x.rank - 1)
    if max(strides) > 1:
        steps = per_axis("strides", strides, len(spatial))
        x = apply(ops.strided_slice, x, spatial, [0] * len(spatial), node.results[0].shape[1:-1], steps)
    return apply(ops.matmul, x, apply(ops.reshape, w, w.shape[-2:]))


@RULES.at(ops.conv)
def by_winograd(node: Node, context: Context) -> Value | None:
    x, w, strides, paddings, dilations, groups = node.args
    is_plain = x.rank == 4 and groups == 1 and all(isinstance(n, int) for n in w.shape)
    if context.is_exact or not is_plain or x.dtype != "float32" or 0 in (x.size, w.size):
        return None
    result, strides, dilations = node.results[0], per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    (images, rows, columns, _), outputs = result.shape, w.shape[-1]
    sizes = [Axis(*each) for each in zip((rows, columns), w.shape[:2], strides, dilations, strict=True)]
    is_stacked = any(axis.copies > 1 or axis.stride > 1 for axis in sizes)
    if is_stacked and max(dilations) > 1:
        return None
    if (plan := plan_winograd(images, sizes, w.shape[-2], outputs, context.cpu)) is None:
        return None
    window = [axis.taps for axis in sizes]
    sweeps = sweeps_of(x.shape, w.shape[:2], strides, paddings, dilations)
    x, paddings = _without_unread_pixels(x, sweeps, (rows, columns))
    if is_stacked:
        extents = [count + taps - 1 for count, taps in zip(result.shape[1:3], window, strict=True)]
        layout = [axis.phases for axis in sizes], [axis.chunks for axis in sizes], window
        x = apply(winograd.stack_taps, x, extents, strides, paddings, *layout)
        x, w, paddings = apply(ops.reshape, x, (*x.shape[:3], size_of(x.shape[3:]))), _stacked(w, sizes), 0
    sides = [m + taps - 1 for m, taps in zip(plan.tile, window, strict=True)]
    transform = Constant(winograd.filter_transform(sides, window).astype("float32"))
    factors = transform @ apply(ops.reshape, w, (transform.shape[1], -1))
    panels = apply(packed.pack_matrix, apply(ops.reshape, factors, (-1, outputs)), plan.width)
    arguments = (x, panels, outputs, context.cpu.lanes(4), paddings, window, plan.tile, plan.block)
    if max(dilations) > 1:
        return apply(winograd.dilated_winograd_conv, *arguments, dilations)
    return apply(winograd.winograd_conv, *arguments)


def _without_unread_pixels(
    x: Value, sweeps: Sequence[Sweep], counts: Shape
) -> tuple[Value, list[tuple[Extent, Extent]]]:
    """`x` and its paddings, cut after the last window. A tile reaches further, and would spread a NaN from there."""
    paddings = [(sweep.before, sweep.after) for sweep in sweeps]
    for axis, sweep in enumerate(sweeps):
        if not (isinstance(sweep.after, int) and sweep.after >= sweep.stride - 1):
            end = (counts[axis] - 1) * sweep.stride + sweep.span - sweep.before
            kept = at_most(at_least(end, 0), sweep.extent)
            if kept != sweep.extent:
                x = apply(ops.strided_slice, x, [axis + 1], [0], [kept], [1])
                paddings[axis] = (sweep.before, as_extent(end - kept))
    return x, paddings


def _stacked(w: Value, sizes: Sequence[Axis]) -> Value:
    """The filters for `stack_taps`. Taps of zero fill up the last chunk."""
    w = apply(ops.pad, w, (0, 1), [(0, axis.copies * axis.taps - axis.size) for axis in sizes])
    w = apply(ops.reshape, w, [*(n for axis in sizes for n in (axis.chunks, axis.taps, axis.phases)), *w.shape[2:]])
    return apply(ops.transpose, w, [1, 4, 0, 2, 3, 5, 6, 7])


@RULES.at(ops.conv)
def direct(node: Node, context: Context) -> Value | None:
    x, w, strides, paddings, dilations, groups = node.args
    if 0 in (x.size, w.size):
        return None
    outputs, itemsize = w.shape[-1], dtypes.itemsize(x.dtype)
    width = register_tile(estimate(node.results[0].shape[-2]), outputs // groups, itemsize, context.cpu).columns
    panels = apply(packed.pack_filters, w, groups, width)
    return apply(packed.packed_conv, x, panels, outputs, context.cpu.lanes(itemsize), strides, paddings, dilations)


@RULES.at(ops.conv_transpose)
def conv_per_phase(node: Node, context: Context) -> Value | None:
    """Outputs at the same position modulo the stride are a plain convolution with every stride-th tap.

    All phases are computed as the channels of one convolution, and then interleaved.
    """
    x, w, strides, paddings, dilations, groups, _ = node.args
    sweeps = sweeps_of(x.shape, w.shape[:-2], strides, paddings, dilations)
    rank, result = len(sweeps), node.results[0]
    is_plain = all(s.dilation == 1 and isinstance(s.size, int) and isinstance(s.before, int) for s in sweeps)
    # Taps of zero that fill up a phase would turn an infinite input into NaN.
    if not is_plain or 0 in (x.size, w.size) or (context.is_exact and any(s.size % s.stride for s in sweeps)):
        return None
    # If the padding crops all of a pixel's outputs, taps of zero would still spread its NaN.
    if any(isinstance(s.before, int) and (s.before < 0 or (s.size % s.stride and s.before >= s.size)) for s in sweeps):
        return None
    taps, steps = [ceil_div(s.size, s.stride) for s in sweeps], [s.stride for s in sweeps]
    inputs, per_group = w.shape[-2], w.shape[-1] // groups
    w = apply(ops.pad, w, range(rank), [(0, n * s.stride - s.size) for n, s in zip(taps, sweeps, strict=True)])
    w = apply(ops.reshape, w, [*(n for pair in zip(taps, steps, strict=True) for n in pair), inputs, groups, per_group])
    tap_axes, phase_axes = list(range(0, 2 * rank, 2)), list(range(1, 2 * rank, 2))
    w = apply(ops.transpose, apply(ops.flip, w, tap_axes), [*tap_axes, -3, -2, *phase_axes, -1])
    counts = [ceil_div(s.before + n, s.stride) for s, n in zip(sweeps, result.shape[1:-1], strict=True)]
    halos = [(n - 1, count - s.extent) for n, count, s in zip(taps, counts, sweeps, strict=True)]
    y = apply(ops.conv, x, apply(ops.reshape, w, [*taps, inputs, -1]), 1, halos, 1, groups)
    return apply(packed.interleave, y, steps, groups, [s.before for s in sweeps], result.shape[1:-1])
