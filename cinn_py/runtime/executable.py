"""A compiled program, loaded and ready to call."""

import io
import numbers
import os
import warnings
from collections.abc import Callable, Hashable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.runtime import native
from cinn_py.runtime.call_plan import CallPlan, Planner, fault_error
from cinn_py.runtime.dynamic_outputs import adopt_outputs
from cinn_py.runtime.given_outputs import writing_to
from cinn_py.runtime.image import Image
from cinn_py.runtime.inputs import conform, in_order, require_uncopied
from cinn_py.runtime.linker import Library
from cinn_py.runtime.origin import Origin
from cinn_py.runtime.saved_file import write_atomically
from cinn_py.runtime.state import StateArrays
from cinn_py.runtime.threads import thread_count
from cinn_py.specs import TensorSpec
from cinn_py.support.files import as_path

_REMEMBERED_PLANS = 256


class Executable:
    """Call it with one array for each of `inputs`, by position, by name or in one dict.

    It gives a fresh array for each of `outputs`, or fills those given as `out=`: one array, or an array or None each.
    Inputs that the program updates are changed in place. Any number of threads may call it at once. If it has `state`,
    their calls take turns: give each thread a `clone`.
    """

    def __init__(self, image: Image, threads: int | None = None, origin: Origin | None = None) -> None:
        self.inputs = image.given
        self.outputs = image.outputs
        self.steps = image.steps
        self._threads = thread_count(threads)
        self._image, self._origin = image, origin
        self._constants = image.linked_constants().data
        self._signature = native.signature_function()
        self._conform: Callable[[Any, TensorSpec], NDArray[Any]] = conform
        self._foreign_cpu = origin.cpu if origin and not origin.cpu.runs_here else None
        self._state = StateArrays(image)
        self._idle_arenas: list[memoryview] = []  # as many as there have been calls at once
        self._plans: dict[Hashable, CallPlan] = {}  # by the signature of inputs that need no conversion
        if self._foreign_cpu:
            return  # it can only be saved

        self._library = Library([image.code, *image.parts], "cinn_prepare", "cinn_run")
        self._bind()

    def _bind(self) -> None:
        self._planner = Planner(self._image, native.entry_point(self._library, "cinn_prepare", self._threads))
        self._run = run = native.entry_point(self._library, "cinn_run", self._threads)
        lock = self._state.lock

        def run_alone(*buffers: Any) -> native.FaultRecord | None:
            with lock:
                return run(*buffers)

        if self._image.state:
            self._run = run_alone

    @property
    def threads(self) -> int:
        return self._threads

    @property
    def hints(self) -> dict[str, tuple[int, ...]]:
        """The shape of each input that the code is tiled for: its fixed sizes, and the hints of its free ones."""
        return {spec.name: shape for spec, shape in zip(self.inputs, self._image.hints, strict=False)}

    @property
    def state(self) -> Mapping[str, NDArray[Any]]:
        """The arrays that persist from call to call, by name. Between calls, they may be read and written in place."""
        return MappingProxyType(self._state.named)

    def reset_state(self) -> None:
        """Give the state its initial values again."""
        self._state.reset()

    def clone(self) -> "Executable":
        """An executable with its own copy of the current state, which shares this one's code and weights."""
        twin = object.__new__(Executable)
        vars(twin).update(vars(self), _state=StateArrays(self._image), _plans={})
        with self._state.lock:
            twin._state.assign(self._state.arrays)
        if not self._foreign_cpu:
            twin._bind()
        return twin

    def __repr__(self) -> str:
        return f"<Executable ({', '.join(map(str, self.inputs))}) -> ({', '.join(map(str, self.outputs))})>"

    def __call__(self, /, *arrays: Any, **named: Any) -> tuple[NDArray[Any], ...]:
        # A tiny program spends most of its time here, so the usual case avoids comprehensions and Python calls.
        plan = self._plans.get(self._signature(*arrays))
        if plan is None or named:
            out = named.pop("out") if "out" in named and all(spec.name != "out" for spec in self.inputs) else None
            arrays, plan = self._admit(arrays, named)
            if out is not None:
                plan = writing_to(out, arrays, plan, self._image)
        if plan.check_in_place:
            plan.check_in_place(arrays)
        outputs = plan.make_list() if plan.make_list else ()
        for make_output in plan.output_makers:
            outputs += (make_output(),)
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = plan.new_arena()
        if len(arena) < plan.arena_bytes:
            arena = plan.new_arena()
        fault = self._run(plan.settings, self._constants, arena, *arrays, *outputs)
        self._idle_arenas.append(arena)
        if fault:
            raise fault_error(self._image, fault, plan.input_shapes)
        return adopt_outputs(outputs, self._image) if self._image.handed_over else outputs

    def time_steps(self, /, *arrays: Any, repeats: int = 10, **named: Any) -> list[float]:
        """The seconds that each of `steps` takes, at its fastest in `repeats` runs after one to warm up."""
        if not isinstance(repeats, numbers.Integral) or repeats < 1:
            raise ArgumentError(f"repeats must be a positive whole number, not {repeats!r}")
        arrays, plan = self._admit(arrays, named)
        arrays = tuple([x.copy() if i in self._image.updated else x for i, x in enumerate(arrays)])
        outputs = plan.make_list() if plan.make_list else [make_output() for make_output in plan.output_makers]
        buffers = [self._constants, plan.new_arena(), *arrays, *outputs]
        runs = np.zeros((1 + repeats, 1 + len(self.steps)), np.int64)
        for ticks in runs:
            for copy, array in zip(arrays[len(self.inputs) :], self._state.arrays, strict=True):
                copy[...] = array  # or the runs could fill a cache
            if fault := self._run(plan.settings_with(ticks), *buffers):
                raise fault_error(self._image, fault, plan.input_shapes)
            adopt_outputs(outputs, self._image)  # to free them
        return [float(ticks) * native.seconds_per_tick() for ticks in runs[1:, 1:].min(axis=0)]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file for `cinn.load`, with the code and the program that it was compiled from.

        Its state starts from the initial values. Pickling keeps the current ones.
        """
        origin = self._known_origin()
        write_atomically(as_path(path), lambda file: origin.write(file, self._image))
        if not origin.has_program:
            message = "a kernel from `build` is saved without a program: only this release and processor can load it"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def __reduce__(self) -> tuple[Any, ...]:
        origin = self._known_origin()
        origin.write(file := io.BytesIO(), self._image)
        return origin.reopen, (file.getvalue(), self._threads), self._state.copies() or None

    def __setstate__(self, arrays: tuple[NDArray[Any], ...]) -> None:
        self._state.assign(arrays)

    def _known_origin(self) -> Origin:
        if self._origin is None:
            raise UnsupportedError("only executables from `compile`, `build` and `load` can be saved or pickled")
        return self._origin

    def _admit(self, positional: tuple[Any, ...], named: dict[str, Any]) -> tuple[tuple[Any, ...], CallPlan]:
        """Converts the inputs to arrays that the code can read, adds the state, and finds or makes their plan."""
        if cpu := self._foreign_cpu:
            raise UnsupportedError(
                f"this machine cannot run code for {cpu.triple} ({cpu.cpu}); save it, or compile without `target`"
            )
        values = in_order(self.inputs, positional, named)
        state = self._state.arrays
        if not state and (plan := self._plans.get(self._signature(*values))):
            return values, plan
        arrays = tuple(map(self._conform, values, self.inputs))
        for position in self._image.updated:
            if position < len(arrays) and arrays[position] is not values[position]:
                require_uncopied(arrays[position], values[position], self.inputs[position])
        # A plan under a signature is run on the caller's arrays alone, so one that needs the state has another key.
        signature = None if state else self._signature(*arrays)
        key = tuple([array.shape for array in arrays]) if signature is None else signature
        plan = self._plans.get(key)
        if plan is None:
            if len(self._plans) >= _REMEMBERED_PLANS:
                self._plans.clear()  # crude, but atomic, and plans are cheap to make
            plan = self._plans[key] = self._planner.plan(*(array.shape for array in (*arrays, *state)))
        return arrays + state, plan
