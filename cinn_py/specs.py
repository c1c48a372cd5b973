"""The name, shape and dtype of a tensor that enters or leaves a program."""

import functools
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from cinn_py.errors import DTypeError

DTYPE_NAMES = (
    "bool",
    *("int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
)
COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}
"""Only callers see these. Inside a program, a complex tensor is a real one with a last axis of 2."""


@dataclass(frozen=True)
class TensorSpec:
    """An extent that is a string names a free dimension, or spells an expression of free dimensions."""

    name: str
    shape: tuple[int | str, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


Specs = tuple[TensorSpec, ...]


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    """The NumPy dtype of arrays that hold elements of the dtype `name`."""
    if name not in (*DTYPE_NAMES, *COMPLEX_OF.values()):
        raise DTypeError(f"unknown dtype {name!r}; the dtypes are {', '.join(DTYPE_NAMES)}")
    if name == "bfloat16":
        import ml_dtypes

        return cast(np.dtype[Any], np.dtype(ml_dtypes.bfloat16))
    return np.dtype(name)
