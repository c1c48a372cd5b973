"""Emits a whole program: its kernels, and the two functions that `runtime/image.py` describes."""

import functools
from dataclasses import dataclass

from cinn_py.codegen import heap, tables
from cinn_py.codegen.actions import ActionEmitter, FaultText
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.expressions import Shared
from cinn_py.codegen.kernels import Kernels
from cinn_py.codegen.llvm import I64
from cinn_py.codegen.module import POINTER, VOID, Function
from cinn_py.ir.entry import ARENA, Entry, dims_set_in, runs_in
from cinn_py.ir.overflow import Ranges
from cinn_py.target import Target


@dataclass(frozen=True)
class EmittedProgram:
    text: str
    faults: list[FaultText]


def emit_program(entry: Entry, target: Target, kernels: Kernels | None = None) -> EmittedProgram:
    """Emits the program's module. `kernels` may hold some of its kernels already."""
    kernels = kernels or Kernels(target)
    module, dims = kernels.module, (*entry.dims, *dims_set_in(entry.body))
    for kernel, call in {call.kernel: call for run in runs_in(entry.body) for call in run.calls}.items():
        kernels.add(kernel, call.own_dims or dims)
    faults: list[FaultText] = []

    def begin(name: str, parameters: int = 2) -> ActionEmitter:
        function = Function(module, name, VOID, [POINTER] * parameters)
        return ActionEmitter(Shared(module, target, dims, ranges=Ranges(())), function, kernels.emitted, faults)

    _emit_prepare(begin("cinn_prepare"), entry)
    actions = begin("cinn_run") if entry.is_static else begin("entry.actions", 3)
    if not entry.is_static:
        actions.own_settings(len(entry.dims))
    actions.stamp(0)
    actions.emit(entry.body)
    actions.builder.ret()
    if not entry.is_static:
        _emit_around(actions.builder.function, len(actions.heaps))
    return EmittedProgram(str(module), faults)


def _emit_prepare(actions: ActionEmitter, entry: Entry) -> None:
    b = actions.builder
    actions.check(entry.requirements)
    needs = [actions.working_bytes(run) for run in runs_in(entry.body) if run.scratch.buffer == ARENA]
    arena = functools.reduce(lambda *pair: b.intrinsic("smax", [I64], I64, pair), needs or [I64(0)])
    tables.fill(b, actions.buffer(1), [arena, *map(actions.cell, entry.extents)])
    b.ret()


def _emit_around(actions: Function, heaps: int) -> None:
    """Emits `cinn_run` as a wrapper that frees the heap buffers however `actions` returns."""
    actions.linkage = "internal"
    function = Function(actions.module, "cinn_run", VOID, [POINTER, POINTER])
    b = Builder(function.append_block())
    table = heap.new_table(b, heaps)
    b.call(actions, [*function.args, table])
    for number in range(heaps):
        heap.free(b, heap.record_in(b, table, number))
    b.ret()
