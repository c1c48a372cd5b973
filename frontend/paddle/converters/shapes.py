"""Ops that change shapes, and join or repeat tensors."""

from typing import Any

import numpy as np

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import (
    Padding,
    as_size,
    axes_of,
    channel_axis,
    from_channels_last,
    infer_sizes,
    may_be_negative,
    number_of,
    pairs,
    rearrange,
    require_fixed,
    scalar_like,
    spatial_axes,
    to_channels_last,
)
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite import broadcasts
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value, apply, depends_on_data
from cinn_py.ir.shapes import as_extent, inserted, replaced, size_of, without
from cinn_py.ops.broadcasting import may_be_one
from cinn_py.ops.parameters import normal_axis
from cinn_py.ops.requirements import required


@converter("reshape", "reshape2", into="reshape")
def reshape_copying_zeros(b: Builder, op: Call) -> Value:
    wanted = op.sizes(1, "ShapeTensor", "Shape", "shape", signed=True)
    copies_zeros = op.x.size != 0  # Otherwise a 0 means 0.
    for axis, n in enumerate(wanted):
        if copies_zeros and (n == 0 or (may_be_negative(n) and axis < op.x.rank)):
            wanted[axis] = as_extent(ir.select(n == 0, op.x.shape[axis], n))
    return op.x.reshape(infer_sizes(b, wanted, lambda others: op.x.size // ir.maximum(size_of(others), 1)))


@converter("pir:flatten", "flatten_contiguous_range", into="reshape")
def flatten(b: Builder, op: Call) -> Value:
    shape = op.x.shape or (1,)
    first, last = (normal_axis(op.integer(name), len(shape)) for name in ("start_axis", "stop_axis"))
    return op.x.reshape([*shape[:first], size_of(shape[first : last + 1]), *shape[last + 1 :]])


@converter("legacy:flatten", "flatten2", into="reshape")
def flatten_to_matrix(b: Builder, op: Call) -> Value:
    axis = op.integer("axis", default=1)
    return op.x.reshape([size_of(op.x.shape[:axis]), size_of(op.x.shape[axis:])])


@converter("squeeze", "squeeze2", into="reshape")
def squeeze(b: Builder, op: Call) -> Value:
    """Paddle skips a listed axis that is not 1."""
    x, listed = op.x, op.axes(1, "axes", default=())
    axes = {normal_axis(axis, max(x.rank, 1)) for axis in listed}
    dropped = []
    for axis, extent in enumerate(x.shape):
        if (listed and axis not in axes) or not may_be_one(extent):
            continue
        is_dropped = isinstance(extent, int) or op.drops_free_axis(extent, bool(listed))
        if is_dropped:
            dropped.append(axis)
        if not isinstance(extent, int):
            built, remedy = "is" if is_dropped else "is not", "; give `hints=` or `shapes=` for inputs like these"
            message = f"the rank after squeeze was settled for calls in which axis {axis} {built} 1"
            holds = ir.select(extent == 1, int(is_dropped), int(not is_dropped))
            x = apply(required, x, holds, message if depends_on_data([extent]) else message + remedy)
    return x.reshape(without(x.shape, *dropped))


@converter("unsqueeze", "unsqueeze2", into="reshape")
def unsqueeze(b: Builder, op: Call) -> Value:
    shape = op.x.shape
    for axis in op.axes(1, "AxesTensorList", "AxesTensor", "axes", are_new=True):
        shape = inserted(shape, normal_axis(axis, len(shape) + 1), 1)
    return op.x.reshape(shape)


@converter("transpose", "transpose2", into="transpose")
def transpose(b: Builder, op: Call) -> Value:
    op.ignore("data_format")
    return b.transpose(op.x, op.integers("perm", "axis"))


@converter("concat", into="concat")
def concat(b: Builder, op: Call) -> Value:
    xs, axis = op.tensors(0, "X"), op.axis(1, "AxisTensor", "axis", default=0)
    xs = [x if x.rank else b.reshape(x, [1]) for x in xs]  # Before Paddle 2.5, what is now 0-d had shape [1].
    xs = [x for x in xs if x.size != 0] or xs  # An empty one need not fit the others.
    return xs[0] if len(xs) == 1 else b.concat(xs, axis)


@converter("stack", into="concat")
def stack(b: Builder, op: Call) -> Value:
    return b.stack(op.tensors(0, "X"), op.integer("axis", default=0))


@converter("view_shape", into="reshape")
def view(b: Builder, op: Call) -> Value:
    return op.tensor(0, "input").reshape(op.sizes("dims"))


@converter("pir:expand", "expand_v2", into="broadcast_to")
def expand(b: Builder, op: Call) -> Value:
    x, wanted = op.x, op.sizes(1, "Shape", "expand_shapes_tensor", "shape", signed=True)
    wanted = [*x.shape[: max(x.rank - len(wanted), 0)], *wanted]
    for axis, n in enumerate(wanted, -len(wanted)):
        if n == -1 or (may_be_negative(n) and -axis <= x.rank):
            wanted[axis] = as_extent(ir.select(n == -1, x.shape[axis], n))
    return broadcasts.expand(x, [as_size(b, n) for n in wanted])


@converter("pir:expand_as", "expand_as_v2", into="broadcast_to")
def expand_as(b: Builder, op: Call) -> Value:
    like, declared = op.optional(1, "Y", "target_tensor"), op.sizes("target_shape", default=())
    return broadcasts.expand(op.x, declared if like is None else like.shape)


@converter("broadcast_tensors", into="broadcast_to")
def broadcast_tensors(b: Builder, op: Call) -> list[Value]:
    xs = op.tensors(0, "X")
    return [broadcasts.expand(x, broadcasts.joint_shape(*(x.shape for x in xs))) for x in xs]


@converter("meshgrid", into="broadcast_to")
def meshgrid(b: Builder, op: Call) -> list[Value]:
    xs = op.tensors(0, "X")
    return [broadcasts.expand(along(x, axis, len(xs)), [x.size for x in xs]) for axis, x in enumerate(xs)]


@converter("tile", "legacy:expand", into="tile")
def tile(b: Builder, op: Call) -> Value:
    tensors = ("RepeatTimes", "repeat_times_tensor", "ExpandTimes", "expand_times_tensor")
    return b.tile(op.x, op.sizes(1, *tensors, "expand_times", "repeat_times"))


@converter("repeat_interleave", "repeat_interleave_with_tensor_index", into="repeat")
def repeat_interleave(b: Builder, op: Call) -> Value:
    op.ignore("output_size")
    x, axis = op.x, normal_axis(op.integer("axis", "dim"), op.x.rank)
    if (counts := op.optional(1, "RepeatsTensor")) and op.known(counts) is None and counts.size != 1:
        op.ignore("Repeats")
        return b.repeat_each(x, counts, axis)
    repeats = op.sizes(1, "RepeatsTensor", "Repeats", "repeats")
    if len(repeats) > 1:
        return b.take(x, np.repeat(np.arange(require_fixed(x.shape[axis])), list(map(require_fixed, repeats))), axis)
    if isinstance(repeats[0], int):
        return b.repeat(x, repeats[0], axis)
    copies = b.broadcast_to(b.expand_dims(x, axis + 1), inserted(x.shape, axis + 1, repeats[0]))
    return b.reshape(copies, replaced(x.shape, axis, x.shape[axis] * repeats[0]))


@converter("flip", "reverse", into="flip")
def flip(b: Builder, op: Call) -> Value:
    return b.flip(op.x, axes_of(op.x, op.axes(1, "axis")))


@converter("roll", into="roll")
def roll(b: Builder, op: Call) -> Value:
    shifts, axes = op.sizes(1, "ShiftsTensor", "shifts", signed=True), op.integers("axis", default=())
    x = op.x if axes else op.x.flatten()
    for shift, axis in zip(shifts, axes or [0], strict=True):  # An axis may come twice.
        x = b.roll(x, shift, axis)
    return x.reshape(op.x.shape)


@converter("pad", into="pad")
def pad(b: Builder, op: Call) -> Value:
    return _pad(b, op.x, range(op.x.rank), pairs(op.sizes("paddings")), "constant", op.scalar(1, "pad_value"))


@converter("pad3d", "pad2d", into="pad")
def pad_spatial(b: Builder, op: Call) -> Value:
    modes = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}
    paddings = pairs(op.sizes(1, "Paddings", "paddings"))
    paddings = paddings if op.type == "pad2d" else paddings[::-1]
    value = op.scalar("pad_value", "value", default=0)
    return _pad(b, op.x, spatial_axes(op, op.x), paddings, op.choice("mode", among=modes), value)


def _pad(b: Builder, x: Value, axes: range, paddings: list[Padding], mode: str, value: Any) -> Value:
    by_axis = {axis: padding for axis, padding in zip(axes, paddings, strict=True) if padding != (0, 0)}
    where = list(by_axis), list(by_axis.values())
    if isinstance(value, Value):
        return b.where(b.pad(b.full(x.shape, True, "bool"), *where), b.pad(x, *where), scalar_like(value, x))
    return b.pad(x, *where, mode, number_of(value, x.dtype)) if by_axis else x


@converter("pixel_shuffle", into="transpose")
def pixel_shuffle(b: Builder, op: Call) -> Value:
    x, k = to_channels_last(b, op, op.x), op.integer("upscale_factor")
    n, h, w, c = *x.shape[:3], x.shape[3] // (k * k)
    return from_channels_last(b, op, rearrange(b, x, [n, h, w, c, k, k], [0, 1, 4, 2, 5, 3], [n, h * k, w * k, c]))


@converter("pixel_unshuffle", into="transpose")
def pixel_unshuffle(b: Builder, op: Call) -> Value:
    x, k = to_channels_last(b, op, op.x), op.integer("downscale_factor")
    n, h, w, c = x.shape[0], x.shape[1] // k, x.shape[2] // k, x.shape[3]
    return from_channels_last(b, op, rearrange(b, x, [n, h, k, w, k, c], [0, 1, 3, 5, 2, 4], [n, h, w, c * k * k]))


@converter("channel_shuffle", "shuffle_channel", into="transpose")
def channel_shuffle(b: Builder, op: Call) -> Value:
    x, groups = to_channels_last(b, op, op.x), op.integer("groups", "group")
    by_group = [*x.shape[:3], groups, x.shape[3] // groups]
    return from_channels_last(b, op, rearrange(b, x, by_group, [0, 1, 2, 4, 3], x.shape))


@converter("temporal_shift", into="pad")
def temporal_shift(b: Builder, op: Call) -> Value:
    """One share of the channels comes from the frame before, another from the frame after."""
    x, frames, axis = op.x, op.integer("seg_num"), channel_axis(op, op.x)
    share = np.float32(require_fixed(x.shape[axis])) * np.float32(op.attribute("shift_ratio"))
    clips = b.reshape(x, [x.shape[0] // frames, frames, *x.shape[1:]])
    late, early, rest = b.split(clips, [int(share), int(2 * share) - int(share), -1], axis + 1)
    return b.reshape(b.concat([b.pad(late, 1, [(1, -1)]), b.pad(early, 1, [(-1, 1)]), rest], axis + 1), x.shape)
