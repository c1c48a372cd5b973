"""Rewrites that bring an op into a form that another implementation, or the automatic scheduler, is fast on."""

from cinn_py import ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import dtypes
from cinn_py.ops.layouts import unblocking_order

RULES = Rules()


@RULES.at(ops.conv, ops.conv_transpose, ops.matmul)
def widen_halves(node: Node, _: Context) -> Value | None:
    """GEMMs and convolutions of float16 and bfloat16 run in float32, and round once."""
    if node.results[0].dtype not in dtypes.HALVES:
        return None
    wide = apply(node.op, *node.arguments(lambda operand: apply(ops.cast, operand, "float32")))
    return apply(ops.cast, wide, node.results[0].dtype)


@RULES.at(ops.layout_transform)
def unblock_by_transposing(node: Node, _: Context) -> Value | None:
    """Undoes a blocked layout by a transpose and a reshape, which divide no index and run in registers."""
    x, src, dst = node.args
    order = unblocking_order(src, dst)
    return None if order is None else apply(ops.reshape, apply(ops.transpose, x, order), node.results[0].shape)


CANONICAL_FORMS = Implementation(RULES)
