"""Operations that are a few ops in a row. The passes then see only ops that they know, and reshapes cost nothing."""

import itertools
from collections.abc import Sequence

from cinn_py import ir, ops
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.graph.nodes import Value, apply, make_node
from cinn_py.ir import Extent, dtypes
from cinn_py.ir.shapes import as_extent, ceil_div, inserted, replaced, without
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.parameters import as_list, normal_axes, normal_axis
from cinn_py.ops.recurrence import PANEL, Cell, recurrence

Axes = int | Sequence[int]

_BEYOND_ANY_AXIS = 2**61
"""Models write the limits of int64 for "no bound". Reading them that way keeps symbolic extents simple."""


def widen(x: Value) -> Value:
    """Cast the half types to float32, so that a computation of several steps rounds once."""
    return x.astype(dtypes.widened(x.dtype))


def as_index(x: Value) -> Value:
    """Cast to int64, unless the indexing ops already take the dtype."""
    return x if x.dtype == "int32" else x.astype("int64")


def at_least_1d(x: Value) -> Value:
    """Give a 0-d tensor the shape [1]. CINN, Paddle and PyTorch all let its axis 0 or -1 be named."""
    return x.reshape(x.shape or [1])


def along(vector: Value, axis: int, rank: int) -> Value:
    """Reshape a vector so that it broadcasts along `axis` of a tensor of `rank`."""
    return vector.reshape([vector.size, *[1] * (rank - 1 - axis)])


def swap_last_axes(x: Value, is_wanted: bool = True) -> Value:
    """Transpose each matrix of a batch. A vector stays as it is."""
    return moveaxis(x, -1, -2) if is_wanted and x.rank > 1 else x


def squeeze(x: Value, axes: Axes | None = None) -> Value:
    """Removes `axes`, whose extents must be 1. By default, removes every axis that is known to be 1."""
    dropped = [axis for axis, n in enumerate(x.shape) if is_one(n)] if axes is None else normal_axes(axes, x.rank)
    for axis in dropped:
        if isinstance(extent := x.shape[axis], int) and extent != 1:
            raise ShapeError(f"axis {axis} has extent {extent}, not 1")
    return apply(ops.reshape, x, without(x.shape, *dropped))


def expand_dims(x: Value, axes: Axes) -> Value:
    """Inserts axes of extent 1, at the positions `axes` of the result."""
    shape = x.shape
    for axis in sorted(normal_axes(axes, x.rank + len(as_list(axes)))):
        shape = inserted(shape, axis, 1)
    return apply(ops.reshape, x, shape)


def moveaxis(x: Value, source: Axes, destination: Axes) -> Value:
    """Moves the axes `source` to `destination`, and keeps the others in their order."""
    sources, destinations = normal_axes(source, x.rank), normal_axes(destination, x.rank)
    if len(sources) != len(destinations):
        raise ArgumentError("give one destination for each source")
    order = without(range(x.rank), *sources)
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order = inserted(order, place, axis)
    return apply(ops.transpose, x, order)


def channels_last(x: Value) -> Value:
    """From [batch, channels, *spatial] to [batch, *spatial, channels]."""
    return moveaxis(x, 1, -1)


def channels_first(x: Value) -> Value:
    """From [batch, *spatial, channels] to [batch, channels, *spatial]."""
    return moveaxis(x, -1, 1)


def split(x: Value, sizes: int | Sequence[Extent], axis: int = 0) -> list[Value]:
    """Consecutive parts along `axis`. `sizes` is a number of equal parts, or their extents, of which one may be -1."""
    extent = x.shape[normal_axis(axis, x.rank)]
    if isinstance(sizes, int) and sizes < 1:
        raise ArgumentError(f"cannot split into {sizes} parts")
    parts = [as_extent(size) for size in ([extent // sizes] * sizes if isinstance(sizes, int) else as_list(sizes))]
    if parts.count(-1) == 1:
        parts[parts.index(-1)] = as_extent(extent - sum(parts) - 1)
    total = as_extent(sum(parts))
    if any(isinstance(n, int) and n < 0 for n in parts) or (isinstance(gap := as_extent(total - extent), int) and gap):
        raise ShapeError(f"parts of {parts} do not make up the {extent} elements of axis {axis}")
    if total != extent:  # the reshape checks at run time that the two are equal
        x = apply(ops.reshape, x, replaced(x.shape, axis % x.rank, total))
    starts = itertools.accumulate(parts, initial=0)
    return [apply(ops.strided_slice, x, axis, start, n, 1) for start, n in zip(starts, parts, strict=False)]


def stack(xs: Sequence[Value], axis: int = 0) -> Value:
    """Tensors of one shape, side by side along a new `axis`."""
    return apply(ops.concat, [expand_dims(x, axis) for x in xs], axis)


def unstack(x: Value, axis: int = 0) -> list[Value]:
    """Each slice along `axis`, without that axis."""
    if not isinstance(extent := x.shape[normal_axis(axis, x.rank)], int):
        raise ShapeError(f"axis {axis} is the free dimension {extent}, so the number of slices is not known")
    return [squeeze(part, axis) for part in split(x, [1] * extent, axis)]


def slice(
    x: Value,
    axes: Axes,
    starts: Sequence[Extent | None],
    stops: Sequence[Extent | None],
    steps: Sequence[int] | None = None,
) -> Value:
    """`x[start:stop:step]` along each of `axes`, as in Python: bounds may be None or negative, and are clamped."""
    return apply(ops.strided_slice, x, *slice_window(x.shape, axes, starts, stops, steps))


def slice_window(
    shape: ir.Shape,
    axes: Axes,
    starts: Sequence[Extent | None],
    stops: Sequence[Extent | None],
    steps: Sequence[int] | None = None,
) -> tuple[Sequence[int], Sequence[Extent], Sequence[Extent], Sequence[int]]:
    """Python's slices as the axes, starts, counts and steps that `strided_slice` and `slice_assign` take."""
    axes, starts, stops = normal_axes(axes, len(shape)), as_list(starts), as_list(stops)
    steps = [1] * len(axes) if steps is None else as_list(steps)
    if not len(axes) == len(starts) == len(stops) == len(steps):
        raise ArgumentError("give one start, stop and step for each axis")
    runs = [_run(shape[axis], *bounds) for axis, *bounds in zip(axes, starts, stops, steps, strict=True)]
    return axes, [first for first, _ in runs], [count for _, count in runs], steps


def _run(extent: Extent, start: Extent | None, stop: Extent | None, step: int) -> tuple[Extent, Extent]:
    """The first position and the count. A bound is clamped only on the side where it could add elements."""
    if not isinstance(as_extent(step), int) or step == 0:
        raise ArgumentError(f"a step must be a whole number other than 0, not {step}")
    if step > 0:
        first = 0 if start is None else ir.maximum(_position(start, extent), 0)
        end = extent if stop is None else ir.minimum(_position(stop, extent), extent)
    else:
        first = extent - 1 if start is None else ir.minimum(_position(start, extent), extent - 1)
        end = -1 if stop is None else ir.maximum(_position(stop, extent), -1)
    return as_extent(first), as_extent(ir.maximum(ceil_div(end - first if step > 0 else first - end, abs(step)), 0))


def _position(bound: Extent, extent: Extent) -> Extent:
    bound = as_extent(bound)
    if isinstance(bound, int) and not isinstance(extent, int) and abs(bound) > _BEYOND_ANY_AXIS:
        return extent if bound > 0 else -1
    return ir.select(bound < 0, bound + extent, bound)


def recurrent_layer(
    cell: Cell,
    x: Value,
    initial: Sequence[Value],
    weights: Sequence[Value],
    lengths: Value | None = None,
    reverse: bool = False,
) -> list[Value]:
    """The outputs for [time, batch, features], and then the final hidden state and an LSTM's memory.

    `weights` are the [gates * hidden, ...] matrices for the input and for the hidden state, and then their biases.
    An LSTM's gates are input, forget, cell and output; a GRU's are reset, update and candidate.
    """
    on_input, on_state, input_bias, state_bias = weights
    projected = x @ apply(ops.transpose, on_input, [1, 0]) + input_bias  # one GEMM for all time steps
    width, hidden = on_state.shape
    count = ceil_div(width, PANEL)
    on_state, state_bias = (apply(ops.pad, w, 0, [(0, count * PANEL - width)]) for w in (on_state, state_bias))
    panels = apply(ops.transpose, apply(ops.reshape, on_state, (count, PANEL, hidden)), [0, 2, 1])
    lengths = apply(ops.full, x.shape[1:2], x.shape[0], "int64") if lengths is None else lengths
    return list(make_node(recurrence, projected, panels, state_bias, initial, lengths, cell, reverse).results)
