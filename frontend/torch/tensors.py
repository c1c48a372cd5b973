"""PyTorch's tensors as arrays, and back. Neither way copies."""

import ctypes
import functools
import sys
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cinn_py.errors import UnsupportedError
from cinn_py.runtime.inputs import array_of_tensor
from cinn_py.specs import DTYPE_NAMES, numpy_dtype

_NAMES = {getattr(torch, name): name for name in DTYPE_NAMES} | {
    torch.complex64: "float32",
    torch.complex128: "float64",
}


def dtype_name(dtype: torch.dtype) -> str:
    """Our name for a PyTorch dtype. For a complex one, it is the dtype of its parts."""
    if dtype not in _NAMES:
        raise UnsupportedError(f"cinn_py has no dtype for {dtype}")
    return _NAMES[dtype]


def dtype_of(example: Any) -> str:
    """The dtype of a tensor, or the one that holds a Python number."""
    if not isinstance(example, torch.Tensor):
        is_float, is_bool = isinstance(example, float | torch.SymFloat), isinstance(example, bool | torch.SymBool)
        return "float64" if is_float else "bool" if is_bool else "int64"
    if example.device.type != "cpu" or example.layout != torch.strided:
        raise UnsupportedError(f"cinn_py takes dense tensors on the CPU, not {example.layout} on {example.device}")
    return dtype_name(example.dtype)


def example_of(arg: Any) -> Any:
    """PyTorch's stand-in for an argument in its graph. A constant stands for itself."""
    return arg.meta.get("val") if isinstance(arg, torch.fx.Node) else arg


def is_complex(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and bool(example.is_complex())


class Memory(ctypes.c_char * (sys.maxsize // 2)):  # type: ignore[misc]
    """A buffer of unbounded length, for viewing the memory at an address."""

    tensor: torch.Tensor


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    return array_of_tensor(tensor.detach())


def borrow_array(tensor: torch.Tensor) -> NDArray[Any]:
    """View a tensor as an array, several times faster than `as_array`, but without keeping its memory alive."""
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()) and (address := tensor.data_ptr()):
        return np.ndarray(tensor.shape, _numpy_dtype(tensor.dtype), Memory.from_address(address))
    return as_array(tensor)


@functools.cache
def _numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return numpy_dtype(str(dtype).removeprefix("torch."))


def as_tensor(array: NDArray[Any], dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(dtype)
    return torch.from_numpy(array)
