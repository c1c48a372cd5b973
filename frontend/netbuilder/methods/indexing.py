"""Methods that take positions from data. A negative one wraps once, and one out of range is an error at run time."""

from cinn_py.errors import ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Integers, Numbers, Tensor, method, plain, require_shape
from cinn_py.graph.composite import layers
from cinn_py.graph.composite.layers import as_index
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import replaced
from cinn_py.ops.parameters import Axis, DType, Size


@method()
def gather(x: Tensor, index: Integers, axis: Axis = 0) -> Value:
    """`np.take` for a vector of positions, and `np.take_along_axis` for an index of the rank of `x`."""
    return (plain.take if index.rank <= 1 else plain.take_along_axis)(x, as_index(index), axis)


@method()
def gather_nd(x: Tensor, index: Integers) -> Value:
    """The slices of `x` whose leading coordinates lie along the last axis of `index`."""
    return plain.gather_nd(x, as_index(index))


@method()
def scatter_assign(x: Tensor, updates: Tensor, index: Integers, axis: Axis = 0) -> Value:
    """A copy of `x` whose slice `index[i]` along `axis` is slice `i` of `updates`. The last duplicate wins."""
    return _scatter(x, updates, index, axis, None)


@method()
def scatter_add(x: Numbers, updates: Numbers, index: Integers, axis: Axis = 0) -> Value:
    """A copy of `x` with slice `i` of `updates` added to its slice `index[i]` along `axis`."""
    return _scatter(x, updates, index, axis, "add")


def _scatter(x: Value, updates: Value, index: Value, axis: int, reduce: str | None) -> Value:
    if index.rank == 1:
        require_shape("updates", updates, replaced(x.shape, axis, index.shape[0]))
    return plain.scatter_slices(x, as_index(index), updates, axis, reduce)


@method()
def lookup_table(table: Tensor, ids: Integers, padding_idx: int = -1) -> Value:
    """The row of `table` for each of `ids`, whose last extent is 1. `padding_idx`, unless -1, gives zeros."""
    if not ids.rank or ids.shape[-1] != 1:
        raise ShapeError("the last extent of `ids` must be 1; use expand_dims")
    return plain.embedding(table, as_index(layers.squeeze(ids, -1)), None if padding_idx == -1 else padding_idx)


@method()
def one_hot(
    indices: Integers, on_value: Tensor, off_value: Tensor, depth: Size, axis: int = -1, dtype: DType = "float32"
) -> Value:
    """Along a new `axis` of `depth`, `on_value` at each index and `off_value` elsewhere."""
    if on_value.size != 1 or off_value.size != 1:
        raise ShapeError("`on_value` and `off_value` must hold one element each")
    on, off = (plain.reshape(value, ()).astype(dtype) for value in (on_value, off_value))
    return plain.one_hot(as_index(indices), depth, axis, on, off)
