"""Conventions that many of Paddle's ops share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.graph.composite.layers import along
from cinn_py.graph.composite.windows import same_padding
from cinn_py.graph.nodes import Value, depends_on_data
from cinn_py.ir import dtypes
from cinn_py.ir.expr import Const
from cinn_py.ir.shapes import without
from cinn_py.ops.parameters import normal_axes
from cinn_py.specs import numpy_dtype

Padding = tuple[ir.Extent, ir.Extent]

VALUE_LISTS = ("values", *(f"{kind}_values" for kind in ("bool", "int32", "int64", "fp16", "fp32", "fp64")))

_CHANNELS_ARE_LAST = {
    **dict.fromkeys(("NCHW", "NCDHW", "NCW", "NCL", "NC", "AnyLayout", "ANYLAYOUT"), False),
    **dict.fromkeys(("NHWC", "NDHWC", "NWC", "NLC"), True),
}


def is_certain(condition: ir.Expr | bool) -> bool:
    """Whether a condition on sizes holds for all values of the free dimensions."""
    return bool(condition) if isinstance(condition, bool | Const) else False


def as_float(x: Value) -> Value:
    """Paddle's maths functions give float32 for integers."""
    return x if x.dtype in dtypes.FLOATS else x.astype("float32")


def scalar_like(scalar: Any, x: Value) -> Any:
    """Convert a result of `Call.scalar` to the dtype of `x`, as C does."""
    if isinstance(scalar, Value):
        return scalar.reshape(()).astype(x.dtype)
    return number_of(scalar, x.dtype)


def number_of(number: Any, dtype: str) -> Any:
    if isinstance(number, ir.Expr) or dtype in dtypes.FLOATS:
        return number
    if dtype == "bool":
        return bool(number)
    least, greatest = dtypes.limits(dtype)
    if dtypes.itemsize(dtype) < 4 and abs(number) < 2**31:  # These pass through an int, and wrap.
        return dtypes.wrap(number, dtype)
    return int(min(max(number, least), greatest))


def fill(b: Builder, shape: Sequence[ir.Extent], scalar: Any, dtype: str) -> Value:
    """A tensor full of a result of `Call.scalar`."""
    if isinstance(scalar, Value):
        return b.broadcast_to(scalar.reshape(()).astype(dtype), shape)
    return b.full(shape, number_of(scalar, dtype), dtype)


def require_fixed(extent: ir.Extent) -> int:
    if not isinstance(extent, int):
        raise UnsupportedError("it needs an axis of fixed length, and has a free one")
    return extent


def axes_of(x: Value, listed: Sequence[int]) -> tuple[int, ...]:
    """Axes counted from the front. Paddle lets a 0-d tensor have axis 0 or -1."""
    return normal_axes(listed, x.rank) if x.rank else ()


def positions(b: Builder, x: Value, axis: int, dtype: str = "int64") -> Value:
    """0, 1, 2, ... along `axis` of `x`, shaped to broadcast."""
    return along(b.arange(0, x.shape[axis], 1, dtype), axis % x.rank, x.rank)


def rearrange(
    b: Builder, x: Value, split: Sequence[ir.Extent], order: Sequence[int], joined: Sequence[ir.Extent]
) -> Value:
    return b.transpose(x.reshape(split), order).reshape(joined)


def channels_are_last(op: Call) -> bool:
    return bool(op.choice("data_format", "data_layout", among=_CHANNELS_ARE_LAST, default="NCHW"))


def channel_axis(op: Call, x: Value) -> int:
    return x.rank - 1 if channels_are_last(op) else min(1, x.rank - 1)


def spatial_axes(op: Call, x: Value) -> range:
    return range(1, x.rank - 1) if channels_are_last(op) else range(2, x.rank)


def to_channels_last(b: Builder, op: Call, x: Value) -> Value:
    return x if channels_are_last(op) else b.channels_last(x)


def from_channels_last(b: Builder, op: Call, x: Value) -> Value:
    return x if channels_are_last(op) else b.channels_first(x)


def pads_same(op: Call) -> bool:
    return bool(op.attribute("padding_algorithm", default="EXPLICIT") == "SAME")


def window_paddings(op: Call, x: Value, window: Sequence[ir.Extent], strides: Sequence[int]) -> list[Padding]:
    """(before, after) for each spatial axis of the channels-last `x`."""
    given = op.integers("paddings", default=[0] * len(window))
    if pads_same(op):
        return list(map(same_padding, x.shape[1:-1], window, strides))
    if op.choice("padding_algorithm", among={"VALID": True, "EXPLICIT": False}, default="EXPLICIT"):
        return [(0, 0)] * len(window)
    return [(n, n) for n in given] if len(given) == len(window) else pairs(given)


def pairs(flat: Sequence[ir.Extent]) -> list[Padding]:
    return list(zip(flat[::2], flat[1::2], strict=True))


def listed_values(b: Builder, op: Call, dtype: str) -> Value:
    """The tensor in an op's attributes. Older files have a list for each dtype, and fill one."""
    values = max((op.attribute(name, default=()) for name in VALUE_LISTS), key=len)
    return b.constant(np.array(values).astype(numpy_dtype(dtype)).reshape(op.integers("shape")))


def largest_or(b: Builder, x: Value, least: int) -> Value:
    """The maximum of `least` and the elements of a vector, which may be empty."""
    return b.reduce_max(b.pad(x, 0, [(0, 1)], "constant", least))


def may_be_negative(size: ir.Extent) -> bool:
    """Whether a size comes from signed data, and so may be a code such as Paddle's -1."""
    return isinstance(size, ir.Expr) and size.lo < 0 and depends_on_data([size])


def as_size(b: Builder, size: ir.Extent) -> ir.Extent:
    """Replace an expression of signed data by one new dimension, which keeps later kernels simple."""
    return b.size_from(b.full((), size, "int64"), size) if may_be_negative(size) else size


def infer_sizes(
    b: Builder, sizes: Sequence[ir.Extent], rest: Callable[[Sequence[ir.Extent]], ir.Extent]
) -> list[ir.Extent]:
    """Resolve sizes from data: one that is -1 at run time becomes `rest` of the other sizes."""
    if -1 in sizes:
        return [as_size(b, n) for n in sizes]
    filled = [ir.select(n == -1, rest(without(sizes, i)), n) if may_be_negative(n) else n for i, n in enumerate(sizes)]
    return [as_size(b, n) for n in filled]
