"""Reading and writing regular parts of a tensor."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.arrays import TensorArray
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import VALUE_LISTS, infer_sizes, listed_values, may_be_negative
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import expand
from cinn_py.graph.composite.layers import slice_window
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir.shapes import as_extent, without
from cinn_py.ops.parameters import normal_axes
from cinn_py.ops.requirements import required

_OPEN_END = 2**31 - 1


class _Run(NamedTuple):
    axis: int
    start: ir.Extent
    length: ir.Extent
    step: int = 1


@converter("slice", "strided_slice", "slice_array", into="strided_slice")
def slice_(b: Builder, op: Call) -> Value:
    op.ignore("infer_flags")
    if array := op.array(0, "Input"):
        return _of_array(b, op, array)
    dropped = normal_axes(op.integers("decrease_axis", default=()), op.x.rank)
    axes, starts = normal_axes(op.integers("axes"), op.x.rank), op.tensors(1, "StartsTensor", "StartsTensorList")
    if set(axes) == set(dropped) and any(op.known(start) is None for start in starts):
        op.ignore(2, "EndsTensor", "EndsTensorList", "starts", "ends")
        return _at_positions(b, op.x, axes, starts)
    x, runs = _runs(op, 1, dropped)
    for axis, start, length, _ in runs:
        if length == 1 and axis not in dropped and not isinstance(x.shape[axis], int):
            message = f"axis {axis} lacks the one element that its slice takes; `shapes=` lets the slice be empty"
            x = apply(required, x, ir.select((start >= 0) & (start < x.shape[axis]), 1, 0), message)
    part = _part(b, x, runs)
    return part.reshape(without(part.shape, *dropped))


def _of_array(b: Builder, op: Call, array: TensorArray) -> Value:
    op.expect("axes", (0,))
    op.expect("strides", (1,))
    (start,) = op.sizes(1, "StartsTensor", "StartsTensorList", "starts", signed=True)
    (end,) = op.sizes(2, "EndsTensor", "EndsTensorList", "ends", signed=True)
    if op.integers("decrease_axis", default=()):
        return array.read(b, b.full((), start, "int64"))
    return array.take(b, b.slice(b.arange(0, array.length), 0, [start], [end]))


def _at_positions(b: Builder, x: Value, axes: Sequence[int], starts: Sequence[Value]) -> Value:
    """`x[:, i]`, where `i` is data: the one slice whose shape does not depend on its bounds."""
    index = b.concat([b.reshape(start, [-1]).astype("int64") for start in starts])
    return b.gather_nd(b.moveaxis(x, axes, range(len(axes))), index)


@converter("set_value", "set_value_with_tensor", into="slice_assign")
def set_value(b: Builder, op: Call) -> Value:
    op.ignore("dtype", "shape")
    has_tensor = op.type.startswith("set_value_with_tensor")
    dropped = normal_axes(op.integers("decrease_axes", default=()), op.x.rank)
    x, runs = _runs(op, 1 + has_tensor, dropped)
    values = op.optional(1) if has_tensor else op.optional("ValueTensor")
    if values is None:
        values = listed_values(b, op, x.dtype)
    op.ignore(*VALUE_LISTS)

    # The values broadcast to what indexing shows: without the axes of integers, and with those of None.
    part, added = _part(b, x, runs).shape, op.integers("none_axes", default=())
    shown: list[ir.Extent] = []
    for axis, extent in enumerate(part):
        shown += [1] * added.count(axis) + ([] if axis in dropped else [extent])
    shown += [1] * sum(axis >= x.rank for axis in added)
    values = values.astype(x.dtype).reshape(values.shape[max(values.rank - len(shown), 0) :])
    values = expand(values, shown).reshape(part)
    return b.slice_assign(x, values, *zip(*runs, strict=True)) if runs else values


def _runs(op: Call, first_operand: int, dropped: Sequence[int]) -> tuple[Value, list[_Run]]:
    """The operand, and the start, length and step of the slice along each axis."""
    x, shape, axes = op.x, op.x.shape, normal_axes(op.integers("axes"), op.x.rank)
    starts = op.sizes(first_operand, "StartsTensor", "StartsTensorList", "starts", signed=True)
    ends = op.sizes(first_operand + 1, "EndsTensor", "EndsTensorList", "ends", signed=True)
    tensors = ("StridesTensor", "StridesTensorList", "StepsTensorList")
    steps = op.integers(first_operand + 2, *tensors, "steps", "strides", default=[1] * len(axes))
    for axis, start, end in zip(axes, starts, ends, strict=True):
        # Paddle writes the limits of int32 for "no bound". Taking them so keeps free extents simple.
        if not isinstance(shape[axis], int) and (_is_open(start) or _is_open(end)):
            message = f"axis {axis} is longer than the slice's bound of 2**31; give its size in `shapes=`"
            x = apply(required, x, ir.select(shape[axis] <= _OPEN_END, 1, 0), message)

    def bound(axis: int, written: ir.Extent | None) -> ir.Extent | None:
        is_free = not isinstance(shape[axis], int)
        return written * 2**31 if is_free and written is not None and _is_open(written) else written

    def run(axis: int, start: ir.Extent, end: ir.Extent | None, step: int) -> _Run:
        if axis in dropped:  # An index, which must lie inside the axis.
            return _Run(axis, as_extent(ir.select(start < 0, start + shape[axis], start)), 1)
        if op.is_legacy and step < 0 and end == -1:  # How Paddle 2 spells [::-1]
            end = None
        elif op.is_legacy and step < 0 and end is not None and may_be_negative(end):
            end = ir.select(end == -1, -1 - shape[axis], end)
        if not isinstance(shape[axis], int) and step > 0 and _takes_one(start, end):  # Then it is known to broadcast.
            return _Run(axis, start if start >= 0 else shape[axis] + start, 1)
        _, (first,), (length,), _ = slice_window(shape, [axis], [bound(axis, start)], [bound(axis, end)], [step])
        return _Run(axis, first, length, step)

    return x, list(itertools.starmap(run, zip(axes, starts, ends, steps, strict=True)))


def _is_open(bound: ir.Extent) -> bool:
    return isinstance(bound, int) and abs(bound) in (_OPEN_END, _OPEN_END + 1)


def _takes_one(start: ir.Extent, end: ir.Extent | None) -> bool:
    """Whether `[start:end]` is one element of every axis that is long enough."""
    if not isinstance(start, int) or not isinstance(end, int):
        return False
    return end >= _OPEN_END if start == -1 else end == start + 1


def _part(b: Builder, x: Value, runs: Sequence[_Run]) -> Value:
    cuts = [run for run in runs if run != _Run(run.axis, 0, x.shape[run.axis])]
    return b.strided_slice(x, *zip(*cuts, strict=True)) if cuts else x


@converter("crop", "crop_tensor", into="strided_slice")
def crop(b: Builder, op: Call) -> Value:
    x, shape = op.x, op.sizes(1, "Shape", "ShapeTensor", "shape")
    offsets = op.sizes(2, "Offsets", "OffsetsTensor", "offsets", default=()) or [0] * x.rank
    rows = enumerate(zip(offsets, shape, strict=True))
    return _part(b, x, [_Run(axis, start, x.shape[axis] - start if n == -1 else n) for axis, (start, n) in rows])


@converter("split", into="strided_slice")
def split(b: Builder, op: Call) -> list[Value]:
    count, axis = op.integer("num", default=0), op.axis(2, "AxisTensor", "axis")
    sections = op.sizes(1, "SectionsTensorList", "sections", default=(), signed=True)
    return b.split(op.x, count or infer_sizes(b, sections, lambda others: op.x.shape[axis] - sum(others)), axis)


@converter("split_with_num", into="strided_slice")
def split_evenly(b: Builder, op: Call) -> list[Value]:
    return b.split(op.x, op.integer("num"), op.axis(1, "axis"))


@converter("unbind", "unstack", into="strided_slice")
def unstack(b: Builder, op: Call) -> list[Value]:
    op.ignore("num")
    axis = op.integer("axis", default=0)
    return [b.squeeze(part, axis) for part in b.split(op.x, [1] * op.count_results(0, "Out", "Y"), axis)]


@converter("partial_concat", into="concat")
def partial_concat(b: Builder, op: Call) -> Value:
    return b.concat(_column_ranges(b, op), 1)


@converter("partial_sum", into="add")
def partial_sum(b: Builder, op: Call) -> Value:
    return functools.reduce(b.add, _column_ranges(b, op))


def _column_ranges(b: Builder, op: Call) -> list[Value]:
    start, length = op.integer("start_index", default=0), op.integer("length", default=-1)
    tails = [b.slice(x, 1, [start], [None]) for x in op.tensors(0, "X")]
    return tails if length < 0 else [_part(b, tail, [_Run(1, 0, length)]) for tail in tails]


@converter("frame", into="take")
def frames(b: Builder, op: Call) -> Value:
    x, axis, length, hop = op.x, op.integer("axis"), op.integer("frame_length"), op.integer("hop_length")
    starts, offsets = b.arange(0, x.shape[axis] - length + 1, hop), b.arange(0, length)
    rows, columns = (starts, offsets) if axis == 0 else (offsets, starts)
    return b.take(x, b.expand_dims(rows, 1) + columns, axis)
