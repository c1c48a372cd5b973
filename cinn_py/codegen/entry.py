"""Emits a whole program: its kernels, and the two functions that `runtime/image.py` describes."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from cinn_py import ir
from cinn_py.codegen import heap, tables
from cinn_py.codegen.actions import ActionEmitter, FaultText, Kernels
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.expressions import Shared
from cinn_py.codegen.llvm import I64
from cinn_py.codegen.module import POINTER, VOID, Function, Module
from cinn_py.codegen.statements import EmittedKernel, emit_kernel
from cinn_py.errors import ShapeError
from cinn_py.ir.entry import ARENA, Entry, dims_set_in, runs_in
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.rewriting import substitution
from cinn_py.support.immutable import immutable
from cinn_py.target import Target


@immutable
class EmittedProgram:
    text: str
    faults: list[FaultText]


def emit_program(entry: Entry, target: Target, apart: Mapping[str, EmittedKernel] | None = None) -> EmittedProgram:
    """Emits the program's module, with all its kernels but those that are compiled `apart`."""
    module, dims = Module(), [*entry.dims, *dims_set_in(entry.body)]
    kernels: Kernels = {
        kernel: (apart or {})[kernel] if isinstance(kernel, str) else emit_kernel(module, kernel, target)
        for kernel in dict.fromkeys(call.kernel for run in runs_in(entry.body) for call in run.calls)
    }
    _check_dims(dims, _sizes_in(entry, kernels))
    faults: list[FaultText] = []

    def begin(name: str, parameters: int = 2) -> ActionEmitter:
        function = Function(module, name, VOID, [POINTER] * parameters)
        return ActionEmitter(Shared(module, target, dims, ranges=Ranges(())), function, kernels, faults)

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


def _sizes_in(entry: Entry, kernels: Kernels) -> list[ir.Extent]:
    """The sizes and conditions that the entry function works out."""
    sizes = [*entry.extents, *(asked.condition for asked in entry.requirements)]
    for run in runs_in(entry.body):
        sizes += [run.scratch.offset, *(asked.condition for asked in run.requirements)]
        for call in (call for call in run.calls if not call.lengths):
            kernel = kernels[call.kernel]
            own = (*kernel.dims, kernel.scratch.shared, kernel.scratch.per_worker)
            sizes += map(substitution(call.sizes), (*own, *(asked.condition for asked in kernel.requirements)))
    return sizes


def _check_dims(dims: Sequence[ir.Dim], used: Iterable[ir.Extent]) -> None:
    names = Counter(dim.name for dim in dims)
    if repeated := [name for name, count in names.items() if count > 1]:
        raise ShapeError(f"two free dimensions are called {repeated[0]}, with different hints; make one Dim for both")
    for source in {source for e in used if isinstance(e, ir.Expr) for source in e.free}:
        if isinstance(source, ir.Dim) and source.name not in names:
            raise ShapeError(f"nothing gives the free dimension {source} a size; make it an extent of some input")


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
