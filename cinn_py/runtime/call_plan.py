"""Works out everything about a call from the shapes of its inputs, and turns its faults into exceptions."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import AllocationError, ArgumentError, CinnError, OutOfRangeError, ShapeError
from cinn_py.runtime.dynamic_outputs import blank_descriptor
from cinn_py.runtime.image import Image
from cinn_py.runtime.inplace_checks import InPlaceCheck
from cinn_py.runtime.memory import ListAllocator, OutputAllocator, reusable_block
from cinn_py.runtime.native import EntryPoint, FaultRecord
from cinn_py.specs import TensorSpec

Shape = tuple[int, ...]

_MANY_OUTPUTS = 16


@dataclass(frozen=True, slots=True)
class CallPlan:
    input_shapes: tuple[Shape, ...]
    output_shapes: Sequence[Shape]
    settings: memoryview  # as `cinn_run` takes them, with timing off
    arena_bytes: int
    output_makers: tuple[Callable[[], NDArray[Any]], ...]
    make_list: Callable[[], tuple[NDArray[Any], ...]] | None  # replaces `output_makers` if there are many
    check_in_place: InPlaceCheck | None

    def new_arena(self) -> memoryview:
        return reusable_block(self.arena_bytes, "the intermediate tensors")

    def settings_with(self, ticks: NDArray[np.int64]) -> NDArray[np.int64]:
        """Settings that make `cinn_run` time its steps into `ticks`."""
        return np.array([ticks.ctypes.data, *self.settings[1:]], np.int64)


class Planner:
    def __init__(self, image: Image, prepare: EntryPoint) -> None:
        self._image = image
        self._prepare = prepare
        self._allocators = [OutputAllocator(spec) for spec in image.outputs]
        self._lists = ListAllocator()
        self.foreign_outputs: dict[int, Callable[[Shape], Callable[[], Any]]] = {}
        """The outputs that a framework allocates, by position. Each maps a shape to a function that makes a buffer."""

    def plan(self, *shapes: Shape) -> CallPlan:
        """The plan for inputs of these shapes. Raises if the program cannot take them."""
        image = self._image
        dims = _bind_dims(image, shapes)
        settings = np.array([0, *(dims[name] for name in image.dims)], np.int64)
        sizes = np.zeros(1 + sum(len(spec.shape) for spec in image.inputs + image.outputs), np.int64)
        if fault := self._prepare(settings, sizes):
            raise fault_error(image, fault, shapes)

        reported = iter(sizes.tolist())
        arena_bytes = next(reported)
        for spec, shape in zip(image.inputs, shapes, strict=True):
            expected = tuple(itertools.islice(reported, len(shape)))
            if shape != expected:
                bindings = ", ".join(f"{name} = {extent}" for name, extent in dims.items())
                raise _wrong_shape(spec, shape, f", which is {list(expected)} for {bindings}")
        output_makers, kinds, made = [], [], []
        for position, (spec, allocator) in enumerate(zip(image.outputs, self._allocators, strict=True)):
            shape = tuple(itertools.islice(reported, len(spec.shape)))
            if any(extent < 0 for extent in shape):
                raise ShapeError(f"output {spec.name!r} would have shape {list(shape)}{given_shapes(image, shapes)}")
            made.append(shape)
            foreign = self.foreign_outputs.get(position)
            output_makers.append(foreign(shape) if foreign else allocator.for_shape(shape))
            kinds.append(((0,) if foreign else shape, spec.dtype))
        for position in image.handed_over:
            output_makers[position] = functools.partial(blank_descriptor, image.outputs[position])
        if arena_bytes < 0:
            raise AllocationError(f"the size of the intermediate tensors overflows{given_shapes(image, shapes)}")
        check_in_place = InPlaceCheck(image, shapes) if image.updated else None
        if len(kinds) >= _MANY_OUTPUTS:  # data-dependent outputs are empty here, so they keep their makers
            make_list = self._lists.for_shapes(kinds, output_makers)
            return CallPlan(shapes, made, settings.data, arena_bytes, (), make_list, check_in_place)
        return CallPlan(shapes, made, settings.data, arena_bytes, tuple(output_makers), None, check_in_place)


def _bind_dims(image: Image, shapes: Sequence[Shape]) -> dict[str, int]:
    """The value of each free dimension. Checks ranks and fixed extents on the way; `cinn_prepare` knows the rest."""
    values: dict[str, int] = {}
    sources: dict[str, tuple[int, TensorSpec, Shape]] = {}
    for spec, shape in zip(image.inputs, shapes, strict=True):
        if shape == spec.shape:
            continue
        if len(shape) != len(spec.shape):
            raise _wrong_shape(spec, shape, f", of rank {len(spec.shape)}")
        for axis, (declared, extent) in enumerate(zip(spec.shape, shape, strict=True)):
            if isinstance(declared, int):
                if extent != declared:
                    raise _wrong_shape(spec, shape)
            elif declared in values:
                if values[declared] != extent:
                    raise ShapeError(
                        f"dimension {declared} is {values[declared]} on {_axis_text(*sources[declared])} "
                        f"but {extent} on {_axis_text(axis, spec, shape)}; they must be equal"
                    )
            elif declared in image.dims:
                values[declared], sources[declared] = extent, (axis, spec, shape)
    return values


def _axis_text(axis: int, spec: TensorSpec, shape: Shape) -> str:
    return f"axis {axis} of input {spec.name!r} (shape {list(shape)})"


def _wrong_shape(spec: TensorSpec, shape: Shape, detail: str = "") -> ShapeError:
    declared = ", ".join(map(str, spec.shape))
    return ShapeError(f"input {spec.name!r} has shape {list(shape)}, but must have shape [{declared}]{detail}")


_ERRORS: dict[str, type[CinnError]] = {
    "index": OutOfRangeError,
    "shape": ShapeError,
    "argument": ArgumentError,
    "memory": AllocationError,
}


def fault_error(image: Image, record: FaultRecord, shapes: Sequence[tuple[int, ...]]) -> CinnError:
    """The error for a call on inputs of these `shapes`."""
    number, value, extent = record
    fault = image.faults[number - 1]
    message = fault.message.replace("{value}", str(value)).replace("{extent}", str(extent))
    if fault.kind in ("shape", "memory"):
        message += given_shapes(image, shapes)
    return _ERRORS[fault.kind](message)


def given_shapes(image: Image, shapes: Sequence[tuple[int, ...]]) -> str:
    """An ending for a message, which reminds the caller of what they passed."""
    given = [f"{spec.name!r} has shape {list(shape)}" for spec, shape in zip(image.given, shapes, strict=False)]
    return f" (input {', '.join(given)})" if given else ""
