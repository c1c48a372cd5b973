"""Where a kernel's own tensors live: small ones on the stack, the others in its scratch area of the arena."""

from __future__ import annotations

from dataclasses import dataclass

from cinn_py.ir import dtypes, indices
from cinn_py.ir.expr import Expr
from cinn_py.ir.overflow import bytes_in_floats
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import Allocate, Body, For, If, Mode, While
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.tracing import Requirement

ALIGNMENT = 64
_LARGEST_ON_STACK = 16 * 1024
_LARGEST_AREA = 2**51


def is_on_stack(tensor: Tensor) -> bool:
    return isinstance(tensor.size, int) and tensor.size * dtypes.itemsize(tensor.dtype) <= _LARGEST_ON_STACK


def scratch_bytes(tensor: Tensor) -> Expr:
    if is_on_stack(tensor):
        return indices.ZERO
    size = indices.maximum(indices.ZERO + tensor.size, indices.ZERO) * dtypes.itemsize(tensor.dtype)
    return (size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT


@dataclass(frozen=True, eq=False)
class Scratch:
    """The area starts with what all threads share. Each worker's own part follows."""

    shared: Expr = indices.ZERO
    per_worker: Expr = indices.ZERO


def requirements_on_scratch(body: Body) -> list[Requirement]:
    """That the size of the area, with a part for each of many threads, does not wrap around."""
    tensors = [stmt.tensor for stmt in statements(body) if isinstance(stmt, Allocate)]
    largest = _LARGEST_AREA // max(len(tensors), 1)
    return [
        Requirement(bytes_in_floats(x.shape, x.dtype) <= largest, f"{x.name} is too large to allocate", "memory")
        for x in tensors
        if not isinstance(x.size, int) or x.size * dtypes.itemsize(x.dtype) > largest
    ]


def scratch_of(body: Body) -> Scratch:
    needs = [Scratch()]
    for stmt in body:
        if isinstance(stmt, Allocate | For | If | While):
            inner = scratch_of(stmt.body + stmt.otherwise if isinstance(stmt, If) else stmt.body)
            if isinstance(stmt, Allocate):
                inner = Scratch(inner.shared + scratch_bytes(stmt.tensor), inner.per_worker)
            elif isinstance(stmt, For) and stmt.mode is Mode.PARALLEL:
                inner = Scratch(per_worker=inner.shared + inner.per_worker)
            if inner.shared is not indices.ZERO or inner.per_worker is not indices.ZERO:
                needs.append(inner)
    shared, per_worker = needs[0].shared, needs[0].per_worker
    for need in needs[1:]:
        shared, per_worker = indices.maximum(shared, need.shared), indices.maximum(per_worker, need.per_worker)
    return Scratch(shared, per_worker)
