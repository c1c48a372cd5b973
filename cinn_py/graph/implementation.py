"""The interface between the passes and a fast kernel. The passes name no kernel: `cinn_py/cpu/` has the list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from cinn_py.graph.nodes import Node, Value
from cinn_py.graph.rewriting import Rules
from cinn_py.ir import Shape
from cinn_py.ops import Op
from cinn_py.support.immutable import immutable

Producer = Sequence[Node]
"""The nodes of an earlier kernel: an anchor op, and then its epilogue."""
ProducerOf = Callable[[Node], Producer | None]
"""Gives the kernel that produces a node's first operand, if that has no other consumer."""


class Batch(NamedTuple):
    """A node as one call of a kernel for each result, so that the code is the same for any number of tensors."""

    node: Node
    """What the kernel computes, on placeholders of `LENGTH` elements and on scalars."""
    arguments: Sequence[tuple[Value, int]]
    """Call after call, the kernel's inputs and its output. Each is a value and an offset into it, in elements."""


@immutable
class Implementation:
    """One way to run some nodes of a graph."""

    rules: Rules = field(default_factory=Rules)
    """The rewrites that select this implementation, by replacing public ops with its internal ones."""
    anchors: tuple[Op[Any], ...] = ()
    """The ops whose kernels `strategy` schedules."""
    strategy: Callable[..., None] | None = None
    """A `schedules.strategy.Strategy`."""
    absorb: Callable[[Node, ProducerOf], Mapping[str, Producer] | None] | None = None
    """A fusion pattern. It gives the earlier kernels that join an anchor's, by role and in running order.

    If it gives None, the implementation does not apply. The strategy finds the roles in `Call.producers`.
    """
    fusion_pays: Callable[[Node, Mapping[str, Producer]], bool] = lambda anchor, producers: True
    """The default of the knob `fuse`, which decides whether to absorb the kernels that the pattern matches."""
    packing: Op[Any] | None = None
    """An op that repacks an operand. Fused into the kernel, its result is still stored, a block at a time."""
    packs_inside: Callable[[Node, Value], bool] | None = None
    """Whether to fuse `packing`, given the one node that reads its result, and that result."""
    fuses_only_views: bool = False
    """The kernel takes no epilogue, and only such producers as merely change strides."""
    conflict_stride: int | None = None
    """The kernel reads down many rows, so row strides that are a multiple of this many bytes are padded."""
    flops: Callable[[Node], list[Shape]] | None = None
    """Counts the operations of an anchor that is a routine, for profiles, as a sum of products."""
    batch: Callable[[Node], Batch] | None = None
    """Makes an anchor a batch of calls, whose kernel `strategy` schedules. It fuses nothing, and takes no strides."""
