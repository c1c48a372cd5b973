"""Recognises the nodes that change only a slice of their first operand, or add to its end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cinn_py import ir, ops
from cinn_py.graph.nodes import Node, Value, apply, in_layer
from cinn_py.ir.shapes import replaced, without
from cinn_py.ops.updates import write_slice


@dataclass(frozen=True, eq=False)
class Update:
    """What turns the buffer of the first operand of `node` into that of its result."""

    node: Node
    values: Value
    axes: Sequence[int]
    starts: Sequence[ir.Extent]
    steps: Sequence[int] = (1,)

    def written(self, values: Value) -> Value:
        """The write itself, given a stand-in for `self.values`."""
        with in_layer(self.node.layer):
            return apply(write_slice, values, self.node.results[0].shape, self.axes, self.starts, self.steps)


def update_of(node: Node) -> Update | None:
    shape = node.results[0].shape
    with in_layer(node.layer):
        match node:
            case Node(ops.slice_assign, [_, values, axes, starts, counts, steps]):
                part = tuple((dict(enumerate(shape)) | dict(zip(axes, counts, strict=True))).values())
                values = values if values.shape == part else apply(ops.broadcast_to, values, part)
                return Update(node, values, axes, starts, steps)
            case Node(ops.concat, [[x, *rest], axis]) if rest and _shares_start(x.shape, shape, axis):
                return Update(node, apply(ops.concat, rest, axis) if rest[1:] else rest[0], [axis], [x.shape[axis]])
            case Node(ops.pad, [x, _, paddings, "constant", value]) if shape and _shares_start(x.shape, shape, 0):
                if all(before == 0 for before, _ in paddings):
                    added = apply(ops.full, replaced(shape, 0, ir.maximum(shape[0] - x.shape[0], 0)), value, x.dtype)
                    return Update(node, added, [0], [x.shape[0]])
    return None


def _shares_start(old: ir.Shape, new: ir.Shape, axis: int) -> bool:
    """Whether the elements that both have lie at the same addresses, when only `axis` differs."""
    return without(old, axis) == without(new, axis) and all(extent == 1 for extent in old[:axis])
