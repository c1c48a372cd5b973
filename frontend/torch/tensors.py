"""PyTorch's tensors as arrays, and back. Neither way copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cinn_py.errors import UnsupportedError
from cinn_py.specs import DTYPE_NAMES, numpy_dtype

_NAMES = {getattr(torch, name): name for name in DTYPE_NAMES} | {
    torch.complex64: "float32",
    torch.complex128: "float64",
}


def dtype_name(dtype: torch.dtype) -> str:
    """For a complex dtype, that of its parts."""
    if dtype not in _NAMES:
        raise UnsupportedError(f"cinn_py has no dtype for {dtype}")
    return _NAMES[dtype]


def dtype_of(example: Any) -> str:
    """That of a tensor, or the one that holds a Python number."""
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


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """Through DLPack, since `Tensor.numpy` would forbid the tensor to be resized ever after."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(numpy_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def as_tensor(array: NDArray[Any], dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(dtype)
    return torch.from_numpy(array)


def storage_order(strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those that are broadcast count as outermost."""
    return sorted(range(len(strides)), key=lambda axis: -strides[axis] or -np.inf)


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]
