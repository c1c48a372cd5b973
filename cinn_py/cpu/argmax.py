"""argmax and argmin of a long axis in two passes: the extreme of each block, then a search of the best block.

The first pass carries no positions, so it fills the lanes with the data's own dtype and runs at the speed of memory.
"""

import math
from collections.abc import Callable

from cinn_py import ir, ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Extent, Shape, Tensor, dtypes, estimate
from cinn_py.ir.reductions import MAX
from cinn_py.ir.routines import accumulate, cursor
from cinn_py.ir.shapes import at_most, ceil_div, inserted, replaced, size_of, without
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, DType
from cinn_py.ops.reducing import position_dtype

_FOLD_COST = 48
"""Folding a block's lanes takes about as long as searching this many elements."""
_FEWEST_BLOCKS, _FEWEST_WIDE_BLOCKS = 4, 16
"""A row of elements as wide as their positions fills the lanes in one pass too, so it gains only when it is long."""

RULES = Rules()


@op(internal=True)
def argmax_by_blocks(x: Tensor, axis: Axis, keepdims: bool, dtype: DType, is_max: bool, block: int) -> Tensor:
    """The last block overlaps the one before it, so that all are whole."""
    extreme, first = (ir.max, ir.first_max) if is_max else (ir.min, ir.first_min)
    length, rows, counter = x.shape[axis], without(x.shape, axis), position_dtype(x.shape[axis], dtype)
    blocks, size = ceil_div(length, block), at_most(length, block)
    r, b, i = ir.reduce_axis(size), ir.reduce_axis(blocks, "block"), ir.reduce_axis(size, "i")

    def start_of(number: Expr) -> Expr:
        return ir.clamp(number * block, 0, length - size)

    def peak(*at: Expr) -> Expr:
        return extreme(widen(x[replaced(at, axis, start_of(at[axis]) + r)]), r)

    if x.dtype == dtypes.BOOL:
        best = _first_block_with(is_max, rows, blocks, size, lambda row, b, i: x[inserted(row, axis, start_of(b) + i)])
    else:
        peaks = ir.compute(replaced(x.shape, axis, blocks), peak, "peaks")
        best = ir.compute(rows, lambda *at: first(peaks[inserted(at, axis, b)], b.astype(counter), b).position, "best")

    def position(*at: Expr) -> Expr:
        row = without(at, axis) if keepdims else at
        start = start_of(best[row].astype(ir.INDEX))
        inside = first(widen(x[inserted(row, axis, start + i)]), i.astype(counter), i).position
        return (start.astype(counter) + inside).astype(dtype)

    return ir.compute(replaced(x.shape, axis, 1) if keepdims else rows, position, "position")


def _first_block_with(wanted: bool, rows: Shape, blocks: Extent, size: Extent, element: Callable[..., Expr]) -> Tensor:
    """The first block of each row that holds the bool `wanted`, or else 0. No later block is read."""
    best = ir.buffer(rows, "int64", "best")
    with ir.stage(rows, name="search") as row:
        searched, found = cursor((), "searched"), ir.local((), "bool", "found")
        searched[()], found[()] = 0, False
        with ir.repeat_while((searched[()] < blocks) & ~found[()]):
            block = ir.let(searched[()], "block")
            accumulate(MAX, [found[()]], size, lambda i: [element(row, block, i) == wanted])
            searched[()] = block + 1
        best[row] = ir.select(found[()], searched[()] - 1, 0).astype("int64")
    return best


@RULES.at(ops.argmax, ops.argmin)
def search_long_axis_by_blocks(node: Node, context: Context) -> Value | None:
    """The block size balances the folds against the search. Many columns fill the lanes as they are."""
    x, axis, keepdims, dtype = node.args
    length, columns = estimate(x.shape[axis]), estimate(size_of(x.shape[axis + 1 :]))
    lanes = context.cpu.lanes(dtypes.itemsize(x.dtype))
    block = (
        ceil_div(math.isqrt(length * _FOLD_COST // (16 if x.dtype == dtypes.BOOL else 1)) + 1, 2 * lanes) * 2 * lanes
    )
    fewest = _FEWEST_WIDE_BLOCKS if columns == 1 and dtypes.itemsize(x.dtype) >= 4 else _FEWEST_BLOCKS
    if columns >= (2 if x.dtype == dtypes.BOOL else context.cpu.lanes(4)) or length < fewest * block:
        return None
    return apply(argmax_by_blocks, x, axis, keepdims, dtype, node.op is ops.argmax, block)


ARGMAX = Implementation(RULES)
