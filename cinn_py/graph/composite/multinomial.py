"""Sampling from a categorical distribution."""

from collections.abc import Callable

from cinn_py import ir, ops
from cinn_py.errors import ShapeError
from cinn_py.graph.composite.control_flow import Flow
from cinn_py.graph.composite.dynamic import provided
from cinn_py.graph.nodes import Value, apply, make_node
from cinn_py.ir.shapes import size_of
from cinn_py.ops.searching import search_sorted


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
    return provided(
        flow, holds, rows, f"weights must be finite and not negative, with {needed} or more above 0 in a row"
    )
