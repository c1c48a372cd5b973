"""Resizing with a filter that widens as the axis shrinks, so that every element counts."""

import math
from typing import Literal

from cinn_py import ir
from cinn_py.errors import ArgumentError
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ir.shapes import as_extent, ceil_div, replaced
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axis, Floats, Size

_RADIUS = {"linear": 1, "cubic": 2}
_CUBIC_SLOPE = -0.5
"""The slope of the cubic filter. Paddle and PyTorch use Pillow's when they antialias."""


@op(axiswise=True, hidden=True)
def resize_antialiased(
    x: Floats,
    axis: Axis,
    size: Size,
    mode: Literal["linear", "cubic"],
    corners: bool,
    step: float | None,
    copies: Size = 0,
) -> Tensor:
    """Output `i` is a weighted mean around position `(i + 0.5) * step - 0.5`, of the elements that exist.

    `step` is by default `n / size`, or `(n - 1) / (size - 1)` with `corners`. When `copies` is not 0, it is 1.
    """
    extent, real, radius = x.shape[axis], dtypes.widened(x.dtype), _RADIUS[mode]
    ir.require((extent > 0) | (size == 0), f"axis {axis} of {list(x.shape)} is empty, so there is nothing to resample")
    if step is None:
        above = ir.select(size > 1, extent - 1, 0) if corners else extent
        below = ir.maximum(size - corners, 1)
        stride, reach = ir.cast(above, real) / ir.cast(below, real), ceil_div(above * radius, below)
    elif 0 <= step < math.inf:
        stride, reach = ir.const(step, real), math.ceil(step * radius)
    else:
        raise ArgumentError(f"`step` must be finite and 0 or more, not {step}")
    stride = ir.select(copies != 0, 1, stride)
    taps, width = as_extent(ir.minimum(2 * ir.maximum(reach, radius) + 1, extent)), ir.maximum(stride, 1)

    def centre(i: Expr) -> Expr:
        return (i.astype(real) + 0.5) * stride

    def first(i: Expr) -> Expr:
        return ir.maximum(centre(i) - radius * width + 0.5, 0).astype("int32")

    def raw_weight(k: Expr, i: Expr) -> Expr:
        position = first(i) + k.astype("int32")
        distance = abs(position.astype(real) - centre(i) + 0.5) / width
        return ir.select(position < ir.cast(extent, "int32"), _filter(mode, distance), 0)

    raw = ir.compute((taps, size), raw_weight, "raw_weights")
    totals = ir.compute([size], lambda i: ir.sum(raw[k := ir.reduce_axis(taps), i], k), "totals")
    weights = ir.compute(raw.shape, lambda k, i: ir.select(totals[i] == 0, 0, raw[k, i] / totals[i]), "weights")

    def element(*at: Expr) -> Expr:
        k, i = ir.reduce_axis(taps), at[axis]
        value = widen(x[replaced(at, axis, ir.clamp(first(i).astype(ir.INDEX) + k, 0, extent - 1))])
        return ir.sum(ir.select(weights[k, i] == 0, 0, value) * weights[k, i], k)  # a NaN of weight 0 is ignored

    summed = ir.compute(replaced(x.shape, axis, size), element, "resize")
    return summed if real == x.dtype else ir.compute(summed.shape, lambda *at: summed[at].astype(x.dtype), "rounded")


def _filter(mode: str, distance: Expr) -> Expr:
    if mode == "linear":
        return ir.maximum(1 - distance, 0)
    near = ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1
    far = _CUBIC_SLOPE * (distance - 1) * (distance - 2) * (distance - 2)
    return ir.select(distance < 1, near, ir.select(distance < 2, far, 0))
