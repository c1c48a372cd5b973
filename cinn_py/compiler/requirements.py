"""What a graph asks of the sizes that are not known until it is called."""

from collections.abc import Iterator, Sequence

from cinn_py import ir
from cinn_py.graph.inference import TracedOp
from cinn_py.graph.nodes import Node, Value, depends_on_data, nodes_of
from cinn_py.ir import dtypes, indices
from cinn_py.ir.overflow import bytes_in_floats
from cinn_py.ir.tracing import Requirement
from cinn_py.ops.requirements import required
from cinn_py.runtime import memory

_LARGEST_TENSOR, _LARGEST_ARENA = 2**56, 2**62
"""Limits in bytes, so that the tensors of a graph cannot add up to a number that wraps around."""


def requirements_of(outputs: Sequence[Value]) -> list[Requirement]:
    """The graph's conditions on sizes, each once, with a message that names the first node that has it."""
    first: dict[ir.Expr, Requirement] = {}
    nodes = nodes_of(outputs)
    largest = min(_LARGEST_TENSOR, _LARGEST_ARENA // (1 + sum(len(node.results) for node in nodes)))
    first_nodes: dict[TracedOp, Node] = {}
    for node in nodes:
        if first_nodes.setdefault(node.traced, node) is not node:
            continue
        for asked in (*node.traced.requirements, *_on_results(node, largest)):
            if asked.condition not in first and asked.condition is not indices.TRUE:
                is_whole = node.op is required and not node.layer  # the front end's message is complete
                message = asked.message if is_whole else f"{node}: {asked.message}"
                first[asked.condition] = Requirement(asked.condition, message, asked.kind)
    return list(first.values())


def _on_results(node: Node, largest: int) -> Iterator[Requirement]:
    for result in node.results:
        if isinstance(result.size, int):
            if (size := result.size * dtypes.itemsize(result.dtype)) > largest:
                raise memory.too_large(f"the result of {node}", size)
            continue
        for extent in result.shape:
            if isinstance(extent, ir.Expr) and depends_on_data([extent]):
                yield Requirement(extent >= 0, "an extent of its result is negative")
        fits = bytes_in_floats(result.shape, result.dtype) <= largest
        yield Requirement(fits, "its result is too large to allocate", "memory")
