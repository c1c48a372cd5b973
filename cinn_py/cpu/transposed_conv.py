"""Transposed convolutions, as one plain convolution whose channels are then interleaved into pixels."""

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
    is_plain = all(a.dilation == 1 and isinstance(a.size, int) and isinstance(a.before, int) for a in axes)
    # The zero taps that pad a phase would turn an infinite input into NaN.
    if not is_plain or 0 in (x.size, w.size) or (context.is_exact and any(a.size % a.stride for a in axes)):
        return None
    # If the padding crops all of a pixel's outputs, taps of zero would still spread its NaN.
    if any(isinstance(a.before, int) and (a.before < 0 or (a.size % a.stride and a.before >= a.size)) for a in axes):
        return None
    taps, steps = [ceil_div(a.size, a.stride) for a in axes], [a.stride for a in axes]
    inputs, per_group = w.shape[-2], w.shape[-1] // groups
    w = apply(ops.pad, w, range(rank), [(0, n * a.stride - a.size) for n, a in zip(taps, axes, strict=True)])
    w = apply(ops.reshape, w, [*(n for pair in zip(taps, steps, strict=True) for n in pair), inputs, groups, per_group])
    tap_axes, phase_axes = list(range(0, 2 * rank, 2)), list(range(1, 2 * rank, 2))
    w = apply(ops.transpose, apply(ops.flip, w, tap_axes), [*tap_axes, -3, -2, *phase_axes, -1])
    counts = [ceil_div(a.before + n, a.stride) for a, n in zip(axes, result.shape[1:-1], strict=True)]
    halos = [(n - 1, count - a.extent) for n, count, a in zip(taps, counts, axes, strict=True)]
    y = apply(ops.conv, x, apply(ops.reshape, w, [*taps, inputs, -1]), 1, halos, 1, groups)
    return apply(interleave, y, steps, groups, [a.before for a in axes], result.shape[1:-1])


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
