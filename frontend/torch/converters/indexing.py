"""Gathers and scatters. Only subscripts count a negative index from the end."""

from collections.abc import Iterator, Sequence
from typing import Any

from cinn_py.frontend.torch.converters.common import Operand, as_value, b, crop, fill, in_range, promoted
from cinn_py.frontend.torch.layouts import inverse
from cinn_py.frontend.torch.preconditions import require_fit
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import along, at_least_1d, widen
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import replaced, size_of
from cinn_py.ops.broadcasting import broadcast_shapes

_COMBINATIONS = {"sum": "add", "mean": "add", "add": "add", "prod": "mul", "multiply": "mul"}
_COMBINATIONS |= {"amax": "max", "amin": "min"}


def _combination(name: str, dtype: str) -> str:
    """Bools add by `or`, and multiply by `and`."""
    return {"add": "max", "mul": "min"}.get(name, name) if dtype == dtypes.BOOL else name


@converter("index_select", takes_complex=True)
def index_select(op: AtenCall, x: Value, axis: int, index: Value) -> Value:
    rank = op.examples[0].dim()
    x, axis = (x, axis % rank) if rank else (b.expand_dims(x, 0), 0)
    return b.take(x, in_range(op, index, x.shape[axis]), axis)


@converter("gather")
def gather(op: AtenCall, x: Value, axis: int, index: Value, _sparse_grad: bool) -> Value:
    if index.size == 0:
        return fill(op.shape, 0, op.dtype)
    x = at_least_1d(x)
    index = in_range(op, at_least_1d(index), x.shape[axis])
    return b.take_along_axis(crop(x, replaced(index.shape, axis % x.rank, x.shape[axis])), index, axis)


@converter("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(op: AtenCall, x: Value, axis: int, index: Value, updates: Operand, reduce: str | None = None) -> Value:
    """Updates of a half type are combined in float32."""
    if index.size == 0:
        return x
    updates = as_value(require_fit(op.name, updates, x.dtype), x.dtype)
    if reduce:
        x, updates, reduce = widen(x), widen(updates), _combination(_COMBINATIONS[reduce], x.dtype)
    x = at_least_1d(x)
    return b.scatter(x, in_range(op, at_least_1d(index), x.shape[axis]), updates, axis, reduce)


@converter("scatter_add")
def scatter_add(op: AtenCall, x: Value, axis: int, index: Value, updates: Value) -> Value:
    return scatter(op, x, axis, index, updates, "sum")


@converter("scatter_reduce.two")
def scatter_reduce(
    op: AtenCall, x: Value, axis: int, index: Value, updates: Value, reduce: str, with_self: bool
) -> Value:
    if not with_self:
        least, greatest = dtypes.limits(x.dtype)
        x = scatter(op, x, axis, index, {"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0))
    combined = scatter(op, x, axis, index, updates, reduce)
    if reduce != "mean":
        return combined
    counts = scatter(op, fill(x.shape, int(with_self), "int64"), axis, index, 1, "sum")
    divide = b.divide if x.dtype in dtypes.FLOATS else b.floor_divide
    return divide(as_value(combined, x.dtype), b.cast(b.maximum(counts, 1), x.dtype))


@converter("nonzero")
def nonzero(op: AtenCall, x: Value) -> Value:
    return op.sizes.builder.nonzero(x)


@converter("masked_select")
def masked_select(op: AtenCall, x: Value, mask: Value) -> Value:
    return op.sizes.builder.masked_select(x, mask)


@converter("repeat_interleave.Tensor")
def repeat_positions(op: AtenCall, counts: Value, _total: Any) -> Value:
    return op.sizes.builder.repeat_each(b.arange(0, counts.size), counts, 0)


def _without_masks(op: AtenCall, indices: Sequence[Value | None]) -> Iterator[Value | None]:
    """A mask stands for the coordinates of its true elements, on as many axes as it has."""
    for index in indices:
        if index is not None and index.dtype in (dtypes.BOOL, "uint8"):
            yield from b.unstack(nonzero(op, index), 1)
        else:
            yield index


class _Subscript:
    """The coordinates and axis order of `x[indices]` for `gather_nd` and `scatter_nd`. None means a whole axis."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        batch = broadcast_shapes(*(index.shape for index in given.values()))
        self.coordinates = b.stack([fill(batch, index, "int64") for index in given.values()], -1)
        self.order = [*given, *(axis for axis in range(x.rank) if axis not in given)]
        """The axes of `x`, with those that are indexed first."""
        start = min(given) if max(given) - min(given) < len(given) else 0  # neighbours keep their place, as in NumPy
        self.batch_rank, self.rank = len(batch), len(batch) + x.rank - len(given)
        self.leading, self.placed = range(len(batch)), range(start, start + len(batch))


@converter("index.Tensor", "_unsafe_index.Tensor", takes_complex=True)
def index(op: AtenCall, x: Value, indices: Sequence[Value | None]) -> Value:
    indices = list(_without_masks(op, indices))
    if len(axes := [axis for axis, index in enumerate(indices) if index is not None]) == 1:
        return b.take(x, indices[axes[0]], axes[0])
    at = _Subscript(x, indices)
    return b.moveaxis(b.gather_nd(b.transpose(x, at.order), at.coordinates), at.leading, at.placed)


@converter("index_put", "_unsafe_index_put")
def index_put(op: AtenCall, x: Value, indices: Sequence[Value | None], values: Value, accumulates: bool) -> Value:
    values, combination = as_value(values, op.dtype), _combination("add", op.dtype) if accumulates else None
    *whole, mask = indices
    if mask is not None and mask.dtype == dtypes.BOOL and not any(whole) and values.size == 1:
        mask = b.reshape(mask, [*mask.shape, *[1] * (x.rank - len(whole) - mask.rank)])
        value = b.reshape(values, ())  # one value needs no count of the places that it goes to
        return b.where(
            mask, as_value(promoted(x, x.dtype) + promoted(value, x.dtype), x.dtype) if accumulates else value, x
        )
    indices = list(_without_masks(op, indices))
    at = _Subscript(x, indices)
    values = b.reshape(values, ((1,) * at.rank + values.shape)[values.rank :])
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if len(given) == 1 and at.batch_rank <= 1 and (axis := max(given)) > 0:
        values = values if at.batch_rank else b.expand_dims(values, axis)
        return b.scatter_slices(x, as_value(given[axis], "int64").flatten(), values, axis, combination)
    values = b.moveaxis(values, at.placed, at.leading)
    skipped = [axis for axis in range(max(given)) if axis not in given]
    if skipped and max(given) < x.rank - 1:  # coordinates for the whole axes too, where each then moves a row or more
        rank = at.batch_rank + len(skipped)
        coordinates = {axis: i.reshape([*i.shape, *[1] * len(skipped)]) for axis, i in given.items()}
        coordinates |= {
            axis: along(b.arange(0, x.shape[axis]), at.batch_rank + i, rank) for i, axis in enumerate(skipped)
        }
        leading = _Subscript(x, [coordinates[axis] for axis in sorted(coordinates)])
        return b.scatter_nd(x, leading.coordinates, values, combination)
    return b.transpose(b.scatter_nd(b.transpose(x, at.order), at.coordinates, values, combination), inverse(at.order))


@converter("masked_scatter")
def masked_scatter(op: AtenCall, x: Value, mask: Value, source: Value) -> Value:
    mask = b.broadcast_to(mask, op.shape)
    chosen = b.reshape(b.cast(mask, "int64"), [mask.size])
    # Counting from 1 gives the other elements a place to read, even in an empty source.
    padded = b.pad(source.flatten(), [0], [(1, 0)])
    return b.where(mask, b.take(padded, b.reshape(b.cumsum(chosen, 0), op.shape)), x)


@converter("masked_scatter_backward")
def masked_scatter_backward(op: AtenCall, dy: Value, mask: Value, _shape: Any) -> Value:
    """The elements that were not chosen go to a spare first place, which is dropped."""
    chosen, count = b.reshape(fill(dy.shape, mask, "int64"), [dy.size]), size_of(op.shape)
    spread = b.scatter(fill([count + 1], 0, dy.dtype), b.cumsum(chosen, 0) * chosen, dy.flatten(), 0)
    return b.strided_slice(spread, 0, 1, count, 1)
