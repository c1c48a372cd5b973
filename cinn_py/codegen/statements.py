"""Emits a kernel: one LLVM function, and one more for the body of each parallel loop."""

import itertools
import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import cast

from cinn_py import ir
from cinn_py.codegen import context, llvm, memory
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.expressions import ExpressionEmitter, Shared
from cinn_py.codegen.induction import Counters
from cinn_py.codegen.llvm import I8, I64
from cinn_py.codegen.module import POINTER, VOID, Function, Module, Type, Value
from cinn_py.codegen.scratch import Scratch, requirements_on_scratch, scratch_bytes, scratch_of, tensors_on_stack
from cinn_py.codegen.vectorize import Unroller
from cinn_py.ir import dtypes, indices
from cinn_py.ir.expr import Const, Dim, Expr, Load, Var
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.recursion import with_room
from cinn_py.ir.rewriting import expressions, rewrite_body, rewriter, statements, written
from cinn_py.ir.shapes import offset_of
from cinn_py.ir.stmt import Allocate, Body, BorderStep, For, If, Let, Mode, Prefetch, Stmt, Store, While
from cinn_py.ir.tensor import Table, tables_in
from cinn_py.ir.tracing import Requirement
from cinn_py.support.immutable import immutable
from cinn_py.target import ALIGNMENT, Target

SYMBOL_PREFIX = "kernel."
"""A kernel's name may be a user's. With a prefix, it means nothing to LLVM, libc or the runtime."""


@immutable
class EmittedKernel:
    """All that a caller needs to know of a kernel."""

    symbol: str
    """The function takes the context, the settings, the scratch area, and the address of each input and output."""
    dims: Sequence[Dim]
    """The free dimensions in its settings."""
    scratch: Scratch
    requirements: Sequence[Requirement]
    fault_names: Sequence[str]
    element_bytes: Sequence[int]
    """The size of an element of each input and output, or 0 for a scalar."""


def emit_kernel(module: Module, kernel: ir.Function, target: Target) -> EmittedKernel:
    def ranges_in(body: Body) -> Ranges:
        return Ranges(None if kernel.is_trusted else body)

    body = Unroller(target, ranges_in(kernel.body))(flatten(kernel.body))
    tensors = (*kernel.inputs, *kernel.outputs)
    name = SYMBOL_PREFIX + re.sub(r"\W", "_", kernel.name, flags=re.ASCII)
    function = _new_function(module, [POINTER] * (3 + len(tensors)), name)
    if all(isinstance(stmt, For) and stmt.mode is Mode.PARALLEL for stmt in body):
        function.attributes += " optnone"  # it only starts tasks
    shared = Shared(module, target, [], kernel.streamed, ranges_in(body), tensors_on_stack(body))
    scratch = scratch_of(body, shared.on_stack)
    run_context, settings, area, *addresses = function.args
    builder = Builder(function.append_block())
    emitter = StatementEmitter(ExpressionEmitter(shared, builder, run_context, settings), area, scratch)
    for tensor, address in zip(tensors, addresses, strict=True):
        emitter.values.bind(tensor, address)
    for table in tables_in(kernel.body):
        emitter.values.bind(table, _data_of(module, table))
    emitter.emit(body)
    emitter.finish()
    element_bytes = [dtypes.itemsize(tensor.dtype) if tensor.rank else 0 for tensor in tensors]
    requirements = requirements_on_scratch(body)
    return EmittedKernel(function.symbol, shared.dims, scratch, requirements, shared.fault_names, element_bytes)


def _data_of(module: Module, table: Table) -> Value:
    data = table.contents.tobytes()
    escaped = "\\" + data.hex("\\") if data else ""
    contents = llvm.array_of(I8, len(data))(f'c"{escaped}"')
    return module.variable(f"table.{table.digest}", contents, ALIGNMENT, is_constant=True)


def _new_function(module: Module, parameters: Sequence[Type], name: str) -> Function:
    function = Function(module, module.unused(name), VOID, parameters)
    # Without a frame pointer LLVM cannot align the vectors that it spills, and one across two lines is slow to reload.
    function.linkage, function.attributes = "internal", 'noinline nounwind "frame-pointer"="all"'
    return function


class StatementEmitter:
    def __init__(self, values: ExpressionEmitter, area: Value, scratch: Scratch | None) -> None:
        self.values = values
        self._area, self._used = area, indices.ZERO + 0
        self._scratch = scratch
        """It is None inside a parallel loop, where further parallel loops run serially."""

    def emit(self, body: Body) -> None:
        if len(body) < 2 or self.values.lane is None:
            self._emit_each(body)
            return
        for tensor, run in itertools.groupby(body, lambda stmt: isinstance(stmt, Store) and stmt.target.tensor):
            stmts = list(run)
            if not (tensor and self._store_interleaved(cast(list[Store], stmts))):
                self._emit_each(stmts)

    def _emit_each(self, body: Sequence[Stmt]) -> None:
        for stmt in body:
            match stmt:
                case Store():
                    self._store(stmt)
                case For() if stmt.mode is Mode.VECTOR:
                    self.values.enter_vector(stmt.var)
                    self.emit(stmt.body)
                    self.values.lane = None
                case Prefetch():
                    memory.prefetch(self.values.builder, self.values.place(stmt.target))
                case If():
                    self._branch(stmt)
                case Let(var, value):
                    self.values.bind(var, self.values.kept(value))
                case For(mode=Mode.PARALLEL) if self._scratch is not None:
                    self._parallel(stmt, self._scratch)
                case For(var, begin, end):
                    self.loop(var, self.values.kept(begin), self.values.kept(end), stmt.body)
                case While():
                    self._while(stmt)
                case Allocate():
                    self._allocate(stmt)

    def finish(self) -> None:
        if self.values.shared.streamed:
            self.values.builder.fence()  # non-temporal stores are weakly ordered
        self.values.builder.ret()

    def _store(self, stmt: Store) -> None:
        values, stored = self.values, self.values.shared.ranges.saturated(stmt.value)
        value, place = values.value(stored), values.place(stmt.target)
        if place.offsets is None and (llvm.lanes_of(value) or values.predicate.mask is not None):
            place = memory.Place(place.pointer, place.dtype, [0] * values.lanes)
        if place.offsets is None:
            memory.store(values.builder, place, value, None)
        elif stmt.target.tensor in values.shared.streamed and values.predicate.mask is None and place.can_stream:
            memory.stream(values.builder, place, values.spread(stored))
        else:
            memory.store(values.builder, place, values.spread(stored), values.predicate.mask)
        values.forget(stmt.target.tensor)

    def _store_interleaved(self, stores: Sequence[Store]) -> bool:
        """Stores strided vectors together if they fill each other's gaps, as channels do. Returns whether it did."""
        values, tensor = self.values, stores[0].target.tensor
        if len(stores) == 1 or values.predicate.mask is not None:
            return False
        parts = [values.split(stmt.target.args[0]) for stmt in stores]
        patterns = []
        for stmt, (shared, pattern) in zip(stores, parts, strict=True):
            if (
                not pattern
                or not isinstance(gap := shared - parts[0][0], Const)
                or tensor in stmt.value.free | shared.free
            ):
                return False
            patterns.append([gap.value + offset for offset in pattern])
        offsets = sorted(itertools.chain(*patterns))
        if offsets != list(range(offsets[0], offsets[0] + len(offsets))) or values.place(stores[0].target).is_run:
            return False
        vectors = [values.spread(values.shared.ranges.saturated(stmt.value)) for stmt in stores]
        first = values.place(Load(tensor, (parts[0][0] + offsets[0],)))
        memory.store_interleaved(values.builder, first, vectors, [[n - offsets[0] for n in each] for each in patterns])
        values.forget(tensor)
        return True

    def _branch(self, stmt: If) -> None:
        test, b = self.values.value(stmt.condition), self.values.builder
        if llvm.lanes_of(test):
            opposite = b.not_(test)
            for condition, mask, body in (
                (stmt.condition, test, stmt.body),
                (~stmt.condition, opposite, stmt.otherwise),
            ):
                with self.values.assuming(condition, mask):
                    self.emit(body)
            return
        arms = [b.function.append_block() for _ in range(1 + bool(stmt.otherwise))]
        after = b.function.append_block()
        for block, body in zip(arms, (stmt.body, stmt.otherwise), strict=False):
            with self.values.scope(block) as arm:
                self.emit(body)
                arm.branch(after)
        b.cbranch(test, arms[0], arms[1] if stmt.otherwise else after)
        b.block = after

    def loop(self, var: Var, begin: Value, end: Value, body: Body) -> None:
        b = self.values.builder
        top, after = b.function.append_block(), b.function.append_block()
        self._forget_writes(body)
        with self.values.scope(top) as inner:
            counters = Counters(inner, var, body)
            self.values.bind(var, counters.values[1])
            for stride, value in counters.values.items():
                self.values.remember(var * stride, value)
            self.emit(body)
            # Being a loop deeper, a border would look hotter to LLVM than the interior, and take its registers.
            inner.cbranch(counters.advance(b, inner, begin, end), top, after, is_rare=isinstance(var, BorderStep))
        b.cbranch(b.icmp_signed("<", begin, end), top, after)
        b.block = after

    def _while(self, stmt: While) -> None:
        b = self.values.builder
        top, step, after = b.function.append_block(), b.function.append_block(), b.function.append_block()
        self._forget_writes(stmt.body)
        with self.values.scope(top) as inner:
            test = self.values.value(stmt.condition)
            # In a vector loop, the lanes that are done are masked off until all are.
            with self.values.assuming(stmt.condition, test) if llvm.lanes_of(test) else nullcontext():
                goes_on = self.values.is_active() if llvm.lanes_of(test) else None
                inner.cbranch(test if goes_on is None else goes_on, step, after)
                inner.block = step
                self.emit(stmt.body)
            inner.branch(top)
        b.branch(top)
        b.block = after

    def _forget_writes(self, body: Body) -> None:
        """Drops the cached loads of what `body` writes, since a loop sees its own earlier writes."""
        for tensor in written(body):
            self.values.forget(tensor)

    def _allocate(self, stmt: Allocate) -> None:
        tensor, before = stmt.tensor, self._used
        if tensor in self.values.shared.on_stack:
            self.values.put_on_stack(tensor)
        else:
            self.values.bind(tensor, self._in_area(self._area, before))
        self._used += scratch_bytes(tensor, self.values.shared.on_stack)
        with_room(self.emit, stmt.body)
        self._used = before

    def _in_area(self, area: Value, offset: Expr) -> Value:
        distance = self.values.value(offset)
        return self.values.builder.element_pointer(area, I8, distance)

    def _parallel(self, loop: For, scratch: Scratch) -> None:
        outer = self.values
        begin, count = outer.kept(loop.begin), outer.kept(indices.maximum(loop.end - loop.begin, indices.ZERO))
        needed = {source for e in expressions(loop.body) for source in e.free} - _bound_in(loop)
        captured = [name for name in outer.bound if name in needed]
        fields = [outer.context, outer.settings, self._area, begin, *(outer.bound[name] for name in captured)]
        closure = outer.builder.stack_space(llvm.array_of(I64, len(fields)), ALIGNMENT)
        for position, value in enumerate(fields):
            outer.builder.store(value, context.slot(outer.builder, closure, position))

        task = _new_function(outer.shared.module, context.TASK_PARAMETERS, f"{outer.builder.function.symbol}.task")
        b = Builder(task.append_block())
        record, first, stop, worker = task.args
        run_context, settings, area, start, *rest = (context.read(b, record, i, x.type) for i, x in enumerate(fields))
        inner = ExpressionEmitter(outer.shared, b, run_context, settings)
        for name, value in zip(captured, rest, strict=True):
            inner.bind(name, value)
        offset = b.add(inner.value(scratch.shared), b.mul(worker, inner.value(scratch.per_worker)))
        emitter = StatementEmitter(inner, b.element_pointer(area, I8, offset), None)
        emitter.loop(loop.var, b.add(start, first), b.add(start, stop), loop.body)
        emitter.finish()

        context.parallel_for(outer.builder, outer.context, task, closure, count)
        self._forget_writes(loop.body)
        if outer.shared.fault_names:
            context.leave_on_fault(outer.builder, outer.context)


def _bound_in(loop: For) -> set[object]:
    names: set[object] = set()
    for stmt in statements((loop,)):
        if isinstance(stmt, (For, Let, Allocate)):
            names.add(stmt.tensor if isinstance(stmt, Allocate) else stmt.var)
    return names


def flatten(body: Body) -> Body:
    """Gives every `Load` a single index: its offset in elements."""

    def flat(e: Expr) -> Expr:
        return Load(e.tensor, (offset_of(e.args, e.tensor.strides),)) if isinstance(e, Load) else e

    return rewrite_body(body, rewriter(flat))
