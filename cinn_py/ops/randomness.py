"""Random numbers. Each is a hash of the seed and its position, so a seed gives the same tensor on every run."""

import math
from collections.abc import Callable

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, DTypeError
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ir.shapes import ravel
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import DType, Integers, Shape
from cinn_py.specs import numpy_dtype

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15


@op
def random_uniform(
    shape: Shape, low: float = 0.0, high: float = 1.0, seed: int = 0, dtype: DType = "float32"
) -> Tensor:
    """Floats spread evenly over [low, high)."""
    _require_dtype(dtype, dtypes.FLOATS)
    if not 0 <= high - low < math.inf:
        raise ArgumentError(f"[{low}, {high}) is no finite range")
    number = numpy_dtype(dtype).type
    greatest = float(np.nextafter(number(high), number(low)))  # rounding must not reach `high`

    def draw(bits: Expr) -> Expr:
        return ir.minimum((low + _fraction(bits) * (high - low)).astype(dtypes.widened(dtype)), greatest).astype(dtype)

    return _random_tensor("random_uniform", shape, seed, draw)


@op
def random_normal(shape: Shape, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DType = "float32") -> Tensor:
    """Normally distributed floats, by the Box-Muller transform."""
    _require_dtype(dtype, dtypes.FLOATS)
    if not std >= 0:
        raise ArgumentError(f"`std` must be 0 or more, not {std}")
    real = dtypes.widened(dtype)

    def draw(bits: Expr) -> Expr:
        radius = ir.sqrt(-2 * ir.log((1 - _fraction(bits)).astype(real)))
        angle = _fraction(_mix(bits + _GOLDEN_GAMMA)).astype(real) * math.tau
        return (mean + std * radius * ir.cos(angle)).astype(dtype)

    return _random_tensor("random_normal", shape, seed, draw)


@op
def random_integers(shape: Shape, low: int, high: int, seed: int = 0, dtype: DType = "int64") -> Tensor:
    """Integers spread evenly over [low, high)."""
    _require_dtype(dtype, dtypes.INTEGERS)
    least, greatest = dtypes.limits(dtype)
    if not least <= low < high <= greatest + 1:
        raise ArgumentError(f"[{low}, {high}) must be a range of {dtype} that is not empty")
    count = high - low
    return _random_tensor(
        "random_integers", shape, seed, lambda bits: (bits % count if count < 2**64 else bits).astype(dtype) + low
    )


@op
def random_fractions(seed: Integers, shape: Shape, stream: int = 0) -> Tensor:
    """float64 spread evenly over [0, 1), from a 0-d `seed` that may differ in each call. Streams are independent."""
    ir.require(seed.rank == 0, f"the seed must be one number, not {list(seed.shape)}")
    return _random_tensor("random_fractions", shape, _mix(seed[()].astype("uint64")) + stream % 2**64, _fraction)


def _require_dtype(dtype: str, choices: tuple[str, ...]) -> None:
    if dtype not in choices:
        raise DTypeError(f"{dtype} is not supported; use one of {', '.join(choices)}")


def _random_tensor(name: str, shape: ir.Shape, seed: int | Expr, draw: Callable[[Expr], Expr]) -> Tensor:
    """Draws a tensor with SplitMix64, whose state after any number of steps has a closed form."""
    start = _mix(seed if isinstance(seed, Expr) else ir.const(seed % 2**64, "uint64"))

    def element(*at: Expr) -> Expr:
        return draw(_mix(start + (ravel(at, shape) + 1).astype("uint64") * _GOLDEN_GAMMA))

    return ir.compute(shape, element, name)


def _mix(bits: Expr) -> Expr:
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _fraction(bits: Expr) -> Expr:
    """A float64 in [0, 1), made by filling the mantissa of 1.0."""
    return ir.bitcast((bits >> 12) | 0x3FF0000000000000, "float64") - 1
