"""Memory planning: packs the intermediate values into one arena, and reuses the memory of dead ones."""

import functools
from dataclasses import dataclass, field

from cinn_py.graph.passes.buffers import Allocation, Placement
from cinn_py.ir import Extent, estimate, indices
from cinn_py.ir.shapes import as_extent, ceil_div
from cinn_py.ir.values import as_expr
from cinn_py.target import ALIGNMENT


@dataclass(eq=False)
class _Slot:
    """Memory that allocations use in turn. Its size is their maximum, which works for symbolic sizes too."""

    allocations: list[Allocation] = field(default_factory=list)
    typical_bytes: int = 0
    busy_until: int = -1


def plan_arena(placement: Placement) -> tuple[dict[Allocation, Extent], Extent]:
    """The offset of each allocation, and the size of the arena."""
    first_use: dict[Allocation, int] = {}
    last_use: dict[Allocation, int] = {}
    for step, kernel in enumerate(placement.kernels):
        for value in (*kernel.inputs, *kernel.outputs):
            if isinstance(allocation := placement.views[value].storage, Allocation):
                first_use.setdefault(allocation, step)
                last_use[allocation] = step
    slots: list[_Slot] = []
    for allocation, step in first_use.items():
        size = estimate(allocation.bytes)
        idle = [slot for slot in slots if slot.busy_until < step]
        if not idle:
            idle.append(_Slot())
            slots += idle
        # Prefer a slot that need not grow, and then the one last used, which is likeliest to be in the cache.
        slot = min(idle, key=lambda slot: (max(size - slot.typical_bytes, 0), -slot.busy_until))
        slot.allocations.append(allocation)
        slot.typical_bytes, slot.busy_until = max(slot.typical_bytes, size), last_use[allocation]
    offsets: dict[Allocation, Extent] = {}
    end: Extent = 0
    for slot in slots:
        largest = functools.reduce(indices.maximum, dict.fromkeys(as_expr(b.bytes) for b in slot.allocations))
        # Centring puts a thread's part of each value on its part of the previous one, which is in its own L2.
        offsets |= {b: as_extent(end + (largest - b.bytes) // (2 * ALIGNMENT) * ALIGNMENT) for b in slot.allocations}
        end = as_extent(end + ceil_div(largest, ALIGNMENT) * ALIGNMENT)
    return offsets, end
