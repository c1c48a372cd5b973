"""Binary search."""

from __future__ import annotations

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import agree, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Numbers

_RUN = 64
"""Values that are searched for together, so that their loads overlap."""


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
