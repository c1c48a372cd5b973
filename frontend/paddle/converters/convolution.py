"""Convolutions. Ours are channels-last; the layout pass and constant folding remove the transposes made here."""

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import (
    Padding,
    channels_are_last,
    from_channels_last,
    pads_same,
    to_channels_last,
    window_paddings,
)
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.windows import col2im, conv_by_im2col, conv_filters, conv_transpose_filters
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import size_of


@converter("conv2d", "conv3d", "depthwise_conv2d", "depthwise_conv3d", into="conv")
def conv(b: Builder, op: Call) -> Value:
    x, w = to_channels_last(b, op, op.x), op.tensor(1, "Filter")  # [outputs, inputs per group, *window]
    geometry, groups = _geometry(op, x, w), op.integer("groups", default=1)
    if not isinstance(w.shape[0], int):
        y = conv_by_im2col(x, w, geometry, groups)
        return b.channels_last(y) if channels_are_last(op) else y
    return from_channels_last(b, op, b.conv(x, conv_filters(w), *geometry, groups))


@converter("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose", into="conv_transpose")
def conv_transpose(b: Builder, op: Call) -> Value:
    x, w = to_channels_last(b, op, op.x), op.tensor(1, "Filter")
    _, outputs_per_group, *window = w.shape
    groups = op.integer("groups", default=1)
    if not isinstance(outputs_per_group, int):
        raise UnsupportedError("its number of output channels is known only at run time, and must be fixed")
    filters = conv_transpose_filters(w, groups)

    strides, paddings, dilations = _geometry(op, x, w)
    extras = op.sizes("output_padding", default=()) or [0]
    if wanted := op.sizes(2, "output_size", default=()):
        axes = zip(wanted, x.shape[1:-1], window, strides, paddings, dilations, strict=True)
        extras = [m - ((n - 1) * s + (k - 1) * d + 1 - sum(padding)) for m, n, k, s, padding, d in axes]
    return from_channels_last(b, op, b.conv_transpose(x, filters, strides, paddings, dilations, groups, extras))


def _geometry(op: Call, x: Value, w: Value) -> tuple[list[int], list[Padding], list[int]]:
    ones = [1] * (w.rank - 2)
    strides, dilations = op.integers("strides", default=ones), op.integers("dilations", default=ones)
    return strides, window_paddings(op, x, w.shape[2:], strides), ones if pads_same(op) else dilations


@converter("unfold", into="unfold")
def unfold(b: Builder, op: Call) -> Value:
    """The windows of an image as [batch, channels * taps, positions] (im2col)."""
    windows = b.unfold(b.channels_last(op.x), *_unfold_geometry(op))
    joined = [op.x.shape[0], size_of(windows.shape[3:]), size_of(windows.shape[1:3])]
    return b.transpose(windows, [0, 5, 3, 4, 1, 2]).reshape(joined)


@converter("fold", into="scatter_slices")
def fold(_: Builder, op: Call) -> Value:
    return col2im(op.x, op.sizes("output_sizes"), *_unfold_geometry(op))


def _unfold_geometry(op: Call) -> tuple[list[int], list[int], list[Padding], list[int]]:
    top, left, bottom, right = op.integers("paddings")
    window, strides, dilations = map(op.integers, ("kernel_sizes", "strides", "dilations"))
    return window, strides, [(top, bottom), (left, right)], dilations
