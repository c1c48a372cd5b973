"""The knobs that are set before any kernel exists: which implementation runs a layer, and whether layers fuse.

A record holds them like a kernel's knobs, under a key made from the layer as it was before the choice.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import xxhash

from cinn_py import ir
from cinn_py.compiler.user_strategies import BEFORE_LAYER_NUMBER, plain_name
from cinn_py.graph.nodes import Node, Value, nodes_of
from cinn_py.schedules.strategy import Knobs

if TYPE_CHECKING:
    from cinn_py.compiler.records import Settings

KEY_PREFIX = "layer-"


@dataclass(eq=False)
class Choice:
    """The knobs that equal layers share."""

    name: str
    shape: str
    knobs: Knobs
    layers: set[str] = field(default_factory=set)
    released: Settings = field(default_factory=dict)
    """The settings that give the kernel which the first release made, where that may not be the default."""


@dataclass(eq=False)
class ChoiceLog:
    """The choices of all the pieces of a program, by key."""

    made: dict[str, Choice] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def numbered(self, outputs: Sequence[Value]) -> list[Value]:
        """The graph with a number after each layer's name, so that a kernel tells which nodes it was made from."""
        new: dict[Value, Value] = {}
        for node in nodes_of(outputs):
            layer = f"{plain_name(node.layer)}{BEFORE_LAYER_NUMBER}{next(self.numbers)}"
            copy = Node(node.op, node.arguments(lambda x: new.get(x, x)), layer, node.traced)
            new.update(zip(node.results, copy.results, strict=True))
        return [new.get(value, value) for value in outputs]


class Choices:
    """Gives rules and fusion their knobs. `made` collects them by key, unless there are neither records nor a log."""

    def __init__(self, recorded: Mapping[str, Settings], log: ChoiceLog | None = None) -> None:
        self._recorded, self._is_needed = recorded, bool(recorded) or log is not None
        self.made = log.made if log else {}

    def for_node(self, node: Node, released: Settings | None = None) -> Knobs:
        if not self._is_needed or node.results[0].is_constant:
            return Knobs()
        arguments = node.arguments(lambda x: (x.dtype, x.shape, x.is_constant))
        choice = self._choice(node.op.name, node.results[0], arguments, [node])
        choice.released = {**choice.released, **(released or {})}
        return choice.knobs

    def for_fusion(self, anchors: Sequence[Node]) -> Knobs:
        if not self._is_needed:
            return Knobs()
        shapes = [anchor.operands[0].shape for anchor in anchors]  # the other operands depend on panel widths
        return self._choice("+".join(x.op.name for x in anchors), anchors[-1].results[0], shapes, anchors).knobs

    def _choice(self, name: str, result: Value, details: Sequence[object], nodes: Sequence[Node]) -> Choice:
        hints = list(map(ir.estimate, _sizes_in(details)))
        text = repr((name, result, details, hints))
        key = KEY_PREFIX + xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))
        if key not in self.made:
            shape = f"{result.dtype}{list(map(ir.estimate, result.shape))}"
            self.made[key] = Choice(name, shape, Knobs(self._recorded.get(key, {})))
        self.made[key].layers.update(node.layer for node in nodes)
        return self.made[key]


def _sizes_in(things: Iterable[object]) -> Iterator[ir.Expr]:
    for thing in things:
        if isinstance(thing, ir.Expr):
            yield thing
        elif isinstance(thing, tuple):
            yield from _sizes_in(thing)
