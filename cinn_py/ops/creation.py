"""Tensors made from nothing but numbers."""

import math

from cinn_py import ir
from cinn_py.errors import ArgumentError
from cinn_py.ir import Expr, Extent, Tensor
from cinn_py.ir.shapes import as_extent, ceil_div
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import DType, Scalar, Shape, Size


@op
def full(shape: Shape, value: Scalar, dtype: DType = "float32") -> Tensor:
    """Every element is `value`, a number or a size."""
    return ir.compute(shape, lambda *_: ir.cast(value, dtype), "full")


@op
def arange(start: Scalar, stop: Scalar, step: Scalar = 1, dtype: DType | None = None) -> Tensor:
    """`start + i * step`, up to but without `stop`. The dtype is by default float32 if any is a float, else int64."""
    if step == 0:
        raise ArgumentError("`step` cannot be 0")
    has_floats = any(isinstance(number, float) for number in (start, stop, step))
    dtype = dtype or ("float32" if has_floats else "int64")
    if has_floats and not (isinstance(start, Expr) or isinstance(stop, Expr) or isinstance(step, Expr)):
        if not math.isfinite(steps := (stop - start) / step):
            raise ArgumentError(f"the steps of {step} from {start} to {stop} cannot be counted")
        count = max(math.ceil(steps), 0)
        return ir.compute((count,), lambda i: ir.cast(start + i.astype("float64") * step, dtype), "arange")
    first, end, stride = map(_whole, (start, stop, step))
    direction = -1 if isinstance(stride, int) and stride < 0 else 1
    ir.require(stride * direction > 0, f"the step {stride} must be positive, as it depends on a free dimension")
    extent = as_extent(ir.maximum(ceil_div((end - first) * direction, stride * direction), 0))
    return ir.compute((extent,), lambda i: ir.cast(first + i * stride, dtype), "arange")


def _whole(number: float | Expr) -> Extent:
    if isinstance(number, float) and not number.is_integer():
        raise ArgumentError(f"a range over a free dimension takes whole numbers, not {number}; scale it afterwards")
    return number if isinstance(number, Expr) else int(number)


@op
def linspace(start: Scalar, stop: Scalar, count: Size, dtype: DType = "float32") -> Tensor:
    """`count` evenly spaced numbers from `start` to `stop`, both included."""
    first, last = ir.cast(start, "float64"), ir.cast(stop, "float64")
    gaps = ir.maximum(count - 1, 1)
    step = (last - first) / gaps
    return ir.compute((count,), lambda i: ir.select(i < gaps, first + step * i, last).astype(dtype), "linspace")


@op
def eye(rows: Size, columns: Size | None = None, dtype: DType = "float32") -> Tensor:
    """Ones on the diagonal, and zeros elsewhere."""
    return ir.compute((rows, rows if columns is None else columns), lambda i, j: ir.cast(i == j, dtype), "eye")
