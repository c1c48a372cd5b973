"""The Python side of the `.ll` files in this folder: calling generated code, and reading its clock."""

import ctypes
import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import llvmlite
import numpy as np

from cinn_py.runtime import cache
from cinn_py.runtime.image import Image
from cinn_py.runtime.linker import Library
from cinn_py.support.llvm_target import llvm_lock, parsed_module, target_machine
from cinn_py.target import Target, host

FaultRecord = tuple[int, int, int]  # the context's fault, value and extent
EntryPoint = Callable[..., FaultRecord | None]  # takes C-contiguous buffers

_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def entry_point(library: Library, name: str, threads: int) -> EntryPoint:
    """A builtin function that calls `name` with the GIL released, and keeps its library loaded."""
    definition = _support().address("cinn_call_definition")
    return cast(EntryPoint, _new_builtin(definition, (library.address(name), threads, library), None))


def signature_function() -> Callable[..., bytes | None]:
    """A builtin function that gives equal bytes for arrays of the same dtype objects and shapes.

    It gives None unless all its arguments are plain, contiguous, aligned arrays.
    """
    return _array_builtin("cinn_signature_definition")


def places_function() -> Callable[..., bytes]:
    """A builtin function that gives two int64 for each plain array: its address, and nonzero if it is writable."""
    return _array_builtin("cinn_places_definition")


def _array_builtin(definition: str) -> Callable[..., Any]:
    type_offset = object.__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
    return cast(Callable[..., Any], _new_builtin(_support().address(definition), (id(np.ndarray), type_offset), None))


@functools.cache
def seconds_per_tick() -> float:
    """The period of the cycle counter, which is constant on current processors."""
    read_ticks = ctypes.PYFUNCTYPE(ctypes.c_int64)(_support().address("cinn_ticks"))

    def read_both_clocks() -> tuple[float, int]:
        readings = [(time.perf_counter(), read_ticks(), time.perf_counter()) for _ in range(5)]
        before, ticks, _ = min(readings, key=lambda reading: reading[2] - reading[0])  # one that nothing interrupted
        return before, ticks

    start_seconds, start_ticks = read_both_clocks()
    time.sleep(0.005)
    end_seconds, end_ticks = read_both_clocks()
    return (end_seconds - start_seconds) / (end_ticks - start_ticks)


def support_source(target: Target, *callers: str) -> str:
    """The pool and the files that call it, by default CPython's builtins, as one LLVM module."""
    parts = ("x86_64.ll" if target.is_x86 else "aarch64.ll", *(callers or ("shim.ll", "signature.ll")), "pool.ll")
    return "\n".join(Path(__file__).with_name(part).read_text() for part in parts)


@functools.cache  # so that later callers need not wait for a compile on another thread
def _support() -> Library:
    with llvm_lock:  # so that racing threads do not get a pool each
        return _load_support()


@functools.cache
def _load_support() -> Library:
    builtins = ("cinn_call_definition", "cinn_signature_definition", "cinn_places_definition")
    library = Library([_support_code(host())], *builtins, "cinn_reset_pool", "cinn_ticks")
    library.keep_forever()  # the workers never leave it
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library.address("cinn_reset_pool")))
    return library


def _support_code(target: Target) -> bytes:
    source = support_source(target)
    key = " ".join([llvmlite.__version__, target.triple, target.cpu, *sorted(target.features), source])
    if image := cache.load(key):
        return image.code
    with parsed_module(source, target) as module:
        code = bytes(target_machine(target).emit_object(module))
    cache.store(key, Image((), (), (), code, np.empty(0, np.uint8), (), ()))
    return code
