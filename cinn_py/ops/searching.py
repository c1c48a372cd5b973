"""Ops that find positions: binary search, and the positions that a mask or a vector of counts selects."""

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import agree, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Bits, Numbers, Size

_RUN = 64
"""This many values are searched for together, so that their loads overlap."""


@op(hidden=True)
def search_sorted(ordered: Numbers, values: Numbers, right: bool) -> Tensor:
    """Where each value belongs in its row of `ordered`: before equal elements, or with `right` after them."""
    same_dtype(ordered, values)
    message = f"{list(ordered.shape)} and {list(values.shape)} must be matrices with as many rows"
    ir.require(ordered.rank == values.rank == 2, message)
    rows, length, count = agree(ordered.shape[0], values.shape[0], message), ordered.shape[1], values.shape[1]
    found = ir.buffer((rows, count), "int64", "found")
    with ir.stage((rows, ceil_div(count, _RUN)), name="search") as (row, run):
        first, end = run * _RUN, ir.minimum(run * _RUN + _RUN, count)
        with ir.loop(first, end) as i:
            found[row, i] = 0
        bits = ir.let((64 - ir.clz(ir.cast(length, "int64"))).astype(ir.INDEX), "bits")
        with ir.loop(0, bits) as step, ir.loop(first, end) as i:  # Each step settles one bit of every position.
            further = ir.minimum(found[row, i] + (ir.const(1, "int64") << (bits - 1 - step).astype("int64")), length)
            probe = widen(ordered[row, ir.clamp(further.astype(ir.INDEX) - 1, 0, length - 1)])
            stops = probe > widen(values[row, i]) if right else probe >= widen(values[row, i])
            found[row, i] = ir.select(stops, found[row, i], further)
    return found


@op(hidden=True)
def repeated_positions(counts: Bits, total: Size) -> Tensor:
    """Repeats each position `i` of the vector `counts` `counts[i]` times. The counts must add up to `total`."""
    result = ir.buffer([total], "int64", "positions")
    with ir.stage((), name="repeat"):
        filled = cursor((), "filled")
        filled[()] = 0
        with ir.loop(0, counts.shape[0]) as i:
            start = ir.let(ir.clamp(filled[()], 0, total), "start")
            end = ir.let(ir.clamp(start + counts[i].astype(ir.INDEX), start, total), "end")
            with ir.loop(start, end) as k:
                result[k] = i
            filled[()] = end
    return result
