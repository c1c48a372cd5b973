"""What the passes know of a fast kernel. They name none: `cinn_py/cpu/` has the list."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from cinn_py.graph.nodes import Node, Value
from cinn_py.graph.rewriting import Rules
from cinn_py.ops import Op

Producer = Sequence[Node]
"""The nodes of an earlier kernel: a heavy op, and then its epilogue."""
ProducerOf = Callable[[Node], Producer | None]
"""Gives the kernel that makes a node's first operand, if nothing else reads that."""


@dataclass(frozen=True, eq=False)
class Implementation:
    """One way to run some nodes of a graph."""

    rules: Rules = field(default_factory=Rules)
    """They select it, by replacing public ops with its internal ones."""
    anchors: tuple[Op[Any], ...] = ()
    """The heavy ops whose kernels `strategy` schedules."""
    strategy: Callable[..., None] | None = None
    """A `schedules.strategy.Strategy`."""
    absorb: Callable[[Node, ProducerOf], Mapping[str, Producer] | None] | None = None
    """A fusion pattern. It gives the earlier kernels that join an anchor's, by role and in running order.

    If it gives None, the implementation does not apply. The strategy finds the roles in `Call.producers`.
    """
    packing: Op[Any] | None = None
    """An op that repacks an operand. Fused into the kernel, its result is still stored, a block at a time."""
    packs_inside: Callable[[Node, Value], bool] | None = None
    """Whether to fuse `packing`, given the one node that reads its result, and that result."""
    conflict_stride: int | None = None
    """The kernel walks down many rows, so those that would lie a multiple of this many bytes apart are padded."""
