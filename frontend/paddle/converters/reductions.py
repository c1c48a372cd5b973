"""Reductions, norms and scans."""

import functools
from collections.abc import Callable

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import axes_of, require_fixed
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import broadcast_together
from cinn_py.graph.composite.layers import at_least_1d
from cinn_py.graph.composite.norms import vector_norm
from cinn_py.graph.nodes import Value, make_node
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import size_of, without
from cinn_py.ops import scans
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.parameters import normal_axis

_PLAIN = {
    "reduce_max": ("max", "amax", "reduce_max", "reduce_amax"),
    "reduce_min": ("min", "amin", "reduce_min", "reduce_amin"),
    "reduce_prod": ("prod", "reduce_prod"),
    "reduce_all": ("all", "reduce_all"),
    "reduce_any": ("any", "reduce_any"),
    "logsumexp": ("logsumexp",),
}
_Partial = tuple[Value, ...]


def _axes_and_keepdims(op: Call) -> tuple[tuple[int, ...], bool]:
    """The axes, of which an empty list means all, and whether to keep them."""
    listed = op.axes(1, "dim", "axis", default=())
    is_total = op.attribute("reduce_all", "asvector", default=False) or not listed
    axes = tuple(range(op.x.rank)) if is_total else axes_of(op.x, listed)
    return axes, op.attribute("keepdim", "keep_dim", default=False)


def _operand(b: Builder, op: Call, dtype: str) -> Value:
    op.ignore("in_dtype")
    return op.x.astype(op.dtype("dtype", "out_dtype", default=dtype))


def _plain(name: str, b: Builder, op: Call) -> Value:
    return getattr(b, name)(_operand(b, op, op.x.dtype), *_axes_and_keepdims(op))


for _name, _op_types in _PLAIN.items():
    converter(*_op_types, into=_name)(functools.partial(_plain, _name))


@converter("pir:sum", "reduce_sum", "nansum", into="reduce_sum")
def reduce_sum(b: Builder, op: Call) -> Value:
    x = _operand(b, op, _sum_dtype(op.x))
    if x.dtype == "bool":
        return b.reduce_any(x, *_axes_and_keepdims(op))
    return b.reduce_sum(b.where(b.is_nan(x), 0, x) if op.type == "nansum" else x, *_axes_and_keepdims(op))


@converter("reduce_as", into="reduce_sum")
def sum_to_shape(b: Builder, op: Call) -> Value:
    x, shape = op.x, op.tensor(1, "target").shape
    padded = [*[1] * (x.rank - len(shape)), *shape]
    x = x.astype(_sum_dtype(x))
    return b.reshape(b.reduce_sum(x, [axis for axis, extent in enumerate(padded) if is_one(extent)]), shape)


def _sum_dtype(x: Value) -> str:
    return "int64" if x.dtype in ("bool", "int32") else x.dtype


@converter("mean", "mean_all", "reduce_mean", into="reduce_mean")
def reduce_mean(b: Builder, op: Call) -> Value:
    x = _operand(b, op, op.x.dtype)
    floats = x if x.dtype in dtypes.FLOATS else b.cast(x, "float64")
    return b.reduce_mean(floats, *_axes_and_keepdims(op)).astype(x.dtype)


@converter("var", "variance", "std", into="reduce_mean")
def variance(b: Builder, op: Call) -> Value:
    op.ignore("unbiased")  # `correction` says the same.
    x, (axes, keepdims) = op.x, _axes_and_keepdims(op)
    count = b.full((), size_of(x.shape[axis] for axis in axes), x.dtype)
    squares = b.square(x - b.reduce_mean(x, axes, keepdims=True))
    result = b.reduce_sum(squares, axes, keepdims) / b.maximum(count - op.attribute("correction", default=0), 0)
    return b.sqrt(result) if op.type == "std" else result


@converter("argmax", "arg_max", "argmin", "arg_min", into=("argmax", "argmin"))
def position_of_extreme(b: Builder, op: Call) -> Value:
    find = b.argmax if op.type.endswith("max") else b.argmin
    x, axis, dtype = op.x, op.axis(1, "axis", default=0), op.dtype("dtype", default="int64")
    keepdims = op.attribute("keepdims", default=False)
    if op.attribute("flatten", default=False) or x.rank == 0:
        return find(x.flatten(), 0, dtype=dtype).reshape([1] * x.rank if keepdims else [])
    return find(x, axis, keepdims, dtype)


@converter("max_with_index", "min_with_index", into=("argmax", "argmin"), results=("values", "indices"))
def extreme_with_position(b: Builder, op: Call) -> tuple[Value, Value]:
    op.expect("flatten", False)
    extreme, find = (b.reduce_max, b.argmax) if op.type.startswith("max") else (b.reduce_min, b.argmin)
    (axis,), keepdims = _axes_and_keepdims(op)
    return extreme(op.x, axis, keepdims), find(op.x, axis, keepdims)


@converter("p_norm", "frobenius_norm", into="reduce_sum")
def p_norm(b: Builder, op: Call) -> Value:
    op.ignore("epsilon")  # It is for the gradient.
    return vector_norm(_operand(b, op, op.x.dtype), op.attribute("porder", default=2), *_axes_and_keepdims(op))


@converter("l1_norm", into="reduce_sum")
def l1_norm(b: Builder, op: Call) -> Value:
    return vector_norm(op.x, 1)


@converter("squared_l2_norm", into="reduce_sum")
def squared_l2_norm(b: Builder, op: Call) -> Value:
    return b.reshape(b.reduce_sum(b.square(op.x)), [1])


@converter("dist", into="reduce_sum")
def distance(b: Builder, op: Call) -> Value:
    return vector_norm(b.subtract(*broadcast_together(op.x, op.y)), op.attribute("p"))


@converter("clip_by_norm", into="reduce_sum")
def clip_by_norm(b: Builder, op: Call) -> Value:
    return _clip_norm(b, op, vector_norm(op.x, 2))


@converter("renorm", into="reduce_sum")
def renorm(b: Builder, op: Call) -> Value:
    others = without(range(op.x.rank), normal_axis(op.integer("axis"), op.x.rank))
    return _clip_norm(b, op, vector_norm(op.x, op.attribute("p"), others, keepdims=True))


def _clip_norm(b: Builder, op: Call, norm: Value) -> Value:
    limit = op.attribute("max_norm")
    return op.x * b.where(b.greater(norm, limit), limit / norm, 1)


@converter("cumsum", "cumprod", into=("cumsum", "cumprod"))
def running_total(b: Builder, op: Call) -> Value:
    x, axis, shape = _line_up(b, op)
    scan = b.cumsum if op.type.startswith("cumsum") else b.cumprod
    totals = scan(x, axis, op.attribute("exclusive", default=False), op.attribute("reverse", default=False))
    return totals.reshape(shape)


@converter("logcumsumexp", into="log1p")
def log_running_sum(b: Builder, op: Call) -> Value:
    op.expect("exclusive", False)
    op.expect("reverse", False)
    x, axis, shape = _line_up(b, op)

    def log_add(earlier: _Partial, later: _Partial) -> _Partial:
        (p,), (q,) = earlier, later
        gap = b.where(b.equal(p, q), 0, -b.abs(p - q))  # Equal infinities have no difference.
        return (b.maximum(p, q) + b.log1p(b.exp(gap)),)

    return _scan_by_doubling(b, (x,), axis, log_add)[0].reshape(shape)


@converter("cummax", "cummin", results=("out", "indices"))
def running_extreme(b: Builder, op: Call) -> tuple[Value, ...]:
    """The last of equal extremes wins, and NaN beats all numbers."""
    x, axis, shape = _line_up(b, op)
    values, places = make_node(scans.running_extreme, x, axis, op.type == "cummax").results
    return values.reshape(shape), places.astype(op.dtype("dtype", default="int64")).reshape(shape)


def _line_up(b: Builder, op: Call) -> tuple[Value, int, ir.Shape]:
    """The tensor to scan, its axis, and the shape of the result."""
    x, axis = op.x, op.axis(1, "dim", "axis", default=-1)
    if op.attribute("flatten", default=False):
        return x.flatten(), 0, (x.size,)
    return at_least_1d(x), axis, x.shape


def _scan_by_doubling(
    b: Builder, partial: _Partial, axis: int, combine: Callable[[_Partial, _Partial], _Partial]
) -> _Partial:
    """A Hillis-Steele scan: each round combines every element with the one `reach` before it, and doubles `reach`."""
    for doublings in range(max(require_fixed(partial[0].shape[axis]) - 1, 0).bit_length()):
        reach = 2**doublings
        earlier, later, done = (
            tuple(b.slice(x, axis, [start], [stop]) for x in partial)
            for start, stop in ((None, -reach), (reach, None), (None, reach))
        )
        partial = tuple(b.concat(parts, axis) for parts in zip(done, combine(earlier, later), strict=True))
    return partial
