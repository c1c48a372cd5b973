"""Reading and writing at positions that are data, including the message passing of graph neural networks."""

import itertools

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import is_certain, largest_or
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
_REDUCTIONS = {"SUM": "add", "MEAN": "mean", "MAX": "max", "MIN": "min"}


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


@converter("segment_pool", into="scatter_slices")
def pool_segments(b: Builder, op: Call) -> Value:
    segments = op.tensor(1, "SegmentIds").flatten().astype("int64")
    count = b.size_from(largest_or(b, segments, -1) + 1, op.x.shape[0])
    return _segment_reduce(b, op.x, segments, count, op.choice("pooltype", among=_REDUCTIONS))


@converter("send_u_recv", "graph_send_recv", into="scatter_slices")
def send_and_receive(b: Builder, op: Call) -> Value:
    return _receive(b, op, b.take(op.x, op.tensor(1, "Src_index").flatten().astype("int64")), 2)


@converter("send_ue_recv", "graph_send_ue_recv", into="scatter_slices")
def send_with_edges_and_receive(b: Builder, op: Call) -> Value:
    return _receive(b, op, _messages(b, op, b.take(op.x, op.tensor(2, "Src_index").flatten().astype("int64")), op.y), 3)


@converter("send_uv", "graph_send_uv", into="take")
def send_from_both_ends(b: Builder, op: Call) -> Value:
    sources = op.tensor(2, "src_index").flatten().astype("int64")
    destinations = op.tensor(3, "dst_index").flatten().astype("int64")
    return _messages(b, op, b.take(op.x, sources), b.take(op.y, destinations))


def _messages(b: Builder, op: Call, x: Value, y: Value) -> Value:
    """Add or multiply two operands that have a row for each edge. Their other axes broadcast."""
    rank = max(x.rank, y.rank, 2)
    x, y = (side.reshape([side.shape[0], *[1] * (rank - side.rank), *side.shape[1:]]) for side in (x, y))
    return op.choice("message_op", among={"ADD": b.add, "MUL": b.multiply})(x, y)


def _receive(b: Builder, op: Call, messages: Value, destinations: int) -> Value:
    """Reduce the messages at their destination nodes. An `out_size` that is not positive means all nodes."""
    size, nodes = op.size(destinations + 1, "Out_size", "out_size", default=0), op.x.shape[0]
    count = nodes if is_certain(size <= 0) else size if is_certain(size > 0) else ir.select(size > 0, size, nodes)
    index = op.tensor(destinations, "Dst_index").flatten().astype("int64")
    return _segment_reduce(b, messages, index, count, op.choice("reduce_op", "pool_type", among=_REDUCTIONS))


def _segment_reduce(b: Builder, rows: Value, index: Value, count: ir.Extent, reduction: str) -> Value:
    """Reduce `rows` into the `count` segments that `index` names. An empty segment gives 0."""
    least, greatest = dtypes.limits(rows.dtype)
    start = b.full([count, *rows.shape[1:]], {"max": least, "min": greatest}.get(reduction, 0), rows.dtype)
    joined = b.scatter_slices(start, index, rows, 0, "add" if reduction == "mean" else reduction)
    if reduction == "add":
        return joined
    arrivals = along(b.scatter(b.full([count], 0, "int64"), index, 1, 0, "add"), 0, rows.rank)
    return b.where(b.equal(arrivals, 0), 0, joined / b.cast(arrivals, rows.dtype) if reduction == "mean" else joined)
