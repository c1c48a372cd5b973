"""Layout propagation: chooses one layout over the graph by sinking transposes.

Convolutions and pools work channels-last, so a front end wraps each in transposes. Here a transpose is carried past
every op that works in any layout, until it meets its inverse or an op that needs it applied.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from cinn_py import ir, ops
from cinn_py.graph.nodes import Input, Node, Result, Value, apply, in_layer, make_node, nodes_of
from cinn_py.graph.patterns import is_elementwise
from cinn_py.graph.rewriting import with_operands
from cinn_py.ir.shapes import size_of
from cinn_py.ops.broadcasting import is_one
from cinn_py.ops.parameters import Setting
from cinn_py.support.immutable import immutable

Order = tuple[int, ...]


@immutable
class Pending:
    """A transpose that has not been applied yet: it stands for `transpose(stored, order)`."""

    stored: Value
    order: Order

    def stored_in(self, order: Order) -> Value:
        """The value that `order` would transpose into this one, after broadcasting it to that rank."""
        if not self.order:
            return self.stored
        missing = len(order) - len(self.order)
        stored = apply(ops.reshape, self.stored, (1,) * missing + self.stored.shape) if missing else self.stored
        own = (*range(missing), *(axis + missing for axis in self.order))
        axes = [own[order.index(axis)] for axis in range(len(order))]
        return stored if axes == sorted(axes) else apply(ops.transpose, stored, axes)

    def done(self) -> Value:
        return self.stored_in(tuple(range(len(self.order))))


def sink_transposes(outputs: Sequence[Value]) -> list[Value]:
    state: dict[Value, Pending] = {}

    def pending(value: Value) -> Pending:
        return state.get(value) or Pending(value, tuple(range(value.rank)))

    for node in nodes_of(outputs):
        if not node.results[0].is_constant:
            with in_layer(node.layer):
                results = _sink_past(node, {operand: pending(operand) for operand in node.operands})
                if results is None:
                    done = {operand: pending(operand).done() for operand in node.operands}
                    results = [pending(result) for result in with_operands(node, done).results]
            state.update(zip(node.results, results, strict=True))

    def finished(value: Value) -> Value:
        with in_layer(value.node.layer if isinstance(value, Result) else ""):
            return pending(value).done()

    return list(map(finished, outputs))


def _sink_past(node: Node, operands: dict[Value, Pending]) -> list[Pending] | None:
    """Sinks the operands' transposes past `node`. Returns its results, or None if the op needs them applied."""
    if node.op is ops.transpose:
        x = operands[node.operands[0]]
        return [Pending(x.stored, tuple([x.order[axis] for axis in node.args[1]]))]
    rank = max((operand.rank for operand in node.operands), default=0)
    waiting = [x for x in operands.values() if len(x.order) == rank and x.order != tuple(range(rank))]
    if not waiting:
        return None
    if node.op is ops.reshape:
        return _sink_past_reshape(waiting[0], node.operands[0].shape, node.results[0].shape)
    if node.op is ops.take and node.operands[1].rank == 1:  # as in a nearest resize: one axis gets another extent
        (x, indices), axis = (operands[operand] for operand in node.args[:2]), node.args[2]
        return [Pending(apply(ops.take, x.stored, indices.stored, x.order[axis]), x.order)]
    if not (node.op.is_axiswise or is_elementwise(node)):
        return None
    largest = max(waiting, key=lambda x: ir.estimate(x.stored.size))
    sizes = (ir.estimate(x.size) for x in operands if isinstance(x, Input))
    if node.op is ops.concat and max(sizes, default=-1) >= ir.estimate(largest.stored.size):
        return None  # appending to an input, such as a KV cache, must not transpose all of it
    order = largest.order
    args = list(node.arguments(lambda operand: operands[operand].stored_in(order)))
    named_axes: list[int] = []
    for position, parameter in enumerate(node.op.parameters):
        if isinstance(parameter.kind, Setting) and parameter.kind.names_axes and args[position] is not None:
            axes: Any = args[position]
            named_axes += [axes] if isinstance(axes, int) else axes
            args[position] = order[axes] if isinstance(axes, int) else [order[axis] for axis in axes]
    kept = [axis for position, axis in enumerate(order) if position not in named_axes]
    reduced_order = tuple([sorted(kept).index(axis) for axis in kept])
    return [Pending(x, order if x.rank == rank else reduced_order) for x in make_node(node.op, *args).results]


def _sink_past_reshape(x: Pending, old: ir.Shape, new: ir.Shape) -> list[Pending] | None:
    """Sinks a transpose past a reshape, if each run of axes that it merges or splits is stored together, in order."""
    stored_axes = [axis for axis in sorted(range(len(old)), key=x.order.__getitem__) if not is_one(old[axis])]
    runs = list(_matching_runs(old, new))
    if size_of(old) == 0 or sum(len(after) for _, after in runs) != sum(not is_one(extent) for extent in new):
        return None
    runs.sort(key=lambda run: x.order[run[0][0]])
    if [axis for before, _ in runs for axis in before] != stored_axes:
        return None
    layout = [axis for _, after in runs for axis in after]
    for axis in (axis for axis, extent in enumerate(new) if is_one(extent)):
        # An axis of 1 could go anywhere. Channels-last wants it before the next axis, or else before the last.
        following = [layout.index(other) for other in range(axis + 1, len(new)) if other in layout]
        layout.insert(0 if axis == 0 else following[0] if following else max(len(layout) - 1, 0), axis)
    stored = apply(ops.reshape, x.stored, [new[axis] for axis in layout])
    return [Pending(stored, tuple([layout.index(axis) for axis in range(len(new))]))]


def _matching_runs(old: ir.Shape, new: ir.Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes, extents of 1 aside, that hold the same elements before and after."""
    before, after = ([axis for axis, extent in enumerate(shape) if not is_one(extent)] for shape in (old, new))
    while before and after:
        lengths = ((m, n) for m in range(1, len(before) + 1) for n in range(1, len(after) + 1))
        for m, n in lengths:
            if size_of(old[axis] for axis in before[:m]) == size_of(new[axis] for axis in after[:n]):
                yield before[:m], after[:n]
                before, after = before[m:], after[n:]
                break
        else:
            return
