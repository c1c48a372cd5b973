"""Outputs whose shape depends on data. The run allocates them, and fills a descriptor in place of the array."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.runtime.image import Image
from cinn_py.specs import TensorSpec, numpy_dtype
from cinn_py.support.system import libc


def blank_descriptor(spec: TensorSpec) -> NDArray[np.int64]:
    """An empty descriptor: room for an address and a shape."""
    return np.zeros(1 + len(spec.shape), np.int64)


class _Block:
    """Memory from `malloc`, which NumPy keeps as the base of an array."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        weakref.finalize(self, libc().free, ctypes.c_void_p(address)).atexit = False


def adopt_outputs(outputs: Sequence[NDArray[Any]], image: Image) -> tuple[NDArray[Any], ...]:
    """Replaces each descriptor among the outputs of a successful run by an array that owns its memory."""
    arrays = list(outputs)
    for position in image.handed_over:
        address, *shape = outputs[position].tolist()
        dtype = numpy_dtype(image.outputs[position].dtype)
        arrays[position] = np.ndarray(shape, dtype, np.asarray(_Block(address, math.prod(shape) * dtype.itemsize)))
    return tuple(arrays)
