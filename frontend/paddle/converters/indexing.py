"""Reading and writing at positions that are data."""

import itertools

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import expand, joint_shape, stretched_to
from cinn_py.graph.composite.layers import along, as_index
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import without
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.parameters import normal_axis

_FOR_PARAMETER_SERVERS = ("is_distributed", "remote_prefetch", "epmap", "table_names", "height_sections", "trainer_id")
_FOR_SPARSE_TRAINING = ("sparse", "is_sparse", "grad_inplace", "entry", "entry_config", "table_class", "slot")


@converter("embedding", "lookup_table_v2", "lookup_table", into="embedding")
def embedding(b: Builder, op: Call) -> Value:
    op.ignore(*_FOR_PARAMETER_SERVERS, *_FOR_SPARSE_TRAINING)
    ids, padding = as_index(op.tensor(0, "Ids")), op.integer("padding_idx", default=-1)
    if op.type == "lookup_table":
        ids = b.squeeze(ids, -1)
    return b.embedding(op.tensor(1, "W"), ids, None if padding == -1 else padding)


@converter("gather", "index_select", into="take")
def gather(b: Builder, op: Call) -> Value:
    op.ignore("overwrite")  # It is about the gradient.
    if (index := op.tensor(1, "Index")).rank == 2:  # Paddle takes an index of [n, 1] for one of [n].
        index = b.squeeze(index, 1)
    if op.type == "index_select":
        index = index.flatten()
    return b.take(op.x, as_index(index), op.axis(2, "Axis", "dim", "axis", default=0))


@converter("gather_nd", into="gather_nd")
def gather_nd(b: Builder, op: Call) -> Value:
    return b.gather_nd(op.x, op.tensor(1, "Index"))


@converter("index_sample", into="take_along_axis")
def index_sample(b: Builder, op: Call) -> Value:
    return b.take_along_axis(op.x, op.tensor(1, "Index"), 1)


@converter("take_along_axis", into="take_along_axis")
def take_along_axis(b: Builder, op: Call) -> Value:
    """On the other axes Paddle does not broadcast: the index may be shorter than `x`."""
    x, index, axis = op.x, op.tensor(1, "Index"), normal_axis(op.integer("axis", "Axis"), op.x.rank)
    if shorter := [i for i in without(range(x.rank), axis) if index.shape[i] != x.shape[i]]:
        x = b.strided_slice(x, shorter, [0] * len(shorter), [index.shape[i] for i in shorter], [1] * len(shorter))
    return b.take_along_axis(x, index, axis)


@converter("multiplex", into="take_along_axis")
def multiplex(b: Builder, op: Call) -> Value:
    candidates, index = b.stack(op.tensors(0, "X"), 1), op.tensor(1, "Ids")
    return b.squeeze(b.take_along_axis(candidates, along(index, 0, candidates.rank), 1), 1)


@converter("put_along_axis", into="scatter")
def put_along_axis(b: Builder, op: Call) -> Value:
    x, index, axis = op.x, op.tensor(1, "Index"), op.integer("axis", "Axis")
    values = op.tensor(2, "Value").astype(x.dtype)
    joins = {"assign": None, "add": "add", "mean": "add", "mul": "mul", "multiply": "mul", "amin": "min", "amax": "max"}
    join = op.choice("reduce", "Reduce", among=joins, default="assign")
    includes_self = op.attribute("include_self", "Include_self", default=True)
    if join and not includes_self:
        least, greatest = dtypes.limits(x.dtype)
        x = b.scatter(x, index, {"add": 0, "mul": 1, "min": greatest, "max": least}[join], axis)
    result: Value = b.scatter(x, index, values, axis, join)
    if op.attribute("reduce", "Reduce", default="assign") != "mean":
        return result
    counts = b.scatter(b.full(x.shape, int(includes_self), x.dtype), index, 1, axis, "add")
    return result / b.maximum(counts, 1)


@converter("scatter", into="scatter_slices")
def scatter(b: Builder, op: Call) -> Value:
    x, index, updates = op.x, op.tensor(1, "Ids"), op.tensor(2, "Updates")
    if index.rank == 0:
        updates = b.reshape(updates, [1, *x.shape[1:]])
    index = index.flatten()
    if updates.shape[0] != index.size:
        updates = b.strided_slice(updates, 0, 0, index.size, 1)
    if op.attribute("overwrite", default=True):
        return b.scatter_slices(x, index, updates)
    cleared = b.scatter_slices(x, index, b.full(updates.shape, 0, x.dtype))
    return b.scatter_slices(cleared, index, updates, 0, "add")


@converter("index_add", into="scatter_slices")
def index_add(b: Builder, op: Call) -> Value:
    return b.scatter_slices(op.x, op.tensor(1, "Index"), op.tensor(2, "AddValue"), op.integer("axis"), "add")


@converter("scatter_nd_add", into="scatter_nd")
def scatter_nd_add(b: Builder, op: Call) -> Value:
    return b.scatter_nd(op.x, op.tensor(1, "Index"), op.tensor(2, "Updates"), "add")


@converter("index_put", into=("scatter_nd", "where"))
def index_put(b: Builder, op: Call) -> Value:
    x, indices, values = op.x, op.tensors(1, "indices"), op.tensor(2, "value").astype(op.x.dtype)
    accumulates = op.attribute("accumulate", default=False)
    values = values.reshape(list(itertools.dropwhile(is_one, values.shape)))
    if all(index.dtype != "bool" for index in indices):
        shape = joint_shape(*(index.shape for index in indices))
        coordinates = b.stack([expand(index.astype("int64"), shape) for index in indices], -1)
        values = stretched_to(values, [*shape, *x.shape[len(indices) :]])
        return b.scatter_nd(x, coordinates, values, "add" if accumulates else None)

    mask, *others = indices
    if others:
        raise UnsupportedError("a mask among other indices is not implemented")
    if values.rank > x.rank - mask.rank:  # The k-th element that the mask selects gets the k-th value.
        earlier = b.cumsum(b.cast(mask.flatten(), "int64"), 0, exclusive=True)
        values = b.take(values, b.where(mask, b.reshape(earlier, mask.shape), 0))
    mask = mask.reshape([*mask.shape, *[1] * (x.rank - mask.rank)])
    values = stretched_to(values, x.shape)
    return b.where(mask, x + values if accumulates else values, x)
