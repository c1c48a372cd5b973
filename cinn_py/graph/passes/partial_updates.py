"""Recognises the nodes that change only part of their first operand, or add to its end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from cinn_py import ir, ops
from cinn_py.graph.nodes import Node, Value, apply, in_layer
from cinn_py.ir.shapes import replaced, without
from cinn_py.ops.partial_writes import write_scattered, write_slice


class Update(NamedTuple):
    """`op(*operands, shape, *settings)` turns the buffer of a node's first operand into that of its result."""

    op: ops.Op[Any]
    operands: Sequence[Value]
    settings: Sequence[Any]


def update_of(node: Node) -> Update | None:
    shape = node.results[0].shape
    with in_layer(node.layer):
        match node:
            case Node(ops.slice_assign, [_, values, axes, starts, counts, steps]):
                part = tuple((dict(enumerate(shape)) | dict(zip(axes, counts, strict=True))).values())
                values = values if values.shape == part else apply(ops.broadcast_to, values, part)
                return Update(write_slice, [values], (axes, starts, steps))
            case Node(ops.concat, [[x, *rest], axis]) if rest and _shares_start(x.shape, shape, axis):
                return _appending(x, apply(ops.concat, rest, axis) if rest[1:] else rest[0], axis)
            case Node(ops.pad, [x, _, paddings, "constant", value]) if shape and _shares_start(x.shape, shape, 0):
                if all(before == 0 for before, _ in paddings):
                    added = replaced(shape, 0, ir.maximum(shape[0] - x.shape[0], 0))
                    return _appending(x, apply(ops.full, added, value, x.dtype), 0)
            case Node(ops.scatter | ops.scatter_nd | ops.scatter_slices, [_, index, updates, *axes, reduce]):
                if node.op is not ops.scatter or axes == [0]:  # on a later axis, its copy may not be a stage apart
                    return Update(write_scattered, [index, updates], (node.op.name, axes, reduce))
    return None


def _appending(x: Value, values: Value, axis: int) -> Update:
    return Update(write_slice, [values], ([axis], [x.shape[axis]], [1]))


def _shares_start(old: ir.Shape, new: ir.Shape, axis: int) -> bool:
    """Whether the elements that both have lie at the same addresses, when only `axis` differs."""
    return without(old, axis) == without(new, axis) and all(extent == 1 for extent in old[:axis])
