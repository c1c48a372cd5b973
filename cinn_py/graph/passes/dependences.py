"""Dependence analysis for control flow: the order of a block's steps, what each reads, and loop invariants."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from typing import TypeAlias

from cinn_py import ops
from cinn_py.graph import patterns
from cinn_py.graph.nodes import Node, Result, Value, dims_in
from cinn_py.graph.passes.partial_updates import update_of
from cinn_py.ir import Dim
from cinn_py.ops import control

Step: TypeAlias = Node | Sequence[Value]
"""A control node, a node that may update in place, or the values that a piece leaves for later steps."""


def defined_by(node: Node) -> Sequence[Dim]:
    return node.args[-1] if node.op in (control.define_size, control.branch, control.loop) else ()


class Dependences:
    """The dependences of a whole graph. In its methods, `stored` holds the values that have been computed."""

    def __init__(self, nodes: Iterable[Node], has_updates: bool) -> None:
        self._has_updates = has_updates
        self._definitions = {dim: node.results[0] for node in nodes for dim in defined_by(node)}

    def steps(self, wanted: Sequence[Value], stored: Container[Value], owned: Container[Value] | None) -> list[Step]:
        """The steps before the last piece of a block. Without `owned` values, nothing is updated in place.

        Each node goes in the earliest piece that has all it needs, which keeps the pieces few and large. But only the
        last piece can write into the program's inputs, so if it does, that piece gets all that no control node needs.
        """
        turns: dict[Node, int] = {}  # the number of the piece that each node is in, or that it comes after
        cuts: set[Node] = set()
        for node in self._to_run(wanted, stored):
            earlier = _producers(self._needs(node), stored)
            turns[node] = max((turns[producer] + (producer in cuts) for producer in earlier), default=0)
            first = node.operands[:1]
            has_own_buffer = owned is not None and any(x in owned or cuts & {*_producers([x], stored)} for x in first)
            if node.op.is_control or (has_own_buffer and update_of(node)):
                cuts.add(node)
        last = max((turn + (node in cuts) for node, turn in turns.items()), default=0)
        if self._has_updates and owned is None:
            needed = set(self._to_run([node.results[0] for node in cuts], stored))
            turns = {node: turn if node in needed else last for node, turn in turns.items()}

        crossing: dict[int, dict[Value, None]] = defaultdict(dict)
        reads = [(x, turn + (node in cuts)) for node, turn in turns.items() for x in self._needs(node)]
        for x, turn in (*reads, *((x, last) for x in wanted)):
            while isinstance(x, Result) and x.op is ops.reshape and x not in stored:
                x = x.args[0]  # its consumer makes the view again; storing it would be a copy
            if isinstance(x, Result) and x not in stored and x.node not in cuts and turns.get(x.node, last) < turn:
                crossing[turns[x.node]][x] = None

        steps: list[Step] = []
        made: set[Value] = set()
        for turn in range(last):
            nodes = [node for node, its_turn in turns.items() if its_turn == turn and node in cuts]
            tested = [node.operands[0] for node in nodes if node.op in (control.define_size, control.branch)]
            values = [x for x in dict.fromkeys([*crossing[turn], *tested]) if x not in stored and x not in made]
            steps += [values, *nodes] if values else nodes
            made.update(values, *(node.results for node in nodes))
        return steps

    def last_reads(self, steps: Sequence[Step], stored: Collection[Value]) -> dict[Value, int]:
        """For each value that is stored, or that a step stores, the number of the last step that reads it."""
        known, last = set(stored), dict[Value, int]()
        for number, step in enumerate(steps):
            made = step.results if isinstance(step, Node) else step
            last |= dict.fromkeys(self.reads(made, known), number)
            known.update(made)
        return last

    def reads(self, wanted: Iterable[Value], stored: Container[Value]) -> set[Value]:
        """The stored values whose elements it takes to compute `wanted`, on any path."""
        found, seen, pending = set[Value](), set[Node](), list(wanted)
        while pending:
            x = pending.pop()
            if x in stored:
                found.add(x)
            elif isinstance(x, Result) and not x.is_constant and x.node not in seen:
                seen.add(node := x.node)
                # A value that only gives a size, or is only listed as captured, is not read if it is already stored.
                captured = (node.args[-2] or ()) if node.op in (control.branch, control.loop) else ()
                pending += node.operands[: len(node.operands) - len(captured)]
                pending += [y for y in (*captured, *self._definitions_for(node.args)) if y not in stored]
        return found

    def invariants(self, loop: Node, stored: Container[Value]) -> list[Value]:
        """The loop-invariant values to hoist. Pure data movement is left in the body, where it may fuse."""
        variables, _, following, _, _ = loop.args
        varying = {loop.results[0], *(x for x, y in zip(variables, following, strict=True) if x is not y)}
        hoistable, needed = set[Value](), dict.fromkeys(following)
        nodes = self._to_run(following, stored)
        for node in nodes:
            is_varying = node.op.is_control or not varying.isdisjoint(self._needs(node))
            (varying if is_varying else hoistable).update(node.results)
        hoisted: list[Value] = []
        for node in reversed(nodes):
            if node.results[0] in hoistable and not patterns.only_moves(node.traced):
                hoisted += [x for x in node.results if x in needed]
            elif node.op.is_control or any(x in needed for x in node.results):
                needed |= dict.fromkeys(self._needs(node))
        return hoisted[::-1]

    def _to_run(self, wanted: Sequence[Value], stored: Container[Value]) -> list[Node]:
        """The nodes that must run, each after those it needs."""
        ordered: dict[Node, None] = {}
        pending = _producers(reversed(wanted), stored)
        while pending:
            if missing := [node for node in _producers(self._needs(pending[-1]), stored) if node not in ordered]:
                pending += reversed(missing)
            else:
                ordered[pending.pop()] = None
        return list(ordered)

    def _needs(self, node: Node) -> list[Value]:
        """The values that must exist before `node` starts."""
        if not node.op.is_control:
            return [*node.operands, *self._definitions_for(node.args)]
        if node.op is control.define_size:
            return [node.operands[0]]
        assert node.op in (control.branch, control.loop), f"{node} is read outside its place"
        condition, captured = node.operands[:1] if node.op is control.branch else (), node.args[-2] or ()
        sizes = self._definitions_for(result.shape for result in node.results)
        return [*condition, *captured, *(x for x in sizes if x is not node.results[0])]

    def _definitions_for(self, settings: Iterable[object]) -> list[Value]:
        return [self._definitions[dim] for dim in dims_in(settings) if dim in self._definitions]


def _producers(values: Iterable[Value], stored: Container[Value]) -> list[Node]:
    return [x.node for x in values if isinstance(x, Result) and not x.is_constant and x not in stored]
