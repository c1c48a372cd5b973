"""Collects the kernels of a program, and hands them to LLVM in parts while Python makes the next ones."""

import functools
from collections.abc import Callable, Sequence

from cinn_py import ir
from cinn_py.codegen.backend import object_code
from cinn_py.codegen.background import Start
from cinn_py.codegen.module import Module
from cinn_py.codegen.statements import EmittedKernel, emit_kernel
from cinn_py.target import Target

_INSTRUCTIONS_PER_PART = 1500
"""A part this large hides LLVM's fixed cost for each module."""


class Kernels:
    """The kernels of one program. With `start`, parts of `module` are compiled in the background."""

    def __init__(
        self, target: Target, on_kernel: Callable[[], None] = lambda: None, start: Start | None = None
    ) -> None:
        self.module, self._target, self._on_kernel, self._start = Module(), target, on_kernel, start
        self.emitted: dict[ir.Function, EmittedKernel] = {}
        self._parts: list[Callable[[], bytes]] = []

    def add(self, kernel: ir.Function, dims: Sequence[ir.Dim]) -> None:
        if kernel in self.emitted:
            return
        if self._start and self.module.instructions >= _INSTRUCTIONS_PER_PART:
            text = self.module.split_off([emitted.function for emitted in self.emitted.values()])
            self._parts.append(self._start(functools.partial(object_code, text, self._target)))
        self.emitted[kernel] = emit_kernel(self.module, kernel, dims, self._target)
        self._on_kernel()

    def parts(self) -> tuple[bytes, ...]:
        """The object code of the parts that were split off `module`."""
        return tuple([result() for result in self._parts])
