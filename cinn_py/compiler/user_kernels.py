"""Which kernel a user's strategy gets: the one that `inspect` shows without it, if the strategy can schedule that."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cinn_py import ops
from cinn_py.compiler import kernels, user_strategies
from cinn_py.compiler.user_strategies import CustomOp
from cinn_py.cpu import IMPLEMENTATIONS
from cinn_py.graph import patterns
from cinn_py.graph.nodes import Node, Value, nodes_of
from cinn_py.graph.passes.buffers import Argument, whole_of
from cinn_py.graph.passes.fusion import Group, KnobsOfAnchors, fuse
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import Target

_BATCHED = {op for implementation in IMPLEMENTATIONS if implementation.batch for op in implementation.anchors}


def fuse_with_strategies(outputs: Sequence[Value], knobs_for: KnobsOfAnchors, cpu: Target) -> list[Group]:
    """Fuses heavy ops as if they had no strategy, but keeps one apart if its strategy knows only that op."""
    marked = {node for node in nodes_of(outputs) if isinstance(node.op, CustomOp) and node.op.original not in _BATCHED}
    groups = _fuse_as_originals(outputs, marked, knobs_for)
    while apart := [x for x in groups if not marked.isdisjoint(x.nodes) and not _is_scheduled_whole(x, cpu)]:
        marked = marked.difference(*(group.nodes for group in apart))
        groups = _fuse_as_originals(outputs, marked, knobs_for)
    return groups


def _fuse_as_originals(outputs: Sequence[Value], marked: Collection[Node], knobs_for: KnobsOfAnchors) -> list[Group]:
    """Fuses a copy of the graph, in which the heavy ones of the `marked` nodes have their original ops."""
    if not marked:
        return fuse(outputs, IMPLEMENTATIONS, knobs_for)
    new: dict[Value, Value] = {}
    sources: dict[Node, Node] = {}
    for node in nodes_of(outputs):
        copy = Node(node.op, node.arguments(lambda x: new.get(x, x)), node.layer, node.traced)
        if isinstance(node.op, CustomOp) and node in marked and node.op.original is not ops.concat:
            original = Node(node.op.original, copy.args, node.layer)
            copy = copy if patterns.is_injective(original.traced) else original
        new.update(zip(node.results, copy.results, strict=True))
        sources[copy] = node
    groups = fuse([new.get(x, x) for x in outputs], IMPLEMENTATIONS, knobs_for)
    return [replace(group, nodes=tuple([sources[node] for node in group.nodes])) for group in groups]


def _is_scheduled_whole(group: Group, cpu: Target) -> bool:
    """Whether the kernel holds no other heavy op or packing, or else the strategy leaves no stage of it unscheduled."""
    packing = group.implementation.packing if group.implementation else None
    if not group.roles and all(node.op is not packing for node in group.nodes):
        return True
    views = {x: whole_of(Argument(position), x) for position, x in enumerate((*group.inputs, *group.outputs))}
    try:
        s, _ = kernels.scheduled(group, views, Knobs(), cpu, runs_once=False, outgrows_cache=False)
    except Exception:  # whatever it trips over; a fault of its own shows again on the op alone
        return False
    return not any(s.nest(stage).is_untouched for stage in s.stages)


def with_layer_strategy(group: Group) -> Group:
    """The kernel with the strategy that names one of its layers, if any. Its values stay the same."""
    if group.batch or (op := user_strategies.for_kernel(group.nodes, kernels.name_of(group))) is None:
        return group
    *earlier, last = group.nodes
    node = Node(op, last.args, last.layer, last.traced)
    node.results = last.results
    return replace(group, nodes=(*earlier, node))
