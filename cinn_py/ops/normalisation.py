"""Softmax and the norms. Their statistics are stages of their own, which strategies compute row by row."""

from collections.abc import Sequence

from cinn_py import ir
from cinn_py.ir import Expr, Tensor
from cinn_py.ir.shapes import size_of, without
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Axes, Floats
from cinn_py.ops.reducing import accurate_sum, reduced

_LEAST_NORMAL_EXPONENT = -87.33
SOFTMAX_PASSES = _POWERS, _SCALE = "powers", "scale"
"""The names of the tensors that a fused softmax stores beside its reductions."""


@op(axiswise=True)
def softmax(x: Floats, axes: Axes = (-1,)) -> Tensor:
    """`exp(x)` over its sum along `axes`. The largest element is subtracted first, so nothing overflows."""
    shifted = _minus_max(x, axes)
    powers = ir.compute(x.shape, lambda *at: normal_exp(shifted[at]), _POWERS)
    scale = reduced(_SCALE, powers, axes, False, lambda v, r: 1 / accurate_sum(v, r))
    return ir.compute(x.shape, lambda *at: (powers[at] * scale[without(at, *axes)]).astype(x.dtype), "softmax")


@op(axiswise=True)
def log_softmax(x: Floats, axes: Axes = (-1,)) -> Tensor:
    """The logarithm of `softmax`, accurate also where that is tiny."""
    shifted = _minus_max(x, axes)
    offset = reduced("offset", shifted, axes, False, lambda v, r: ir.log(accurate_sum(ir.exp(v), r)))
    return ir.compute(x.shape, lambda *at: (shifted[at] - offset[without(at, *axes)]).astype(x.dtype), "log_softmax")


def normal_exp(x: Expr) -> Expr:
    """`exp` for `x <= 0`. It flushes subnormal float32 results to zero, as some CPUs take 100 times longer on them."""
    if x.dtype != "float32":
        return ir.exp(x)
    return ir.select(x < _LEAST_NORMAL_EXPONENT, 0, ir.exp(ir.clamp(x, _LEAST_NORMAL_EXPONENT, 0)))


def _minus_max(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = reduced("peak", x, axes, False, lambda v, r: ir.max(widen(v), r))
    return ir.compute(x.shape, lambda *at: widen(x[at]) - peak[without(at, *axes)], "shifted")


@op(axiswise=True)
def standardize(x: Floats, axes: Axes, epsilon: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`: a layer, group or instance norm before its scale."""
    count = size_of(x.shape[axis] for axis in axes)
    mean = reduced("mean", x, axes, False, lambda v, r: accurate_sum(v, r) / count)
    centred = ir.compute(x.shape, lambda *at: widen(x[at]) - mean[without(at, *axes)], "centred")
    return _over_rms(centred, axes, epsilon, x.dtype, "standardize")


@op(internal=True)
def scale_by_rms(x: Floats, axes: Axes, epsilon: float) -> Tensor:
    """`x / sqrt(mean(x * x) + epsilon)` over `axes`: an RMS norm before its weight."""
    return _over_rms(x, axes, epsilon, x.dtype, "scale_by_rms")


def _over_rms(x: Tensor, axes: Sequence[int], epsilon: float, dtype: str, name: str) -> Tensor:
    count = size_of(x.shape[axis] for axis in axes)

    def inverse_deviation(v: Expr, over: list[ir.Var]) -> Expr:
        return 1 / ir.sqrt(accurate_sum(widen(v) * widen(v), over) / count + epsilon)

    scale = reduced("scale", x, axes, False, inverse_deviation)
    return ir.compute(x.shape, lambda *at: (widen(x[at]) * scale[without(at, *axes)]).astype(dtype), name)
