"""Habits that many of CINN's methods share."""

from __future__ import annotations

import math

from cinn_py import ir
from cinn_py.errors import DTypeError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import plain
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes


def at_least_1d(x: Value) -> Value:
    """CINN gives a scalar result the shape [1], and lets axis 0 of a 0-d operand stand for that."""
    return x if x.rank else plain.reshape(x, [1])


def converted(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else plain.cast(x, dtype)


def widened(x: Value) -> Value:
    """The half types as float32, so that a method of several steps rounds once."""
    return converted(x, dtypes.widened(x.dtype))


def as_index(x: Value) -> Value:
    """CINN indexes with integers of any width."""
    return x if x.dtype in ("int32", "int64") else converted(x, "int64")


def c_cast(number: float | ir.Expr, dtype: str) -> float | ir.Expr:
    """`number` as C converts it: an integer dtype truncates and wraps, where a plain op would refuse."""
    if isinstance(number, ir.Expr) or dtype in dtypes.FLOATS:
        return number
    if dtype == dtypes.BOOL:
        return bool(number)
    if isinstance(number, float) and not math.isfinite(number):
        raise DTypeError(f"{dtype} cannot hold {number}")
    least, greatest = map(int, dtypes.limits(dtype))
    return (int(number) - least) % (greatest - least + 1) + least


def require_shape(name: str, x: Value, shape: ir.Shape) -> None:
    """For the methods that do not broadcast, but a number fits anything. Free dimensions are left to run time."""
    pairs = zip(x.shape, shape, strict=False)
    if x.rank and (x.rank != len(shape) or any(a != b for a, b in pairs if isinstance(a, int) and isinstance(b, int))):
        raise ShapeError(f"`{name}` must have the shape {list(shape)}, not {list(x.shape)}")
