"""Operator fusion: groups nodes into kernels.

Each heavy op, one that is not injective, anchors a kernel. It takes its element-wise consumers as its epilogue, and its
implementation may absorb earlier kernels. Then, from the outputs back, each group takes the injective producers that
only it reads. Reshapes and concats need no kernel, since they become views.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from cinn_py import ops
from cinn_py.graph import patterns
from cinn_py.graph.implementation import Batch, Implementation, Producer
from cinn_py.graph.nodes import Node, Result, Value, nodes_of
from cinn_py.graph.rewriting import LayerKnobs
from cinn_py.ir import estimate
from cinn_py.support.immutable import immutable

_MOST_NODES = 24
"""Bounds the depth of a kernel's expressions."""
_MOST_REREADS = 4
"""A reduction of more steps than this per operand element would repeat the work of a fused producer too often."""
_MOST_PLACES = 8
"""The most positions at which a kernel may evaluate a fused node per element. Chained shifted sums double them."""
_FEW_CHANNELS = 4


@immutable
class Group:
    """The nodes of one kernel, in running order. Only the results of the last are stored."""

    nodes: tuple[Node, ...]
    implementation: Implementation | None = None
    roles: tuple[str, ...] = ()
    """The role of each anchor before the last, as the implementation names it."""

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.nodes[-1].results

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        own = {result for node in self.nodes for result in node.results}
        return tuple(dict.fromkeys(x for node in self.nodes for x in node.operands if x not in own))

    @cached_property
    def batch(self) -> Batch | None:
        return self.implementation.batch(self.nodes[0]) if self.implementation and self.implementation.batch else None

    @property
    def is_view(self) -> bool:
        return len(self.nodes) == 1 and self.nodes[0].op in (ops.reshape, ops.concat)


KnobsOfAnchors = Callable[[Sequence[Node]], LayerKnobs]


def fuse(outputs: Sequence[Value], implementations: Sequence[Implementation], knobs_for: KnobsOfAnchors) -> list[Group]:
    """Groups the graph's nodes into kernels, in running order."""
    return _Fuser(outputs, implementations, knobs_for).groups()


class _Fuser:
    def __init__(
        self, outputs: Sequence[Value], implementations: Sequence[Implementation], knobs_for: KnobsOfAnchors
    ) -> None:
        self._implementations, self._knobs_for = implementations, knobs_for
        self._packing_ops = {implementation.packing for implementation in implementations}
        self._batched_ops = {op for each in implementations if each.batch for op in each.anchors}
        self._bare_ops = {op for each in implementations if each.fuses_only_views for op in each.anchors}
        self._outputs = set(outputs)
        self._nodes = nodes_of(outputs)
        self._order = {node: position for position, node in enumerate(self._nodes)}
        self._readers: dict[Value, set[Node]] = defaultdict(set)
        for node in self._nodes:
            for operand in node.operands:
                self._readers[operand].add(node)
        self._taken: set[Node] = set()
        self._by_last_node: dict[Node, Group] = {}

    def groups(self) -> list[Group]:
        for node in self._nodes:
            if not patterns.is_injective(node.traced):
                members = self._with_epilogue(node)
                self._taken.update(members)
                self._by_last_node[members[-1]] = self._with_implementation(members)
        groups, stored = [], set(self._outputs)
        for node in reversed(self._nodes):
            if not stored.isdisjoint(node.results):
                group = self._by_last_node.get(node) or Group((node,))
                is_alone = group.is_view or node.op in self._batched_ops
                nodes = group.nodes if is_alone else self._with_injective_producers(group)
                groups.append(replace(group, nodes=tuple(sorted(nodes, key=self._order.__getitem__))))
                stored.update(groups[-1].inputs)
        return groups[::-1]

    def _with_implementation(self, members: list[Node]) -> Group:
        """The kernel of an anchor and its epilogue, with the earlier kernels that its implementation absorbs."""
        anchor = members[0]
        for candidate in self._implementations:
            if anchor.op in candidate.anchors:
                producers = candidate.absorb(anchor, self._producer_of) if candidate.absorb else {}
                if producers:
                    knobs = self._knobs_for([*(producer[0] for producer in producers.values()), anchor])
                    producers = producers if knobs.flag("fuse", candidate.fusion_pays(anchor, producers)) else None
                if producers is not None:
                    absorbed = [node for producer in producers.values() for node in producer]
                    return Group((*absorbed, *members), candidate, tuple(producers))
        return Group(tuple(members))

    def _producer_of(self, node: Node) -> Producer | None:
        x, *others = node.operands or [None]
        if not isinstance(x, Result) or self._readers[x] != {node} or x in others or x in self._outputs:
            return None
        return self._by_last_node[x.node].nodes if x.node in self._by_last_node else None

    def _with_epilogue(self, anchor: Node) -> list[Node]:
        """The anchor and the longest run of element-wise consumers after which a single value is live."""
        members, best = [anchor], 1
        if len(anchor.results) > 1 or anchor.op in (ops.concat, *self._batched_ops, *self._bare_ops):
            return members
        waiting: list[int] = []
        while members[-1].results[0] not in self._outputs and len(members) < _MOST_NODES:
            for reader in self._readers[members[-1].results[0]]:
                if self._order[reader] not in waiting:
                    heapq.heappush(waiting, self._order[reader])
            node = self._nodes[heapq.heappop(waiting)]
            if (
                node in self._taken
                or not patterns.is_elementwise(node)
                or node.results[0].shape != anchor.results[0].shape
            ):
                break
            members.append(node)
            best = best if waiting else len(members)
        return members[:best]

    def _with_injective_producers(self, group: Group) -> Sequence[Node]:
        inside = set(group.nodes)
        pending = [-self._order[x.node] for node in group.nodes for x in node.operands if isinstance(x, Result)]
        heapq.heapify(pending)
        while pending:  # the latest first, so that a value's consumers are decided before it is
            node = self._nodes[-heapq.heappop(pending)]
            if node not in inside and self._may_join(node, inside, group.implementation):
                inside.add(node)
                for x in node.operands:
                    if isinstance(x, Result):
                        heapq.heappush(pending, -self._order[x.node])
        return list(inside)

    def _may_join(self, node: Node, group: set[Node], implementation: Implementation | None) -> bool:
        value = node.results[0]
        if node.op is ops.full:
            return True
        if not patterns.is_injective(node.traced) or node in self._taken or len(group) >= _MOST_NODES:
            return False
        if value in self._outputs or not self._readers[value] <= group:
            return False
        if node.op is ops.reshape:
            # A reshape is free as a view, so it is fused only to let its producer in.
            (x,) = node.operands
            producer_can_join = isinstance(x, Result) and self._may_join(x.node, group | {node}, implementation)
            return producer_can_join and not patterns.divides_positions(node.traced)
        if implementation and implementation.fuses_only_views:
            return _is_strided_view(node)
        if node.op in self._packing_ops:
            (reader, *others), packs_inside = (
                self._readers[value],
                implementation.packs_inside if implementation else None,
            )
            return not others and packs_inside is not None and packs_inside(reader, value)
        size, later = max(estimate(value.size), 1), self._downstream(node, group)
        if self._places(node, later) > _MOST_PLACES:
            return False
        if patterns.can_fail(node.traced) and any(map(patterns.may_skip_elements, later)):
            return False  # a bad index is an error even where its element is thrown away
        if any(patterns.reductions_in(member.traced) > _MOST_REREADS * size for member in later):
            return _is_strided_view(node)
        spreads = (x.op not in self._packing_ops and estimate(x.results[0].size) > size for x in later)
        return patterns.only_moves(node.traced) or not any(spreads)  # packing only adds zeros

    def _places(self, node: Node, later: set[Node]) -> int:
        """The number of positions at which the `later` members evaluate `node` for one element."""
        places: dict[Node, set[Hashable]] = {}
        for member in sorted((node, *later), key=self._order.__getitem__, reverse=True):
            places[member] = set()
            for reader in self._readers[member.results[0]] & later:
                reads = range(patterns.reads_per_element(reader.traced) if patterns.is_injective(reader.traced) else 1)
                theirs = places[reader] or {None}
                is_in_place = patterns.is_elementwise(reader)
                places[member].update(theirs if is_in_place else itertools.product([reader], reads, theirs))
        return len(places[node])

    def _downstream(self, node: Node, group: set[Node]) -> set[Node]:
        """The members that evaluate `node` wherever they read it. The search ends at a packing, which is stored."""
        found: set[Node] = set()
        pending = [node]
        while pending:
            readers = (self._readers[pending.pop().results[0]] & group) - found
            found |= readers
            pending += [reader for reader in readers if reader.op not in self._packing_ops]
        return found


def _is_strided_view(node: Node) -> bool:
    """Whether reading through `node` is free: it only changes strides, and the channels stay contiguous or few."""
    x = node.operands[0] if node.operands else None
    if x is not None and node.op is ops.transpose:
        return node.args[1][-1] == x.rank - 1 or estimate(node.results[0].shape[-1]) <= _FEW_CHANNELS
    return node.op is ops.strided_slice
