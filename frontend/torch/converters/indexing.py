"""Gathers and scatters. A negative index wraps once, even where PyTorch would refuse it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.torch.converters.common import (
    Operand,
    along,
    as_value,
    b,
    cropped,
    filled,
    promoted,
    widened,
    with_an_axis,
)
from cinn_py.frontend.torch.converters.distances import norms_of
from cinn_py.frontend.torch.registry import Call, converter
from cinn_py.frontend.torch.tensors import inverse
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
def index_select(op: Call, x: Value, axis: int, index: Value) -> Value:
    rank = op.examples[0].dim()
    return b.take(x, index, axis % rank) if rank else b.take(b.expand_dims(x, 0), index)


@converter("gather")
def gather(op: Call, x: Value, axis: int, index: Value, _sparse_grad: bool) -> Value:
    if index.size == 0:
        return filled(op.shape, 0, op.dtype)
    x, index = with_an_axis(x), with_an_axis(index)
    return b.take_along_axis(cropped(x, replaced(index.shape, axis % x.rank, x.shape[axis])), index, axis)


@converter("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(_: Call, x: Value, axis: int, index: Value, updates: Operand, reduce: str | None = None) -> Value:
    if index.size == 0:
        return x
    combination = reduce and _combination(_COMBINATIONS[reduce], x.dtype)
    return b.scatter(with_an_axis(x), with_an_axis(index), as_value(updates, x.dtype), axis, combination)


@converter("scatter_add")
def scatter_add(op: Call, x: Value, axis: int, index: Value, updates: Value) -> Value:
    return scatter(op, x, axis, index, updates, "sum")


@converter("scatter_reduce.two")
def scatter_reduce(op: Call, x: Value, axis: int, index: Value, updates: Value, reduce: str, with_self: bool) -> Value:
    if not with_self:
        least, greatest = dtypes.limits(x.dtype)
        x = scatter(op, x, axis, index, {"prod": 1, "amax": least, "amin": greatest}.get(reduce, 0))
    combined = scatter(op, x, axis, index, updates, reduce)
    if reduce != "mean":
        return combined
    counts = scatter(op, filled(x.shape, int(with_self), "int64"), axis, index, 1, "sum")
    return (b.divide if x.dtype in dtypes.FLOATS else b.floor_divide)(combined, b.cast(b.maximum(counts, 1), x.dtype))


@converter("nonzero")
def nonzero(op: Call, x: Value) -> Value:
    return op.sizes.builder.nonzero(x)


@converter("masked_select")
def masked_select(op: Call, x: Value, mask: Value) -> Value:
    return op.sizes.builder.masked_select(x, mask)


@converter("repeat_interleave.Tensor")
def repeat_positions(op: Call, counts: Value, _total: Any) -> Value:
    return op.sizes.builder.repeat_each(b.arange(0, counts.size), counts, 0)


def _without_masks(op: Call, indices: Sequence[Value | None]) -> Iterator[Value | None]:
    """A mask stands for the coordinates of its true elements, on as many axes as it has."""
    for index in indices:
        if index is not None and index.dtype in (dtypes.BOOL, "uint8"):
            yield from b.unstack(nonzero(op, index), 1)
        else:
            yield index


class _Subscript:
    """`x[indices]`, where None stands for a whole axis, as `gather_nd` and `scatter_nd` want it."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        batch = broadcast_shapes(*(index.shape for index in given.values()))
        self.coordinates = b.stack([filled(batch, index, "int64") for index in given.values()], -1)
        self.order = [*given, *(axis for axis in range(x.rank) if axis not in given)]
        """The axes of `x`, with those that are indexed first."""
        start = min(given) if max(given) - min(given) < len(given) else 0  # neighbours keep their place, as in NumPy
        self.rank = len(batch) + x.rank - len(given)
        self.leading, self.placed = range(len(batch)), range(start, start + len(batch))


@converter("index.Tensor", "_unsafe_index.Tensor", takes_complex=True)
def index(op: Call, x: Value, indices: Sequence[Value | None]) -> Value:
    indices = list(_without_masks(op, indices))
    if len(axes := [axis for axis, index in enumerate(indices) if index is not None]) == 1:
        return b.take(x, indices[axes[0]], axes[0])
    at = _Subscript(x, indices)
    return b.moveaxis(b.gather_nd(b.transpose(x, at.order), at.coordinates), at.leading, at.placed)


@converter("index_put", "_unsafe_index_put")
def index_put(op: Call, x: Value, indices: Sequence[Value | None], values: Value, accumulates: bool) -> Value:
    values, combination = as_value(values, op.dtype), _combination("add", op.dtype) if accumulates else None
    *whole, mask = indices
    if mask is not None and mask.dtype == dtypes.BOOL and not any(whole) and values.size == 1:
        mask = b.reshape(mask, [*mask.shape, *[1] * (x.rank - len(whole) - mask.rank)])
        value = b.reshape(values, ())  # one value needs no count of the places that it goes to
        return b.where(
            mask, as_value(promoted(x, x.dtype) + promoted(value, x.dtype), x.dtype) if accumulates else value, x
        )
    at = _Subscript(x, list(_without_masks(op, indices)))
    values = b.moveaxis(b.reshape(values, ((1,) * at.rank + values.shape)[values.rank :]), at.placed, at.leading)
    return b.transpose(b.scatter_nd(b.transpose(x, at.order), at.coordinates, values, combination), inverse(at.order))


@converter("masked_scatter")
def masked_scatter(op: Call, x: Value, mask: Value, source: Value) -> Value:
    mask = b.broadcast_to(mask, op.shape)
    chosen = b.reshape(b.cast(mask, "int64"), [mask.size])
    # Counting from 1 gives the other elements a place to read, even in an empty source.
    padded = b.pad(b.reshape(source, [source.size]), [0], [(1, 0)])
    return b.where(mask, b.take(padded, b.reshape(b.cumsum(chosen, 0), op.shape)), x)


@converter("masked_scatter_backward")
def masked_scatter_backward(op: Call, dy: Value, mask: Value, _shape: Any) -> Value:
    """The elements that were not chosen go to a spare first place, which is dropped."""
    chosen, count = b.reshape(filled(dy.shape, mask, "int64"), [dy.size]), size_of(op.shape)
    spread = b.scatter(filled([count + 1], 0, dy.dtype), b.cumsum(chosen, 0) * chosen, b.reshape(dy, [dy.size]), 0)
    return b.strided_slice(spread, 0, 1, count, 1)


@converter("embedding")
def embedding(_: Call, table: Value, ids: Value, *_gradient_settings: Any) -> Value:
    return b.take(table, ids)


@converter("embedding_renorm")
def embedding_renorm(_: Call, table: Value, ids: Value, longest: float, p: float) -> Value:
    """The table, with those of the rows `ids` that are too long scaled down."""
    ids = b.reshape(ids, [ids.size])
    rows = widened(b.take(table, ids))
    lengths = b.expand_dims(norms_of(rows, p), 1)
    shortened = b.where(b.greater(lengths, longest), rows * (longest / (lengths + 1e-7)), rows)
    return b.scatter_slices(table, ids, as_value(shortened, table.dtype), 0)


@converter("embedding_dense_backward")
def embedding_backward(op: Call, dy: Value, ids: Value, rows: int, padding_id: int, by_frequency: bool) -> Value:
    ids, real = b.reshape(ids, [ids.size]), dtypes.widened(op.dtype)
    dy = b.reshape(as_value(dy, real), [ids.size, dy.shape[-1]])
    if by_frequency:
        dy /= along(b.take(b.scatter(filled([rows], 0, real), ids, as_value(1, real), 0, "add"), ids), 0, 2)
    dy = b.where(along(b.equal(ids, padding_id), 0, 2), 0, dy)
    return b.scatter_slices(filled(op.shape, 0, real), ids, dy, 0, "add")


def _bag_of_each(ids: Value, offsets: Value) -> Value:
    starts = b.scatter(filled([ids.size + 1], 0, "int64"), offsets, as_value(1, "int64"), 0, "add")
    return b.cumsum(cropped(starts, [ids.size]), 0) - 1


@converter("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(op: Call, table: Value, ids: Value, offsets: Value, *settings: Any) -> list[Value]:
    """The pooled rows, the bag of each id, the size of each bag, and the id behind each maximum."""
    _, mode, _, weights, _, padding_id = settings
    (bags, width), count, real = op.shape, ids.size, dtypes.widened(op.dtype)
    bag_of = _bag_of_each(ids, offsets)
    spare = b.where(b.equal(ids, padding_id), bags, bag_of)  # padding goes to one more bag, which is dropped

    def pooled(start: Operand, rows: Value, combination: str) -> Value:
        everything = b.scatter_slices(filled([bags + 1, rows.shape[1]], start, rows.dtype), spare, rows, 0, combination)
        return cropped(everything, [bags, rows.shape[1]])

    rows, sizes = as_value(b.take(table, ids), real), pooled(0, filled([count, 1], 1, "int64"), "add")
    if mode == 2:
        result = b.where(b.equal(sizes, 0), 0, pooled(-float("inf"), rows, "max"))
        is_peak = b.equal(rows, b.take(b.pad(result, [0], [(0, 1)]), spare))
        first = pooled(count, b.where(is_peak, along(b.arange(0, count), 0, 2), count), "min")
        winners = b.take(b.pad(ids, [0], [(0, 1)]), first)
    else:
        total = pooled(0, rows if weights is None else rows * along(as_value(weights, real), 0, 2), "add")
        result = total / b.cast(b.maximum(sizes, 1), real) if mode == 1 else total
        winners = filled([bags, width], 0, "int64")

    def fitted(x: Value, example: Any) -> Value:
        """PyTorch sizes these three by what its backward kernel will read."""
        shape = op.sizes.shape_of(example)
        flat = b.reshape(x, [x.size])
        return x if len(shape) > 1 else b.pad(flat, [0], [(0, shape[0] - x.size)])

    return [result, *map(fitted, (bag_of, sizes, winners), op.examples[1:])]


@converter("_embedding_bag_backward")
def embedding_bag_backward(op: Call, dy: Value, ids: Value, offsets: Value, *settings: Any) -> Value:
    _, sizes, winners, rows, by_frequency, mode, _, weights, padding_id = settings
    dy, sizes = widened(dy), along(cropped(sizes, dy.shape[:1]), 0, 2)
    if mode == 2:
        return b.scatter(filled(op.shape, 0, dy.dtype), winners, b.where(b.equal(sizes, 0), 0, dy), 0, "add")
    if by_frequency:
        raise UnsupportedError("`scale_grad_by_freq` is not implemented")
    shares = b.take(dy / b.cast(b.maximum(sizes, 1), dy.dtype) if mode == 1 else dy, _bag_of_each(ids, offsets))
    shares = shares if weights is None else shares * along(widened(weights), 0, 2)
    return embedding_backward(op, shares, ids, rows, padding_id, False)


@converter("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(_: Call, dy: Value, table: Value, ids: Value, offsets: Value, *settings: Any) -> Value:
    products = widened(b.take(dy, _bag_of_each(ids, offsets))) * widened(b.take(table, ids))
    return b.where(b.equal(ids, settings[-1]), 0, b.reduce_sum(products, 1))
