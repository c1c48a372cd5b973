"""Sorts and top-k. `ops/sorting/` defines them for any vector width, and these rules give them the target's."""

from cinn_py import ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ops.sorting.rows import group_size, sorted_positions, sorted_values

RULES = Rules()


@RULES.at(ops.sort)
def sort_in_vectors(node: Node, context: Context) -> Value:
    x, axis, descending = node.args
    return apply(sorted_values, x, axis, descending, x.shape[axis], context.cpu.vector_bytes)


@RULES.at(ops.argsort)
def argsort_in_vectors(node: Node, context: Context) -> Value:
    x, axis, descending, dtype = node.args
    return apply(sorted_positions, x, axis, descending, x.shape[axis], dtype, context.cpu.vector_bytes)


@RULES.at(ops.top_k)
def top_k_in_vectors(node: Node, context: Context) -> list[Value]:
    """Sorts the positions and gathers the values. If k is large and the positions are unused, sorts the values."""
    x, k, axis, largest = node.args
    positions = apply(sorted_positions, x, axis, largest, k, "int64", context.cpu.vector_bytes)
    if 1 not in context.unread or group_size(x.shape[axis], k):
        return [apply(ops.take_along_axis, x, positions, axis), positions]
    return [apply(sorted_values, x, axis, largest, k, context.cpu.vector_bytes), positions]


SORT = Implementation(RULES)
