"""Selecting and counting values, and the special functions of statistics."""

import math

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import as_float, largest_or
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import broadcast_together
from cinn_py.graph.composite.dynamic import Distinct
from cinn_py.graph.composite.layers import at_least_1d
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import inserted, size_of
from cinn_py.ops.parameters import normal_axis
from cinn_py.ops.searching import search_sorted


@converter("nonzero", "where_index")
def nonzero(b: Builder, op: Call) -> Value:
    return b.nonzero(op.tensor(0, "Condition"))


@converter("masked_select")
def masked_select(b: Builder, op: Call) -> Value:
    return b.masked_select(*broadcast_together(op.x, op.tensor(1, "Mask")))


@converter("unique", results=("Out", "Indices", "Index", "Counts"))
def unique(b: Builder, op: Call) -> tuple[Value, ...]:
    if not op.attribute("is_sorted", default=not op.is_legacy):
        raise UnsupportedError("is_sorted=False is not implemented")
    return tuple(_distinct(b, op, consecutive=False))


@converter("unique_consecutive", results=("Out", "Index", "Counts"))
def unique_consecutive(b: Builder, op: Call) -> tuple[Value, ...]:
    values, _, inverse, counts = _distinct(b, op, consecutive=True)
    return values, inverse, counts


def _distinct(b: Builder, op: Call, consecutive: bool) -> Distinct:
    op.ignore("return_index", "return_inverse", "return_counts")
    values, *numbers = b.unique(op.x, next(iter(op.integers("axis", default=())), None), consecutive)
    return Distinct(values, *(x.astype(op.dtype("dtype", default="int64")) for x in numbers))


@converter("bincount", into="scatter")
def bincount(b: Builder, op: Call) -> Value:
    x, weights = op.x.astype("int64"), op.optional(1, "Weights")
    x = b.provided(b.greater_equal(x, 0), x, "it cannot count negative numbers")
    length = b.size_from(b.maximum(largest_or(b, x, -1) + 1, op.size(2, "minlength", default=0)))
    dtype = "int64" if weights is None else "float32" if weights.dtype == "float32" else "float64"
    added = 1 if weights is None else weights.astype(dtype).reshape(x.shape)
    return b.scatter(b.full([length], 0, dtype), x, added, 0, "add")


@converter("erfinv", into="erfinv")
def erfinv(b: Builder, op: Call) -> Value:
    """Paddle gives an infinity beyond -1 and 1 too."""
    return b.erfinv(b.clip(as_float(op.x), -1, 1))


@converter("digamma", into="digamma")
def digamma(b: Builder, op: Call) -> Value:
    """Paddle 2 gives NaN at 0 too."""
    x = as_float(op.x)
    return b.where(b.equal(x, 0), math.nan, b.digamma(x)) if op.is_legacy else b.digamma(x)


@converter("mode", into="argsort", results=("Out", "Indices"))
def most_frequent(b: Builder, op: Call) -> tuple[Value, ...]:
    """The least of the most frequent values, and its last position."""
    x = at_least_1d(op.x)
    axis = normal_axis(op.integer("axis", default=-1), x.rank)
    *kept, length = (moved := b.moveaxis(x, axis, -1)).shape
    rows = moved.reshape([size_of(kept), length])
    order = b.argsort(rows, 1)
    ordered = b.take_along_axis(rows, order, 1)
    runs = b.cumsum(b.cast(b.not_equal(ordered, b.roll(ordered, 1, 1)), "int64"), 1)
    last = b.argmax(b.arange(0, length) - apply(search_sorted, runs, runs, False), 1, keepdims=True)
    shape = inserted(kept, axis, 1) if op.attribute("keepdim", default=False) and op.x.rank else kept
    return tuple(b.take_along_axis(each, last, 1).reshape(shape) for each in (ordered, order))


@converter("histogram", into="scatter")
def histogram(b: Builder, op: Call) -> Value:
    """Equal bounds mean the range of the data. Values outside the bounds go to a spare bin."""
    x, weights, bins = op.x.flatten(), op.optional(1, "Weight"), op.integer("bins")
    low, high = _bounds(b, op, x)
    scaled, span = (x - low, high - low) if x.dtype in dtypes.FLOATS else (b.cast(y - low, "int64") for y in (x, high))
    place = b.minimum(b.cast(scaled * bins / span, "int64"), bins - 1)
    place = b.where(b.logical_and(b.greater_equal(x, low), b.less_equal(x, high)), place, bins)
    added = 1 if weights is None else weights.reshape(x.shape).astype("float32")
    counts = b.scatter(b.full([bins + 1], 0, "int64" if weights is None else "float32"), place, added, 0, "add")
    counts = b.strided_slice(counts, 0, 0, bins, 1)
    if not op.attribute("density", default=False):
        return counts
    counts = counts.astype("float32")
    return counts * (bins / span.astype("float32") / b.reduce_sum(counts))


def _bounds(b: Builder, op: Call, x: Value) -> tuple[Value, Value]:
    given = [(float if x.dtype in dtypes.FLOATS else int)(op.attribute(name, default=0)) for name in ("min", "max")]
    if given[0] > given[1]:
        raise ArgumentError(f"histogram in {op.layer} has a `min` of {given[0]}, above its `max` of {given[1]}")
    if given[0] < given[1]:
        return b.full((), given[0], x.dtype), b.full((), given[1], x.dtype)
    least, greatest = dtypes.limits(x.dtype)
    low = b.reduce_min(b.pad(x, 0, [(0, 1)], "constant", greatest))
    high = b.reduce_max(b.pad(x, 0, [(0, 1)], "constant", least))
    is_empty = b.greater(low, high)
    low, high = b.where(is_empty, 0, low), b.where(is_empty, 0, high)
    if x.dtype in dtypes.FLOATS:
        low = b.provided(b.is_finite(high - low), low, "the range of the values must be finite")
    margin = b.cast(b.equal(low, high), x.dtype)
    return low - margin, high + margin
