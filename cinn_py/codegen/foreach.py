"""Runs one kernel over a list of tensors.

The tensors are treated as one concatenated range, which the threads share out, so the split is even whatever their
sizes. The list is a table of data, with a row for each tensor: its length, and then a buffer's number and an offset for
each of the kernel's addresses. So the code is the same for any number of tensors.
"""

from collections.abc import Sequence

from cinn_py.codegen import context, llvm
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I8, I64
from cinn_py.codegen.module import POINTER, VOID, Function, Value
from cinn_py.codegen.statements import EmittedKernel
from cinn_py.ir import Extent
from cinn_py.ir.shapes import ceil_div

_ELEMENTS_PER_TASK = 16384
_ROUNDING = 64
"""Each tensor starts at a multiple of this in the range, so that the threads split it between whole vectors."""


def task_count(lengths: Sequence[Extent]) -> Extent:
    return ceil_div(sum(ceil_div(length, _ROUNDING) for length in lengths) * _ROUNDING, _ELEMENTS_PER_TASK)


def emit_foreach(
    b: Builder, kernel: EmittedKernel, emitted: Function, rows: int, tasks: Value, fields: tuple[Value, Value, Value]
) -> None:
    """Emits the parallel loop over a list. `fields` are the context, the buffers and the table."""
    closure = b.stack_space(llvm.array_of(I64, len(fields)))
    for position, field in enumerate(fields):
        b.store(field, context.slot(b, closure, position))
    context.parallel_for(b, fields[0], _task(kernel, emitted, rows), closure, tasks)


def _task(kernel: EmittedKernel, emitted: Function, rows: int) -> Function:
    """A task that calls the kernel on the part of each tensor that lies in the task's share of the range."""
    task = Function(emitted.module, emitted.module.unused(f"{emitted.symbol}.sweep"), VOID, context.TASK_PARAMETERS)
    task.linkage = "internal"
    start, top, done = (task.append_block() for _ in range(3))
    b = Builder(start)
    settings = b.stack_space(llvm.array_of(I64, 2))
    run_context, buffers, table = (context.read(b, task.args[0], position, POINTER) for position in range(3))
    begin, end = (b.mul(bound, I64(_ELEMENTS_PER_TASK)) for bound in task.args[1:3])
    b.branch(top)

    b.block = top
    number, origin = b.phi(I64), b.phi(I64)
    row = b.element_pointer(table, I64, b.mul(number, I64(1 + 2 * len(kernel.element_bytes))))
    length = context.read(b, row, 0)
    first = b.intrinsic("smax", [I64], I64, [b.sub(begin, origin), I64(0)])
    stop = b.intrinsic("smin", [I64], I64, [b.sub(end, origin), length])
    with b.if_then(b.icmp_signed("<", first, stop)):
        addresses = []
        for position, size in enumerate(kernel.element_bytes):
            buffer, offset = (context.read(b, row, 2 * position + column) for column in (1, 2))
            base = b.load(b.element_pointer(buffers, I64, buffer), POINTER)
            skipped = b.mul(first, I64(size))
            addresses.append(b.element_pointer(base, I8, b.add(offset, skipped)))
        b.store(b.sub(stop, first), context.slot(b, settings, 1))
        b.call(emitted, [run_context, settings, POINTER("null"), *addresses])
    following = b.add(number, I64(1))
    next_origin = b.add(origin, b.and_(b.add(length, I64(_ROUNDING - 1)), I64(-_ROUNDING)))
    for phi, later in ((number, following), (origin, next_origin)):
        phi.add_incoming(I64(0), start)
        phi.add_incoming(later, b.block)
    b.cbranch(b.and_(b.icmp_signed("<", following, I64(rows)), b.icmp_signed("<", next_origin, end)), top, done)
    b.block = done
    b.ret()
    return task
