"""The memory on which all the candidates for one workload run."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from cinn_py import ir
from cinn_py.compiler.assembly import benchmark_program
from cinn_py.compiler.samples import Array, random_inputs
from cinn_py.runtime import memory
from cinn_py.runtime.executable import Executable
from cinn_py.specs import TensorSpec, numpy_dtype
from cinn_py.target import ALIGNMENT

_MOST_STREAMED_BYTES = 96 << 20
_POISON = 0xFE
"""Outputs are filled with this byte first, so that a candidate which skips an element gives a wrong result."""


class Buffers:
    """A kernel's inputs and outputs. In a model its weights are cold, since all the other weights have evicted them.

    So each timed call reads its weights from the next place in a ring that is as large as the model's weights.
    """

    def __init__(
        self, function: ir.Function, samples: Mapping[int, Array], weights: Sequence[int], model_bytes: int
    ) -> None:
        self._function, self._samples = function, samples
        self._arrays = [_zeros(ir.estimate(flat.size), flat.dtype) for _, flat in benchmark_program(function).feeds]
        for position, tensor in enumerate(function.inputs):
            array = self._arrays[position]
            if position in samples:
                _view(array, tensor)[...] = samples[position].reshape(_view(array, tensor).shape)
            else:
                (array[:],) = random_inputs([TensorSpec("", (), tensor.dtype)], {"": array.shape}, seed=position)
        streamed = [position for position in weights if self._arrays[position].dtype == np.float32]
        own_bytes = sum(self._arrays[position].nbytes for position in streamed)
        ring_bytes = min(model_bytes, _MOST_STREAMED_BYTES)
        self._streamed = streamed if ring_bytes > 2 * own_bytes else []
        self._ring, self._next = _ring(ring_bytes if self._streamed else 0), 0

    def zero_random_integers(self) -> None:
        """Sets the random integer inputs to 0, the only index that is valid on every axis."""
        for position, array in enumerate(self._arrays):
            if position not in self._samples and array.dtype.kind == "i":
                array[:] = 0

    def outputs_of(self, code: Executable) -> list[Array]:
        """Views of what `code` writes, which the next run overwrites."""
        outputs = list(zip(self._arrays[len(self._function.inputs) :], self._function.outputs, strict=False))
        for array, _ in outputs:
            array.view(np.uint8)[:] = _POISON
        code(*self._arrays)
        return [_view(array, tensor) for array, tensor in outputs]

    def for_timing(self) -> list[Array]:
        arrays = self._arrays.copy()
        for position in self._streamed:
            size = arrays[position].size
            start = self._next if self._next + size <= self._ring.size else 0
            arrays[position] = self._ring[start : start + size]
            self._next = start + size + -size % (ALIGNMENT // 4)
        return arrays


@functools.lru_cache(maxsize=2)
def _ring(size_in_bytes: int) -> Array:
    ring = _zeros(size_in_bytes // 4, "float32")
    ring[:] = 0.125
    return ring


def _zeros(size: int, dtype: str) -> Array:
    """An array of zeros, aligned as a model's tensors are."""
    array: Array = memory.aligned_bytes(size * numpy_dtype(dtype).itemsize).view(numpy_dtype(dtype))
    array[:] = 0
    return array


def _view(flat: Array, tensor: ir.Tensor) -> Array:
    shape, strides = (list(map(ir.estimate, sizes)) for sizes in (tensor.shape, tensor.strides))
    return np.ndarray(shape, flat.dtype, flat.view(np.uint8), strides=[stride * flat.itemsize for stride in strides])
