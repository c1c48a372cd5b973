"""A compiled program as plain data: what the compiler hands to the runtime, and what the cache stores.

The object code exports two functions of type `void (ptr context, ptr buffers)`. `buffers` is an array of data pointers,
and `context` is described in `shim.ll`.

`cinn_prepare`, with buffers `[settings, sizes]`
    Checks the relations between sizes, and fills the int64 array `sizes` with the bytes of arena that a run needs, then
    every extent of every input, then every extent of every output.

`cinn_run`, with buffers `[settings, constants, arena, *inputs, *outputs]`
    Computes the outputs. Tensors are C-contiguous and aligned to their element; the constants and the arena are aligned
    to 64 bytes. An output that is `handed_over` comes from `malloc`, and its buffer is an int64 array that gets its
    address and then its shape.

`constants` holds the small constants, and a slot for each weight: an int64 with its distance from `constants`.

`settings` is an int64 array: the address of `ticks`, then the value of each free dimension. Unless that address is
zero, `cinn_run` adds the cycles that step `i` takes to `ticks[i + 1]`, and keeps its clock in `ticks[0]`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cinn_py.runtime import memory
from cinn_py.runtime.weights import Weight
from cinn_py.specs import TensorSpec


@dataclass(frozen=True)
class Fault:
    """An error that the code can report, by setting the context's `fault` to one more than its position."""

    kind: Literal["index", "shape", "argument", "memory"]
    message: str  # the markers {value} and {extent} stand for the numbers that the code reports


@dataclass(frozen=True)
class Step:
    """One kernel call, described for inspection. Its work is counted with the free dimensions at their hints."""

    kernel: str
    ops: tuple[str, ...]
    layers: tuple[str, ...]
    shape: str
    flops: int
    bytes: int
    formulas: str = field(default="", repr=False)  # for other sizes: see `compiler/steps.py`


@dataclass(frozen=True, eq=False)
class Image:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    dims: tuple[str, ...]  # the free dimensions; each is an extent of some input
    code: bytes
    constants: NDArray[np.uint8]
    faults: tuple[Fault, ...]
    steps: tuple[Step, ...]
    handed_over: tuple[int, ...] = ()  # the positions of the outputs whose shapes depend on data
    updated: tuple[int, ...] = ()  # the positions of the inputs that a run writes to
    parts: tuple[bytes, ...] = ()  # further objects, with kernels that `code` calls
    hints: tuple[tuple[int, ...], ...] = ()  # the shape of each input that the kernels are tiled for
    weights: Mapping[int, Weight] = field(default_factory=dict)  # by the offset of their slots in `constants`
    state: tuple[bytes, ...] = ()  # the last inputs are state: the initial bytes of each, without trailing zeros

    @property
    def given(self) -> tuple[TensorSpec, ...]:
        """The inputs that the caller supplies."""
        return self.inputs[: len(self.inputs) - len(self.state)]

    @property
    def kept(self) -> tuple[TensorSpec, ...]:
        """The inputs that are state."""
        return self.inputs[len(self.inputs) - len(self.state) :]

    def linked_constants(self, distances: Iterable[int] | None = None) -> NDArray[np.uint8]:
        """An aligned copy of `constants` with the slots filled in, by default for the weights where they are."""
        data = memory.aligned_bytes(self.constants.size)
        data[:] = self.constants
        if distances is None:
            distances = [weight.data.ctypes.data - data.ctypes.data for weight in self.weights.values()]
        for slot, distance in zip(self.weights, distances, strict=True):
            data[slot : slot + 8].view(np.int64)[0] = distance
        return data
