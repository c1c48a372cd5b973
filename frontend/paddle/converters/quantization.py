"""Quantised models. Paddle's scale is the largest magnitude, and it holds quantised values in floats.

The casts and scales that result here are what `cpu/int8.py` looks for around a layer. Paddle's kernels never read a
zero point, so neither do these.
"""

import math

import numpy as np

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value
from cinn_py.graph.passes.narrow_values import narrow_form

_TRAINING_STATE = ("InAccum", "InState", "Iter", "moving_rate", "window_size")
_FLOAT8_LIMITS = (448, 57344)
_JUST_BELOW_ONE = 1 - 2.0**-23
_TINY = 1e-30


def _top(op: Call) -> int:
    """The quantised value that stands for the scale."""
    op.ignore("qmin")
    top = op.integer("qmax", default=2 ** (op.integer("bit_length", default=8) - 1) - 1)
    if top in _FLOAT8_LIMITS or not 0 < top < 2**15:
        raise UnsupportedError("only integers of 2 to 16 bits are implemented")
    return top


def _on_axis(scale: Value, axis: int, x: Value) -> Value:
    return scale.reshape(()) if axis < 0 else along(scale, axis, x.rank)


def _quantized(b: Builder, op: Call, x: Value, scale: Value, default_rounding: int) -> Value:
    """`round_type` 0 takes ties to even. 1 is symmetric, and takes ties away from zero, as a shorter step does."""
    top, is_symmetric = _top(op), op.choice("round_type", among={0: False, 1: True}, default=default_rounding)
    step = (scale.astype(x.dtype) + _TINY) / top
    zero = np.zeros((), "int8" if top < 128 else "int16")
    q = b.quantize_linear(x, step * _JUST_BELOW_ONE if is_symmetric else step, zero)
    is_full_range = top == np.iinfo(zero.dtype).max and not is_symmetric
    return (q if is_full_range else b.clip(q, -top - (not is_symmetric), top)).astype(x.dtype)


def _dequantized(x: Value, scale: Value, top: float) -> Value:
    """Files hold quantised weights as floats. They become the bytes that they are."""
    form = narrow_form(x, sees_scales=False, takes_whole_floats=True) if x.is_constant else None
    return (form.values if form else x).astype(scale.dtype) * (scale / top)


def _only_observes(op: Call) -> bool:
    op.ignore(2, 3, 4, "ZeroPoint", *_TRAINING_STATE)
    op.expect("is_test", True)
    if only_observes := bool(op.attribute("only_observer", default=False)):
        op.ignore(1, "Scale", "quant_axis", "bit_length", "qmin", "qmax", "round_type")
    return only_observes


@converter("quantize_linear", into="quantize_linear")
def quantize_linear(b: Builder, op: Call) -> Value:
    if _only_observes(op):
        return op.x
    return _quantized(b, op, op.x, _on_axis(op.tensor(1, "Scale"), op.integer("quant_axis", default=0), op.x), 0)


@converter("dequantize_linear", into="multiply")
def dequantize_linear(_: Builder, op: Call) -> Value:
    if _only_observes(op):
        return op.x
    op.ignore("round_type")
    return _dequantized(op.x, _on_axis(op.tensor(1, "Scale"), op.integer("quant_axis", default=0), op.x), _top(op))


def _fake(b: Builder, op: Call, scale: Value, axis: int = -1) -> tuple[Value, Value]:
    """Quantises, and dequantises again if the op's name says so."""
    q = _quantized(b, op, op.x, _on_axis(scale, axis, op.x), 1)
    return _dequantized(q, _on_axis(scale, axis, op.x), _top(op)) if "dequantize" in op.type else q, scale


@converter(
    *("fake_quantize_abs_max", "fake_quantize_dequantize_abs_max"),
    *("fake_channel_wise_quantize_abs_max", "fake_channel_wise_quantize_dequantize_abs_max"),
    into="quantize_linear",
    results=("Out", "OutScale"),
)
def fake_quantize_by_largest(b: Builder, op: Call) -> tuple[Value, Value]:
    axis = op.integer("quant_axis", default=0) if "channel_wise" in op.type else -1
    stored = op.overwritten("OutScale") if op.type == "fake_channel_wise_quantize_abs_max" else None
    if stored and op.attribute("is_test", default=False):
        return _fake(b, op, stored, axis)
    return _fake(b, op, b.reduce_max(b.abs(op.x), [i for i in range(op.x.rank) if i != axis]).flatten(), axis)


@converter(
    *("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max"),
    "fake_quantize_dequantize_moving_average_abs_max",
    into="quantize_linear",
    results=("Out", "OutScale"),
)
def fake_quantize_by_recorded_scale(b: Builder, op: Call) -> tuple[Value, Value]:
    op.ignore(2, 3, *_TRAINING_STATE)
    op.expect("is_test", True)
    return _fake(b, op, op.tensor(1, "InScale"))


@converter("moving_average_abs_max_scale", into="identity")
def record_scale(_: Builder, op: Call) -> Value:
    op.ignore(1, 2, *_TRAINING_STATE)
    return op.x


@converter("fake_dequantize_max_abs", "dequantize_abs_max", into="multiply")
def fake_dequantize(_: Builder, op: Call) -> Value:
    return _dequantized(op.x, op.tensor(1, "Scale").reshape(()), op.attribute("max_range"))


@converter("fake_channel_wise_dequantize_max_abs", into="multiply")
def fake_dequantize_by_channel(_: Builder, op: Call) -> Value:
    """One scale is that of weights. Two are those of a layer's weights and of its input, to apply to its result."""
    by_channel, *others = op.tensors(1, "Scales")
    axes = op.integer("quant_axis", default=0), max(op.integer("x_num_col_dims", default=1), 1)
    top = math.prod(2 ** (bits - 1) - 1 for bits in op.integers("quant_bits", default=[8])[: 1 + len(others)])
    scale = by_channel * others[0].reshape(()) if others else by_channel
    return _dequantized(op.x, _on_axis(scale, axes[bool(others)], op.x), top)
