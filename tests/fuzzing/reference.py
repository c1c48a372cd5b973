"""The Builder's methods on arrays, from the references of the op table, with noise in place of rounding errors."""

import functools
import math
import zlib

import ml_dtypes
import numpy as np

from cinn_py.ir.dtypes import FLOATS, HALVES
from cinn_py.specs import numpy_dtype
from tests.ops.rows import ROWS
from tests.ops.table import is_float, widened

MOST_ELEMENTS, _MOST_PRODUCTS, _MOST_TAPS = 300_000, 100_000_000, 5_000_000
TAKE_NUMBERS = ("add", "subtract", "multiply", "divide", "maximum", "minimum", "less", "greater", "equal", "where")


class UndefinedError(Exception):
    """The op has no result at these sizes."""


class CostError(Exception):
    """The reference would take too long."""


def require(condition):
    if not condition:
        raise UndefinedError


def data(seed, shape, dtype, spread=1.0, centre=0.0):
    _afford(math.prod(shape) <= MOST_ELEMENTS)
    rng = np.random.default_rng(seed)
    if dtype in FLOATS:
        return np.asarray(rng.normal(centre, spread, shape)).astype(numpy_dtype(dtype))
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.6)
    return np.asarray(rng.integers(-9, 10, shape) if seed % 2 else rng.integers(-(2**63), 2**63, shape)).astype(dtype)


def positions(seed, count, extent):
    return np.random.default_rng(seed).integers(-extent, extent, count)


class Reference:
    """Floats compute in float64, and are rounded to their dtype after each op.

    While it `is_noisy`, operands and results move by about as much as a right kernel's may.
    """

    def __init__(self, seed, flavour, noise_seed=None):
        self.seed, self.flavour, self.arrays = seed, flavour, {}
        self.rng, self.is_noisy = np.random.default_rng(noise_seed), False

    def input(self, name, shape, dtype):
        seed = zlib.crc32(f"{self.seed} {name}".encode())
        flavour = "plain" if name.startswith("w") else self.flavour  # An infinite weight on padding has no one meaning.
        x, rng = data(seed, shape, dtype, centre=100.0 * (flavour == "offset")), np.random.default_rng(seed + 1)
        if name.startswith("mask") and x.size:
            x[...] = np.where(rng.random(shape) < 0.3, -np.inf, 0)
            x[..., -1] = 0
            if flavour == "special":
                x.reshape(-1, shape[-1])[rng.integers(x.size // shape[-1])] = -np.inf
        elif flavour == "special" and dtype in FLOATS and x.size > 8:
            for _ in range(rng.integers(3)):
                x.flat[rng.choice([0, x.size - 1, rng.integers(x.size)])] = rng.choice([np.nan, np.inf, -np.inf])
        self.arrays[name] = x
        return x

    def constant(self, array):
        return np.asarray(array)

    def cast(self, x, dtype):
        if self.is_noisy and dtype in FLOATS:
            x = self._disturbed(x.astype("float64"), _rounding_noise(dtype))
        return np.asarray(ROWS["cast"].reference(x, dtype))

    def masked_select(self, x, mask):
        return x[mask]

    def cond(self, condition, then, otherwise):
        return then() if condition else otherwise()

    def while_loop(self, condition, values, body):
        while condition:
            condition, values = body(*values)
        return values

    def __getattr__(self, name):
        return functools.partial(self._apply, name)

    def _apply(self, name, *args):
        tensors = [x for arg in args for x in (arg if isinstance(arg, list) else [arg]) if isinstance(x, np.ndarray)]
        dtype = tensors[name == "where"].dtype
        step = 8 * np.finfo("float64" if dtype == "float64" else "float32").eps

        def operand(arg):
            if isinstance(arg, int | float) and name in TAKE_NUMBERS:
                return widened(np.array(arg, dtype))
            if isinstance(arg, np.ndarray) and is_float(arg):
                return self._disturbed(widened(arg), step)
            return list(map(operand, arg)) if isinstance(arg, list) else arg

        def rounded(y):
            _afford((y := np.asarray(y)).size <= MOST_ELEMENTS)
            if y.dtype != "float64":
                return y
            if self.is_noisy and y.size and np.any(scale := _error_scale(name, y, *args)):
                y = y + self.rng.uniform(-step, step, y.shape) * scale
            return np.asarray(self._disturbed(y, step + _rounding_noise(dtype.name))).astype(dtype)

        result = _result_of(name, *map(operand, args))
        if name == "standardize" and dtype != "float64":
            result = self._standardized_in_float32(widened(args[0]), args[1], result)
        return list(map(rounded, result)) if isinstance(result, list) else rounded(result)

    def _standardized_in_float32(self, x, axes, y):
        """An infinite variance gives zeros. Whether the mean overflows too, and gives NaNs, depends on the order."""
        terms = (x - x.mean(axes, keepdims=True)) ** 2, np.abs(x)
        squares, sizes = (np.sum(term, axes, keepdims=True) > np.finfo("float32").max for term in terms)
        return np.where(sizes & self.is_noisy, np.nan, np.where(squares, 0, y))

    def _disturbed(self, x, step):
        return np.asarray(x * (1 + self.rng.uniform(-step, step, x.shape))) if self.is_noisy else x


def _rounding_noise(dtype):
    """An op on halves computes in float32 and rounds once, so it can miss only where the result is near a tie."""
    return float(ml_dtypes.finfo(numpy_dtype(dtype)).eps) / (4 if dtype in HALVES else 1)


def _error_scale(name, y, x, *args):
    """What the error of an op is relative to, besides each element of its result `y`."""
    match name, *args:
        case "gelu" | "hard_swish" | "log_softmax", *_:
            return 1
        case "conv" | "conv_transpose", *_:
            return np.abs(y).max(initial=0, where=np.isfinite(y))
        case "standardize", axes, epsilon:  # The mean is rounded before it is subtracted.
            mean, variance = widened(x).mean(axes, keepdims=True), widened(x).var(axes, keepdims=True)
            return 1 + np.nan_to_num(np.abs(mean) / np.sqrt(variance + epsilon)) / 4
    return 0


def _afford(condition):
    if not condition:
        raise CostError


def _result_of(name, x, *args):
    """The table's references expect operands that fit and are small, so those that do not are sorted out here."""
    match name, *args:
        case "matmul", y:
            _afford(x.size * y.shape[-1] <= _MOST_PRODUCTS // (1 if is_float(x) else 20))
            _afford(math.prod(x.shape[:-1]) * y.shape[-1] <= MOST_ELEMENTS or y.ndim == 1)
        case "conv", w, strides, *_:
            _afford(math.prod(x.shape[:-1]) * w.size <= _MOST_PRODUCTS * math.prod(strides))
            _afford(x.size * math.prod(w.shape[:-2]) <= _MOST_TAPS * math.prod(strides))
        case "conv_transpose", w, strides, paddings, dilations, _, extras:
            extents = (np.array(x.shape[1:-1]) - 1) * strides + (np.array(w.shape[:-2]) - 1) * dilations + 1 + extras
            require(np.all(extents > np.sum(paddings, 1)))
            _afford(len(x) * extents.prod() * w.shape[-1] <= MOST_ELEMENTS)
        case "adaptive_avg_pool", _:
            require(all(x.shape[1:-1]))
        case "pad", axes, paddings, "reflect", _:
            require(all(x.shape[axis] > max(pair) for axis, pair in zip(axes, paddings, strict=True)))
        case "pad", axes, _, "edge" | "wrap", _:
            require(all(x.shape[axis] for axis in axes))
        case "softmax" | "log_softmax", _ if not x.size:
            return x
        case "log_softmax", axes:  # SciPy's does not subtract an infinite maximum.
            x = x - x.max(axes, keepdims=True)
    try:
        return ROWS[name].reference(x, *args)
    except ValueError as error:  # NumPy found a window too long, or nothing to take the maximum of.
        raise UndefinedError from error
