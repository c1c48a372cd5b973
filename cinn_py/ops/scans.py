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


@op(axiswise=True, hidden=True)
def running_extreme(x: Numbers, axis: Axis, largest: bool) -> list[Tensor]:
    """The largest or smallest element up to each one, and its position. The last of equals wins, and NaN beats all."""
    values, positions = ir.buffer(x.shape, x.dtype, "extremes"), ir.buffer(x.shape, "int64", "positions")
    with ir.stage(x.shape, [axis], "running_extreme") as at:
        before, own = replaced(at, axis, at[axis] - 1), widen(x[at])
        best = ir.let(ir.select(at[axis] > 0, widen(values[before]), own), "best")
        wins = ir.let((own >= best if largest else own <= best) | (own != own), "wins")
        values[at] = ir.select(wins, own, best).astype(x.dtype)
        positions[at] = ir.select(wins, at[axis].astype("int64"), ir.select(at[axis] > 0, positions[before], 0))
    return [values, positions]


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
