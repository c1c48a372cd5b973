"""Our arrays are dense and row-major. A tensor with other strides is such an array with its axes in another order."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cinn_py.frontend.torch.sizes import formula_of, hint_of
from cinn_py.frontend.torch.tensors import Memory, as_tensor
from cinn_py.runtime.memory import too_large

Order = list[int] | None
"""The axes of a tensor from the outermost in memory, or None for their own order."""

_empty_strided = torch._C._dynamo.guards._empty_strided_cpu
"""What inductor allocates with. It skips the dispatcher, and takes a third of the time of `torch.empty_strided`."""


def storage_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those that are broadcast count as outermost."""
    strides, sizes = [*map(hint_of, tensor.stride())], [*map(hint_of, tensor.shape)]
    return sorted(range(len(strides)), key=lambda axis: (-strides[axis] or -math.inf, sizes[axis] == 1))


def order_of(tensor: Any) -> Order:
    if not isinstance(tensor, torch.Tensor):
        return None
    order = storage_order(tensor)
    moved = [axis for axis in order if formula_of(tensor.shape[axis]) != 1]
    return None if moved == sorted(moved) else order


def inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def tensor_on_array(dtype: torch.dtype, axes: Order, array: NDArray[Any]) -> torch.Tensor:
    """A tensor on the memory of `array`, with its `axes` in that order."""
    return as_tensor(array.transpose(axes) if axes else array, dtype)


class TensorAllocator:
    """Makes the tensors of one output as eager mode does: resizable, no views, and with the strides of `example`."""

    def __init__(self, example: torch.Tensor, order: Order) -> None:
        self._dtype, self._axes, self._order = example.dtype, order and inverse(order), storage_order(example)
        strides = [formula_of(stride) for stride in example.stride()]
        is_fixed = all(formula.is_Integer for formula in (*strides, *map(formula_of, example.shape)))
        self._strides = [*map(int, strides)] if is_fixed else None
        if self._strides and any(n > 1 and not stride for n, stride in zip(example.shape, strides, strict=True)):
            self._strides = None  # one place cannot hold several elements
        self._has_gaps = bool(self._strides) and not torch._prims_common.is_non_overlapping_and_dense_or_false(example)

    def __call__(self, stored_shape: Sequence[int]) -> Callable[[], Memory]:
        """Make a function that allocates an output tensor, and gives its memory for the program to write."""
        shape = [stored_shape[axis] for axis in self._axes] if self._axes else stored_shape
        strides, step = [0] * len(shape), 1
        for axis in reversed(self._order):
            strides[axis], step = step, step * (shape[axis] or 1)
        return functools.partial(self._allocate, shape, strides if self._has_gaps else self._strides or strides)

    def _allocate(self, shape: Sequence[int], strides: Sequence[int]) -> Memory:
        try:
            tensor = _empty_strided(tuple(shape), tuple(strides), self._dtype)
        except RuntimeError:
            raise too_large(f"an output of shape {list(shape)}", math.prod(shape) * self._dtype.itemsize) from None
        memory = Memory.from_address(tensor.data_ptr())
        memory.tensor = tensor
        return memory

    def finish(self, result: Memory | NDArray[Any]) -> torch.Tensor:
        """The tensor for an output. One with a data-dependent shape was allocated by the run, and is copied."""
        if isinstance(result, np.ndarray):
            return tensor_on_array(self._dtype, self._axes, result).clone()
        if self._has_gaps:
            return result.tensor.new_empty_strided(result.tensor.shape, self._strides).copy_(result.tensor)
        return result.tensor
