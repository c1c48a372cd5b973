"""The checks on the inputs that a program writes to. They come before the run, so a refusal changes nothing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError
from cinn_py.runtime import native
from cinn_py.runtime.image import Image
from cinn_py.specs import numpy_dtype


class InPlaceCheck:
    """Checks, for one plan, that each input updated in place is writable and shares memory with no other input."""

    def __init__(self, image: Image, shapes: Sequence[tuple[int, ...]]) -> None:
        self._names = [spec.name for spec in image.inputs]
        pairs = zip(image.inputs, shapes, strict=True)
        self._bytes = np.array([math.prod(shape) * numpy_dtype(spec.dtype).itemsize for spec, shape in pairs], np.int64)
        self._is_updated = np.isin(np.arange(len(shapes)), image.updated)
        self._places_of = native.places_function()
        self._approved = b""  # a training loop passes the same arrays again and again

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> None:
        places = self._places_of(*arrays)
        if places != self._approved:
            starts, is_writable = np.frombuffer(places, np.int64).reshape(-1, 2).T
            if (read_only := np.flatnonzero(self._is_updated & (is_writable == 0))).size:
                raise ArgumentError(f"input {self._names[read_only[0]]!r} is updated in place, but it is read-only")
            self._require_apart(starts, starts + self._bytes)
            self._approved = places

    def _require_apart(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> None:
        order = np.argsort(starts)
        order = order[self._bytes[order] > 0]
        # An updated input must start after all the earlier arrays have ended, and end before the next one starts.
        is_hit = np.zeros(order.size, bool)
        is_hit[1:] = starts[order[1:]] < np.maximum.accumulate(ends[order])[:-1]
        is_hit[:-1] |= ends[order[:-1]] > starts[order[1:]]
        for updated in order[is_hit & self._is_updated[order]][:1]:
            other = next(i for i in order if i != updated and starts[i] < ends[updated] and starts[updated] < ends[i])
            raise ArgumentError(
                f"input {self._names[updated]!r} is updated in place, but it overlaps input {self._names[other]!r}; "
                "give each its own memory"
            )
