"""Buffer assignment. A reshape is a view of its operand, and a concat's operands are written inside its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from cinn_py import ops
from cinn_py.graph.nodes import Constant, Input, Result, Value, in_layer, make_node
from cinn_py.graph.passes.fusion import Group
from cinn_py.ir import Extent, Shape, dtypes
from cinn_py.ir.shapes import as_extent, size_of, strides_of
from cinn_py.support.immutable import immutable
from cinn_py.target import CACHE_LINE


@immutable
class Allocation:
    """Memory for intermediate values."""

    bytes: Extent


@dataclass(frozen=True)
class Argument:
    """One of the caller's arrays: the inputs come first, then the outputs."""

    position: int


Storage: TypeAlias = Allocation | Argument | Constant


@immutable
class View:
    storage: Storage
    offset: Extent
    """In bytes."""
    strides: Shape


@immutable
class Placement:
    kernels: list[Group]
    views: dict[Value, View]


def place(
    inputs: Sequence[Input],
    outputs: Sequence[Value],
    groups: Sequence[Group],
    allocations: Mapping[int, Allocation] | None = None,
) -> Placement:
    """Gives each value a view. Outputs go to the caller's arrays, unless `allocations` has an allocation for them."""
    placer = _Placer(groups)
    for position, feed in enumerate(inputs):
        placer.views[feed] = whole_of(Argument(position), feed)
    for position, value in enumerate(outputs):
        root = placer.behind_reshapes(value)
        placer.deliver(root, whole_of((allocations or {}).get(position) or Argument(len(inputs) + position), root), "")
    for group in reversed(groups):  # consumers first, so that a value's destination is known before it is made
        placer.add(group)
    for group in placer.kernels:
        for value in group.inputs:
            root = placer.behind_reshapes(value)
            view = whole_of(root, root) if isinstance(root, Constant) else placer.views[root]
            placer.views[value] = view if root is value else View(view.storage, view.offset, strides_of(value.shape))
    return Placement(placer.kernels[::-1], placer.views)


def whole_of(storage: Storage, value: Value) -> View:
    return View(storage, 0, strides_of(value.shape))


def own_allocation(value: Value) -> Allocation:
    return Allocation(as_extent(value.size * dtypes.itemsize(value.dtype)))


class _Placer:
    def __init__(self, groups: Sequence[Group]) -> None:
        self.views: dict[Value, View] = {}
        self.kernels: list[Group] = []
        reshapes = [group for group in groups if group.is_view and group.nodes[0].op is ops.reshape]
        self._reshaped = {group.outputs[0]: group.inputs[0] for group in reshapes}
        batched = [x for group in groups if group.batch for x in (*group.inputs, *group.outputs)]
        self._must_be_dense = {*self._reshaped.values(), *batched}
        self._conflict_strides = {
            x: group.implementation.conflict_stride
            for group in groups
            if group.implementation and group.implementation.conflict_stride
            for x in (*group.inputs, *group.outputs)
        }

    def behind_reshapes(self, value: Value) -> Value:
        while value in self._reshaped:
            value = self._reshaped[value]
        return value

    def deliver(self, value: Value, view: View, layer: str) -> None:
        """Has the producer of `value` write it to `view`, or else adds a copy."""
        is_free = isinstance(value, Result) and value not in self.views and value not in self._reshaped
        if not is_free or (value in self._must_be_dense and view.strides != strides_of(value.shape)):
            with in_layer(layer):
                self.kernels.append(Group((make_node(ops.identity, value),)))
            (value,) = self.kernels[-1].outputs
        self.views[value] = view

    def _fresh_view(self, value: Value) -> View:
        """A view of a new allocation. Its rows are padded if a kernel would suffer cache conflicts between them."""
        itemsize, width = dtypes.itemsize(value.dtype), value.shape[-1] if value.rank > 1 else None
        stride = self._conflict_strides.get(value)
        has_conflicts = stride and isinstance(width, int) and width * itemsize % stride == 0 and value.size != width
        if not has_conflicts or value in self._must_be_dense:
            return whole_of(own_allocation(value), value)
        padded = (*value.shape[:-1], value.shape[-1] + CACHE_LINE // itemsize)
        return View(Allocation(as_extent(size_of(padded) * itemsize)), 0, strides_of(padded))

    def add(self, group: Group) -> None:
        node = group.nodes[-1]
        if group.outputs[0] in self._reshaped:
            return
        for value in group.outputs:
            if value not in self.views:
                self.views[value] = self._fresh_view(value)
        if not group.is_view:
            self.kernels.append(group)
            return
        whole, axis = self.views[node.results[0]], node.args[1]
        offset = whole.offset
        for part in node.operands:
            self.deliver(part, View(whole.storage, offset, whole.strides), node.layer)
            offset = as_extent(offset + part.shape[axis] * whole.strides[axis] * dtypes.itemsize(part.dtype))
