"""What fills a tensor whose size comes from data, once `graph/composite/dynamic.py` has counted its elements."""

from __future__ import annotations

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ir.routines import cursor
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Bits, Size


@op(hidden=True)
def repeated_positions(counts: Bits, total: Size) -> Tensor:
    """Each position of the vector `counts`, as often as it says. They must add up to `total`."""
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
