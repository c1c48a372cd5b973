"""Scans (prefix sums and products) along an axis, in one pass."""

import operator
from collections.abc import Callable, Sequence

from cinn_py import ir
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ir.shapes import inserted, replaced, size_of, without
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, Numbers


@op(axiswise=True)
def cumsum(x: Numbers, axis: Axis, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The sum of the elements up to each one: without it if `exclusive`, and from the far end if `reverse`."""
    return _scan("cumsum", operator.add, 0, x, axis, exclusive, reverse)


@op(axiswise=True)
def cumprod(x: Numbers, axis: Axis, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The product of the elements up to each one: without it if `exclusive`, and from the far end if `reverse`."""
    return _scan("cumprod", operator.mul, 1, x, axis, exclusive, reverse)


def _scan(
    name: str, combine: Callable[[Expr, Expr], Expr], start: int, x: Tensor, axis: int, exclusive: bool, reverse: bool
) -> Tensor:
    result, rows = ir.buffer(x.shape, x.dtype, name), without(x.shape, axis)
    wide = "float64" if x.dtype in dtypes.FLOATS else x.dtype  # so that rounding errors do not pile up

    def step(at: Sequence[Expr], totals: Tensor, row: Sequence[Expr]) -> None:
        at = replaced(at, axis, x.shape[axis] - 1 - at[axis]) if reverse else at
        before = ir.let(totals[row], "before")
        after = combine(before, widen(x[at]).astype(wide))
        totals[row] = after
        result[at] = (before if exclusive else after).astype(dtypes.widened(x.dtype)).astype(x.dtype)

    if size_of(x.shape[axis + 1 :]) == 1:  # rows are contiguous: one at a time, accumulating in a register
        with ir.stage(rows, name=name) as row:
            total = ir.local((), wide, "total")
            total[()] = start
            with ir.loop(0, x.shape[axis]) as i:
                step(inserted(row, axis, i), total, ())
    else:  # rows lie side by side: advance them together
        totals = ir.buffer(rows, wide, "totals")
        with ir.stage(rows, name="start") as row:
            totals[row] = start
        with ir.stage(x.shape, [axis], name) as at:
            step(at, totals, without(at, axis))
    return result
