"""Loads object code into this process."""

import functools
import itertools
import weakref
from collections.abc import Iterable

from llvmlite import binding as llvm

from cinn_py.support.llvm_target import llvm_lock, target_machine
from cinn_py.target import host

_library_numbers = itertools.count()
_LIBRARIES_PER_JIT = 16
"""A JIT takes 120 KB, and leaks 9 KB for each unloaded library until it is freed, so it is replaced regularly."""


class Library:
    """Object code, linked against the symbols of the process. It is unloaded when this object is collected."""

    def __init__(self, objects: Iterable[bytes], *exports: str) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        with llvm_lock:
            number = next(_library_numbers)
            jit = _jit(number // _LIBRARIES_PER_JIT)
            self._tracker = builder.link(jit, f"cinn_{number}")
        weakref.finalize(self, _unload, self._tracker, [jit]).atexit = False

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_forever(self) -> None:
        """Never unload the code, not even while the interpreter shuts down."""
        self._tracker.detach()


@functools.lru_cache(maxsize=1)
def _jit(generation: int) -> llvm.LLJIT:
    """The JIT of one generation of libraries. An earlier one lives as long as any of its libraries."""
    # JITLink places a library's sections together, as the small code model requires; the older linker may not.
    return llvm.create_lljit_compiler(target_machine(host()), use_jit_link=True, suppress_errors=True)


def _unload(tracker: llvm.ResourceTracker, jit: list[llvm.LLJIT]) -> None:
    with llvm_lock:
        tracker.close()
        jit.clear()  # if this is its last library, it is disposed of here, under the lock
