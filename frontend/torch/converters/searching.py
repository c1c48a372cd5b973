"""Binary search and histograms."""

import math
from typing import Any

import torch

from cinn_py.errors import ArgumentError
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, fill, in_range, refuse_where, require_fixed
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.frontend.torch.tensors import dtype_name, example_of
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import size_of
from cinn_py.ops.searching import search_sorted


@converter("searchsorted.Tensor", "searchsorted.Scalar")
def search(op: AtenCall, ordered: Value, values: Operand, _int32: bool, right: bool, side: Any, sorter: Any) -> Value:
    if side not in (None, "right") and (side != "left" or right):
        raise ArgumentError(f"searchsorted: side is {side!r} and right is {right}; give side='left' or side='right'")
    dtype = dtype_name(torch.result_type(*map(example_of, op.node.args[:2])))
    if sorter is not None:
        ordered = b.take_along_axis(ordered, in_range(op, sorter, ordered.shape[-1]), -1)
    ordered, values = as_value(ordered, dtype), as_value(values, dtype)
    rows, count = size_of(ordered.shape[:-1]), values.size if ordered.rank == 1 else values.shape[-1]
    matrices = ordered.reshape([rows, ordered.shape[-1]]), values.reshape([rows, count])
    return apply(search_sorted, *matrices, right or side == "right")


@converter("histc.default")
def histogram(op: AtenCall, x: Value, bins: int, least: Any, greatest: Any) -> Value:
    """Equal bounds mean the range of the data. NaNs and values outside the bounds go to a spare bin."""
    x = x.flatten() if x.dtype in dtypes.FLOATS else as_value(x, "float64").flatten()
    bounds = [require_fixed(bound, "the range") for bound in (least, greatest)]
    if not all(map(math.isfinite, bounds)) or least > greatest:
        raise ArgumentError(f"histc: the range {bounds} must be finite, and in order")
    low, high = (as_value(bound, x.dtype) for bound in bounds)
    if least == greatest and x.size != 0:
        low, high = b.reduce_min(x), b.reduce_max(x)
        is_finite = b.logical_and(b.is_finite(low), b.is_finite(high))
        low = refuse_where(op, low, b.logical_not(is_finite), "the range of the values is not finite")
        epsilon = torch.finfo(getattr(torch, x.dtype)).eps
        to_next_float = b.abs(low) * (epsilon / 2 * (1 + epsilon))  # adding 1 leaves a large number as it is
        margin = b.where(b.equal(low, high), b.maximum(to_next_float, 1), 0)
        low, high = low - margin, high + margin
    place = b.clip(b.cast((x - low) * bins / (high - low), "int64"), 0, as_value(bins - 1, "int64"))
    place = b.where(b.logical_and(b.greater_equal(x, low), b.less_equal(x, high)), place, as_value(bins, "int64"))
    return b.strided_slice(b.scatter(fill([bins + 1], 0, "int64"), place, 1, 0, "add"), 0, 0, bins, 1)
