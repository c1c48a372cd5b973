"""Habits that many of CINN's methods share."""

from __future__ import annotations

import math

from cinn_py import ir
from cinn_py.errors import DTypeError, ShapeError
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes


def c_cast(number: float | ir.Expr, dtype: str) -> float | ir.Expr:
    """`number` as C converts it: an integer dtype truncates and wraps, where a plain op would refuse."""
    if isinstance(number, ir.Expr) or dtype in dtypes.FLOATS:
        return number
    if dtype == dtypes.BOOL:
        return bool(number)
    if isinstance(number, float) and not math.isfinite(number):
        raise DTypeError(f"{dtype} cannot hold {number}")
    return dtypes.wrap(number, dtype)


def require_shape(name: str, x: Value, shape: ir.Shape) -> None:
    """For the methods that do not broadcast, but a number fits anything. Free dimensions are left to run time."""
    pairs = zip(x.shape, shape, strict=False)
    if x.rank and (x.rank != len(shape) or any(a != b for a, b in pairs if isinstance(a, int) and isinstance(b, int))):
        raise ShapeError(f"`{name}` must have the shape {list(shape)}, not {list(x.shape)}")
