"""A deep `one_hot` as a fill and one store for each index, which is quicker than a comparison for each element."""

from cinn_py import ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import inserted

RULES = Rules()
_SHORTEST_ROW_BYTES = 512


@RULES.at(ops.one_hot)
def scatter_into_fill(node: Node, context: Context) -> Value | None:
    """Only an output is sure to be stored. Any other result may be fused into its readers."""
    (indices, depth, axis, on, off), (result,) = node.args, node.results
    if not context.is_output or not isinstance(depth, int) or depth * dtypes.itemsize(on.dtype) < _SHORTEST_ROW_BYTES:
        return None
    wanted = indices.astype("int64").reshape(inserted(indices.shape, axis, 1))
    nearest = apply(ops.clip, wanted, 0, depth - 1)
    values = apply(ops.where, apply(ops.equal, wanted, nearest), on, off)
    return apply(ops.scatter, apply(ops.broadcast_to, off, result.shape), nearest, values, axis)


ONE_HOT = Implementation(RULES)
