"""Linear quantisation. A layer between these ops is a quantised layer: `cpu/int8.py` has the fast kernels."""

from typing import Annotated

from cinn_py import ir
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ops.broadcasting import pointwise, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Holds

Quantized = Annotated[Tensor, Holds(("int16", "uint16", "uint8", "int8"))]


def saturated(v: Expr, dtype: str) -> Expr:
    """A float clipped to the range of an integer dtype. NaN becomes the least value, which takes no instruction."""
    least, greatest = dtypes.limits(dtype)
    raised = ir.select(v > least, v, least)
    return ir.select(raised < greatest, raised, greatest)


@op
def quantize_linear(x: Floats, scale: Floats, zero_point: Quantized = 0) -> Tensor:  # type: ignore[assignment]
    """`rint(x / scale) + zero_point`, saturated to the dtype of `zero_point`, by default int8. NaN gives the least."""
    same_dtype(x, scale)

    def element(v: Expr, step: Expr, zero: Expr) -> Expr:
        steps = ir.rint(widen(v) / widen(step))
        return saturated(steps + zero.astype(steps.dtype), zero.dtype).astype(zero.dtype)

    return pointwise("quantize", element, x, scale, zero_point)


@op
def dequantize_linear(x: Quantized, scale: Floats, zero_point: Quantized = 0) -> Tensor:  # type: ignore[assignment]
    """`(x - zero_point) * scale`, in the dtype of `scale`."""
    same_dtype(x, zero_point)

    def element(q: Expr, step: Expr, zero: Expr) -> Expr:
        steps = q.astype("int32") - zero.astype("int32")
        return (steps.astype(dtypes.widened(step.dtype)) * widen(step)).astype(step.dtype)

    return pointwise("dequantize", element, x, scale, zero_point)
