"""Views, and the ops that move elements without changing them."""

from collections.abc import Sequence
from typing import Any

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.torch.converters.common import Operand, as_number, as_value, b, fill, refuse_where, require_fixed
from cinn_py.frontend.torch.layouts import inverse, storage_order
from cinn_py.frontend.torch.preconditions import require_fit
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.frontend.torch.tensors import is_complex
from cinn_py.frontend.torch.views import base_of
from cinn_py.graph.composite.layers import along, at_least_1d, slice_window, widen
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import replaced, size_of
from cinn_py.ops.broadcasting import is_one


def _rank(op: AtenCall) -> int:
    """The rank of the first operand, not counting the axis of a complex tensor's two parts."""
    return int(op.node.args[0].meta["val"].dim())


@converter("view.default", "_unsafe_view", "squeeze", "unsqueeze", takes_complex=True)
@converter("view_as_real", "view_as_complex", takes_complex=True)
def reshape(op: AtenCall, x: Value, *_: Any) -> Value:
    return b.reshape(x, op.shape)


@converter("permute", takes_complex=True)
def permute(_: AtenCall, x: Value, axes: Sequence[int]) -> Value:
    return b.transpose(x, [*(axis % len(axes) for axis in axes), *range(len(axes), x.rank)])


@converter("expand", takes_complex=True)
def expand(op: AtenCall, x: Value, *_: Any) -> Value:
    return x if x.shape == op.shape else b.broadcast_to(x, op.shape)


@converter("repeat")
def repeat(_: AtenCall, x: Value, repeats: Sequence[ir.Extent]) -> Value:
    return b.tile(x, repeats)


@converter("flip", takes_complex=True)
def flip(op: AtenCall, x: Value, axes: Sequence[int]) -> Value:
    return b.flip(x, [axis % _rank(op) for axis in axes]) if _rank(op) else x


@converter("diagonal")
def diagonal(_: AtenCall, x: Value, offset: int, first: int, second: int) -> Value:
    return b.diagonal(x, offset, first, second)


@converter("diagonal_scatter")
def diagonal_scatter(op: AtenCall, x: Value, values: Value, offset: int, first: int, second: int) -> Value:
    places = b.diagonal(b.reshape(b.arange(0, x.size), x.shape), offset, first, second)
    return b.scatter_nd(x.flatten(), b.expand_dims(places, -1), as_value(values, op.dtype))


@converter("unfold")
def unfold(_: AtenCall, x: Value, axis: int, size: int, step: int) -> Value:
    x = at_least_1d(x)
    axis %= x.rank
    starts = b.arange(0, (x.shape[axis] - size) // step + 1) * step
    return b.moveaxis(b.take(x, along(starts, 0, 2) + b.arange(0, size), axis), axis + 1, -1)


@converter("tril", "triu")
def triangle(op: AtenCall, x: Value, offset: ir.Extent) -> Value:
    return getattr(b, op.name)(x, offset)


@converter("cat")
def cat(op: AtenCall, xs: Sequence[Value], axis: int) -> Value:
    """An empty vector may stand among tensors of any rank."""
    return b.concat([as_value(x, op.dtype) for x in xs if x.rank == len(op.shape)], axis)


@converter("split_with_sizes", takes_complex=True)
def split(op: AtenCall, x: Value, sizes: Sequence[ir.Extent], axis: int) -> list[Value]:
    return b.split(x, sizes, axis % _rank(op))


@converter("slice.Tensor", takes_complex=True)
def slice(op: AtenCall, x: Value, axis: int, start: Any, end: Any, step: int) -> Value:
    axis %= _rank(op)
    _, (first,), (count,), _ = slice_window(x.shape, axis, [start], [end], [require_fixed(step, "the step")])
    if op.sizes.knows(size := op.examples[0].shape[axis]):
        count = op.sizes.extent(size)  # the same number, in a form that the ops to come can compare
    return x if (first, count, step) == (0, x.shape[axis], 1) else b.strided_slice(x, axis, first, count, step)


@converter("slice_scatter", takes_complex=True)
def slice_scatter(op: AtenCall, x: Value, values: Value, axis: int, start: Any, end: Any, step: int) -> Value:
    if is_complex(op.examples[0]) != is_complex(op.node.args[1].meta["val"]):
        raise UnsupportedError("only one of its operands is complex")
    axis, values = axis % _rank(op), as_value(values, op.dtype)
    _, starts, _, steps = slice_window(x.shape, axis, [start], [end], [require_fixed(step, "the step")])
    return values if values.shape == x.shape else b.slice_assign(x, values, axis, starts, values.shape[axis], steps)


@converter("select.int", takes_complex=True)
def select(op: AtenCall, x: Value, axis: int, index: Any) -> Value:
    axis %= _rank(op)
    return b.strided_slice(x, axis, ir.select(index < 0, index + x.shape[axis], index), 1, 1)


@converter("select_scatter")
def select_scatter(op: AtenCall, x: Value, values: Value, axis: int, index: Any) -> Value:
    values = b.reshape(as_value(values, op.dtype), replaced(x.shape, axis % x.rank, 1))
    return b.slice_assign(x, values, axis, ir.select(index < 0, index + x.shape[axis], index), 1, 1)


@converter("constant_pad_nd", takes_complex=True)
def constant_pad(op: AtenCall, x: Value, amounts: Sequence[ir.Extent], value: Operand) -> Value:
    if is_complex(op.examples[0]) and value != 0:
        raise UnsupportedError("a complex tensor can be padded with 0 only")
    return _pad(
        op, x, amounts, "constant", as_number(require_fit(op.name, require_fixed(value, "the value"), x.dtype), x.dtype)
    )


@converter(*(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)))
def border_pad(op: AtenCall, x: Value, amounts: Sequence[ir.Extent]) -> Value:
    return _pad(op, x, amounts, "reflect" if op.name.startswith("reflection") else "edge")


@converter(*(f"replication_pad{rank}d_backward" for rank in (1, 2, 3)))
def replication_pad_backward(_: AtenCall, dy: Value, x: Value, amounts: Sequence[ir.Extent]) -> Value:
    dx = widen(dy)
    for axis, before in zip(reversed(range(x.rank)), amounts[::2], strict=False):
        sources = b.clip(b.arange(0, dx.shape[axis]) - before, 0, as_value(x.shape[axis] - 1, "int64"))
        dx = b.scatter_slices(fill(replaced(dx.shape, axis, x.shape[axis]), 0, dx.dtype), sources, dx, axis, "add")
    return dx


def _pad(op: AtenCall, x: Value, amounts: Sequence[ir.Extent], mode: str, value: Any = 0) -> Value:
    """`amounts` are (before, after) for the last axis, then for the one before it, and so on."""
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    return b.pad(x, [_rank(op) - 1 - i for i in range(len(pairs))], pairs, mode, value)


@converter("as_strided")
def as_strided(op: AtenCall, _x: Value, shape: Sequence[ir.Extent], strides: Sequence[ir.Extent], offset: Any) -> Value:
    base = base_of(op.node.args[0])
    if base.meta["val"].dtype != op.examples[0].dtype:
        raise UnsupportedError("its operand is a view of a tensor of another dtype")
    memory, start = op.storages.get(base) or (_in_memory(op, op.value_of(base), base.meta["val"])[0], 0)
    return b.take(memory, _addresses(op, base.meta["val"], start, shape, strides, offset))


@converter("as_strided_scatter")
def as_strided_scatter(op: AtenCall, x: Value, values: Value, shape: Any, strides: Any, offset: Any) -> Value:
    example = op.node.args[0].meta["val"]
    memory, order = _in_memory(op, x, example)
    addresses = b.expand_dims(_addresses(op, example, 0, shape, strides, offset), -1)
    written = b.scatter_nd(memory, addresses, as_value(values, op.dtype))
    return b.transpose(b.reshape(written, [x.shape[axis] for axis in order]), inverse(order))


def _in_memory(op: AtenCall, x: Value, example: Any) -> tuple[Value, list[int]]:
    """The elements of `x` as PyTorch would store them, and the order of the axes there."""
    order = storage_order(example)
    shape = [x.shape[axis] for axis in order]
    for i, axis in enumerate(order):
        if x.size != 0 and not is_one(shape[i]) and op.sizes.extent(example.stride(axis)) != size_of(shape[i + 1 :]):
            raise UnsupportedError(
                "it addresses the memory of a tensor with gaps or overlaps; call .contiguous() first"
            )
    return b.reshape(b.transpose(x, order), [x.size]), order


def _addresses(op: AtenCall, base: Any, start: Value | int, shape: Any, strides: Any, offset: Any) -> Value:
    """The position of each element of a view, in a vector in which `base` begins at `start`."""
    offset = op.sizes.extent(op.node.args[0].meta["val"].storage_offset()) if offset is None else offset
    first = start + (offset - op.sizes.extent(base.storage_offset()))
    if isinstance(first, int) and first < 0:
        raise UnsupportedError("it addresses memory before the start of an input")
    addresses = as_value(first, "int64")
    addresses = refuse_where(op, addresses, b.less(addresses, 0), "its offset, {value}, is before its input")
    for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
        addresses += along(b.arange(0, extent) * stride, axis, len(shape))
    return addresses
