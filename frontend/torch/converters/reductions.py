"""Reductions, scans and sorts. The importer's reshape settles whether reduced axes are kept."""

from collections.abc import Sequence
from typing import Any

from cinn_py import ir
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, promoted
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import at_least_1d, widen
from cinn_py.graph.nodes import Value, make_node
from cinn_py.ir.shapes import size_of
from cinn_py.ops.parameters import as_list
from cinn_py.ops.scans import running_extreme

Axes = int | Sequence[int] | None


def _axes(axes: Axes) -> list[int] | None:
    """The axes as our reductions take them. PyTorch's empty list means all axes."""
    return None if axes is None else as_list(axes) or None


@converter("sum", "mean", "prod")
def total(op: AtenCall, x: Value, *settings: Any) -> Value:
    axes, keeps = settings[:2] if len(settings) > 1 else (None, False)
    return getattr(b, f"reduce_{op.name}")(promoted(at_least_1d(x), op.dtype), _axes(axes), keeps)


@converter("amax", "amin", "max.default", "min.default")
def extreme(op: AtenCall, x: Value, axes: Axes = None, keeps: bool = False) -> Value:
    return getattr(b, f"reduce_{op.name[-3:]}")(at_least_1d(x), _axes(axes), keeps)


@converter("any")
def any_of(_: AtenCall, x: Value, axes: Axes = None, keeps: bool = False) -> Value:
    """Unlike in other reductions, an empty list means no axis."""
    return b.reduce_any(at_least_1d(x), axes, keeps)


@converter("argmax", "argmin")
def position_of_extreme(op: AtenCall, x: Value, axis: int | None, keeps: bool) -> Value:
    return getattr(b, op.name)(x.flatten() if axis is None else at_least_1d(x), axis or 0, keeps)


@converter("max.dim", "min.dim")
def extreme_with_position(op: AtenCall, x: Value, axis: int, keeps: bool) -> tuple[Value, Value]:
    return extreme(op, x, axis, keeps), getattr(b, f"arg{op.name}")(at_least_1d(x), axis, keeps)


@converter("var.correction", "var.dim", "var_mean.correction", "std.correction", "std_mean.correction")
def variance(
    op: AtenCall, x: Value, axes: Axes, correction: Operand | None, _keeps: bool
) -> Value | tuple[Value, Value]:
    """The sums are float64, as in PyTorch, since a square may overflow or vanish where the result does not."""
    x, axes = widen(at_least_1d(x)), _axes(axes)
    mean = b.reduce_mean(as_value(x, "float64"), axes, True)
    centre = as_value(mean, x.dtype)
    halves = as_value(x * 0.5 - centre * 0.5, "float64")  # a whole deviation may overflow too
    spread = b.reduce_mean(b.square(halves), axes, True) * 4 - b.square(mean - as_value(centre, "float64"))
    count = as_value(size_of(x.shape[axis] for axis in axes or range(x.rank)), "float64")
    spread = (
        b.maximum(spread, 0)
        * count
        / b.maximum(count - as_value(1 if correction is None else correction, "float64"), 0)
    )
    result = b.sqrt(spread) if op.name.startswith("std") else spread
    return (result, mean) if op.name.endswith("mean") else result


@converter("cumsum", "cumprod")
def scan(op: AtenCall, x: Value, axis: int, _dtype: Any) -> Value:
    return getattr(b, op.name)(promoted(at_least_1d(x), op.dtype), axis)


@converter("cummax.default", "cummin.default")
def scan_for_extreme(op: AtenCall, x: Value, axis: int) -> Sequence[Value]:
    numbers = promoted(at_least_1d(x), x.dtype)
    return make_node(running_extreme, numbers, axis, op.name == "cummax").results


@converter("sort.default")
def sort(_: AtenCall, x: Value, axis: int, descending: bool) -> tuple[Value, Value]:
    return b.sort(at_least_1d(x), axis, descending), b.argsort(at_least_1d(x), axis, descending)


@converter("sort.stable")
def stable_sort(op: AtenCall, x: Value, _stable: bool, axis: int, descending: bool) -> tuple[Value, Value]:
    return sort(op, x, axis, descending)


@converter("topk")
def topk(_: AtenCall, x: Value, k: int, axis: int, largest: bool, _sorted: bool) -> list[Value]:
    return b.top_k(at_least_1d(x), k if x.rank else 1, axis, largest)


@converter("kthvalue.default")
def kth_smallest(op: AtenCall, x: Value, k: ir.Extent, axis: int, _keeps: bool) -> list[Value]:
    return [b.strided_slice(y, axis, k - 1, 1, 1) for y in sort(op, x, axis, False)]


@converter("median.dim")
def median(op: AtenCall, x: Value, axis: int, keeps: bool) -> list[Value]:
    """The lower of the two middle elements, or the first NaN if there is one."""
    x = at_least_1d(x)
    has_nan, middle = b.reduce_any(b.is_nan(x), axis, True), kth_smallest(op, x, (x.shape[axis] + 1) // 2, axis, keeps)
    return [
        b.where(has_nan, *pair)
        for pair in zip((b.reduce_max(x, axis, True), b.argmax(x, axis, True)), middle, strict=True)
    ]


@converter("median.default")
def median_of_all(op: AtenCall, x: Value) -> Value:
    return median(op, x.flatten(), 0, False)[0]


@converter("_softmax", "_log_softmax")
def softmax(op: AtenCall, x: Value, axis: int, _half_to_float: bool) -> Value:
    return getattr(b, op.name[1:])(as_value(at_least_1d(x), op.dtype), axis)
