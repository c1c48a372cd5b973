"""Groups nodes into kernels.

A heavy op first takes the element-wise ops after it as its epilogue, and a depthwise convolution or a pool may take
the product before it. Attention's two products and its softmax are one group. Then, from the outputs back, each group
takes the light ops that only it reads. Reshapes and concats need no kernel: they say where values lie.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from cinn_py import ops
from cinn_py.graph import kinds
from cinn_py.graph.nodes import Node, Result, Value, nodes_of
from cinn_py.ir import estimate
from cinn_py.ops import packed
from cinn_py.ops.lists import foreach

_MOST_NODES = 24
"""Bounds the depth of a kernel's expressions."""
_MOST_REREADS = 4
"""A reduction of more steps than this per operand element would repeat the work of a fused producer too often."""
_FEW_CHANNELS = 4
_WINDOWS = (packed.depthwise_conv, ops.max_pool, ops.avg_pool)
_MOST_STEPS_TO_REPEAT = 48
_LEAST_BANDED = 2**17
"""Elements: fewer stay in the second-level cache anyway."""


@dataclass(frozen=True, eq=False)
class Group:
    """Nodes in running order. Only the results of the last are stored."""

    nodes: tuple[Node, ...]

    @property
    def outputs(self) -> tuple[Value, ...]:
        return self.nodes[-1].results

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        own = {result for node in self.nodes for result in node.results}
        return tuple(dict.fromkeys(x for node in self.nodes for x in node.operands if x not in own))

    @property
    def is_view(self) -> bool:
        return len(self.nodes) == 1 and self.nodes[0].op in (ops.reshape, ops.concat)


def fuse(outputs: Sequence[Value]) -> list[Group]:
    """The groups in running order."""
    return _Fuser(outputs).groups()


class _Fuser:
    def __init__(self, outputs: Sequence[Value]) -> None:
        self._outputs = set(outputs)
        self._nodes = nodes_of(outputs)
        self._order = {node: position for position, node in enumerate(self._nodes)}
        self._readers: dict[Value, set[Node]] = defaultdict(set)
        for node in self._nodes:
            for operand in node.operands:
                self._readers[operand].add(node)
        self._taken: set[Node] = set()
        self._banded: set[Node] = set()

    def groups(self) -> list[Group]:
        by_last_node: dict[Node, list[Node]] = {}
        for node in self._nodes:
            if not kinds.is_light(node.signature):
                members = self._with_epilogue(node)
                self._taken.update(members)
                feeder = self._feeder_of(node, by_last_node)
                if feeder and _is_worth_banding(feeder, node):
                    self._banded.add(feeder[0])
                    members = by_last_node.pop(feeder[-1]) + members
                elif feeder and (scores := self._feeder_of(feeder[0], by_last_node)) and _attends(scores, feeder, node):
                    members = by_last_node.pop(scores[-1]) + by_last_node.pop(feeder[-1]) + members
                by_last_node[members[-1]] = members
        groups, stored = [], set(self._outputs)
        for node in reversed(self._nodes):
            if not stored.isdisjoint(node.results):
                members = by_last_node.get(node, [node])
                if not Group(tuple(members)).is_view and node.op is not foreach:
                    members = self._with_producers(members)
                groups.append(Group(tuple(sorted(members, key=self._order.__getitem__))))
                stored.update(groups[-1].inputs)
        return groups[::-1]

    def _feeder_of(self, node: Node, by_last_node: Mapping[Node, list[Node]]) -> list[Node] | None:
        """The heavy op, with its epilogue, that makes the first operand of `node` for nothing else."""
        x, *others = node.operands or [None]
        if not isinstance(x, Result) or self._readers[x] != {node} or x in others or x in self._outputs:
            return None
        return by_last_node.get(x.node)

    def _with_epilogue(self, anchor: Node) -> list[Node]:
        """The longest run of element-wise readers after which a single value is left."""
        members, best = [anchor], 1
        if len(anchor.results) > 1 or anchor.op in (ops.concat, foreach):
            return members
        waiting: list[int] = []
        while members[-1].results[0] not in self._outputs and len(members) < _MOST_NODES:
            for reader in self._readers[members[-1].results[0]]:
                if self._order[reader] not in waiting:
                    heapq.heappush(waiting, self._order[reader])
            node = self._nodes[heapq.heappop(waiting)]
            if (
                node in self._taken
                or not kinds.is_elementwise(node)
                or node.results[0].shape != anchor.results[0].shape
            ):
                break
            members.append(node)
            best = best if waiting else len(members)
        return members[:best]

    def _with_producers(self, members: list[Node]) -> list[Node]:
        inside = set(members)
        pending = [-self._order[x.node] for node in members for x in node.operands if isinstance(x, Result)]
        heapq.heapify(pending)
        while pending:  # the latest first, so that all the readers of a value are settled before it is
            node = self._nodes[-heapq.heappop(pending)]
            if node not in inside and self._may_join(node, inside):
                inside.add(node)
                for x in node.operands:
                    if isinstance(x, Result):
                        heapq.heappush(pending, -self._order[x.node])
        return list(inside)

    def _may_join(self, node: Node, group: set[Node]) -> bool:
        value = node.results[0]
        if node.op is ops.full:
            return True
        if not kinds.is_light(node.signature) or node in self._taken or len(group) >= _MOST_NODES:
            return False
        if value in self._outputs or not self._readers[value] <= group:
            return False
        if node.op is ops.reshape:
            # As a view it is free. It joins only to let its producer in.
            (x,) = node.operands
            producer_is_light = isinstance(x, Result) and self._may_join(x.node, group | {node})
            return producer_is_light and not kinds.divides_positions(node.signature)
        if node.op is packed.pack_matrix:
            return self._is_packed_on_the_way(value)
        size, later = max(estimate(value.size), 1), self._downstream(node, group)
        if kinds.checks_indices(node.signature) and any(map(kinds.may_skip_elements, later)):
            return False  # a bad index is an error even where its element is thrown away
        if any(kinds.reductions_in(member.signature) > _MOST_REREADS * size for member in later):
            return _is_strided_view(node)
        spreads = (x.op is not packed.pack_matrix and estimate(x.results[0].size) > size for x in later)
        return kinds.only_moves(node.signature) or not any(spreads)  # packing only adds zeros

    def _is_packed_on_the_way(self, panels: Value) -> bool:
        """Whether its one reader is a product that can pack each few panels just before it needs them."""
        product, *others = self._readers[panels]
        if others or product.op is not packed.packed_matmul or product in self._banded:
            return False
        return panels.rank == 3 or panels.shape[:-3] == product.results[0].shape[:-2]

    def _downstream(self, node: Node, group: set[Node]) -> set[Node]:
        """The members that evaluate `node` wherever they read it. Packed panels are stored, so it ends at those."""
        found: set[Node] = set()
        pending = [node]
        while pending:
            readers = (self._readers[pending.pop().results[0]] & group) - found
            found |= readers
            pending += [reader for reader in readers if reader.op is not packed.pack_matrix]
        return found


def _is_worth_banding(feeder: Sequence[Node], window: Node) -> bool:
    """Whether to make a window's input a band of lines at a time: it is large, and cheap to make twice at the seams."""
    x, (product, *epilogue) = window.operands[0], feeder
    if not all(map(kinds.is_elementwise, epilogue)):  # it is a window already
        return False
    if product.op not in (packed.packed_matmul, packed.packed_conv) or window.op not in _WINDOWS or x.rank != 4:
        return False
    panels = product.operands[1]
    is_ungrouped = panels.rank == 3 if product.op is packed.packed_matmul else panels.shape[0] == 1
    size = estimate(x.size)
    is_cheap = kinds.reductions_in(product.signature) <= _MOST_STEPS_TO_REPEAT * size
    return bool(is_ungrouped) and is_cheap and size >= _LEAST_BANDED and x.dtype == "float32"


def _attends(scores: Sequence[Node], weights: Sequence[Node], product: Node) -> bool:
    """Whether these are a stack of products, a softmax along its rows, and a product of that with another stack."""
    first, softmax = scores[0], weights[0]
    if (first.op, softmax.op, product.op) != (packed.packed_matmul, ops.softmax, packed.packed_matmul):
        return False
    *batch, _, _ = shape = softmax.results[0].shape
    is_one_stack = all(
        node.results[0].shape[:-2] == tuple(batch) and node.operands[1].rank > 3 for node in (first, product)
    )
    is_plain = all(map(kinds.is_elementwise, scores[1:])) and tuple(softmax.args[1]) == (len(shape) - 1,)
    return is_one_stack and is_plain


def _is_strided_view(node: Node) -> bool:
    """Whether reading through it costs nothing: it changes strides, and leaves the channels together or few."""
    x = node.operands[0] if node.operands else None
    if x is not None and node.op is ops.transpose:
        return node.args[1][-1] == x.rank - 1 or estimate(node.results[0].shape[-1]) <= _FEW_CHANNELS
    return node.op is ops.strided_slice
