"""Embeddings and embedding bags, with their gradients."""

from typing import Any

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.torch.converters.common import (
    Operand,
    as_value,
    b,
    crop,
    fill,
    in_range,
    promoted,
    refuse_where,
)
from cinn_py.frontend.torch.converters.distances import norms_of
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import along, widen
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes


@converter("embedding")
def embedding(op: AtenCall, table: Value, ids: Value, *_gradient_settings: Any) -> Value:
    return b.take(table, in_range(op, ids, table.shape[0]))


@converter("embedding_renorm")
def embedding_renorm(_: AtenCall, table: Value, ids: Value, longest: float, p: float) -> Value:
    """The table, with those of the rows `ids` that are too long scaled down."""
    ids = ids.flatten()
    rows = widen(b.take(table, ids))
    lengths = b.expand_dims(promoted(norms_of(rows, p), table.dtype), 1)
    shortened = b.where(b.greater(lengths, longest), rows * promoted(longest / (lengths + 1e-7), table.dtype), rows)
    return b.scatter_slices(table, ids, as_value(shortened, table.dtype), 0)


@converter("embedding_dense_backward")
def embedding_backward(op: AtenCall, dy: Value, ids: Value, rows: int, padding_id: int, by_frequency: bool) -> Value:
    ids, real = ids.flatten(), dtypes.widened(op.dtype)
    dy = b.reshape(as_value(dy, real), [ids.size, dy.shape[-1]])
    if by_frequency:
        dy /= along(b.take(b.scatter(fill([rows], 0, real), ids, as_value(1, real), 0, "add"), ids), 0, 2)
    dy = b.where(along(b.equal(ids, padding_id), 0, 2), 0, dy)
    return b.scatter_slices(fill(op.shape, 0, real), ids, dy, 0, "add")


def _checked_offsets(op: AtenCall, offsets: Value) -> Value:
    is_first, before = b.equal(b.arange(0, offsets.size), 0), b.pad(offsets, [0], [(1, -1)])
    is_wrong = b.where(is_first, b.not_equal(offsets, 0), b.less(offsets, before))
    return refuse_where(op, offsets, is_wrong, "offsets must start at 0 and never fall, but one is {value}")


def _bag_of_each(ids: Value, offsets: Value) -> Value:
    starts = b.scatter(fill([ids.size + 1], 0, "int64"), offsets, as_value(1, "int64"), 0, "add")
    return b.cumsum(crop(starts, [ids.size]), 0) - 1


@converter("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(op: AtenCall, table: Value, ids: Value, offsets: Value, *settings: Any) -> list[Value]:
    """The pooled rows, the bag of each id, the size of each bag, and the id behind each maximum."""
    _, mode, _, weights, _, padding_id = settings
    (bags, width), count, real = op.shape, ids.size, dtypes.widened(op.dtype)
    ids = in_range(op, ids, table.shape[0])
    bag_of = _bag_of_each(ids, _checked_offsets(op, offsets))
    spare = b.where(b.equal(ids, padding_id), bags, bag_of)  # padding goes to one more bag, which is dropped

    def pool(start: Operand, rows: Value, combination: str) -> Value:
        everything = b.scatter_slices(fill([bags + 1, rows.shape[1]], start, rows.dtype), spare, rows, 0, combination)
        return crop(everything, [bags, rows.shape[1]])

    rows, sizes = as_value(b.take(table, ids), real), pool(0, fill([count, 1], 1, "int64"), "add")
    if mode == 2:
        result = b.where(b.equal(sizes, 0), 0, pool(-float("inf"), rows, "max"))
        is_peak = b.equal(rows, b.take(b.pad(result, [0], [(0, 1)]), spare))
        first = pool(count, b.where(is_peak, along(b.arange(0, count), 0, 2), count), "min")
        winners = b.take(b.pad(ids, [0], [(0, 1)]), first)
    else:
        total = pool(0, rows if weights is None else rows * along(as_value(weights, real), 0, 2), "add")
        result = total / b.cast(b.maximum(sizes, 1), real) if mode == 1 else total
        winners = fill([bags, width], 0, "int64")

    def resize_like(x: Value, example: Any) -> Value:
        """Pad or crop an extra result to the size that PyTorch's backward kernel reads."""
        shape = op.sizes.shape_of(example)
        flat = x.flatten()
        return x if len(shape) > 1 else b.pad(flat, [0], [(0, shape[0] - x.size)])

    return [result, *map(resize_like, (bag_of, sizes, winners), op.examples[1:])]


@converter("_embedding_bag_backward")
def embedding_bag_backward(op: AtenCall, dy: Value, ids: Value, offsets: Value, *settings: Any) -> Value:
    _, sizes, winners, rows, by_frequency, mode, _, weights, padding_id = settings
    dy, sizes = widen(dy), along(crop(sizes, dy.shape[:1]), 0, 2)
    if mode == 2:
        return b.scatter(fill(op.shape, 0, dy.dtype), winners, b.where(b.equal(sizes, 0), 0, dy), 0, "add")
    if by_frequency:
        raise UnsupportedError("`scale_grad_by_freq` is not implemented")
    shares = b.take(dy / b.cast(b.maximum(sizes, 1), dy.dtype) if mode == 1 else dy, _bag_of_each(ids, offsets))
    shares = shares if weights is None else shares * along(widen(weights), 0, 2)
    return embedding_backward(op, shares, ids, rows, padding_id, False)


@converter("_embedding_bag_per_sample_weights_backward")
def bag_weights_backward(_: AtenCall, dy: Value, table: Value, ids: Value, offsets: Value, *settings: Any) -> Value:
    products = widen(b.take(dy, _bag_of_each(ids, offsets))) * widen(b.take(table, ids))
    return b.where(b.equal(ids, settings[-1]), 0, b.reduce_sum(products, 1))
