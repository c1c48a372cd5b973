"""The user's sample inputs, and the error of a program on them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, CinnError, ShapeError
from cinn_py.runtime.inputs import conform, in_order
from cinn_py.specs import TensorSpec

Array = NDArray[Any]
Sample = Sequence[Array]


def checked_samples(samples: Iterable[Any] | None, specs: Sequence[TensorSpec]) -> list[Sample]:
    """Each sample as one array for each input."""
    is_series = isinstance(samples, Iterable) and getattr(samples, "ndim", 1) != 0
    if samples is not None and (not is_series or isinstance(samples, str | Mapping)):
        raise ArgumentError(f"`samples` is a list of tuples of inputs, as in [(x1,), (x2,)], not {samples!r:.60}")
    checked: list[Sample] = []
    for number, sample in enumerate(() if samples is None else samples):
        try:
            given = in_order(specs, sample if isinstance(sample, tuple | list) else [sample], {})
            checked.append([_checked(value, spec) for value, spec in zip(given, specs, strict=True)])
        except CinnError as error:
            raise type(error)(f"sample {number}: {error}") from None
    return checked


def _checked(value: object, spec: TensorSpec) -> Array:
    array = conform(value, spec).copy()  # a data loader may fill the same array again
    sizes = zip(array.shape, spec.shape, strict=False)
    if array.ndim != len(spec.shape) or any(isinstance(wanted, int) and size != wanted for size, wanted in sizes):
        raise ShapeError(f"the shape {list(array.shape)} does not fit the input {spec}")
    if not np.isfinite(array).all():
        found = "NaN" if np.isnan(array).any() else "infinity"
        raise ArgumentError(f"input {spec.name!r} holds {found}, which has no place on a scale; give finite samples")
    return array


def relative_error(got: Array, want: Array) -> float:
    """The norm of the error over that of `want`. Where `want` is not finite, `got` must be the same."""
    if got.shape != want.shape:
        return math.inf
    got, want = (x.astype("complex128" if x.dtype.kind == "c" else "float64") for x in (got, want))
    is_finite = np.isfinite(want)
    if not np.array_equal(got[~is_finite], want[~is_finite], equal_nan=True):
        return math.inf
    error, size = (float(np.linalg.norm(x)) for x in (got[is_finite] - want[is_finite], want[is_finite]))
    return error / size if size and math.isfinite(error) else math.inf if error else 0.0
