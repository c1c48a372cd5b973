"""Which of PyTorch's tensors share memory. Our values never do, so only its graph can tell."""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Node

from cinn_py.frontend.torch.sizes import formula_of

aten = torch.ops.aten

_KEEPING_OFFSET = ("as_strided_scatter", "slice_scatter", "select_scatter", "diagonal_scatter", "copy")
"""The functional forms of writes to a view. Each result lies in a copy of its operand's storage, at the same offset."""


def base_of(node: Node) -> Node:
    """The tensor that `node` is a view of, or else `node` itself."""
    while True:
        source = node.args[0] if node.target is operator.getitem else node
        if not (getattr(source.target, "is_view", False) or source.target is aten._unsafe_view.default):
            return node
        node = source.args[0]


def bases_of(outputs: Sequence[Any]) -> list[Node]:
    """What has to be computed for `outputs`: the tensors that they are views of, and the views' arguments."""
    pending, found = [output for output in reversed(outputs) if isinstance(output, Node)], dict[Node, None]()
    while pending:
        if base_of(node := pending.pop()) is not node:
            pending += node.all_input_nodes
        elif node.op != "placeholder":
            found[node] = None
    return list(found)


def unview_fresh_outputs(graph: torch.fx.Graph, visible: slice, traced: torch.fx.Graph) -> None:
    """A decomposition may give a view where the op that was `traced` gives a fresh tensor."""
    end, originals = graph.output_node(), traced.output_node().args[0]
    outputs = list(end.args[0])
    sharers = Counter(base_of(node) for node in outputs if isinstance(node, Node))
    for (i, node), original in zip([*enumerate(outputs)][visible], originals, strict=False):
        if isinstance(node, Node) and isinstance(original, Node) and sharers[base := base_of(node)] == 1:
            eager = original.meta.get("example_value")
            if base.op != "placeholder" and _is_fresh(eager, node.meta["val"]):
                with graph.inserting_before(end):
                    outputs[i] = graph.call_function(aten.clone.default, (node,))
                outputs[i].meta["val"] = eager
    end.args = (tuple(outputs),)


def _is_fresh(tensor: Any, like: Any) -> bool:
    """Whether it has the type of `like`, and a storage that holds nothing else."""
    if not isinstance(tensor, torch.Tensor) or tensor._is_view() or tensor.layout != torch.strided:
        return False
    if not isinstance(like, torch.Tensor) or like.dtype != tensor.dtype:
        return False
    sizes = [tensor.untyped_storage().nbytes(), *tensor.shape], [like.numel() * like.itemsize, *like.shape]
    return [*map(formula_of, sizes[0])] == [*map(formula_of, sizes[1])]


def view_maker(known: Sequence[Node], outputs: Sequence[Any]) -> Callable[..., list[Any]]:
    """A function from the values of `known` to `outputs`. It calls only view ops, which read no element."""
    graph = torch.fx.Graph()
    copies = {node: graph.placeholder(f"known{i}") for i, node in enumerate(known)}

    def copy_node(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.call_function(node.target, *torch.fx.map_arg((node.args, node.kwargs), copy_node))
        return copies[node]

    graph.output(list(torch.fx.map_arg(outputs, copy_node)))
    return torch.fx.GraphModule({}, graph).forward


def read_by_address(graph: torch.fx.Graph) -> set[Node]:
    """The inputs whose storage `as_strided` reads. It may reach any part of that."""
    bases = map(base_of, graph.find_nodes(op="call_function", target=aten.as_strided.default))
    return {base for base in bases if base.op == "placeholder"}


def tied_to_offset(graph: torch.fx.Graph) -> Collection[Node]:
    """The inputs for which the graph holds only at the storage offset that it was traced with."""
    positions = {aten.as_strided.default: 3, aten.as_strided_scatter.default: 4}
    tied = set()
    for node in graph.nodes:
        if node.target in positions and any(offset is not None for offset in node.args[positions[node.target] :]):
            base = base_of(node.args[0])
            while getattr(base.target, "_opname", None) in _KEEPING_OFFSET:
                base = base_of(base.args[0])
            tied.add(base)
    return [node for node in tied if node.op == "placeholder"]


def writes_to_inputs(graph: torch.fx.Graph) -> dict[Node, Node]:
    """The new value of each input that the graph changes itself. PyTorch puts those writes after all reads."""
    return {node.args[0]: node for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}
