"""Constants, ranges and random tensors."""

import contextlib
import math

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Anything, c_cast, method, plain
from cinn_py.graph.nodes import Constant, Value
from cinn_py.ir import dtypes
from cinn_py.ops.parameters import DType, Scalar, Shape
from cinn_py.runtime.seeds import next_seed
from cinn_py.specs import numpy_dtype


@method()
def constant(value: Anything, name: str = "", dtype: DType | None = None) -> Value:
    """A number, which gets the shape [1], a nested list or an array. Python's numbers are bool, int64 or float64."""
    try:
        array = np.atleast_1d(np.asarray(value))
    except ValueError:
        raise ShapeError("the lists on each level must be equally long") from None
    if array.dtype.name not in dtypes.ALL:
        raise ArgumentError("`value` must be a number, a nested list of numbers or an array")
    with np.errstate(all="ignore"):
        return Constant(array.astype(numpy_dtype(dtype), copy=False) if dtype else array)


@method()
def fill_constant(
    shape: Shape, value: Anything, name: str = "", dtype: DType | None = None, force_cpu: bool = False
) -> Value:
    """Every element is `value`: a number, a size, or a number in a string. The default dtypes are as in `constant`."""
    given = value.item() if isinstance(value, np.generic) else value
    number = _parse_number(given) if isinstance(given, str) else given
    if not isinstance(number, int | float | ir.Expr):
        raise ArgumentError("`value` must be a number")
    dtype = dtype or ("bool" if isinstance(number, bool) else "float64" if isinstance(number, float) else "int64")
    return plain.full(shape, c_cast(number, dtype), dtype)


def _parse_number(text: str) -> float | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return None


@method()
def arange(start: Scalar, stop: Scalar, step: Scalar = 1, dtype: DType | None = None) -> Value:
    """From `start` up to but without `stop`. Floats among the bounds are rounded to float32, as is their count."""
    bounds = (start, stop, step)
    if not any(isinstance(bound, float) for bound in bounds) or any(isinstance(bound, ir.Expr) for bound in bounds):
        return plain.arange(*bounds, dtype)
    with np.errstate(all="ignore"):
        first, end, stride = np.array(bounds, np.float32)
        steps = (end - first) / stride
    if not math.isfinite(steps):
        raise ArgumentError("the steps cannot be counted; give finite bounds, and a step other than 0")
    positions = plain.arange(0, math.ceil(steps), 1, "float64")
    return (positions * float(stride) + float(first)).astype(dtype or "float32")


@method()
def gaussian_random(
    shape: Shape, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DType = "float32"
) -> Value:
    """Normally distributed floats. A `seed` of 0 leaves the choice to `runtime.seed`."""
    return plain.random_normal(shape, mean, std, seed or next_seed(), dtype)


@method()
def uniform_random(
    shape: Shape,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
    dtype: DType = "float32",
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Value:
    """Floats in [min, max). The first `diag_num` flat positions that are `diag_step + 1` apart get `diag_val`."""
    drawn = plain.random_uniform(shape, min, max, seed or next_seed(), dtype)
    if not diag_num:
        return drawn
    return plain.reshape(plain.slice_assign(plain.reshape(drawn, -1), diag_val, 0, 0, diag_num, diag_step + 1), shape)


@method()
def randint(shape: Shape, min: int = 0, max: int = 0, seed: int = 0, dtype: DType = "int64") -> Value:
    """Integers in [min, max)."""
    return plain.random_integers(shape, min, max, seed or next_seed(), dtype)
