"""The cost model: about how many cycles a stage takes with one axis or another in the lanes, and what storing it costs.

It only has to rank candidates. An instruction or a plain load takes one slot, and a core has a few slots per cycle.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from cinn_py.ir import Tensor, Var, dtypes, estimate
from cinn_py.ir.dots import DotPlan, narrow_factors, plan_dot, range_of
from cinn_py.ir.expr import Const, Dim, Expr, Load, Prim
from cinn_py.ir.reductions import SUM
from cinn_py.ir.rewriting import expressions, subexpressions, substitution, written
from cinn_py.ir.shapes import ceil_div, offset_of, ravel, without
from cinn_py.ir.stmt import Accumulate
from cinn_py.ir.tensor import Role
from cinn_py.schedules.nest import Nest
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.register_tiles import RegisterTile, gemm_step_cycles, register_tile
from cinn_py.support.immutable import immutable
from cinn_py.target import CACHE_LINE, Target

Extents: TypeAlias = Mapping[Var, int]

WIDEST_SHUFFLE = 4
"""Lanes that are further apart than this many elements are loaded one by one."""
_LARGEST_MICRO_KERNEL = 128
"""The most instructions in one reduction step of a register tile. A longer step hides latency by itself."""
_BUSY_STEP = 0.6
"""The most cycles that an accumulator's update takes when other arithmetic hides its latency."""
_SLIDING_SHARE = 0.4
"""The share of its loads that a window still makes when neighbouring rows of a tile reuse them."""


@immutable
class Tiling:
    """The axes of a contraction's register tile."""

    lanes: Var
    rows: Var | None
    packed: tuple[Expr, ...] = ()
    """The operands to copy into panels first."""

    def __str__(self) -> str:
        rows = "" if self.rows is None else f"{self.rows.name} by "
        return f"{rows}{self.lanes.name}{', packed' if self.packed else ''}"


class StageCost:
    """The estimates for one stage. Each takes the extents of its axes, which are smaller once it is placed."""

    def __init__(self, nest: Nest, cpu: Target, innermost: Mapping[Tensor, int]) -> None:
        self.nest, self.cpu, self._innermost = nest, cpu, innermost
        roles = dict(zip(nest.axes, nest.stage.axes.values(), strict=True))
        self.spatial = {axis: at for at, axis in enumerate(x for x in nest.axes if roles[x] is Role.SPATIAL)}
        """The position of each spatial axis among them."""
        self.reducing = [axis for axis in nest.axes if roles[axis] is Role.REDUCTION]
        self.extents = {axis: max(estimate(analysis.extent_of(axis)), 1) for axis in nest.axes}
        self._written = set(written(nest.body))
        self.reads = [access for access in nest.accesses if access.tensor not in self._written]
        self._distances: dict[tuple[Load, Var], float] = {}
        self._shared: dict[Var, float] = {}

    @cached_property
    def itemsize(self) -> int:
        """The bytes that an element takes in a register. Narrow floats are widened."""
        kinds = {access.dtype for access in self.nest.accesses}
        return max(max(dtypes.itemsize(kind), 4 if kind in dtypes.FLOATS else 1) for kind in kinds)

    @property
    def lanes(self) -> int:
        return self.cpu.lanes(self.itemsize)

    @cached_property
    def nodes(self) -> list[Expr]:
        """The operations and loads of one step."""
        return [e for e in subexpressions(expressions(self.nest.body)) if analysis.instructions(e) or self._is_read(e)]

    @cached_property
    def combining(self) -> int:
        """The instructions that add one step's values to the accumulators, beside the multiplication of an FMA."""
        match self.nest.body:
            case [Accumulate(targets, values, reducer)]:
                results = subexpressions(reducer.combine(targets, values), lambda e: e not in {*targets, *values})
                added = sum(analysis.instructions(e) for e in results if isinstance(e, Prim) and e.op != "fma")
                return max(added - sum(map(analysis.instructions, values)), 0)
        return 0

    @cached_property
    def dot(self) -> DotPlan | None:
        """The target's dot product for the stage, if that is a sum of products of narrow integers."""
        match self.nest.body:
            case [Accumulate(_, [term], reducer)] if reducer is SUM and (factors := narrow_factors(term)):
                return plan_dot(range_of(factors[0]), range_of(factors[1]), self.cpu)
        return None

    def _is_read(self, e: Expr) -> bool:
        return isinstance(e, Load) and e.tensor not in self._written

    def distance(self, access: Load, axis: Var) -> float:
        """How many elements apart neighbouring steps of `axis` are on average, away from the borders."""
        if axis not in access.free:
            return 0
        if (access, axis) not in self._distances:
            offset, extent = self._offset(access), self.extents[axis]
            middle: dict[Expr, Expr] = {x: Const(n // 2) for x, n in self.extents.items()}
            middle |= {dim: Const(max(dim.hint, 1)) for dim in offset.free if isinstance(dim, Dim)}
            steps = min(8, max(extent // 2, 1))
            start = (extent - 1 - steps) // 2 if extent > 1 else 0
            first, last = (substitution({**middle, axis: Const(at)})(offset) for at in (start, start + steps))
            moved = last - first
            self._distances[access, axis] = abs(moved.value) / steps if isinstance(moved, Const) else math.inf
        return self._distances[access, axis]

    def _offset(self, access: Load) -> Expr:
        if (last := self._innermost.get(access.tensor)) is None:
            return offset_of(access.args, access.tensor.strides)
        at, shape = access.args, access.tensor.shape
        return ravel([*without(at, last), at[last]], [*without(shape, last), shape[last]])

    def slots(self, e: Expr, axis: Var) -> float:
        """The cost of one node for a vector along `axis`. A load may need a shuffle, or be a gather."""
        if not isinstance(e, Load):
            return analysis.instructions(e)
        distance = self.distance(e, axis)
        if distance == 1:
            return 1 if axis in {*e.args} else 2  # an unaligned vector straddles two cache lines
        return 1 + distance if distance <= WIDEST_SHUFFLE else self.lanes

    def step_slots(self, axis: Var) -> float:
        return sum(self.slots(e, axis) for e in self.nodes) + self.combining + 1

    def shared_slots(self, rows: Var, lanes: Var) -> float:
        """The part of a step that the next step along `rows` would repeat, such as most loads of a stencil."""
        if rows not in self._shared:
            following = set(subexpressions(map(substitution({rows: rows + 1}), expressions(self.nest.body))))
            repeated = [e for e in self.nodes if e in following and lanes in e.free]
            self._shared[rows] = sum(self.slots(e, lanes) for e in repeated)
        return self._shared[rows]

    def slides(self, access: Load, rows: Var) -> list[Var]:
        """The reduction axes that move a window along `rows`."""
        return [axis for axis in self.reducing if any({rows, axis} <= index.free for index in access.args)]

    def cycles(self, axis: Var, extents: Extents, run: int = 1) -> float:
        """The time with `axis` in the lanes. `run` is the extent of the axes that can be fused with it."""
        length, steps = extents[axis] * run, math.prod(extents.values())
        slots = self.step_slots(axis)
        if axis in self.spatial:
            return steps / length * ceil_div(length, self.lanes) * slots / MODEL.fma_ports
        if length < self.lanes:  # the code generator unrolls such a reduction into scalar steps
            return steps * (sum(analysis.instructions(e) or 1 for e in self.nodes) + self.combining) / MODEL.fma_ports
        folding = math.log2(self.lanes) * (max(self.combining, 1) + len(self.nest.stage.outputs))
        return steps / length * (ceil_div(length, self.lanes) * slots + folding) / MODEL.fma_ports

    def registers_for(self, tiling: Tiling) -> Target:
        """The target as a plain GEMM would see it: with the registers that are left for each accumulator."""
        if self.dot:
            return self.cpu.with_fewer_registers(self.dot.temporaries + 2)
        registers = self.cpu.registers // len(self.nest.stage.outputs)
        work = sum(map(analysis.instructions, self._per_accumulator(tiling))) + self.combining
        if any(isinstance(e, Load) for e in self._per_accumulator(tiling)):
            registers //= 2  # the operands of a step take as many as the accumulators
        registers = min(registers - 2 * (work > 1), _LARGEST_MICRO_KERNEL // max(work, 1))
        return replace(self.cpu, registers=max(registers, 3))

    def _per_accumulator(self, tiling: Tiling) -> list[Expr]:
        return [e for e in self.nodes if tiling.lanes in e.free and (tiling.rows is None or tiling.rows in e.free)]

    def tile(self, tiling: Tiling, extents: Extents) -> RegisterTile:
        rows = 1 if tiling.rows is None else extents[tiling.rows]
        return register_tile(rows, extents[tiling.lanes], self.itemsize, self.registers_for(tiling))

    def tiled_cycles(self, tiling: Tiling, extents: Extents, has_free_layout: bool = True) -> float:
        """The time in register tiles: that of a GEMM of the same size, and whatever the formula has beyond one."""
        lanes, rows = tiling.lanes, tiling.rows
        m, n = 1 if rows is None else extents[rows], extents[lanes]
        vectors, height = ceil_div(n, self.lanes), self.tile(tiling, extents).rows
        own = self._per_accumulator(tiling)
        sliding = {e for e in own if isinstance(e, Load) and rows is not None and height > 1 and self.slides(e, rows)}
        each = sum(self.slots(e, lanes) * (_SLIDING_SHARE if e in sliding else 1) for e in own) + self.combining
        inside = set(subexpressions(tiling.packed))
        shared = [e for e in self.nodes if lanes in e.free and e not in inside.union(own)]
        column = len(tiling.packed) + sum(self.slots(e, lanes) + self._is_scattered(e) for e in shared)
        extra = m * vectors * max(each - 1, 0) + ceil_div(m, height) * vectors * max(column - 1, 0)
        step = gemm_step_cycles(m, n, self.itemsize, self.registers_for(tiling))
        step = max(step, min(step, m * vectors * _BUSY_STEP) + extra / MODEL.fma_ports)
        results = math.prod(extents[axis] for axis in self.spatial)
        is_last = all(extents[axis] == 1 for axis, at in self.spatial.items() if at > self.spatial[lanes])
        storing = results / n * vectors * (1 if is_last or has_free_layout else 2 * self.lanes)
        return math.prod(extents.values()) / (m * n) * step + storing + self._packing_cycles(tiling, extents)

    def _is_scattered(self, e: Expr) -> bool:
        """Whether each reduction step loads from a far row of an operand that does not fit in L1."""
        if not isinstance(e, Load) or estimate(e.tensor.size) * dtypes.itemsize(e.dtype) <= self.cpu.l1_bytes:
            return False
        return min(filter(None, (self.distance(e, axis) for axis in self.reducing)), default=0) > 8 * self.lanes

    def _packing_cycles(self, tiling: Tiling, extents: Extents) -> float:
        total = 0.0
        for part in tiling.packed:
            size = math.prod(extent for axis, extent in extents.items() if axis in part.free)
            slots = sum(self.slots(e, tiling.lanes) for e in subexpressions([part]) if e in {*self.nodes})
            total += size / self.lanes * (min(slots, self.lanes / 2) + 2)  # a gather becomes a transpose
        return total


def storage_cycles(size: float, footprint: float, cpu: Target) -> float:
    """The time to write `size` bytes and read them back, when `footprint` bytes compete for the caches."""
    in_l2, in_l3, in_memory = MODEL.cycles_per_line
    points = (
        cpu.l1_bytes / 2,
        2 * cpu.l1_bytes,
        cpu.l2_bytes / 2,
        2 * cpu.l2_bytes,
        2 * max(cpu.l2_bytes, cpu.l3_bytes),
    )
    per_line = np.interp(math.log(max(footprint, 1)), np.log(points), (0, in_l2, 1.25 * in_l2, in_l3, in_memory))
    return size / CACHE_LINE * float(per_line)
