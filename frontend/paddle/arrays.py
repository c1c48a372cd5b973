"""Paddle's tensor arrays: lists that grow at run time, of tensors that have one rank and dtype."""

from __future__ import annotations

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.graph.composite.control_flow import NO_ITEMS
from cinn_py.graph.nodes import Value, depends_on_data
from cinn_py.ir.shapes import as_extent, inserted, replaced


class TensorArray(Value):
    """A stack of the items, padded to the largest, and a matrix of their shapes. It is never an operand of a node.

    An extent of the stack depends on data unless all items are known to have it.
    """

    def __init__(self, items: Value = NO_ITEMS, shapes: Value = NO_ITEMS) -> None:
        super().__init__((), items.dtype)
        self.items, self.shapes, self.length = items, shapes, items.shape[0]

    def write(self, b: Builder, index: ir.Extent, x: Value) -> TensorArray:
        """A new array with `x` at `index`, which may lie beyond the end."""
        shape = b.concat([b.full((1, 1), extent, "int64") for extent in (*x.shape, 0)], 1)  # no row may be empty
        if self.length == 0 and index == 0:
            return TensorArray(b.expand_dims(x, 0), shape)
        if self.length == 0:
            items, shapes = b.full((0, *x.shape), 0, x.dtype), b.full((0, shape.size), 0, "int64")
        elif (x.rank, x.dtype) == (self.items.rank - 1, self.dtype):
            items, shapes = self.items, self.shapes
        else:
            raise UnsupportedError("the tensors of an array must have one rank and dtype")
        largest = [_larger(b, old, new) for old, new in zip(items.shape[1:], x.shape, strict=True)]
        if depends_on_data([self.length]) and tuple(largest) != items.shape[1:]:
            items = _grow_if_needed(b, items, largest)
            largest = list(items.shape[1:])
        return TensorArray(_with_row(b, items, index, b.expand_dims(x, 0), largest), _with_row(b, shapes, index, shape))

    def read(self, b: Builder, index: Value) -> Value:
        item, shape = b.take(self._typed_items(), index), b.take(self.shapes, index)
        return self._strip_padding(b, item, shape, range(self.items.rank - 1))

    def take(self, b: Builder, indices: Value) -> TensorArray:
        return TensorArray(b.take(self._typed_items(), indices), b.take(self.shapes, indices))

    def without_last(self, b: Builder) -> TensorArray:
        length = as_extent(ir.maximum(self.length - 1, 0))
        return TensorArray(*(_pad_to(b, x, (length, *x.shape[1:])) for x in (self._typed_items(), self.shapes)))

    def extents(self, b: Builder, axis: int) -> Value:
        """The extent of each item along `axis`."""
        return b.take(self.shapes, axis, 1)

    def stack(self, b: Builder, axis: int) -> Value:
        items = self._require_equal_extents(b, range(self._typed_items().rank - 1))
        return b.moveaxis(items, 0, axis)

    def concat(self, b: Builder, axis: int) -> Value:
        others = [other for other in range(self._typed_items().rank - 1) if other != axis]
        items, longest = self._require_equal_extents(b, others), self.items.shape[1 + axis]
        joined: Value = b.reshape(b.moveaxis(items, 0, axis), replaced(items.shape[1:], axis, self.length * longest))
        if not depends_on_data([longest]):
            return joined
        is_filled = b.less(b.arange(0, longest), b.expand_dims(self.extents(b, axis), 1))
        return b.take(joined, b.flat_nonzero(is_filled), axis)

    def _typed_items(self) -> Value:
        if self.items is NO_ITEMS:
            raise UnsupportedError("it reads an array before anything is written to it")
        return self.items

    def _require_equal_extents(self, b: Builder, axes: range | list[int]) -> Value:
        """Check at run time that the items agree on `axes`, and give the stack with no padding there."""
        items, first = self.items, b.take(self.shapes, 0)
        for axis in axes:
            if depends_on_data([items.shape[1 + axis]]):
                agree = b.equal(self.extents(b, axis), b.take(first, axis))
                items = b.provided(agree, items, f"the tensors of the array differ on axis {axis}")
        return self._strip_padding(b, items, first, axes)

    def _strip_padding(self, b: Builder, x: Value, shape: Value, axes: range | list[int]) -> Value:
        for axis in axes:
            if depends_on_data([padded := self.items.shape[1 + axis]]):
                x = b.strided_slice(x, axis + 1 - self.items.rank, 0, b.size_from(b.take(shape, axis), padded), 1)
        return x


def _larger(b: Builder, old: ir.Extent, new: ir.Extent) -> ir.Extent:
    larger = as_extent(ir.maximum(old, new))
    return larger if old == new or depends_on_data([larger]) else b.size_from(b.full((), larger, "int64"), larger)


def _pad_to(b: Builder, x: Value, shape: ir.Shape) -> Value:
    paddings = [(0, after - before) for before, after in zip(x.shape, shape, strict=True)]
    return x if x.shape == shape else b.pad(x, range(x.rank), paddings)


def _grow_if_needed(b: Builder, items: Value, largest: list[ir.Extent]) -> Value:
    """Pad the stack inside a branch, so that a loop copies it only when an item is larger than any before."""
    growth = b.full((), sum(largest) - sum(items.shape[1:]), "int64")
    (widened,) = b.cond(growth, lambda: [_pad_to(b, items, (items.shape[0], *largest))], lambda: [items])
    assert widened is not None
    return widened


def _with_row(b: Builder, stack: Value, index: ir.Extent, row: Value, shape: list[ir.Extent] | None = None) -> Value:
    def pad(x: Value, length: ir.Extent) -> Value:
        return _pad_to(b, x, inserted(shape or row.shape[1:], 0, length))

    if index == stack.shape[0]:
        return b.concat([pad(stack, index), pad(row, 1)])
    return b.slice_assign(pad(stack, as_extent(ir.maximum(stack.shape[0], index + 1))), pad(row, 1), 0, index, 1, 1)
