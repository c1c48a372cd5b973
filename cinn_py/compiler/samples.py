"""Arrays to run code on when the user gives none, and how far two results are apart."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.compiler.request import Request
from cinn_py.graph.program import Port, input_ports, spec_of, without_state
from cinn_py.runtime.inputs import conform, in_order
from cinn_py.runtime.memory import too_large
from cinn_py.specs import COMPLEX_OF, TensorSpec, numpy_dtype

Array = NDArray[Any]
Shapes = Mapping[str, Sequence[int]]

_ROUNDING = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-4, "float64": 1e-11}
_ROUNDING |= {whole: _ROUNDING[part] for part, whole in COMPLEX_OF.items()}


def usual_shapes(request: Request) -> dict[str, tuple[int, ...]]:
    """The shape of each input of a specialised request when its free dimensions take their hints."""
    return {name: tuple(map(ir.estimate, x.shape)) for name, x in _ports(request)}


def input_specs(request: Request) -> list[TensorSpec]:
    return [spec_of(*port) for port in _ports(request)]


def _ports(request: Request) -> list[tuple[str, Port]]:
    return input_ports(without_state(request.inputs), request.complex_names)


def random_inputs(specs: Sequence[TensorSpec], shapes: Shapes, seed: int = 0) -> tuple[Array, ...]:
    """Random inputs. Floats are normal; integers are 0 or 1, which are valid as indices and as masks."""
    generator = np.random.default_rng(seed)

    def made_up(spec: TensorSpec) -> Array:
        shape, dtype = shapes[spec.name], numpy_dtype(spec.dtype)
        try:
            if dtype.kind == "c":
                return np.asarray(generator.normal(size=shape) + 1j * generator.normal(size=shape), dtype)
            values = generator.normal(size=shape) if "float" in spec.dtype else generator.integers(2, size=shape)
            return values.astype(dtype)
        except (MemoryError, ValueError):  # the second is for sizes beyond the address space
            raise too_large(f"the input {spec.name!r}", math.prod(shape) * dtype.itemsize) from None

    return tuple(map(made_up, specs))


def checked_inputs(specs: Sequence[TensorSpec], arrays: Sequence[Any]) -> dict[str, Array]:
    """The user's arrays, by the names of the inputs."""
    given = in_order(specs, tuple(arrays), {})
    return {spec.name: conform(array, spec) for array, spec in zip(given, specs, strict=True)}


def rounding_of(dtype: str) -> float:
    """The `relative_error` that a sum taken in another order may cause."""
    return _ROUNDING.get(dtype, 0.0)


def relative_error(actual: Array, expected: Array) -> float:
    """The largest difference, over the largest finite magnitude expected.

    It is infinite if shapes or integers differ at all, or if NaNs or infinities lie in other places.
    """
    if expected.dtype.name not in _ROUNDING or actual.shape != expected.shape:
        return 0.0 if np.array_equal(actual, expected) else math.inf
    with np.errstate(all="ignore"):
        wide = np.promote_types(np.float32, expected.dtype)
        actual, expected = np.asarray(actual, wide), np.asarray(expected, wide)
        is_finite = np.isfinite(expected)
        if not is_finite.all():
            if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
                return math.inf
            actual, expected = actual[is_finite], expected[is_finite]
        difference = np.abs(actual - expected).max(initial=0)
        relative = float(difference / np.abs(expected).max()) if difference else 0.0
    return math.inf if math.isnan(relative) else relative
