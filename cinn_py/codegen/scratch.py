"""Where a kernel's own tensors live: small ones on the stack, the others in its scratch area of the arena."""

import itertools
from collections import Counter
from collections.abc import Set

from cinn_py.ir import dtypes, indices
from cinn_py.ir.expr import Expr
from cinn_py.ir.overflow import bytes_in_floats
from cinn_py.ir.recursion import with_room
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import Allocate, Body, For, If, Mode, While
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.tracing import Requirement
from cinn_py.support.immutable import immutable
from cinn_py.target import ALIGNMENT

_LARGEST_ON_STACK, _STACK_BYTES = 16 * 1024, 2**20
_LARGEST_AREA = 2**51


def tensors_on_stack(body: Body) -> frozenset[Tensor]:
    """The tensors to put on the stack: the small ones, from the smallest up for as long as they fit."""
    copies = Counter(stmt.tensor for stmt in statements(body) if isinstance(stmt, Allocate))
    sizes = {x: x.size * dtypes.itemsize(x.dtype) for x in copies if isinstance(x.size, int)}
    small = sorted((x for x in sizes if sizes[x] <= _LARGEST_ON_STACK), key=sizes.__getitem__)
    totals = itertools.accumulate((sizes[x] + ALIGNMENT) * copies[x] for x in small)
    return frozenset(x for x, total in zip(small, totals, strict=True) if total <= _STACK_BYTES)


def scratch_bytes(tensor: Tensor, on_stack: Set[Tensor]) -> Expr:
    if tensor in on_stack:
        return indices.ZERO
    size = indices.maximum(indices.ZERO + tensor.size, indices.ZERO) * dtypes.itemsize(tensor.dtype)
    return (size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT


@immutable
class Scratch:
    """The sizes of a scratch area, which starts with what all threads share. Each worker's own part follows."""

    shared: Expr = indices.ZERO
    per_worker: Expr = indices.ZERO


def requirements_on_scratch(body: Body) -> list[Requirement]:
    """Requires that the size of the scratch area, with a part for each of many threads, does not wrap around."""
    tensors = [stmt.tensor for stmt in statements(body) if isinstance(stmt, Allocate)]
    largest = _LARGEST_AREA // max(len(tensors), 1)
    return [
        Requirement(bytes_in_floats(x.shape, x.dtype) <= largest, f"{x.name} is too large to allocate", "memory")
        for x in tensors
        if not isinstance(x.size, int) or x.size * dtypes.itemsize(x.dtype) > largest
    ]


def scratch_of(body: Body, on_stack: Set[Tensor]) -> Scratch:
    shared: Expr = indices.ZERO
    per_worker: Expr = indices.ZERO
    for stmt in body:
        if isinstance(stmt, (Allocate, For, If, While)) and not (type(stmt) is For and stmt.mode is Mode.VECTOR):
            inner = with_room(scratch_of, stmt.body + stmt.otherwise if isinstance(stmt, If) else stmt.body, on_stack)
            if isinstance(stmt, Allocate):
                inner = Scratch(inner.shared + scratch_bytes(stmt.tensor, on_stack), inner.per_worker)
            elif isinstance(stmt, For) and stmt.mode is Mode.PARALLEL:
                inner = Scratch(per_worker=inner.shared + inner.per_worker)
            if inner.shared is not indices.ZERO or inner.per_worker is not indices.ZERO:
                shared = indices.maximum(shared, inner.shared)
                per_worker = indices.maximum(per_worker, inner.per_worker)
    return Scratch(shared, per_worker)
