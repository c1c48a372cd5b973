"""Fourier transforms, and the frames of short-time transforms."""

from collections.abc import Sequence

from cinn_py.errors import ShapeError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.complex_numbers import Complex
from cinn_py.graph.composite.fft import one_sided_transform, real_transform, scaled, transform
from cinn_py.graph.composite.layers import swap_last_axes
from cinn_py.graph.nodes import Value, apply
from cinn_py.ops import signals
from cinn_py.ops.parameters import normal_axes


@converter("fft_c2c", "fft_r2c", takes_complex=True)
def fourier_transform(_: Builder, op: Call) -> Value:
    axes, is_forward = _axes(op), op.attribute("forward")
    z = (one_sided_transform if op.attribute("onesided", default=False) else transform)(op.x, axes, is_forward)
    return _normalise(op, z, op.x, axes)


@converter("fft_c2r", takes_complex=True)
def fourier_transform_to_real(_: Builder, op: Call) -> Value:
    z, axes = Complex.of(op.x), _axes(op)
    length = op.integer("last_dim_size", default=0) or 2 * (z.shape[axes[-1]] - 1)
    y = real_transform(z, axes, op.attribute("forward"), length)
    return _normalise(op, y, y, axes)


def _axes(op: Call) -> Sequence[int]:
    return normal_axes(op.integers("axes"), op.x.rank)


def _normalise(op: Call, result: Value, signal: Value, axes: Sequence[int]) -> Value:
    """The normalisation names the direction that divides by the length."""
    is_forward = bool(op.attribute("forward"))
    power = op.choice("normalization", among={"forward": is_forward, "backward": not is_forward, "ortho": 0.5})
    return scaled(result, [signal.shape[axis] for axis in axes], float(power))


@converter("stft")
def short_time_transform(b: Builder, op: Call) -> Value:
    """From [batch, time] to [batch, frequencies, frames]."""
    x, length = op.x, op.integer("n_fft")
    starts = b.arange(0, x.shape[-1] - length + 1, op.integer("hop_length"))
    frames = b.take(x, b.expand_dims(starts, 1) + b.arange(0, length), -1) * op.tensor(1, "Window")
    z = (one_sided_transform if op.attribute("onesided") else transform)(frames, [-1], True)
    return scaled(z.map(lambda part: swap_last_axes(part)), [length], 0.5 * op.attribute("normalized"))


@converter("overlap_add")
def overlap_add(b: Builder, op: Call) -> Value:
    """From [frames, length, ...] to [time, ...] for axis 0, and from [..., length, frames] to [..., time] for -1."""
    hop, is_first = op.integer("hop_length"), op.choice("axis", among={0: True, -1: False})
    if op.x.rank < 2:
        raise ShapeError(f"overlap_add in {op.layer} needs an axis of frames and one of samples, and has {op.x}")
    frames = b.moveaxis(op.x, [0, 1], [-2, -1]) if is_first else swap_last_axes(op.x)
    *batch, count, length = frames.shape
    blocks = apply(signals.overlap_add, frames, hop)
    padded = blocks.reshape([*batch, blocks.shape[-2] * hop])
    signal = b.strided_slice(padded, -1, 0, (count - 1) * hop + length, 1)
    return b.moveaxis(signal, -1, 0) if is_first else signal
