"""Convolutions and their gradients. Ours are channels-last; the layout pass removes the transposes between them."""

from collections.abc import Sequence
from typing import Any

from cinn_py import ir
from cinn_py.frontend.torch.converters.common import b, fill, require_fixed
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import along, widen
from cinn_py.graph.composite.windows import col2im, conv_by_im2col, conv_filters, conv_transpose_filters
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ops.windows import per_axis, window_axes


def _conv_transpose(x: Value, w: Value, shape: ir.Shape, geometry: Sequence[Any], groups: int) -> Value:
    """The transposed convolution of `x` whose result has `shape`."""
    x = b.channels_last(x)
    axes = window_axes(x.shape, w.shape[2:], geometry[0], [(p, p) for p in geometry[1]], geometry[2])
    extras = [n - (s.extent - 1) * s.stride - s.span + 2 * s.before for n, s in zip(shape[2:], axes, strict=True)]
    w, spatial = conv_transpose_filters(w, groups), range(1, x.rank - 1)
    if x.dtype in dtypes.FLOATS:
        return b.channels_first(b.conv_transpose(x, w, *geometry, groups, extras))
    zeros = fill([x.shape[0], *((s.extent - 1) * s.stride + 1 for s in axes), x.shape[-1]], 0, x.dtype)
    apart = b.slice_assign(zeros, x, spatial, [0] * len(axes), x.shape[1:-1], [s.stride for s in axes])
    halos = [(s.span - 1 - s.before, s.span - 1 - s.before + n) for s, n in zip(axes, extras, strict=True)]
    flipped = b.moveaxis(b.flip(w, range(len(axes))), [-1, -2], [0, 1])
    return conv_by_im2col(b.pad(apart, spatial, halos), flipped, (1, 0, geometry[2]), groups)


def _conv(x: Value, w: Value, geometry: Sequence[Any], groups: int) -> Value:
    if x.dtype not in dtypes.FLOATS:
        return conv_by_im2col(b.channels_last(x), w, geometry, groups)
    return b.channels_first(b.conv(b.channels_last(x), conv_filters(w), *geometry, groups))


@converter("convolution")
def convolution(op: AtenCall, x: Value, w: Value, bias: Value | None, *settings: Any) -> Value:
    *geometry, is_transposed, _, groups = settings
    x, w, groups = widen(x), widen(w), require_fixed(groups, "the number of groups")
    y = _conv_transpose(x, w, op.shape, geometry, groups) if is_transposed else _conv(x, w, geometry, groups)
    return y if bias is None else y + along(widen(bias), 1, y.rank)


@converter("convolution_backward")
def convolution_backward(_: AtenCall, dy: Value, x: Value, w: Value, _bias_shape: Any, *settings: Any) -> list[Value]:
    """A transposed convolution is the gradient of a plain one, so it swaps the roles of `x` and `dy`."""
    *geometry, is_transposed, _output_padding, groups, _wanted = settings
    dy, x, w = map(widen, (dy, x, w))
    if is_transposed:
        dx = _conv(dy, w, geometry, groups)
        # An output padding beyond the stride gives windows that no input element made.
        excess = [(0, n - m) for n, m in zip(dx.shape, x.shape, strict=True)]
        large, small = dy, b.pad(x, range(x.rank), excess)
        dx = b.pad(dx, range(x.rank), [(0, -n) for _, n in excess])
    else:
        dx, large, small = _conv_transpose(dy, w, x.shape, geometry, groups), x, dy
    dw = b.conv_filter_gradient(b.channels_last(large), b.channels_last(small), w.shape[2:], *geometry, groups)
    return [dx, b.moveaxis(dw, [-1, -2], [0, 1]), b.reduce_sum(dy, [0, *range(2, dy.rank)])]


@converter("col2im")
def fold(_: AtenCall, columns: Value, size: Any, window: Any, dilations: Any, paddings: Any, strides: Any) -> Value:
    return col2im(
        widen(columns), per_axis("size", size, 2), per_axis("window", window, 2), strides, paddings, dilations
    )
