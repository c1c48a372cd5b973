"""Rewrites a graph by rules, and eliminates dead nodes and common subexpressions on the way."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Protocol, TypeVar

from cinn_py.graph.inference import exact_key
from cinn_py.graph.nodes import Node, Value, in_layer, make_node, nodes_of
from cinn_py.ops import Op
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

T = TypeVar("T")


class LayerKnobs(Protocol):
    """The `Knobs` of a layer: the choices of a rule or of fusion that the tuner may change."""

    def choose(self, name: str, options: Sequence[T]) -> T: ...
    def flag(self, name: str, default: bool) -> bool: ...
    def size(self, name: str, default: int) -> int: ...


class KnobsFor(Protocol):
    def __call__(self, node: Node, released: Mapping[str, bool | str] | None = None) -> LayerKnobs:
        """The knobs of a node. With the settings `released`, its rule does what the first release did."""


def _no_knobs(node: Node, released: Mapping[str, bool | str] | None = None) -> LayerKnobs:
    raise AssertionError("only the rules that select an implementation have knobs")


@immutable
class Context:
    """What a rule may know beside its node."""

    cpu: Target
    is_exact: bool
    """No rewrite may change how the user's element-wise arithmetic is rounded."""
    knobs_for: KnobsFor = _no_knobs
    readers: Counter[Value] = field(default_factory=Counter)
    unread: frozenset[int] = frozenset()
    """Which of the node's results nothing reads, if it has several."""
    is_output: bool = False
    """Whether the node's only result is an output of the graph."""

    def is_read_once(self, value: Value) -> bool:
        """Whether `value` has one consumer, so that a rule can change it without duplicating work."""
        return self.readers[value] <= 1


Rule = Callable[[Node, Context], Value | list[Value] | None]
"""Gives a replacement for a node's result, or one for each if it has several, or None."""


class Rules(dict[Op[Any] | None, list[Rule]]):
    """Rules by the op at their root; those under None are tried on every node."""

    def at(self, *roots: Op[Any] | None) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            for root in roots:
                self.setdefault(root, []).append(rule)
            return rule

        return register


def with_operands(node: Node, changes: Mapping[Value, Value]) -> Node:
    """The node with those of its operands replaced that are in `changes`."""
    has_changed = has_other_types = False
    for old in node.operands:
        if (new := changes.get(old, old)) is not old:
            has_changed = True
            has_other_types |= new.dtype != old.dtype or new.shape != old.shape
    if not has_changed:
        return node
    args = node.arguments(lambda x: changes.get(x, x))
    if not has_other_types:
        return Node(node.op, args, node.layer, node.traced)  # there is nothing new to check
    with in_layer(node.layer):
        return make_node(node.op, *args)


def replaced(outputs: Sequence[Value], replacements: Mapping[Value, Value]) -> list[Value]:
    """The graph with some values swapped for others."""
    new = dict(replacements)
    for node in nodes_of(outputs, replacements):
        for position, result in enumerate(with_operands(node, new).results):
            new.setdefault(node.results[position], result)
    return [new.get(value, value) for value in outputs]


def rewrite(outputs: Sequence[Value], context: Context, *rule_sets: Rules) -> list[Value]:
    """Apply rules from the inputs onwards, also to the nodes that the rules make."""
    uses = Counter([*outputs, *(operand for node in nodes_of(outputs) for operand in node.operands)])
    context, fetched = replace(context, readers=uses), set(outputs)
    settled: dict[Value, Value] = {}
    by_key: dict[Hashable, Sequence[Value]] = {}

    def settle(values: Sequence[Value]) -> list[Value]:
        for old in nodes_of(values, settled):
            node = with_operands(old, settled)
            key = (node.op, exact_key(node.args))
            if (results := by_key.get(key)) is None:
                results = by_key[key] = improved(node, context_for(old))
            for before, after in zip(old.results, results, strict=True):
                settled[before] = settled[after] = after
                if after is not before:
                    uses[after] += uses[before] - (after in old.operands)
        return [settled.get(value, value) for value in values]

    def context_for(old: Node) -> Context:
        if len(old.results) > 1:
            return replace(context, unread=frozenset(i for i, result in enumerate(old.results) if not uses[result]))
        return replace(context, is_output=True) if old.results[0] in fetched else context

    def improved(node: Node, context: Context) -> Sequence[Value]:
        with in_layer(node.layer):
            for rule in rules_at(node.op, len(node.results) == 1):
                if (replacement := rule(node, context)) is not None:
                    break
            else:
                return node.results
        return settle(replacement if isinstance(replacement, list) else [replacement])

    @functools.cache
    def rules_at(op: Op[Any], has_one_result: bool) -> list[Rule]:
        roots = (op, None) if has_one_result else (op,)
        return [rule for rules in rule_sets for root in roots for rule in rules.get(root, ())]

    return settle(outputs)
