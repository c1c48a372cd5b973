"""The record that the runtime passes to generated code, as `runtime/shim.ll` lays it out."""

from enum import IntEnum

from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I64
from cinn_py.codegen.module import POINTER, Type, Value


class Field(IntEnum):
    PARALLEL_FOR = 0
    THREADS = 1
    FAULT = 2
    VALUE = 3
    EXTENT = 4
    POLL = 5


TASK_PARAMETERS = (POINTER, I64, I64, I64)
"""A task takes a closure, a begin, an end and a worker's number."""


def slot(b: Builder, record: Value, position: int) -> Value:
    """The address of an entry in a record of 8-byte fields."""
    return b.element_at(record, I64, int(position))


def read(b: Builder, record: Value, position: int, kind: Type = I64) -> Value:
    return b.load(slot(b, record, position), kind)


def report(b: Builder, context: Value, fault: Value, value: Value, extent: Value) -> None:
    """Record a fault, numbered from 1, unless another thread was first, and leave the function."""
    with b.if_then(b.claim(slot(b, context, Field.FAULT), fault)):
        b.store(value, slot(b, context, Field.VALUE))
        b.store(extent, slot(b, context, Field.EXTENT))
    b.ret()


def leave_on_fault(b: Builder, context: Value, renumber: int = 0) -> None:
    """Leave the function if a fault is recorded, adding `renumber` to its number."""
    fault = read(b, context, Field.FAULT)
    with b.if_then(b.icmp_signed("!=", fault, I64(0)), is_rare=True):
        if renumber:
            b.store(b.add(fault, I64(renumber)), slot(b, context, Field.FAULT))
        b.ret()


def parallel_for(b: Builder, context: Value, task: Value, closure: Value, count: Value) -> None:
    b.call(read(b, context, Field.PARALLEL_FOR, POINTER), [context, task, closure, count])


def poll(b: Builder, context: Value) -> None:
    """Let the runtime act on signals, and leave the function if that ends the run."""
    b.call(read(b, context, Field.POLL, POINTER), [context])
    leave_on_fault(b, context)
