"""Arrays of int64, in which the cells that are known at compile time are data and cost no instructions."""

from collections.abc import Sequence
from typing import TypeAlias

from cinn_py.codegen import context, llvm
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I1, I64
from cinn_py.codegen.module import POINTER, VOID, Value

Cell: TypeAlias = int | Value


def table_of(b: Builder, cells: Sequence[Cell]) -> Value:
    """The address of a table to read."""
    if all(isinstance(cell, int) for cell in cells):
        return _known_part(b, cells)
    fill(b, table := b.stack_space(llvm.array_of(I64, len(cells))), cells)
    return table


def fill(b: Builder, table: Value, cells: Sequence[Cell]) -> None:
    b.intrinsic("memcpy", [POINTER, POINTER, I64], VOID, [table, _known_part(b, cells), I64(8 * len(cells)), I1(0)])
    for position, cell in enumerate(cells):
        if not isinstance(cell, int):
            b.store(cell, context.slot(b, table, position))


def _known_part(b: Builder, cells: Sequence[Cell]) -> Value:
    numbers = ", ".join([f"i64 {cell if isinstance(cell, int) else 0}" for cell in cells])
    contents = llvm.array_of(I64, len(cells))(f"[{numbers}]")
    return b.module.variable(b.module.unused("entry.table"), contents, 8, is_constant=True)
