"""Emits the actions of an entry function. An action that fails records its fault and leaves the function."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

from cinn_py import ir
from cinn_py.codegen import context, foreach, heap, llvm, tables
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.context import Field
from cinn_py.codegen.expressions import ExpressionEmitter, Shared
from cinn_py.codegen.llvm import I8, I64
from cinn_py.codegen.module import POINTER, VOID, Function, Module, Value
from cinn_py.codegen.statements import EmittedKernel
from cinn_py.ir import indices
from cinn_py.ir.entry import (
    CONSTANTS,
    Action,
    Address,
    Branch,
    Buffer,
    Heap,
    Indirect,
    KernelCall,
    ReadSize,
    Repeat,
    ReturnBuffer,
    Run,
    SetSizes,
    Swap,
)
from cinn_py.ir.expr import Dim, Expr, Extent
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.tracing import Requirement
from cinn_py.ir.values import as_expr

FaultKind = Literal["index", "shape", "memory"]
FaultText = tuple[FaultKind, str]
Kernels = Mapping[ir.Function | str, EmittedKernel]

_OUT_OF_RANGE = "index {value} is out of range for an axis of {extent}"

_CHECKS_PER_BRANCH = 16


class ActionEmitter:
    """Fills `function`, which takes the context, the buffers, and the table of heap buffers if there are any."""

    def __init__(self, shared: Shared, function: Function, kernels: Kernels, faults: list[FaultText]) -> None:
        self.builder = Builder(function.append_block())
        self.heaps: dict[Heap, int] = {}
        self._shared, self._kernels, self._faults = shared, kernels, faults
        self._context, self._buffers, *self._table = function.args
        self._settings = self.buffer(0)
        self._calls = itertools.count(1)
        self._forget_sizes()

    def own_settings(self, given: int) -> None:
        """Switches to a private copy of the `given` dimensions, with room for the data-dependent ones."""
        b, shared = self.builder, self._settings
        self._settings = b.stack_space(llvm.array_of(I64, 1 + len(self._shared.dims)))
        for position in range(1 + given):
            b.store(context.read(b, shared, position), context.slot(b, self._settings, position))
        self._forget_sizes()

    def buffer(self, buffer: Buffer) -> Value:
        if isinstance(buffer, Heap):
            return heap.address_in(self.builder, self._record(buffer))
        if isinstance(buffer, Indirect):
            constants = self.buffer(CONSTANTS)
            return self.builder.element_pointer(constants, I8, context.read(self.builder, constants, buffer.slot // 8))
        return context.read(self.builder, self._buffers, buffer, POINTER)

    def size(self, extent: Extent) -> Value:
        return self._values.value(as_expr(extent))

    def cell(self, extent: Extent) -> tables.Cell:
        return extent if isinstance(extent, int) else self.size(extent)

    def working_bytes(self, run: Run) -> Value:
        """The bytes that `run` needs for its intermediate values and its largest kernel's scratch."""
        b, most = self.builder, I64(0)
        kernels = [(self._kernels[call.kernel], substitution(call.sizes)) for call in run.calls]
        asked = {at(each.condition): each for kernel, at in kernels for each in kernel.requirements}
        self.check(replace(each, condition=condition) for condition, each in asked.items())
        for common, own in dict.fromkeys((at(x.scratch.shared), at(x.scratch.per_worker)) for x, at in kernels):
            if common is not indices.ZERO or own is not indices.ZERO:
                need = b.add(self.size(common), b.mul(context.read(b, self._context, Field.THREADS), self.size(own)))
                most = b.intrinsic("smax", [I64], I64, [most, need])
        return b.add(self.size(run.scratch.offset), most)

    def check(self, requirements: Iterable[Requirement], from_data: Iterable[Dim] = ()) -> None:
        """The first that fails is reported. Several share a branch, since LLVM is slow on a long chain of those."""
        b, pending = self.builder, iter(requirements)
        while batch := list(itertools.islice(pending, _CHECKS_PER_BRANCH)):
            failures = []
            for requirement in batch:
                shown = [dim for dim in from_data if dim in requirement.condition.free][:2]
                marks = zip(shown, ("value", "extent"), strict=False)
                sizes = " and ".join(f"{dim} = {{{mark}}}" for dim, mark in marks)
                message = requirement.message + (f", with {sizes} from the data" if shown else "")
                self._faults.append((requirement.kind, message))
                fields = [I64(len(self._faults)), *map(self.size, shown), I64(0), I64(0)][:3]
                failures.append((self.size(~requirement.condition), fields))
            with b.if_then(functools.reduce(b.or_, [fails for fails, _ in failures]), is_rare=True):
                first = failures[-1][1]
                for fails, fields in reversed(failures[:-1]):
                    first = [
                        x if x.text == y.text else b.select(fails, x, y) for x, y in zip(fields, first, strict=True)
                    ]
                context.report(b, self._context, *first)

    def stamp(self, step: int) -> None:
        module = self._shared.module
        self.builder.call(module.functions.get("entry.stamp") or _stamp_function(module), [self._settings, I64(step)])

    def emit(self, body: Iterable[Action]) -> None:
        b = self.builder
        for action in body:
            match action:
                case Run():
                    self._run(action)
                case ReadSize(dim, source, layer):
                    size = b.load(self.buffer(source), I64)
                    message = f"the size {dim}{f' in {layer}' if layer else ''} is {{value}}, and cannot be negative"
                    self._fail_if(b.icmp_signed("<", size, I64(0)), "shape", message, size)
                    self._set({dim: size})
                case SetSizes(sizes):
                    self._set({dim: self.size(extent) for dim, extent in sizes.items()})
                case Swap(first, second):
                    heap.swap(b, self._record(first), self._record(second))
                case Branch(condition, then, otherwise):
                    if_true, if_false, after = (b.function.append_block() for _ in range(3))
                    b.cbranch(self._holds(condition), if_true, if_false)
                    for arm, actions in ((if_true, then), (if_false, otherwise)):
                        with b.inside(arm, after):
                            self._emit_apart(actions)
                case Repeat():
                    self._repeat(action)
                case ReturnBuffer(source, descriptor, shape):
                    for position, field in enumerate([self.buffer(source), *map(self.size, shape)]):
                        b.store(field, context.slot(b, self.buffer(descriptor), position))
                    heap.disown(b, self._record(source))

    def _emit_apart(self, body: Iterable[Action]) -> None:
        self._forget_sizes()
        self.emit(body)
        self._forget_sizes()

    def _run(self, run: Run) -> None:
        b = self.builder
        self.check(run.requirements, [dim for dim in self._shared.dims if dim.is_from_data])
        needs = {buffer: self.size(size) for buffer, size in run.result_bytes.items()}
        if isinstance(run.scratch.buffer, Heap):
            needs[run.scratch.buffer] = self.working_bytes(run)
        for buffer, size in needs.items():
            keeps = run.keeps_contents and buffer in run.result_bytes
            has_failed = b.not_(heap.reserve(b, self._record(buffer), size, keeps))
            self._fail_if(has_failed, "memory", "cannot allocate {value} bytes for an intermediate tensor", size)
        scratch = self._pointer(run.scratch)
        for call in run.calls:
            self._call(call, scratch)

    def _call(self, call: KernelCall, scratch: Value) -> None:
        b, kernel = self.builder, self._kernels[call.kernel]
        function = b.module.declared(kernel.symbol, VOID, [POINTER] * (3 + len(kernel.element_bytes)))
        if call.lengths:
            self._foreach(call, function)
        else:
            settings = self._settings_with(tuple([call.sizes.get(dim, dim) for dim in kernel.dims]))
            b.call(function, [self._context, settings, scratch, *map(self._pointer, call.addresses)])
        if kernel.fault_names:
            context.leave_on_fault(b, self._context, renumber=len(self._faults))
            where = f" in {', '.join(call.layers)}" if call.layers else ""
            for op_name in kernel.fault_names:  # a name may carry its own message, after a colon
                name, _, problem = op_name.partition(": ")
                self._faults.append(("index", f"{name}{where}: {problem or _OUT_OF_RANGE}"))
        self.stamp(next(self._calls))

    def _settings_with(self, sizes: tuple[Expr, ...]) -> Value:
        """The settings for a kernel whose free dimensions have these sizes."""
        if sizes not in self._kernel_settings:
            self._kernel_settings[sizes] = tables.table_of(self.builder, [0, *map(self.size, sizes)])
        return self._kernel_settings[sizes]

    def _foreach(self, call: KernelCall, function: Function) -> None:
        b, width = self.builder, len(call.addresses) // len(call.lengths)

        def located(address: Address) -> tuple[int, tables.Cell]:
            if not isinstance(address.buffer, int):  # it has no number, so it is measured from the first buffer
                return 0, b.sub(b.ptrtoint(self._pointer(address), I64), b.ptrtoint(self.buffer(0), I64))
            return address.buffer, self.cell(address.offset)

        cells = []
        for row, length in enumerate(call.lengths):
            cells += [
                self.cell(length),
                *(x for at in call.addresses[row * width : (row + 1) * width] for x in located(at)),
            ]
        fields = (self._context, self._buffers, tables.table_of(b, cells))
        tasks = self.size(foreach.task_count(call.lengths))
        foreach.emit_foreach(b, self._kernels[call.kernel], function, len(call.lengths), tasks, fields)

    def _repeat(self, loop: Repeat) -> None:
        b = self.builder
        top = b.function.append_block()
        b.branch(top)
        b.block = top
        with b.if_then(self._holds(loop.condition)):
            self._emit_apart(loop.body)
            context.poll(b, self._context)
            b.branch(top)

    def _holds(self, condition: Buffer) -> Value:
        return self.builder.icmp_unsigned("!=", self.builder.load(self.buffer(condition), I8), I8(0))

    def _fail_if(self, condition: Value, kind: FaultKind, message: str, *numbers: Value) -> None:
        value, extent, *_ = *numbers, I64(0), I64(0)
        with self.builder.if_then(condition, is_rare=True):
            context.report(self.builder, self._context, I64(len(self._faults) + 1), value, extent)
        self._faults.append((kind, message))

    def _set(self, sizes: Mapping[Dim, Value]) -> None:
        for dim, size in sizes.items():
            self.builder.store(size, context.slot(self.builder, self._settings, self._shared.slot_of(dim)))
        self._forget_sizes()

    def _forget_sizes(self) -> None:
        """Drops the cached size values, which may have changed or lie on another path."""
        self._values = ExpressionEmitter(self._shared, self.builder, self._context, self._settings)
        self._kernel_settings: dict[tuple[Expr, ...], Value] = {(): self._settings}

    def _pointer(self, address: Address) -> Value:
        return self.builder.element_pointer(self.buffer(address.buffer), I8, self.size(address.offset))

    def _record(self, buffer: Heap) -> Value:
        return heap.record_in(self.builder, self._table[0], self.heaps.setdefault(buffer, len(self.heaps)))


def _stamp_function(module: Module) -> Function:
    """A function that, when the run is timed, adds the ticks since the last stamp to `ticks[step]`."""
    function = Function(module, "entry.stamp", VOID, [POINTER, I64])
    function.linkage = "internal"
    settings, step = function.args
    b = Builder(function.append_block())
    ticks = context.read(b, settings, 0, POINTER)
    with b.if_then(b.icmp_unsigned("!=", ticks, POINTER("null"))):
        now, total = b.intrinsic("readcyclecounter", [], I64, []), b.element_pointer(ticks, I64, step)
        b.store(b.add(b.load(total, I64), b.sub(now, context.read(b, ticks, 0))), total)
        b.store(now, ticks)
    b.ret()
    return function
