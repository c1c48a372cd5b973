"""Writing into a copy at positions that are data: the inverses of the gathers, with the same rules for indices.

Updates that may meet run in order, so the last duplicate wins and sums have the same bits on every run.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from cinn_py import ir
from cinn_py.ir import Expr, Tensor
from cinn_py.ir.shapes import replaced, size_of
from cinn_py.ops.broadcasting import broadcast_position, require_broadcast, same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.gathering import coordinate_count, require_indexable
from cinn_py.ops.parameters import Axis, Indices

Combination = Literal["add", "mul", "min", "max"]

_LOOKAHEAD = 48
_COMBINE: dict[str | None, Callable[[Expr, Expr], Expr]] = {
    None: lambda _, update: update,
    "add": operator.add,
    "mul": operator.mul,
    "min": ir.minimum,
    "max": ir.maximum,
}


@op
def scatter(x: Tensor, index: Indices, updates: Tensor, axis: Axis = 0, reduce: Combination | None = None) -> Tensor:
    """Each update replaces, or with `reduce` joins, the element of `x` at the position that `index` names on `axis`.

    `index` may be shorter than `x` on the other axes, and shorter than `updates` on any. A 0-d update serves them all.
    """
    message = f"the index {list(index.shape)} must lie within the updates, and within {list(x.shape)} off axis {axis}"
    ir.require(index.rank == x.rank and updates.rank in (0, x.rank), message)
    for other, extent in enumerate(index.shape):
        ir.require(other == axis or extent <= x.shape[other], message)
        ir.require(not updates.rank or extent <= updates.shape[other], message)
    require_indexable(x, axis, index.size)
    if axis > 0 and index.shape[:-1] == x.shape[:axis]:
        return _scattered_in_rows(x, index, updates, reduce)
    return scatter_elements(x, index, updates, axis, reduce)


def scatter_elements(x: Tensor, index: Tensor, updates: Tensor, axis: int, reduce: str | None) -> Tensor:
    """`scatter` of checked arguments, with the copy of `x` as a stage of its own."""
    return _scattered(x, updates, reduce, index.shape, [axis], lambda at: replaced(at, axis, index[at]))


@op
def scatter_nd(x: Tensor, index: Indices, updates: Tensor, reduce: Combination | None = None) -> Tensor:
    """`updates` replace, or with `reduce` join, the slices that `gather_nd` would read. They broadcast to those."""
    count, batch = coordinate_count(x, index), index.rank - 1
    shape = (*index.shape[:-1], *x.shape[count:])
    require_broadcast(updates.shape, shape)
    for axis in range(count):
        require_indexable(x, axis, size_of(shape))

    def target(at: Sequence[Expr]) -> Sequence[Expr]:
        return (*(index[(*at[:batch], axis)] for axis in range(count)), *at[batch:])

    return _scattered(x, updates, reduce, shape, range(batch), target)


@op
def scatter_slices(
    x: Tensor, index: Indices, updates: Tensor, axis: Axis = 0, reduce: Combination | None = None
) -> Tensor:
    """Along `axis`, slice `i` of `updates` replaces, or with `reduce` joins, slice `index[i]` of `x`."""
    ir.require(index.rank == 1, f"the index must be a vector, not {list(index.shape)}")
    shape = replaced(x.shape, axis, index.shape[0])
    require_broadcast(updates.shape, shape)
    require_indexable(x, axis, size_of(shape))
    return _scattered(x, updates, reduce, shape, [axis], lambda at: replaced(at, axis, index[at[axis]]))


def _scattered_in_rows(x: Tensor, index: Tensor, updates: Tensor, reduce: str | None) -> Tensor:
    """Each row gets its updates straight after it is copied, while it is in the cache."""
    result = ir.buffer(x.shape, same_dtype(x, updates), "scattered")
    with ir.stage(x.shape[:-1], name="scatter") as row:
        with ir.loop(0, x.shape[-1], ir.Mode.VECTOR) as i:
            result[(*row, i)] = x[(*row, i)]
        with ir.loop(0, index.shape[-1]) as i:
            target = (*row, index[(*row, i)])
            result[target] = _COMBINE[reduce](result[target], updates[broadcast_position(updates.shape, (*row, i))])
    return result


def _scattered(
    x: Tensor,
    updates: Tensor,
    reduce: str | None,
    shape: ir.Shape,
    ordered: Collection[int],
    target: Callable[[Sequence[Expr]], Sequence[Expr]],
) -> Tensor:
    """Copy `x`, then send the update at each position of `shape` to its `target`."""
    result = ir.buffer(x.shape, same_dtype(x, updates), "scattered")
    with ir.stage(x.shape, name="copy") as at:
        result[at] = x[at]
    with ir.stage(shape, ordered, "scatter") as at:
        if at and len(ordered) == len(at):  # single elements, each of which is likely to miss the cache
            later = target((*at[:-1], ir.minimum(at[-1] + _LOOKAHEAD, shape[-1] - 1)))
            ir.prefetch(result[[i.astype(ir.INDEX) for i in later]])
        result[target(at)] = _COMBINE[reduce](result[target(at)], updates[broadcast_position(updates.shape, at)])
    return result
