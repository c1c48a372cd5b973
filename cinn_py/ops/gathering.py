"""Reading at positions that are data. A negative index wraps once, and one that is still out of range is an error."""

from typing import Any

from cinn_py import ir
from cinn_py.errors import OutOfRangeError, ShapeError
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ir.shapes import inserted, replaced, without
from cinn_py.ops.broadcasting import broadcast_position, broadcast_shapes, same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, Indices, NewAxis, Size


def require_indexable(x: Tensor, axis: int, accesses: ir.Extent) -> None:
    """Refuses to index an empty axis: after a failed bounds check, a kernel goes on to read position 0."""
    message = f"every index is out of range for axis {axis} of {list(x.shape)} when that is empty"
    if x.shape[axis] == 0 and isinstance(accesses, int) and accesses > 0:
        raise OutOfRangeError(message)
    ir.require((x.shape[axis] > 0) | (accesses == 0), message)


def coordinate_count(x: Tensor, index: Tensor) -> int:
    """How many leading axes of `x` the last axis of `index` holds coordinates for."""
    if not index.rank or not isinstance(count := index.shape[-1], int) or count > x.rank:
        raise ShapeError(f"the last axis of the index {list(index.shape)} must have a known extent of at most {x.rank}")
    return count


@op
def take(x: Tensor, indices: Indices, axis: Axis = 0) -> Tensor:
    """The slices of `x` at `indices` along `axis`, which the axes of `indices` replace."""
    end = axis + indices.rank
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    result = ir.compute(shape, lambda *at: x[(*at[:axis], indices[at[axis:end]], *at[end:])], "take")
    require_indexable(x, axis, result.size)
    return result


@op
def take_along_axis(x: Tensor, indices: Indices, axis: Axis) -> Tensor:
    """For each element of `indices`, that of `x` at the position it names on `axis`. The other axes broadcast."""
    ir.require(x.rank == indices.rank, f"{list(x.shape)} and its indices {list(indices.shape)} must have one rank")
    shape = inserted(broadcast_shapes(without(x.shape, axis), without(indices.shape, axis)), axis, indices.shape[axis])

    def element(*at: Expr) -> Expr:
        return x[replaced(broadcast_position(x.shape, at), axis, indices[broadcast_position(indices.shape, at)])]

    result = ir.compute(shape, element, "take_along_axis")
    require_indexable(x, axis, result.size)
    return result


@op
def gather_nd(x: Tensor, index: Indices) -> Tensor:
    """The slices of `x` whose leading coordinates lie along the last axis of `index`."""
    count, batch = coordinate_count(x, index), index.rank - 1

    def element(*at: Expr) -> Expr:
        return x[(*(index[(*at[:batch], axis)] for axis in range(count)), *at[batch:])]

    result = ir.compute((*index.shape[:-1], *x.shape[count:]), element, "gather_nd")
    for axis in range(count):
        require_indexable(x, axis, result.size)
    return result


@op
def embedding(table: Tensor, ids: Indices, padding_id: int | None = None) -> Tensor:
    """The row of `table` for each id, along a new last axis. `padding_id` gives zeros, and need not be a row."""
    ir.require(table.rank == 2, f"the table must be a matrix, not {list(table.shape)}")

    def element(*at: Expr) -> Expr:
        row = ids[at[:-1]]
        return ir.select(padding_id is not None and row.astype("int64") == padding_id, 0, table[row, at[-1]])

    result = ir.compute((*ids.shape, table.shape[1]), element, "embedding")
    require_indexable(table, 0, result.size)
    return result


_ON: Any = 1.0
_OFF: Any = 0.0


@op
def one_hot(
    indices: Indices, depth: Size, axis: NewAxis = -1, on_value: Tensor = _ON, off_value: Tensor = _OFF
) -> Tensor:
    """Along a new `axis` of `depth`, `on_value` at each index. One outside [0, depth) gives only `off_value`."""
    same_dtype(on_value, off_value)
    ir.require(on_value.rank == off_value.rank == 0, "the on and off values must be numbers or 0-d tensors")

    def element(*at: Expr) -> Expr:
        index = indices[without(at, axis)].astype("int64")
        if isinstance(depth, int):  # compare in lanes as narrow as the result's, if they can hold the depth
            bits = next(n for n in (8, 16, 32, 64) if n >= 8 * dtypes.itemsize(on_value.dtype) and depth < 2**n)
            index = ir.minimum(ir.bitcast(index, "uint64"), depth).astype(f"uint{bits}")
        return ir.select(index == at[axis], on_value[()], off_value[()])

    return ir.compute(inserted(indices.shape, axis, depth), element, "one_hot")
