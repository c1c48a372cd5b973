"""Scans: cumulative sums, products and extremes."""

from collections.abc import Callable

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import positions, require_fixed
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import at_least_1d
from cinn_py.graph.nodes import Value

_Partial = tuple[Value, ...]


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


@converter("cummax", "cummin", into="where", results=("out", "indices"))
def running_extreme(b: Builder, op: Call) -> tuple[Value, ...]:
    """The last of equal extremes wins, and NaN beats all numbers."""
    x, axis, shape = _line_up(b, op)
    reaches = b.greater_equal if op.type == "cummax" else b.less_equal

    def best(earlier: _Partial, later: _Partial) -> _Partial:
        later_wins = b.logical_or(b.is_nan(later[0]), reaches(later[0], earlier[0]))
        return tuple(b.where(later_wins, new, old) for old, new in zip(earlier, later, strict=True))

    places = b.broadcast_to(positions(b, x, axis, op.dtype("dtype", default="int64")), x.shape)
    return tuple(result.reshape(shape) for result in _scan_by_doubling(b, (x, places), axis, best))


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
