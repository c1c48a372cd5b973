"""Message passing, as graph neural networks do it."""

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import is_certain, largest_or
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes

_REDUCTIONS = {"SUM": "add", "MEAN": "mean", "MAX": "max", "MIN": "min"}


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
