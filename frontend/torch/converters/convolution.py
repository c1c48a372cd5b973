"""Convolutions and their gradients. Ours are channels-last; the layout pass removes the transposes between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cinn_py import ir
from cinn_py.frontend.torch.converters.common import along, b, filled, fixed, widened
from cinn_py.frontend.torch.registry import Call, converter
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import size_of
from cinn_py.ops.windows import per_axis, window_axes


def _filters(w: Value) -> Value:
    """From [outputs, inputs per group, *window] to [*window, inputs per group, outputs]."""
    return b.transpose(w, [*range(2, w.rank), 1, 0])


def _transposed_filters(w: Value, groups: int) -> Value:
    """From [inputs, outputs per group, *window] to [*window, inputs per group, outputs]."""
    inputs, outputs, *window = w.shape
    grouped = b.reshape(w, [groups, inputs // groups, outputs, *window])
    return b.reshape(
        b.transpose(grouped, [*range(3, w.rank + 1), 1, 0, 2]), [*window, inputs // groups, groups * outputs]
    )


def _spread(x: Value, w: Value, shape: ir.Shape, geometry: Sequence[Any], groups: int) -> Value:
    """The transposed convolution of `x` whose result has `shape`."""
    x = b.channels_last(x)
    axes = window_axes(x.shape, w.shape[2:], geometry[0], [(p, p) for p in geometry[1]], geometry[2])
    extras = [n - (s.extent - 1) * s.stride - s.span + 2 * s.before for n, s in zip(shape[2:], axes, strict=True)]
    w, spatial = _transposed_filters(w, groups), range(1, x.rank - 1)
    if x.dtype in dtypes.FLOATS:
        return b.channels_first(b.conv_transpose(x, w, *geometry, groups, extras))
    zeros = filled([x.shape[0], *((s.extent - 1) * s.stride + 1 for s in axes), x.shape[-1]], 0, x.dtype)
    apart = b.slice_assign(zeros, x, spatial, [0] * len(axes), x.shape[1:-1], [s.stride for s in axes])
    halos = [(s.span - 1 - s.before, s.span - 1 - s.before + n) for s, n in zip(axes, extras, strict=True)]
    flipped = b.flip(w, range(len(axes)))
    return b.channels_first(_integer_conv(b.pad(apart, spatial, halos), flipped, 1, 0, geometry[2], groups))


def _collected(x: Value, w: Value, geometry: Sequence[Any], groups: int) -> Value:
    conv: Callable[..., Value] = b.conv if x.dtype in dtypes.FLOATS else _integer_conv
    return b.channels_first(conv(b.channels_last(x), _filters(w), *geometry, groups))


def _integer_conv(x: Value, w: Value, strides: Any, paddings: Any, dilations: Any, groups: int) -> Value:
    """Our `conv` takes only floats, so this is a product of the windows with the filters, group by group."""
    *window, inputs, outputs = w.shape
    windows, taps = b.unfold(x, window, strides, paddings, dilations), size_of(window)
    places = windows.shape[: x.rank - 1]
    rows = b.transpose(b.reshape(windows, [size_of(places), taps, groups, inputs]), [2, 0, 1, 3])
    columns = b.transpose(b.reshape(w, [taps * inputs, groups, outputs // groups]), [1, 0, 2])
    products = b.reshape(rows, [groups, size_of(places), taps * inputs]) @ columns
    return b.reshape(b.transpose(products, [1, 0, 2]), [*places, outputs])


@converter("convolution")
def convolution(op: Call, x: Value, w: Value, bias: Value | None, *settings: Any) -> Value:
    *geometry, is_transposed, _, groups = settings
    x, w, groups = widened(x), widened(w), fixed(groups, "the number of groups")
    y = _spread(x, w, op.shape, geometry, groups) if is_transposed else _collected(x, w, geometry, groups)
    return y if bias is None else y + along(widened(bias), 1, y.rank)


@converter("convolution_backward")
def convolution_backward(_: Call, dy: Value, x: Value, w: Value, _bias_shape: Any, *settings: Any) -> list[Value]:
    """A transposed convolution is the gradient of a plain one, so it swaps the roles of `x` and `dy`."""
    *geometry, is_transposed, _output_padding, groups, _wanted = settings
    dy, x, w = map(widened, (dy, x, w))
    if is_transposed:
        dx = _collected(dy, w, geometry, groups)
        # An output padding beyond the stride gives windows that no input element made.
        excess = [(0, n - m) for n, m in zip(dx.shape, x.shape, strict=True)]
        large, small = dy, b.pad(x, range(x.rank), excess)
        dx = b.pad(dx, range(x.rank), [(0, -n) for _, n in excess])
    else:
        dx, large, small = _spread(dy, w, x.shape, geometry, groups), x, dy
    dw = b.conv_filter_gradient(b.channels_last(large), b.channels_last(small), w.shape[2:], *geometry, groups)
    return [dx, b.moveaxis(dw, [-1, -2], [0, 1]), b.reduce_sum(dy, [0, *range(2, dy.rank)])]


@converter("col2im")
def col2im(op: Call, columns: Value, size: Any, window: Any, dilations: Any, paddings: Any, strides: Any) -> Value:
    """Adds each window back where it came from. Its taps in the padding go to a spare position, which is dropped."""
    size, window = per_axis("size", size, 2), per_axis("window", window, 2)
    area, planes = size_of(size), size_of(op.shape[:-2])
    numbered = b.unfold(b.reshape(b.arange(1, area + 1), [1, *size, 1]), window, strides, paddings, dilations)
    targets = b.reshape(b.transpose(numbered, [0, 3, 4, 1, 2, 5]), [numbered.size])
    updates = b.reshape(widened(columns), [planes, targets.size])
    sums = b.scatter_slices(filled([planes, area + 1], 0, updates.dtype), targets, updates, 1, "add")
    return b.strided_slice(sums, 1, 1, area, 1)
