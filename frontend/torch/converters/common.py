"""What converters share: the op calls, and PyTorch's rules for numbers, dtypes and errors."""

from collections.abc import Sequence
from typing import Any

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import OpCalls
from cinn_py.frontend.torch.registry import AtenCall
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ops.requirements import refusing

Operand = Value | float | ir.Expr
"""A tensor, a Python number or a size. A number that was read from a tensor is a 0-d tensor."""

b = OpCalls()
"""Sizes that depend on data need the state of the importer's own builder, which is `op.sizes.builder`."""


def as_value(x: Operand, dtype: str) -> Value:
    if isinstance(x, Value):
        if x.dtype in dtypes.FLOATS and dtype in ("int8", "int16", "uint8"):
            x = b.cast(x, "int32")  # PyTorch then keeps the low bits
        elif x.dtype == "float64" and dtype in dtypes.HALVES:
            x = b.cast(x, "float32")  # PyTorch rounds twice
        return x if x.dtype == dtype else b.cast(x, dtype)
    if isinstance(x, complex):
        raise UnsupportedError("it is not implemented for complex numbers")
    if isinstance(x, ir.Expr):
        return b.full((), ir.select(x, 1, 0) if x.dtype == dtypes.BOOL else x, dtype)
    return b.full((), as_number(x, dtype), dtype)


def as_number(x: float, dtype: str) -> float:
    """Convert a Python number to `dtype`. An integer that does not fit wraps."""
    if dtype in dtypes.INTEGERS:
        return dtypes.wrap(x, dtype)
    return bool(x) if dtype == dtypes.BOOL else x


def promoted(x: Operand, dtype: str) -> Value:
    """An operand of arithmetic whose result is `dtype`. Bools count as integers, and the half types as float32."""
    return as_value(as_value(x, dtype), "int64" if dtype == dtypes.BOOL else dtypes.widened(dtype))


def factor(x: Operand, dtype: str) -> Value:
    """Like `promoted`, but a single number is not rounded to a half type first, as where PyTorch scales by it."""
    is_single = not isinstance(x, Value) or x.size == 1
    return promoted(x, dtypes.widened(dtype) if is_single else dtype)


def fill(shape: Sequence[ir.Extent], x: Operand, dtype: str) -> Value:
    return b.broadcast_to(as_value(x, dtype), shape) if shape else as_value(x, dtype)


def crop(x: Value, shape: Sequence[ir.Extent]) -> Value:
    """Keep the first `shape[axis]` elements along each axis."""
    axes = [axis for axis, extent in enumerate(shape) if extent != x.shape[axis]]
    return b.strided_slice(x, axes, [0] * len(axes), [shape[axis] for axis in axes], [1] * len(axes)) if axes else x


def refuse_where(op: AtenCall, x: Value, is_wrong: Value, problem: str) -> Value:
    """Pass `x` on, and raise at run time if `is_wrong` anywhere. `{value}` in `problem` is that element of `x`."""
    return apply(refusing, x, is_wrong, f"{op.name}: {problem}")


def in_range(op: AtenCall, index: Value, extent: ir.Extent) -> Value:
    """Check an index at run time. Our ops count a negative one from the end, but most of PyTorch's refuse it."""
    wide = as_value(index, "int64")
    is_wrong = b.logical_or(b.less(wide, 0), b.greater_equal(wide, extent))
    return refuse_where(op, index, is_wrong, f"index {{value}} is out of range for an axis of {extent}")


def divisor(op: AtenCall, y: Operand) -> Operand:
    """Check at run time that an integer divisor is not zero."""
    if op.dtype in dtypes.FLOATS or (isinstance(y, int) and as_number(y, op.dtype)):
        return y
    y = as_value(y, op.dtype)
    return refuse_where(op, y, b.equal(y, 0), "integer division by zero")


def is_number(x: Any, number: float) -> bool:
    return isinstance(x, int | float) and x == number


def require_fixed(x: Any, what: str) -> Any:
    """Refuse a tensor or a symbolic size where our op needs the setting at compile time."""
    if isinstance(x, Value | ir.Expr):
        raise UnsupportedError(f"{what} must be known at compile time")
    return x
