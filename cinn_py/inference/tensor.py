"""`Tensor`, the handle of a predictor's input or output, and the enums that describe one, with Paddle's values."""

import math
import numbers
import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from cinn_py.specs import TensorSpec, numpy_dtype


class DataType(IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(IntEnum):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class PrecisionType(IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def data_type_of(dtype: str) -> DataType:
    if dtype.upper() not in DataType.__members__:
        raise DTypeError(f"DataType has no member for {dtype}; read the dtype of the array from copy_to_cpu")
    return DataType[dtype.upper()]


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return numpy_dtype(DataType(dtype).name.lower()).itemsize


class Tensor:
    """It stays valid for as long as its predictor, and shows the data of the latest run."""

    def __init__(self, spec: TensorSpec, is_input: bool) -> None:
        self._spec, self._is_input = spec, is_input
        self._array: NDArray[Any] | None = None
        self._shape: tuple[int, ...] = (0,)
        self._own: NDArray[Any] | None = None
        """The memory of the latest `copy_from_cpu`. Reusing it spares the next one its page faults."""

    def reshape(self, shape: Sequence[int], /) -> None:
        """As in Paddle, this is needless before `copy_from_cpu`, and after it gives the data another shape."""
        if np.ndim(shape) != 1 or not all(isinstance(n, numbers.Integral) for n in shape):
            raise ShapeError(f"the shape of {self._spec.name!r} must be a list of whole numbers, not {shape!r}")
        self._shape = tuple(map(int, shape))

    def copy_from_cpu(self, data: NDArray[Any], /) -> None:
        if not isinstance(data, np.ndarray):
            raise ArgumentError(f"copy_from_cpu takes a NumPy array for {self._spec.name!r}, not {type(data).__name__}")
        if self._own is None or (self._own.shape, self._own.dtype) != (data.shape, data.dtype):
            self._own = np.empty(data.shape, data.dtype)
        self._own[...] = data
        self._hold(self._own)

    def share_external_data(self, data: object, /) -> None:
        """Let runs read an array or one of Paddle's tensors in place."""
        if not self._is_input:
            raise UnsupportedError(f"the output {self._spec.name!r} cannot be given memory; read it with copy_to_cpu")
        self._hold(_view_of(data, self._spec))

    def copy_to_cpu(self) -> NDArray[Any]:
        return self._data().copy()

    def shape(self) -> list[int]:
        return list(self._shape)

    def type(self) -> DataType:
        return data_type_of(self._spec.dtype if self._array is None else self._array.dtype.name)

    def lod(self) -> list[list[int]]:
        return []

    def set_lod(self, lod: Sequence[Sequence[int]], /) -> None:
        if len(lod):
            raise UnsupportedError(f"{self._spec.name!r} cannot be a LoD tensor; export the model for padded batches")

    def _hold(self, array: NDArray[Any]) -> None:
        self._array, self._shape = array, array.shape

    def _data(self) -> NDArray[Any]:
        if self._array is None:
            role, remedy = ("input", "call its copy_from_cpu") if self._is_input else ("output", "call run")
            raise ArgumentError(f"the {role} {self._spec.name!r} holds no data; {remedy} first")
        if self._shape == self._array.shape:
            return self._array
        if math.prod(self._shape) != self._array.size or min(self._shape, default=0) < 0:
            raise ShapeError(
                f"{self._spec.name!r} was reshaped to {list(self._shape)}, but holds data of shape "
                f"{list(self._array.shape)}; call copy_from_cpu after reshape"
            )
        return self._array.reshape(self._shape)

    def _feed(self) -> NDArray[Any]:
        """Paddle's ops take either width of index, so scripts pass int32 for int64 without noticing."""
        data = self._data()
        return data.astype(np.int64) if self._spec.dtype == "int64" and data.dtype == np.int32 else data


def is_paddle_tensor(value: object) -> bool:
    """It never imports Paddle: whoever has such a tensor has done so."""
    return isinstance(value, getattr(sys.modules.get("paddle"), "Tensor", ()))


def _view_of(data: Any, spec: TensorSpec) -> NDArray[Any]:
    if is_paddle_tensor(data):
        return np.from_dlpack(data.detach())  # its `__array__` would copy
    if not hasattr(data, "__array__"):
        raise ArgumentError(f"the input {spec.name!r} must be an array or a Paddle tensor, not {type(data).__name__}")
    return np.asarray(data)
