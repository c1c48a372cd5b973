"""The internal ops that sort each row and keep its first elements, for a given vector width."""

from collections.abc import Callable, Sequence
from functools import partial

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Tensor, dtypes
from cinn_py.ir.shapes import as_extent, ceil_div, inserted, replaced, without
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, DType, Size
from cinn_py.ops.reducing import position_dtype
from cinn_py.ops.sorting.keys import Item, Order, pick
from cinn_py.ops.sorting.merging import merge_sort
from cinn_py.ops.sorting.networks import Read, Write
from cinn_py.ops.sorting.short_rows import sort_short_row
from cinn_py.ops.sorting.shortcuts import Row, sort_row

_SMALLEST_GROUP = 8
_LONGEST_SHORT_ROW, _LONGEST_SHORT_COLUMN = 12, 32
"""Rows have to be shuffled into the lanes and out again, whereas columns lie side by side already."""


@op(internal=True)
def sorted_values(x: Tensor, axis: Axis, descending: bool, count: Size, vector_bytes: int) -> Tensor:
    """The first `count` elements of `sort`."""
    order = Order(x.dtype, descending, x.shape[axis])
    result = ir.buffer(replaced(x.shape, axis, count), x.dtype, "sorted")
    with ir.stage(without(x.shape, axis), name="sort") as row:

        def key(i: Expr) -> Expr:
            return order.key(x[inserted(row, axis, i)])

        def fill(rank: Expr, key: Expr) -> None:
            result[inserted(row, axis, rank)] = order.element(key)

        def merge() -> None:
            sorter = _sorter(order.length, (order.key_dtype,), axis == x.rank - 1, vector_bytes)
            sorter(lambda i: (key(i),), count, lambda rank, item: fill(rank, *item))

        sort_row(Row(order.length, count, key, order.key_span, lambda rank, i: fill(rank, key(i)), fill), merge)
    return result


@op(internal=True)
def sorted_positions(x: Tensor, axis: Axis, descending: bool, count: Size, dtype: DType, vector_bytes: int) -> Tensor:
    """The first `count` elements of `argsort`.

    For a small `count`, the row is cut into groups: only the `count` groups with the best maxima need sorting.
    """
    length, rows = x.shape[axis], without(x.shape, axis)
    order = Order(x.dtype, descending, length)
    position_dtype(length, dtype)
    size = group_size(length, count)

    def key(row: Sequence[Expr], i: Expr) -> Expr:
        return order.key(x[inserted(row, axis, i)])

    def first(among: Extent, item: Callable[[Sequence[Expr], Expr], Item], wanted: Extent, dtype: str) -> Tensor:
        result = ir.buffer(replaced(x.shape, axis, wanted), dtype, "positions")
        with ir.stage(rows, name="argsort") as row:

            def place(rank: Expr, position: Expr) -> None:
                result[inserted(row, axis, rank)] = position.astype(dtype)

            def write(rank: Expr, ranked: Item) -> None:
                place(rank, order.position(ranked))

            sorter = _sorter(among, order.ranked_dtypes, axis == x.rank - 1, vector_bytes)
            merge = partial(sorter, partial(item, row), wanted, write)
            if size is None:
                sort_row(Row(length, count, lambda i: order.tied(key(row, i)), order.key_span, place), merge)
            else:
                merge()
        return result

    if size is None:
        return first(length, lambda row, i: order.ranked(key(row, i), i), count, dtype)

    groups, r = ceil_div(length, size), ir.reduce_axis(size)

    def peak(*at: Expr) -> Expr:
        i = at[axis] * size + r
        return ir.min(key(without(at, axis), i), r, where=i < length)

    peaks = ir.compute(replaced(x.shape, axis, groups), peak, "peaks")
    kept = as_extent(ir.minimum(count, groups))
    best = first(groups, lambda row, group: order.ranked(peaks[inserted(row, axis, group)], group), kept, "int64")

    def candidate(row: Sequence[Expr], i: Expr) -> Item:
        group = ir.clamp(best[inserted(row, axis, i // size)].astype(ir.INDEX), 0, groups - 1)  # proves the bounds
        position = group * size + i % size
        padding = tuple([ir.const(dtypes.limits(word)[1], word) for word in order.ranked_dtypes])
        return pick(position < length, order.ranked(key(row, position), position), padding)

    return first(kept * size, candidate, count, dtype)


def _sorter(
    length: Extent, words: tuple[str, ...], is_last_axis: bool, vector_bytes: int
) -> Callable[[Read, Extent, Write], None]:
    if isinstance(length, int) and length <= (_LONGEST_SHORT_ROW if is_last_axis else _LONGEST_SHORT_COLUMN):
        return partial(sort_short_row, length)
    return partial(merge_sort, length, words, vector_bytes=vector_bytes)


def group_size(length: Extent, count: Extent) -> int | None:
    """The top-k group size that balances the two sorts, of groups and of candidates, or None if too small to pay."""
    size = 1 << ((ir.estimate(length) // max(ir.estimate(count), 1)).bit_length() // 2)
    return size if size >= _SMALLEST_GROUP else None
