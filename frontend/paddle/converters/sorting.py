"""Sorting, selecting by rank, and searching. Where Paddle leaves the order of ties open, the first comes first."""

import math
from collections.abc import Sequence

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import as_float, axes_of
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import at_least_1d
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import size_of, without
from cinn_py.ops import searching

_VALUES_AND_INDICES = ("Out", "Indices")


@converter("argsort", into=("sort", "argsort"), results=_VALUES_AND_INDICES)
def argsort(b: Builder, op: Call) -> tuple[Value, Value]:
    op.ignore("stable")
    x, order = at_least_1d(op.x), (op.integer("axis", default=-1), op.attribute("descending", default=False))
    return b.sort(x, *order).reshape(op.x.shape), b.argsort(x, *order).reshape(op.x.shape)


@converter("topk", "top_k", "top_k_v2", into="top_k", results=_VALUES_AND_INDICES)
def top_k(b: Builder, op: Call) -> tuple[Value, ...]:
    op.ignore("sorted")
    settings = op.size(1, "K", "k"), op.integer("axis", default=-1), op.attribute("largest", default=True)
    return tuple(x if op.x.rank else b.reshape(x, ()) for x in b.top_k(at_least_1d(op.x), *settings))


@converter("kthvalue", into="argsort", results=_VALUES_AND_INDICES)
def kth_value(b: Builder, op: Call) -> tuple[Value, ...]:
    x, axis, keepdims = at_least_1d(op.x), op.integer("axis"), op.attribute("keepdim")
    results = _order_statistic(b, x, axis, op.size("k") - 1)
    return tuple(result if keepdims and op.x.rank else b.squeeze(result, axis) for result in results)


@converter("median", into="argsort")
def median(b: Builder, op: Call) -> tuple[Value, Value | None]:
    x, (rows, shape) = op.x, _rows_to_reduce(b, op)
    count = rows.shape[-1]
    value, index = _order_statistic(b, rows, -1, (count - 1) // 2)
    if averages := op.choice("mode", among={"avg": True, "min": False}):
        value = (as_float(value) + as_float(_order_statistic(b, rows, -1, count // 2)[0])) / 2
    if x.dtype in dtypes.FLOATS:
        has_nan = b.reduce_any(b.is_nan(rows), -1, keepdims=True)
        value, index = b.where(has_nan, math.nan, value), b.where(has_nan, b.argmax(rows, -1, keepdims=True), index)
    return value.reshape(shape), None if averages else index.reshape(shape)


@converter("nanmedian", into="sort")
def median_of_numbers(b: Builder, op: Call) -> Value:
    rows, shape = _rows_to_reduce(b, op)
    ordered, count = b.sort(rows, -1), b.reduce_sum(b.cast(b.logical_not(b.is_nan(rows)), "int64"), -1, keepdims=True)
    value = b.take_along_axis(ordered, b.floor_divide(count - 1, 2), -1)  # NaN is sorted last.
    if op.choice("mode", among={"avg": True, "min": False}, default="avg"):
        value = (value + b.take_along_axis(ordered, b.floor_divide(count, 2), -1)) / 2
    return value.reshape(shape)


def _rows_to_reduce(b: Builder, op: Call) -> tuple[Value, Sequence[ir.Extent]]:
    """The operand with the axes to reduce as its last one, and the shape of the result."""
    x, axes = op.x, axes_of(op.x, op.integers("axis") or range(op.x.rank))
    kept = without(x.shape, *axes)
    shape = [1 if axis in axes else n for axis, n in enumerate(x.shape)] if op.attribute("keepdim") else kept
    count = size_of(x.shape[axis] for axis in axes)
    return b.moveaxis(x, axes, range(-len(axes), 0)).reshape([*kept, count]), shape


def _order_statistic(b: Builder, x: Value, axis: int, rank: ir.Extent) -> tuple[Value, Value]:
    """The element that sorting puts at `rank` on `axis`, and its position in `x`."""
    index = b.strided_slice(b.argsort(x, axis), axis, rank, 1, 1)
    return b.take_along_axis(x, index, axis), index


@converter("searchsorted")
def search_sorted(b: Builder, op: Call) -> Value:
    ordered, values = op.tensor(0, "SortedSequence"), op.tensor(1, "Values")
    if ordered.dtype != values.dtype:
        ordered, values = b.cast(ordered, "float64"), b.cast(values, "float64")
    rows, count = size_of(ordered.shape[:-1]), values.size if ordered.rank == 1 else values.shape[-1]
    matrices = ordered.reshape([rows, ordered.shape[-1]]), values.reshape([rows, count])
    found = apply(searching.search_sorted, *matrices, op.attribute("right")).reshape(values.shape)
    return found.astype("int32" if op.attribute("out_int32") else "int64")
