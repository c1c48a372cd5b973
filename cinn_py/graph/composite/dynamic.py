"""Operations whose result shapes, or whose checks, depend on data.

One with a data-dependent shape counts its results, makes that a dimension, and fills it.
"""

from collections.abc import Callable
from typing import NamedTuple

from cinn_py import ir, ops
from cinn_py.errors import ShapeError
from cinn_py.graph.composite.control_flow import Flow
from cinn_py.graph.composite.layers import moveaxis, stack
from cinn_py.graph.nodes import Value, apply, make_node
from cinn_py.ir.shapes import size_of, strides_of
from cinn_py.ops.requirements import required
from cinn_py.ops.searching import repeated_positions, search_sorted


class Distinct(NamedTuple):
    values: Value
    first: Value
    """The position at which each value first occurs."""
    inverse: Value
    """For each slice of the operand, its position in `values`."""
    counts: Value


def provided(flow: Flow, condition: Value, x: Value, message: str) -> Value:
    """Returns `x` with a run-time check: unless all of `condition` is true, the call raises a ShapeError."""
    return apply(required, x, flow.size_from(apply(ops.reduce_all, condition), 1), message)


def flat_nonzero(flow: Flow, x: Value) -> Value:
    """The row-major positions of the elements that are not 0."""
    mask = x.astype("bool").flatten()
    total = flow.size_from(apply(ops.reduce_sum, apply(ops.cast, mask, "int64")), x.size)
    return apply(repeated_positions, mask, total)


def nonzero(flow: Flow, x: Value) -> Value:
    """The int64 coordinates of the elements that are not 0, a row for each, in row-major order."""
    positions = flat_nonzero(flow, x)
    if not x.rank:
        return apply(ops.full, (positions.size, 0), 0, "int64")
    steps = [apply(ops.floor_divide, positions, stride) for stride in strides_of(x.shape)]
    return stack([apply(ops.remainder, count, extent) for count, extent in zip(steps, x.shape, strict=True)], 1)


def masked_select(flow: Flow, x: Value, mask: Value) -> Value:
    """A vector of the elements of `x` where `mask` is true. The two broadcast."""
    shape = apply(ops.where, mask, x, x).shape
    x, mask = (apply(ops.broadcast_to, operand, shape) for operand in (x, mask))
    return apply(ops.take, x.flatten(), flat_nonzero(flow, mask))


def repeat_each(flow: Flow, x: Value, repeats: Value, axis: int) -> Value:
    """Repeats slice `i` along `axis` `repeats[i]` times."""
    repeats = apply(ops.broadcast_to, apply(ops.cast, repeats, "int64"), [x.shape[axis]])
    fits = apply(ops.equal, repeats, apply(ops.clip, repeats, 0, 2**31))  # so that their sum cannot wrap
    repeats = provided(flow, fits, repeats, "a count of repeats is negative or beyond 2**31")
    total = flow.size_from(apply(ops.reduce_sum, repeats), x.shape[axis])
    return apply(ops.take, x, apply(repeated_positions, repeats, total), axis)


def unique(flow: Flow, x: Value, axis: int | None = None, consecutive: bool = False) -> Distinct:
    """The distinct slices along `axis`, or elements, in ascending order. With `consecutive`, one from each run."""
    x, axis = (x.flatten(), 0) if axis is None else (x, axis)
    slices = moveaxis(x, axis, 0)
    rows = apply(ops.reshape, slices, (length := x.shape[axis], size_of(slices.shape[1:])))
    places = apply(ops.arange, 0, length)
    order = places if consecutive else _lexical_order(flow, rows)
    ordered = apply(ops.take, rows, order)
    differs = apply(ops.reduce_any, apply(ops.not_equal, ordered, apply(ops.roll, ordered, 1, 0)), 1)
    is_start = apply(ops.logical_or, differs, apply(ops.equal, places, 0))
    starts = flat_nonzero(flow, is_start)
    first = apply(ops.take, order, starts)
    runs = apply(ops.cumsum, apply(ops.cast, is_start, "int64"), 0) - 1
    ends = apply(ops.pad, starts, 0, [(-1, 1)], "constant", length)
    return Distinct(apply(ops.take, x, first, axis), first, apply(ops.scatter, runs, order, runs), ends - starts)


def _lexical_order(flow: Flow, rows: Value) -> Value:
    """The lexicographic order of the rows, by a stable sort on each column from the last to the first."""
    length, columns = rows.shape
    if columns == 1:
        return apply(ops.argsort, rows.flatten())

    def by_column(left: Value, order: Value) -> tuple[Value, list[Value]]:
        keys = apply(ops.take, apply(ops.take, rows, left - 1, 1), order)
        return apply(ops.greater, left, 1), [left - 1, apply(ops.take, order, apply(ops.argsort, keys))]

    count = apply(ops.full, (), columns, "int64")
    _, order = flow.while_loop(count, [count, apply(ops.arange, 0, length)], by_column)
    assert order is not None
    return order


def multinomial(
    flow: Flow, weights: Value, count: ir.Extent, replaces: bool, fractions: Callable[[ir.Shape], Value]
) -> Value:
    """Draws `count` int64 positions on the last axis. `fractions` gives uniform float64 in [0, 1) for a shape."""
    if not weights.rank:
        raise ShapeError("the weights to draw by need an axis of categories")
    *batch, categories = weights.shape
    rows = apply(ops.cast, apply(ops.reshape, weights, [size_of(batch), categories]), "float64")
    rows = _checked(flow, rows, 1 if replaces else count)
    if replaces or count == 1:
        totals = apply(ops.cumsum, rows, 1)
        targets = fractions((rows.shape[0], count)) * apply(ops.strided_slice, totals, 1, categories - 1, 1, 1)
        drawn = apply(search_sorted, totals, targets, True)
    else:  # Each category arrives after an exponential wait at the rate of its weight; the earliest are drawn.
        _, drawn = make_node(ops.top_k, rows / -apply(ops.log, fractions(rows.shape)), count, 1).results
    return apply(ops.reshape, drawn, [*batch, count])


def _checked(flow: Flow, rows: Value, needed: ir.Extent) -> Value:
    is_valid = apply(ops.logical_and, apply(ops.greater_equal, rows, 0), apply(ops.is_finite, rows))
    positive = apply(ops.reduce_sum, apply(ops.cast, apply(ops.greater, rows, 0), "int64"), 1)
    holds = apply(ops.logical_and, apply(ops.reduce_all, is_valid, 1), apply(ops.greater_equal, positive, needed))
    message = f"weights must be finite and not negative, with {needed} or more above 0 in a row"
    return provided(flow, holds, rows, message)
