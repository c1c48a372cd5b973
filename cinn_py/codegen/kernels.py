"""Collects the kernels of a program, and has LLVM compile them on a second thread while Python makes the next ones."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from concurrent import futures

from cinn_py import ir
from cinn_py.codegen.backend import object_code
from cinn_py.codegen.module import Module
from cinn_py.codegen.statements import EmittedKernel, emit_kernel
from cinn_py.machine import llvm_lock
from cinn_py.target import Target

_INSTRUCTIONS_PER_PART = 1500
"""Enough to hide what LLVM spends on any module, however small."""
_SWITCH_SECONDS = 1e-4
"""The thread waits this long for the GIL after each of its many calls into LLVM. Python's 5 ms would idle it."""


class Kernels:
    """All in one module."""

    def __init__(self, target: Target, on_kernel: Callable[[], None] = lambda: None) -> None:
        self.module, self.target, self._on_kernel = Module(), target, on_kernel
        self.emitted: dict[ir.Function, EmittedKernel] = {}

    def add(self, kernel: ir.Function, dims: Sequence[ir.Dim]) -> None:
        if kernel not in self.emitted:
            self._make_room()
            self.emitted[kernel] = emit_kernel(self.module, kernel, dims, self.target)
            self._on_kernel()

    def parts(self) -> tuple[bytes, ...]:
        """The object code of those that are no longer in `module`."""
        return ()

    def _make_room(self) -> None:
        pass


class KernelsInParts(Kernels):
    """Whenever the module is large enough, its contents go to LLVM. Close it afterwards."""

    def __init__(self, target: Target, on_kernel: Callable[[], None]) -> None:
        super().__init__(target, on_kernel)
        self._pool: futures.Executor | None = None
        self._results: list[Callable[[], bytes]] = []

    def parts(self) -> tuple[bytes, ...]:
        return tuple([result() for result in self._results])

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _make_room(self) -> None:
        if self.module.instructions < _INSTRUCTIONS_PER_PART:
            return
        text = self.module.split_off([kernel.function for kernel in self.emitted.values()])
        result: Callable[[], bytes] = functools.partial(self._object_code, text)
        with contextlib.suppress(RuntimeError):  # no thread can be started, so `parts` does the work
            self._pool = self._pool or futures.ThreadPoolExecutor(1, "cinn_py-llvm")
            result = self._pool.submit(result).result
        self._results.append(result)

    def _object_code(self, llvm_text: str) -> bytes:
        with llvm_lock:  # which also keeps other compiles, and forks, from seeing the setting
            usual = sys.getswitchinterval()
            sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
            try:
                return object_code(llvm_text, self.target)
            finally:
                sys.setswitchinterval(usual)
