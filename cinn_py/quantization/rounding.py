"""Chooses scales and zero points, and rounds weights to them. Weights are [*window, inputs, outputs]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cinn_py.quantization.samples import Array

_LEVELS = 255
_BALANCES = (0.5, 0.75)
"""How far a channel's range may shrink from the tensor's towards its own. The rest is room for unseen inputs."""
_LEAST_GAIN = 0.8
"""A tighter range clips sooner, so it must cut the noise to this share."""
_SMALLEST_SHARE = 2.0**-10
"""A channel that the samples leave almost silent still gets this share of the tensor's range."""
_SMALLEST_SCALE = 2.0**-50


class Statistics:
    """What a tensor's channels, along its last axis, have held so far. Their ranges include zero."""

    def __init__(self, channels: int) -> None:
        self.low, self.high, self._sums, self._squares = np.zeros((4, channels))
        self._count = 0

    def add(self, x: Array) -> None:
        rows = x.reshape(-1, len(self.low))
        self.low, self.high = (
            np.minimum(self.low, rows.min(0, initial=0)),
            np.maximum(self.high, rows.max(0, initial=0)),
        )
        with np.errstate(all="ignore"):
            self._sums += rows.sum(0)
            self._squares += np.einsum("ij,ij->j", rows, rows)
        self._count += len(rows)

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self._squares).all() and (self.high - self.low).max() > _SMALLEST_SCALE**0.5)

    @property
    def mean(self) -> Array:
        return np.asarray(self._sums / self._count)

    @property
    def variance(self) -> Array:
        return np.asarray(np.maximum(self._squares / self._count - self.mean**2, 0))


@dataclass(frozen=True)
class Grid:
    """The uint8 values of an activation: a scale and a zero point for each channel, or one for all."""

    scale: Array
    zero: Array


@dataclass(frozen=True)
class RoundedWeights:
    values: Array
    scale: Array
    """For each output. It includes the scales of the layer's input."""
    bias: Array
    """Takes away the error that the rounding would add to the mean of each output."""


def choose_grid(seen: Statistics, weights: Sequence[Array], top: int, is_by_channel: bool) -> Grid:
    """The grid that gives the least noise in the layers with these weights.

    A scale for each channel moves into the weights, as in SmoothQuant, so it trades their precision for the input's.
    """
    span = seen.high.max() - seen.low.min()
    scale = np.array([span / _LEVELS], "float32")
    best = Grid(scale, np.rint(-seen.low.min() / scale).astype("uint8"))
    if not is_by_channel:
        return best
    sizes = [np.abs(w).reshape(-1, *w.shape[-2:]) for w in weights]
    profiles = [(size.max(0), np.einsum("tio,tio->io", size, size), len(size)) for size in sizes]

    def noise(scale: Array) -> float:
        """The mean over the outputs of the noise's variance, over about the signal's."""
        total = 0.0
        for peaks, squares, taps in profiles:
            steps = (peaks * scale[:, None]).max(0) / top
            from_weights = steps**2 * taps * (seen.variance / scale**2).sum()
            total += ((scale**2 * np.ones(len(squares))) @ squares + from_weights).sum() / (
                (seen.variance @ squares).sum() + _SMALLEST_SCALE
            )
        return total

    own = seen.high - seen.low
    for balance in _BALANCES:
        spans = span * np.maximum(own / span, _SMALLEST_SHARE) ** balance
        if noise(spans / _LEVELS) < _LEAST_GAIN * noise(best.scale):
            # The spare room goes to both ends in the proportion of the tensor's range, so none goes below a ReLU.
            lows = seen.low + (spans - own) * seen.low.min() / span
            best = Grid((spans / _LEVELS).astype("float32"), np.rint(-lows / spans * _LEVELS).astype("uint8"))
    return best


def round_layer(w: Array, grid: Grid, seen: Statistics, top: int) -> RoundedWeights:
    """Rounds a layer's weights to integers of at most `top`, for inputs that are counted in steps of `grid`."""
    scaled = w * grid.scale[:, None]
    scale = _usable(np.abs(scaled).reshape(-1, w.shape[-1]).max(0) / top)
    values = np.rint(scaled / scale).clip(-top, top)
    errors = (values * scale - scaled).reshape(-1, *w.shape[-2:]).sum(0)
    means = (seen.mean / grid.scale).reshape(-1, w.shape[-2])  # for each group
    bias = -np.einsum("gi,igo->go", means, errors.reshape(w.shape[-2], len(means), -1)).ravel()
    return RoundedWeights(values.astype("int8"), scale, bias.astype("float32"))


def round_to_int8(w: Array) -> tuple[Array, Array]:
    """The values, and a scale for each output."""
    scale = _usable(np.abs(w).reshape(-1, w.shape[-1]).max(0) / 127)
    return np.rint(w / scale).clip(-127, 127).astype("int8"), scale


def round_to_int4(w: Array, group: int) -> tuple[Array, Array]:
    """The values as [groups, group, outputs], and their scales. The largest weight of a group becomes -8."""
    groups = w.reshape(-1, group, w.shape[-1])
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    scale = _usable(np.where(high > -low, high, low) / -8)
    values = np.rint(groups / scale).clip(-8, 7)
    fit = (values * groups).sum(1, keepdims=True) / np.maximum((values * values).sum(1, keepdims=True), 1)
    return values.astype("int8"), fit.astype("float32")


def are_usable(w: Array) -> bool:
    return bool(np.abs(w).max() < 1 / _SMALLEST_SCALE)


def _usable(scale: Array) -> Array:
    return np.where(np.abs(scale) < np.finfo("float32").tiny, 1, scale).astype("float32")
