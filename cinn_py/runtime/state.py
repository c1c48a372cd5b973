"""The values that an executable keeps from call to call."""

import math
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.runtime import memory
from cinn_py.runtime.image import Image
from cinn_py.specs import TensorSpec, numpy_dtype


class StateArrays:
    """An array for each state input of an image, and the lock that lets one call at a time use them."""

    def __init__(self, image: Image) -> None:
        self._initial = image.state
        self.named = {spec.name: _zeros(spec) for spec in image.kept}
        self.arrays = tuple(self.named.values())
        self.lock = threading.Lock()
        self._fill()

    def reset(self) -> None:
        with self.lock:
            for array in self.arrays:
                array.fill(0)
            self._fill()

    def copies(self) -> tuple[NDArray[Any], ...]:
        with self.lock:
            return tuple([array.copy() for array in self.arrays])

    def assign(self, arrays: Sequence[NDArray[Any]]) -> None:
        for own, array in zip(self.arrays, arrays, strict=True):
            own[...] = array

    def _fill(self) -> None:
        for array, initial in zip(self.arrays, self._initial, strict=True):
            array.reshape(-1).view(np.uint8)[: len(initial)] = np.frombuffer(initial, np.uint8)


def _zeros(spec: TensorSpec) -> NDArray[Any]:
    shape, dtype = tuple(map(int, spec.shape)), numpy_dtype(spec.dtype)
    return np.ndarray(shape, dtype, memory.aligned_bytes(math.prod(shape) * dtype.itemsize, f"state {spec.name!r}"))
