"""Transposed convolutions, as one plain convolution whose channels are then interleaved into pixels."""

from __future__ import annotations

from cinn_py import ir, ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Tensor
from cinn_py.ir.shapes import as_extent, ceil_div, ravel, size_of
from cinn_py.ops import parameters
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Ints
from cinn_py.ops.windows import window_axes

RULES = Rules()


@RULES.at(ops.conv_transpose)
def conv_per_phase(node: Node, context: Context) -> Value | None:
    """Outputs at the same position modulo the stride are a plain convolution with every stride-th tap.

    All phases are computed as the channels of one convolution, and then interleaved.
    """
    x, w, strides, paddings, dilations, groups, _ = node.args
    axes = window_axes(x.shape, w.shape[:-2], strides, paddings, dilations)
    rank, result = len(axes), node.results[0]
    is_plain = all(s.dilation == 1 and isinstance(s.size, int) and isinstance(s.before, int) for s in axes)
    # The zero taps that pad a phase would turn an infinite input into NaN.
    if not is_plain or 0 in (x.size, w.size) or (context.is_exact and any(s.size % s.stride for s in axes)):
        return None
    # If the padding crops all of a pixel's outputs, taps of zero would still spread its NaN.
    if any(isinstance(s.before, int) and (s.before < 0 or (s.size % s.stride and s.before >= s.size)) for s in axes):
        return None
    taps, steps = [ceil_div(s.size, s.stride) for s in axes], [s.stride for s in axes]
    inputs, per_group = w.shape[-2], w.shape[-1] // groups
    w = apply(ops.pad, w, range(rank), [(0, n * s.stride - s.size) for n, s in zip(taps, axes, strict=True)])
    w = apply(ops.reshape, w, [*(n for pair in zip(taps, steps, strict=True) for n in pair), inputs, groups, per_group])
    tap_axes, phase_axes = list(range(0, 2 * rank, 2)), list(range(1, 2 * rank, 2))
    w = apply(ops.transpose, apply(ops.flip, w, tap_axes), [*tap_axes, -3, -2, *phase_axes, -1])
    counts = [ceil_div(s.before + n, s.stride) for s, n in zip(axes, result.shape[1:-1], strict=True)]
    halos = [(n - 1, count - s.extent) for n, count, s in zip(taps, counts, axes, strict=True)]
    y = apply(ops.conv, x, apply(ops.reshape, w, [*taps, inputs, -1]), 1, halos, 1, groups)
    return apply(interleave, y, steps, groups, [s.before for s in axes], result.shape[1:-1])


@op(internal=True)
def interleave(x: Tensor, steps: Ints, groups: int, starts: Ints, extents: parameters.Shape) -> Tensor:
    """Depth-to-space: channels [group, *phases, channel] become `steps` times the pixels, cropped to `extents`."""
    per_group = as_extent(x.shape[-1] // (groups * size_of(steps)))

    def element(batch: Expr, *at: Expr) -> Expr:
        pixel = [i + start for i, start in zip(at[:-1], starts, strict=True)]
        phases = [i % step for i, step in zip(pixel, steps, strict=True)]
        channel = ravel([at[-1] // per_group, *phases, at[-1] % per_group], [groups, *steps, per_group])
        return x[(batch, *(i // step for i, step in zip(pixel, steps, strict=True)), channel)]

    return ir.compute((x.shape[0], *extents, groups * per_group), element, "interleave")


TRANSPOSED_CONV = Implementation(RULES)
