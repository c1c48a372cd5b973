"""Recognises the nodes that change only part of their first operand, or add to its end, so that none is copied."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cinn_py import ir, ops
from cinn_py.graph.composite.layers import along, stack
from cinn_py.graph.nodes import Input, Node, Result, Value, apply, in_layer, make_node, nodes_of
from cinn_py.graph.rewriting import with_operands
from cinn_py.ir.shapes import replaced, without
from cinn_py.ops.partial_writes import checked_positions, write_scattered, write_slice

_REPLACING_PARTS = (ops.slice_assign, ops.scatter, ops.scatter_nd, ops.scatter_slices)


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
                return Update(write_scattered, [index, updates], (node.op.name, axes, reduce))
    return None


def as_partial_writes(outputs: Sequence[Value], inputs: Sequence[Input], overwrites: Mapping[int, int]) -> list[Value]:
    """Where an input's new value is its old one with parts replaced, as in a KV cache, uses ops that can skip the copy.

    Their indices are checked by a kernel of its own, which can run before anything is written.
    """
    writes = {
        node for position, feed in overwrites.items() for node in _writes_between(inputs[feed], outputs[position])
    }
    new: dict[Value, Value] = {}
    checked: dict[tuple[Any, ...], Value] = {}
    for old in nodes_of(outputs) if writes else ():
        node = with_operands(old, new)
        results: Sequence[Value] = node.results
        if old in writes and (update := update_of(node := _without_views(node))):
            target, operands = node.operands[0], list(update.operands)
            with in_layer(node.layer):
                if update.op is write_scattered:
                    index, (name, axes, _) = operands[0], update.settings
                    extents = tuple([target.shape[axis] for axis in axes or range(ir.estimate(index.shape[-1]))])
                    if (call := (index, extents, name)) not in checked:  # all the layers of a model write at one place
                        checked[call] = apply(checked_positions, *call)
                    operands[0] = checked[call]
                results = [apply(update.op, *operands, target.shape, *update.settings, target)]
        new.update(zip(old.results, results, strict=True))
    return [new.get(value, value) for value in outputs]


def _writes_between(feed: Input, value: Value) -> list[Node]:
    writes = []
    while isinstance(value, Result) and value.op in (*_REPLACING_PARTS, ops.reshape):
        writes += [value.node] * (value.op is not ops.reshape)
        value = value.node.operands[0]
    return writes if value is feed else []


def _without_views(outer: Node) -> Node:
    """Makes one write of a nest that takes a slice, writes part of it and puts it back, as `cache[i][:, at] = x` is."""
    root, node = outer.operands[0], outer
    axes: dict[int, int] = {axis: axis for axis in range(root.rank)}  # from the axes of `node` to those of the root
    windows: dict[int, tuple[Any, ...]] = {}  # the start, count and step on each axis of the root
    while node.op is ops.slice_assign:
        if not all(axis in axes and axes[axis] not in windows for axis in node.args[2]):
            return outer
        windows |= {axes[axis]: tuple(window) for axis, *window in zip(*node.args[2:], strict=True)}
        if (inner := _write_to_own_slice(node)) is None:
            break
        view, seen = _behind_reshape(inner.operands[0]).shape, inner.operands[0].shape
        if [n for n in view if n != 1] != [n for n in seen if n != 1]:
            return outer
        pairs = zip(*([axis for axis, n in enumerate(shape) if n != 1] for shape in (seen, view)), strict=True)
        axes, node = {axis: axes[before] for axis, before in pairs if before in axes}, inner
    if node is outer:
        return outer
    part = [windows[axis][1] if axis in windows else n for axis, n in enumerate(root.shape)]
    with in_layer(node.layer):
        if node.op is ops.slice_assign and (update := update_of(node)):
            return make_node(
                node.op, root, update.operands[0].reshape(part), [*windows], *zip(*windows.values(), strict=True)
            )
        target, index, values, axis, reduce = node.args
        if axis not in axes or axes[axis] in windows:
            return outer
        values = apply(ops.broadcast_to, values, replaced(target.shape, axis, index.size))
        part[axes[axis]], count = index.size, max([*windows, axes[axis]]) + 1
        starts_and_steps = (windows.get(each, (0, 0, 1))[::2] for each in range(count))
        places = [apply(ops.arange, 0, part[i]) * step + start for i, (start, step) in enumerate(starts_and_steps)]
        places[axes[axis]] = index
        grids = [
            apply(ops.broadcast_to, along(x.astype("int64"), i, count), part[:count]) for i, x in enumerate(places)
        ]
        return make_node(ops.scatter_nd, root, stack(grids, -1), values.reshape(part), reduce)


def _write_to_own_slice(node: Node) -> Node | None:
    """The write that makes the values of a `slice_assign`, if its target is the very slice that they replace."""
    values = _behind_reshape(node.operands[1])
    if isinstance(values, Result) and values.op in (ops.slice_assign, ops.scatter_slices):
        view = _behind_reshape(values.args[0])
        if isinstance(view, Result) and view.op is ops.strided_slice and view.shape == node.operands[1].shape:
            return values.node if view.args == (node.args[0], *node.args[2:]) else None
    return None


def _behind_reshape(x: Value) -> Value:
    return x.node.operands[0] if isinstance(x, Result) and x.op is ops.reshape else x


def _appending(x: Value, values: Value, axis: int) -> Update:
    return Update(write_slice, [values], ([axis], [x.shape[axis]], [1]))


def _shares_start(old: ir.Shape, new: ir.Shape, axis: int) -> bool:
    """Whether the elements that both have lie at the same addresses, when only `axis` differs."""
    return without(old, axis) == without(new, axis) and all(extent == 1 for extent in old[:axis])
