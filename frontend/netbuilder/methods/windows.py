"""Convolution, pooling and resizing of images. The plain ops are channels-last; a pass removes the transposes."""

from collections.abc import Sequence
from typing import Annotated, Literal

from cinn_py import ir
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Floats, Layout, Numbers, Tensor, method, plain, require_shape
from cinn_py.graph.composite import layers
from cinn_py.graph.composite.layers import widen
from cinn_py.graph.composite.windows import conv_transpose_filters, same_padding
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ops.parameters import Ints, Setting, Shape, one_of
from cinn_py.ops.windows import per_axis, window_axes

Algorithm = Literal["EXPLICIT", "SAME", "VALID"]
Pooling = Annotated[str, Setting(lambda kind, rank: one_of(("max", "avg")).normalise(str(kind).lower(), rank))]
Pairs = list[tuple[ir.Extent, ir.Extent]]


def _nhwc(x: Value, layout: str) -> Value:
    if x.rank != 4:
        raise ShapeError(f"images and filters have four axes, and {list(x.shape)} has {x.rank}")
    return x if layout == "NHWC" else layers.channels_last(x)


def _in_layout(x: Value, layout: str) -> Value:
    return x if layout == "NHWC" else layers.channels_first(x)


def _paddings(image: Value, window: ir.Shape, strides: Sequence[int], given: Sequence[int], algorithm: str) -> Pairs:
    """(before, after) for the height and the width. Four numbers are top, left, bottom and right."""
    if min(given, default=0) < 0:
        raise ArgumentError("paddings cannot be negative")
    if algorithm == "EXPLICIT":
        sides = given if len(given) == 4 else [*per_axis("paddings", given, 2)] * 2
        return list(zip(sides[:2], sides[2:], strict=True))
    if algorithm == "VALID":
        return [(0, 0)]
    axes = window_axes(image.shape, window, strides, [(0, 0)], [1])
    return [same_padding(axis.extent, axis.size, axis.stride) for axis in axes]


@method()
def conv(
    x: Floats,
    w: Floats,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
    conv_type: Literal["forward", "backward_data", "backward_filter"] = "forward",
    data_format: Layout = "NCHW",
    padding_algorithm: Algorithm = "EXPLICIT",
    output_shape: Shape = (),
) -> Value:
    """`conv2d`, or its gradient of `output_shape`: `backward_data` takes (w, dy), and `backward_filter` (x, dy)."""
    if conv_type != "forward" and not output_shape:
        raise ArgumentError(f"{conv_type} needs `output_shape`, the shape of the gradient")
    # A gradient is checked as the convolution that it comes from, with zeros for the operand that it lacks.
    dy, missing = w, plain.full(output_shape, 0, x.dtype)
    x, w = {"forward": (x, w), "backward_data": (missing, x), "backward_filter": (x, missing)}[conv_type]
    image, filters = _nhwc(x, data_format), layers.moveaxis(_nhwc(w, data_format), 0, -1)
    pairs = _paddings(image, filters.shape[:2], strides, per_axis("paddings", paddings, 2), padding_algorithm)
    settings = (strides, pairs, (1,) if padding_algorithm == "SAME" else dilations, groups)  # as in Paddle
    y = _in_layout(plain.conv(image, filters, *settings), data_format)
    if conv_type == "forward":
        return y
    require_shape("dy", dy, y.shape)
    if conv_type == "backward_data":
        axes = window_axes(image.shape, filters.shape[:2], *settings[:3])
        unreached = [(axis.extent + axis.before + axis.after - axis.span) % axis.stride for axis in axes]
        swapped = conv_transpose_filters(layers.channels_first(_nhwc(w, data_format)), groups)
        return _in_layout(plain.conv_transpose(_nhwc(dy, data_format), swapped, *settings, unreached), data_format)
    gradient = plain.conv_filter_gradient(image, _nhwc(dy, data_format), filters.shape[:2], *settings)
    return _in_layout(layers.moveaxis(gradient, -1, 0), data_format)


@method()
def conv2d(
    x: Floats,
    w: Floats,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: Layout = "NCHW",
    padding_algorithm: Algorithm = "EXPLICIT",
) -> Value:
    """Cross-correlation with filters of OIHW, or of OHWI for NHWC data."""
    return conv(x, w, strides, paddings, dilations, groups, "forward", data_format, padding_algorithm)


@method()
def depthwise_conv2d(
    x: Floats,
    w: Floats,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    groups: int = 1,
    data_format: Layout = "NCHW",
    padding_algorithm: Algorithm = "EXPLICIT",
) -> Value:
    """`conv2d`. For filters that read one channel each, `groups` may be left out."""
    channels, read = (_nhwc(operand, data_format).shape[-1] for operand in (x, w))
    if groups == 1 and read == 1 and isinstance(channels, int):
        groups = channels
    return conv2d(x, w, strides, paddings, dilations, groups, data_format, padding_algorithm)


@method()
def pool2d(
    x: Numbers,
    pooling_type: Pooling,
    kernel_size: Shape,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: Layout = "NCHW",
    adaptive: bool = False,
    padding_algorithm: Algorithm = "EXPLICIT",
) -> Value:
    """The `max` or `avg` of each window. `exclusive` does not count padding; `adaptive` pools to `kernel_size`."""
    image = _nhwc(x, data_format)
    if global_pooling or adaptive:
        pool = plain.adaptive_max_pool if pooling_type == "max" else plain.adaptive_avg_pool
        return _in_layout(pool(image, 1 if global_pooling else kernel_size), data_format)
    settings = (kernel_size, stride, _paddings(image, kernel_size, stride, padding, padding_algorithm), ceil_mode)
    y = plain.max_pool(image, *settings) if pooling_type == "max" else plain.avg_pool(image, *settings, not exclusive)
    return _in_layout(y, data_format)


@method()
def pool2d_grad(
    x: Floats,
    y: Floats,
    dy: Floats,
    pooling_type: Pooling,
    kernel_size: Shape,
    stride: Ints = (1, 1),
    padding: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    data_format: Layout = "NCHW",
    adaptive: bool = False,
    padding_algorithm: Algorithm = "EXPLICIT",
) -> Value:
    """The gradient of `x`, for `y = pool2d(x, ...)`. That of a maximum goes to the first largest element."""
    require_shape("dy", dy, y.shape)
    operands = (_nhwc(x, data_format), _nhwc(dy, data_format), pooling_type)
    if global_pooling or adaptive:
        size = per_axis("kernel_size", (1,) if global_pooling else kernel_size, 2)
        require_shape("y", y, _in_layout(plain.adaptive_avg_pool(operands[0], size), data_format).shape)
        return _in_layout(plain.adaptive_pool_gradient(*operands), data_format)
    pairs = _paddings(operands[0], kernel_size, stride, padding, padding_algorithm)
    return _in_layout(plain.pool_gradient(*operands, kernel_size, stride, pairs, ceil_mode, not exclusive), data_format)


@method()
def resize(x: Tensor, out_shape: Shape, mode: Literal["nearest", "bilinear", "bicubic"] = "bilinear") -> Value:
    """NCHW images at the height and width `out_shape`. `nearest` floors `i * in / out`; others use pixel centres."""
    if x.rank != 4 or len(out_shape) != 2:
        raise ShapeError("give NCHW images, and their new [height, width]")
    y = x if mode == "nearest" else widen(x) if x.dtype in dtypes.FLOATS else x.astype("float64")
    for axis in (3, 2):
        if mode == "nearest":
            y = plain.resize(y, axis, out_shape[axis - 2], "nearest", "origin", rounding="floor")
        else:
            y = plain.resize(y, axis, out_shape[axis - 2], mode.removeprefix("bi"))
    return y.astype(x.dtype)
