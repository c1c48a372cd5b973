"""Tensors made from numbers and shapes."""

import math
import zlib
from typing import Any

import numpy as np

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import fill, is_certain, largest_or, listed_values, number_of
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import replaced


@converter("full", "fill_constant", into="full")
def full(b: Builder, op: Call) -> Value:
    return fill(b, _shape(op), _fill_value(op), op.dtype("dtype"))


@converter("full_batch_size_like", "fill_constant_batch_size_like", into="full")
def full_with_batch(b: Builder, op: Call) -> Value:
    batch = op.x.shape[op.integer("input_dim_idx", default=0)]
    shape = replaced(op.sizes("shape"), op.integer("output_dim_idx", default=0), batch)
    return fill(b, shape, _fill_value(op), op.dtype("dtype"))


def _shape(op: Call) -> list[ir.Extent]:
    return op.sizes(0, "ShapeTensor", "ShapeTensorList", "shape")


def _fill_value(op: Call) -> Any:
    value, text = op.scalar("ValueTensor", "value", default=0), op.attribute("str_value", default="")
    if text and op.optional("ValueTensor") is None:  # `value` is only a float32.
        return int(text) if text.lstrip("-").isdigit() else float(text)
    return value


@converter("full_with_tensor", into="full")
def full_with_tensor(b: Builder, op: Call) -> Value:
    return fill(b, op.sizes(1, "shape"), op.scalar(0, "value"), op.dtype("dtype"))


@converter("full_like", "fill_any_like", "fill_zeros_like", "empty_like", "pir:fill", "fill_any", into="full")
def full_like(b: Builder, op: Call) -> Value:
    return fill(b, op.x.shape, op.scalar(1, "value", default=0), op.dtype("dtype", default=op.x.dtype))


@converter("empty", into="full")
def empty(b: Builder, op: Call) -> Value:
    return b.full(_shape(op), 0, op.dtype("dtype"))


@converter("assign_value")
def assign_value(b: Builder, op: Call) -> Value:
    op.ignore(0)  # Where the in-place form writes to.
    return listed_values(b, op, op.dtype("dtype"))


@converter("full_int_array")
def full_int_array(b: Builder, op: Call) -> Value:
    return b.constant(np.array(op.attribute("value"), op.dtype("dtype", default="int64")))


@converter("shape", "shape64", into="full")
def shape(b: Builder, op: Call) -> Value:
    dtype = "int64" if op.type == "shape64" else "int32"
    if all(isinstance(extent, int) for extent in op.x.shape):
        return b.constant(np.array(op.x.shape, dtype))
    return b.concat([b.full([1], extent, dtype) for extent in op.x.shape])


@converter("numel", "size", into="full")
def count_elements(b: Builder, op: Call) -> Value:
    return b.full((), op.x.size, "int64")


@converter("is_empty", into="full")
def is_empty(b: Builder, op: Call) -> Value:
    return b.equal(b.full((), op.x.size, "int64"), 0)


@converter("arange", "range", "range_v2", into="arange")
def arange(b: Builder, op: Call) -> Value:
    dtype = op.dtype("dtype", default=op.tensor(0, "Start").dtype)
    numbers, includes_end = [op.scalar(0, "Start"), op.scalar(1, "End"), op.scalar(2, "Step")], op.type == "range_v2"
    if any(isinstance(number, Value) for number in numbers):
        return _range_from_data(b, numbers, dtype, includes_end)
    start, end, step = (number_of(number, dtype) for number in numbers)
    if dtype in dtypes.FLOATS and not any(isinstance(number, ir.Expr) for number in numbers):
        start, end, step = np.array(numbers, dtypes.widened(dtype))  # Rounding can decide the count.
        count = math.floor((end - start) / step) + 1 if includes_end else math.ceil((end - start) / step)
        return b.arange(start, float(start) + (count - 0.5) * float(step), step, dtype)
    if includes_end:
        end += -1 if is_certain(step < 0) else 1
    return b.arange(start, end, step, dtype)


def _range_from_data(b: Builder, numbers: list[Any], dtype: str, includes_end: bool) -> Value:
    wide = dtypes.widened(dtype) if dtype in dtypes.FLOATS else "int64"
    start, end, step = (fill(b, (), number, dtype).astype(wide) for number in numbers)
    if isinstance(numbers[2], Value) or numbers[2] == 0:
        step = b.provided(b.not_equal(step, 0), step, "the step of a range cannot be 0")
    count = b.floor_divide(end - start, step) + 1 if includes_end else -b.floor_divide(start - end, step)
    if dtype in dtypes.FLOATS:  # Paddle rounds the quotient first.
        count = b.floor((end - start) / step) + 1 if includes_end else b.ceil((end - start) / step)
    return (start + b.arange(0, b.size_from(b.maximum(count, 0)), 1, wide) * step).astype(dtype)


@converter("linspace", into="linspace")
def linspace(b: Builder, op: Call) -> Value:
    dtype = op.dtype("dtype")
    return _linspace(b, op, dtype, dtype)


@converter("logspace", into="linspace")
def logspace(b: Builder, op: Call) -> Value:
    dtype = op.dtype("dtype")
    base = b.cast(b.cast(b.reshape(op.tensor(3, "Base"), ()), dtype), "float64")
    return b.power(base, _linspace(b, op, dtype, "float64")).astype(dtype)


def _linspace(b: Builder, op: Call, end_dtype: str, dtype: str) -> Value:
    ends, count = [op.scalar(0, "Start"), op.scalar(1, "Stop")], op.size(2, "Num")
    if not any(isinstance(end, Value) for end in ends):
        return b.linspace(*(number_of(end, end_dtype) for end in ends), count, dtype)
    start, stop = (fill(b, (), end, end_dtype).astype("float64") for end in ends)
    return (start + (stop - start) * b.linspace(0, 1, count, "float64")).astype(dtype)


@converter("eye", into="eye")
def eye(b: Builder, op: Call) -> Value:
    rows, columns = op.size(0, "num_rows"), op.size(1, "num_columns", default=-1)
    return b.eye(rows, None if columns == -1 else columns, op.dtype("dtype"))


@converter("one_hot_v2", "pir:one_hot", into="one_hot")
def one_hot(b: Builder, op: Call) -> Value:
    op.ignore("allow_out_of_range")
    return b.one_hot(op.x, op.size(1, "depth_tensor", "depth")).astype(op.dtype("dtype"))


@converter("legacy:one_hot", into="one_hot")
def old_one_hot(b: Builder, op: Call) -> Value:
    """The new axis takes the place of the last, whose extent is 1."""
    return b.squeeze(one_hot(b, op), -2)


@converter("sequence_mask", into="less")
def sequence_mask(b: Builder, op: Call) -> Value:
    length = op.size(1, "MaxLenTensor", "maxlen")
    if is_certain(length < 0):
        length = b.size_from(largest_or(b, op.x.flatten(), 0))
    is_inside = b.less(b.arange(0, length, 1, op.x.dtype), b.expand_dims(op.x, -1))
    return is_inside.astype(op.dtype("out_dtype", default="int64"))


@converter("gaussian", "gaussian_random", into="random_normal")
def gaussian(b: Builder, op: Call) -> Value:
    mean, deviation = op.attribute("mean", default=0), op.attribute("std", default=1)
    return b.random_normal(_shape(op), mean, deviation, _seed(op), op.dtype("dtype"))


@converter("uniform", "uniform_random", into="random_uniform")
def uniform(b: Builder, op: Call) -> Value:
    drawn = b.random_uniform(_shape(op), *op.numbers(1, "min"), *op.numbers(2, "max"), _seed(op), op.dtype("dtype"))
    count, gap = op.integer("diag_num", default=0), op.integer("diag_step", default=0)
    marked = b.slice_assign(b.reshape(drawn, drawn.size), op.attribute("diag_val", default=1), 0, 0, count, gap + 1)
    return b.reshape(marked, drawn.shape) if count else drawn


@converter("randint", into="random_integers")
def randint(b: Builder, op: Call) -> Value:
    dtype = op.dtype("dtype", default="int64")
    return b.random_integers(_shape(op), op.integer("low"), op.integer("high"), _seed(op), dtype)


def _seed(op: Call) -> int:
    """Ops that have no seed must still differ from each other."""
    return op.integer("seed", default=0) or zlib.crc32(op.layer.encode())
