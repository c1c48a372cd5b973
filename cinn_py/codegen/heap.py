"""The buffers that a run allocates. Each has a record of its address and its capacity, in a table on the stack."""

from cinn_py.codegen import context, llvm
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I1, I64
from cinn_py.codegen.module import POINTER, VOID, Function, Module, Value
from cinn_py.target import ALIGNMENT

_ADDRESS, _CAPACITY, _FIELDS = 0, 1, 2


def new_table(b: Builder, count: int) -> Value:
    kind = llvm.array_of(I64, _FIELDS * count)
    b.store(llvm.zeros(kind), table := b.stack_space(kind))
    return table


def record_in(b: Builder, table: Value, number: int) -> Value:
    return context.slot(b, table, _FIELDS * number)


def address_in(b: Builder, record: Value) -> Value:
    return context.read(b, record, _ADDRESS, POINTER)


def swap(b: Builder, first: Value, second: Value) -> None:
    kind = llvm.array_of(I64, _FIELDS)
    for record, contents in [(first, b.load(second, kind)), (second, b.load(first, kind))]:
        b.store(contents, record)


def disown(b: Builder, record: Value) -> None:
    b.store(POINTER("null"), context.slot(b, record, _ADDRESS))


def free(b: Builder, record: Value) -> None:
    b.call(b.module.declared("free", VOID, [POINTER]), [address_in(b, record)])


def reserve(b: Builder, record: Value, size: Value, keeps_contents: bool) -> Value:
    """Make room for `size` bytes, and tell whether that worked."""
    function = b.module.functions.get("heap.reserve") or _reserve_function(b.module)
    return b.call(function, [record, size, I1(int(keeps_contents))])


def _reserve_function(module: Module) -> Function:
    function = Function(module, "heap.reserve", I1, [POINTER, I64, I1])
    function.linkage = "internal"
    record, size, keeps_contents = function.args
    b = Builder(function.append_block())
    capacity = context.read(b, record, _CAPACITY)
    with b.if_then(b.icmp_unsigned("<", size, capacity)):
        b.ret(I1(1))
    # At least double the capacity, so that a value which grows in every iteration is seldom moved.
    wanted = b.intrinsic("umax", [I64], I64, [size, b.shl(capacity, I64(1))])
    larger = b.and_(b.add(wanted, I64(ALIGNMENT)), I64(-ALIGNMENT))
    address = b.call(module.declared("aligned_alloc", POINTER, [I64, I64]), [I64(ALIGNMENT), larger])
    with b.if_then(b.icmp_unsigned("==", address, POINTER("null"))):
        b.ret(I1(0))
    with b.if_then(keeps_contents):
        b.call(module.declared("memcpy", POINTER, [POINTER, POINTER, I64]), [address, address_in(b, record), capacity])
    free(b, record)
    b.store(address, context.slot(b, record, _ADDRESS))
    b.store(larger, context.slot(b, record, _CAPACITY))
    b.ret(I1(1))
    return function
