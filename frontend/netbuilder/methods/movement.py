"""Methods that move elements without changing them.

A negative position from data wraps once, and one out of range is an error at run time.
"""

from collections.abc import Sequence

from cinn_py import ir
from cinn_py.errors import ShapeError
from cinn_py.frontend.netbuilder.methods.definition import (
    Integers,
    Numbers,
    Tensor,
    Tensors,
    alias,
    composite,
    method,
    plain,
    require_shape,
)
from cinn_py.graph.composite import layers
from cinn_py.graph.composite.layers import as_index, at_least_1d
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import replaced
from cinn_py.ops.parameters import Axis, DType, Ints, Shape, Size, Sizes, normal_axes, normal_axis

alias("tile", "tile", repeat_times="repeats")
alias("layout_transform", "layout_transform", src_layout="src", dst_layout="dst")
composite(layers.expand_dims, x=Tensor, axes=Ints)
composite(layers.moveaxis, x=Tensor, source=Ints, destination=Ints)
composite(layers.channels_last, x=Tensor)
composite(layers.channels_first, x=Tensor)
composite(layers.stack, xs=Tensors)
composite(layers.unstack, x=Tensor)


@method()
def reshape(x: Tensor, shape: Sizes) -> Value:
    """The same elements in row-major order. A 0 keeps that extent of `x`, and one -1 takes whatever is left."""
    return plain.reshape(x, [x.shape[axis] if n == 0 and axis < x.rank else n for axis, n in enumerate(shape)])


@method(axes="axis")
def transpose(x: Tensor, axis: Ints) -> Value:
    """Axis `i` of the result is axis `axis[i]` of `x`."""
    return plain.transpose(x, axis)


@method("flip", "reverse", axes="axis")
def flip(x: Tensor, axis: Ints) -> Value:
    """The elements in reverse order along each axis in the list. Naming one twice is the same as once."""
    axes = {normal_axis(item, max(x.rank, 1)) for item in axis}
    return plain.flip(x, sorted(axes)) if x.rank else x


@method()
def repeat(x: Tensor, repeats: int, axis: int) -> Value:
    """Each element `repeats` times in a row along `axis`."""
    return plain.repeat(at_least_1d(x), repeats, axis)


@method(x="a")
def squeeze(a: Tensor, axes: Ints = ()) -> Value:
    """Without `axes`, whose extents must be 1; by default, without all such axes."""
    return at_least_1d(layers.squeeze(at_least_1d(a), axes or None))


@method()
def broadcast_to(x: Tensor, out_shape: Shape, broadcast_axes: Ints | None = None) -> Value:
    """Axis `i` lands on `broadcast_axes[i]`. By default a vector takes the first axis as long; others align right."""
    if broadcast_axes is None and x.rank == 1 and x.shape[0] in out_shape:
        broadcast_axes = (out_shape.index(x.shape[0]),)
    if broadcast_axes is not None and x.rank:
        axes = normal_axes(broadcast_axes, len(out_shape))
        if len(axes) != x.rank:
            raise ShapeError("give one of `broadcast_axes` for each axis of `x`")
        in_order = plain.transpose(x, sorted(range(x.rank), key=axes.__getitem__))
        x = layers.expand_dims(in_order, [axis for axis in range(len(out_shape)) if axis not in axes])
    return plain.broadcast_to(x, out_shape)


@method()
def split(x: Tensor, num_or_sections: Sizes, axis: Axis = 0) -> list[Value]:
    """`[n]` gives n equal parts. A longer list holds their sizes, of which one may be -1."""
    match num_or_sections:
        case [int(count)]:
            return layers.split(x, count, axis)
    return layers.split(x, num_or_sections, axis)


def _window(
    x: Value, axes: Sequence[int], starts: ir.Shape, ends: ir.Shape, strides: Sequence[int]
) -> tuple[Sequence[ir.Extent], ...]:
    return layers.slice_window(x.shape, axes or range(len(starts)), starts, ends, strides or None)


@method("slice")
def take_slice(
    x: Tensor,
    axes: Ints,
    starts: Sizes,
    ends: Sizes,
    infer_flags: Ints = (),
    strides: Ints = (),
    decrease_axis: Ints = (),
) -> Value:
    """`x[start:end:stride]` along each of `axes`, which must take something. `decrease_axis` is then squeezed."""
    part = plain.strided_slice(x, *_window(x, axes, starts, ends, strides))
    if part.size == 0 and x.size != 0:
        raise ShapeError(f"the slice is empty: its shape would be {list(part.shape)}")
    return at_least_1d(layers.squeeze(part, decrease_axis)) if decrease_axis else part


@method()
def slice_assign(x: Tensor, assign: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints = ()) -> Value:
    """A copy of `x` in which `assign` replaces what `slice` would take."""
    window = _window(x, axes, starts, ends, strides)
    require_shape("assign", assign, plain.strided_slice(x, *window).shape)
    return plain.slice_assign(x, assign, *window)


@method()
def gather(x: Tensor, index: Integers, axis: Axis = 0) -> Value:
    """`np.take` for a vector of positions, and `np.take_along_axis` for an index of the rank of `x`."""
    return (plain.take if index.rank <= 1 else plain.take_along_axis)(x, as_index(index), axis)


@method()
def gather_nd(x: Tensor, index: Integers) -> Value:
    """The slices of `x` whose leading coordinates lie along the last axis of `index`."""
    return plain.gather_nd(x, as_index(index))


@method()
def scatter_assign(x: Tensor, updates: Tensor, index: Integers, axis: Axis = 0) -> Value:
    """A copy of `x` whose slice `index[i]` along `axis` is slice `i` of `updates`. The last duplicate wins."""
    return _scatter(x, updates, index, axis, None)


@method()
def scatter_add(x: Numbers, updates: Numbers, index: Integers, axis: Axis = 0) -> Value:
    """A copy of `x` with slice `i` of `updates` added to its slice `index[i]` along `axis`."""
    return _scatter(x, updates, index, axis, "add")


def _scatter(x: Value, updates: Value, index: Value, axis: int, reduce: str | None) -> Value:
    if index.rank == 1:
        require_shape("updates", updates, replaced(x.shape, axis, index.shape[0]))
    return plain.scatter_slices(x, as_index(index), updates, axis, reduce)


@method()
def lookup_table(table: Tensor, ids: Integers, padding_idx: int = -1) -> Value:
    """The row of `table` for each of `ids`, whose last extent is 1. `padding_idx`, unless -1, gives zeros."""
    if not ids.rank or ids.shape[-1] != 1:
        raise ShapeError("the last extent of `ids` must be 1; use expand_dims")
    return plain.embedding(table, as_index(layers.squeeze(ids, -1)), None if padding_idx == -1 else padding_idx)


@method()
def one_hot(
    indices: Integers, on_value: Tensor, off_value: Tensor, depth: Size, axis: int = -1, dtype: DType = "float32"
) -> Value:
    """Along a new `axis` of `depth`, `on_value` at each index and `off_value` elsewhere."""
    if on_value.size != 1 or off_value.size != 1:
        raise ShapeError("`on_value` and `off_value` must hold one element each")
    on, off = (plain.reshape(value, ()).astype(dtype) for value in (on_value, off_value))
    return plain.one_hot(as_index(indices), depth, axis, on, off)
