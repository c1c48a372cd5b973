"""`options={"fallback": True}`: the ops that cinn_py lacks run in PyTorch, and the pieces between them natively."""

import itertools
import operator
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from cinn_py.frontend.torch.importer import source_line
from cinn_py.frontend.torch.recording import note_fallback

Boxed = Callable[[list[Any]], list[Any]]

_warned_of: set[str] = set()


def run_around(module: GraphModule, lacking: Collection[Node], native: Callable[[GraphModule], Boxed]) -> Boxed:
    """A function that does what `module` does. It gives each run of nodes that are not `lacking` to `native`."""
    whole, copies = Graph(), dict[Node, Node]()
    for node in module.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            copies[node] = whole.node_copy(node)
    calls = [node for node in module.graph.nodes if node.op == "call_function" and node.target is not operator.getitem]
    for is_lacking, run in itertools.groupby(calls, lacking.__contains__):
        nodes = [each for node in run for each in _with_items(node)]
        if is_lacking:
            for node in nodes:
                copies[node] = whole.node_copy(node, copies.__getitem__)
                if node in lacking:
                    _warn_once(node)
                    whole.call_function(note_fallback, (str(node.target),))
            continue
        piece, operands, results = _piece(module, nodes, [node for node in copies if _is_size(node)])
        made = whole.call_function(_as_function(native(piece)), ([copies[node] for node in operands],))
        copies |= {node: whole.call_function(operator.getitem, (made, i)) for i, node in enumerate(results)}
    whole.output(list(torch.fx.map_arg(module.graph.output_node().args[0], copies.__getitem__)))
    forward = GraphModule(module, whole).forward
    return lambda args: forward(*args)


def _with_items(node: Node) -> list[Node]:
    """A node, and those that unpack its results. Only tensors and numbers pass between pieces."""
    return [node, *(each for user in node.users if user.target is operator.getitem for each in _with_items(user))]


def _is_size(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt)


def _piece(
    module: GraphModule, nodes: Sequence[Node], sizes: Sequence[Node]
) -> tuple[GraphModule, list[Node], list[Node]]:
    """A graph of `nodes`, with its operands and results. It takes all `sizes`, since its shapes may mention any."""
    graph, inside = Graph(), set(nodes)
    read = dict.fromkeys([*(x for node in nodes for x in node.all_input_nodes if x not in inside), *sizes])
    operands = [node for node in read if node.op != "get_attr"]
    copies = {node: graph.placeholder(node.name) for node in operands}
    for node, placeholder in copies.items():
        placeholder.meta = {key: x for key, x in node.meta.items() if key == "val" or node.op == "placeholder"}
    for node in [*(node for node in read if node.op == "get_attr"), *nodes]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    results = [node for node in nodes if not inside.issuperset(node.users)]
    graph.output(tuple([copies[node] for node in results]))
    return GraphModule(module, graph), operands, results


def _as_function(piece: Boxed) -> Boxed:
    """FX calls only functions that have a name."""

    def native_piece(args: list[Any]) -> list[Any]:
        return piece(args)

    return native_piece


def _warn_once(node: Node) -> None:
    if (name := str(node.target)) not in _warned_of:
        _warned_of.add(name)
        warnings.warn(f"cinn_py runs {name} in PyTorch{source_line(node)}", RuntimeWarning, stacklevel=1)
