"""Runs a pipeline tile by tile, so that its intermediates stay in the cache. Tiles overlap where stencils need a halo.

The tile is found by coordinate descent. Each candidate is tried on a copy of the schedule, so its cost comes from the
regions that bounds inference really gives.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from cinn_py.ir import Tensor, Var, dtypes
from cinn_py.ir.bounds import high_estimate
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tensor import Stage
from cinn_py.schedules.autoscheduler import contractions, stencils
from cinn_py.schedules.autoscheduler.costs import Extents, storage_cycles
from cinn_py.schedules.autoscheduler.inner_loops import schedule_inside
from cinn_py.schedules.autoscheduler.plan import Plan, extents_of, nontrivial
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.cpu_model import MODEL

_SIZES = (1, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 4096, 16384)
_SHORTEST_ROW = 64
_MOST_OPTIONS = 6

Sizes = tuple[int | None, ...]
"""The size of a tile on each spatial axis of the consumer. None leaves an axis whole."""


@dataclass(frozen=True)
class _Candidate:
    sizes: Sizes
    placed: Sequence[Stage]
    """The producers to compute for each tile, last first. The others are stored whole."""
    gain: float
    """The cycles that it saves, against storing every stage whole."""

    def __str__(self) -> str:
        return " x ".join("all" if size is None else str(size) for size in self.sizes) if self.placed else "none"


def _bytes_of(tensors: Collection[Tensor]) -> int:
    return sum(high_estimate(tensor.size) * dtypes.itemsize(tensor.dtype) for tensor in tensors)


def _producers(plan: Plan, consumer: Stage, inside: Collection[Stage]) -> Iterator[Stage]:
    """The stages that nothing outside `inside` reads, last first. The caller adds to `inside` those that it takes."""
    s = plan.s
    stages, wanted = s.stages, set(plan.nest(consumer).reads)
    for stage in reversed(stages[: stages.index(consumer)]):
        if wanted.isdisjoint(stage.outputs) or s.obstacle_to_moving(stage):
            continue
        if all(reader.stage in inside for reader in plan.readers(stage)):
            yield stage
            wanted.update(s.nest(stage).reads if stage in inside else ())


def needs_tiles(plan: Plan, consumer: Stage, attached: Collection[Stage]) -> bool:
    """Whether large intermediates would be left over, if only the `attached` producers ran inside `consumer`."""
    if consumer.is_routine or not plan.s.nest(consumer).is_untouched:
        return False
    inside = {consumer}
    for stage in _producers(plan, consumer, inside):
        inside.add(stage)
    left = inside - {consumer, contractions.contraction_under(plan, consumer), *attached, *plan.packings}
    return _bytes_of([tensor for stage in left for tensor in stage.outputs]) > plan.cpu.l2_bytes // 4


def schedule_in_tiles(plan: Plan, consumer: Stage) -> bool:
    """Schedules `consumer` with the producers that pay to compute in its tiles. Returns whether there were any."""
    s, search = plan.s, _Search(plan, consumer)
    best = plan.knobs.choose(f"tiles {consumer.name}", search.ranked())
    if not best.placed:
        return False
    work, contraction = plan.work([consumer, *best.placed]), search.contraction
    pairs = zip(search.axes, best.sizes, strict=True)
    sizes = {axis: size and plan.knobs.size(f"tile size {consumer.name}.{axis.name}", size) for axis, size in pairs}
    outer, inner = _tile(s, plan.axis_loops(consumer), sizes)
    site = plan.share_out(outer, work)
    if contraction is None:
        schedule_inside(plan, consumer, inner)
    else:
        contractions.schedule_inside(plan, contraction, inner)
    inside, placed = {consumer, contraction}, []
    for stage in best.placed:
        can_move = stage is not contraction and all(reader.stage in inside for reader in plan.readers(stage))
        if can_move and plan.knobs.flag(f"place {stage.name}", True):
            s.compute_at(stage, site)
            inside.add(stage)
            placed.append(stage)
    for stage in placed:
        schedule_inside(plan, stage, plan.axis_loops(stage))
    return True


def _tile(s: Schedule, loops: dict[Var, Loop], sizes: dict[Var, int | None]) -> tuple[list[Loop], dict[Var, Loop]]:
    """Returns the loops over the tiles, and those within one."""
    outer = []
    for axis, size in sizes.items():
        if size is not None:
            tiles, loops[axis] = s.split(loops[axis], size)
            outer.append(tiles)
    s.reorder(*outer, *loops.values())
    return outer, loops


class _Search:
    def __init__(self, plan: Plan, consumer: Stage) -> None:
        self._plan, self._consumer, self._cost = plan, consumer, plan.cost(consumer)
        self.contraction = contractions.contraction_under(plan, consumer)
        self.axes = [axis for axis in nontrivial(plan.axis_loops(consumer)) if axis in self._cost.spatial]
        nests = [plan.s.nest(stage) for stage in plan.s.stages]
        self._footprint = _bytes_of({access.tensor for nest in nests for access in nest.accesses})
        self._tried: dict[Sizes, _Candidate] = {}
        self._whole: dict[Stage, float] = {}

    def ranked(self) -> list[_Candidate]:
        whole: Sizes = (None,) * len(self.axes)
        best = self._tried[whole] = _Candidate(whole, (), 0)
        for _ in range(3):
            start = best
            for position in range(len(self.axes)):
                best = self._climbed(best, position)
            if best is start:
                break
        useful = [x for x in self._tried.values() if x.placed and x.gain > 0]
        return [*sorted(useful, key=lambda candidate: -candidate.gain)[:_MOST_OPTIONS], self._tried[whole]]

    def _climbed(self, best: _Candidate, position: int) -> _Candidate:
        """The best candidate that differs from `best` in one size. It goes uphill from the most promising start."""
        axis = self.axes[position]
        extent = high_estimate(self._plan.axis_loops(self._consumer)[axis].extent)
        is_row = axis is self.axes[-1] and len(self.axes) > 1 and not self._cost.reducing
        options = [*(size for size in _SIZES if (_SHORTEST_ROW if is_row else 1) <= size < extent), None]

        def at(index: int) -> _Candidate:
            return self._candidate((*best.sizes[:position], options[index], *best.sizes[position + 1 :]))

        seeds = [best.sizes[position]] if best.sizes[position] else [None, 1, 1024 if axis is self.axes[-1] else 16]
        index = max((options.index(size) for size in seeds if size in options), key=lambda index: at(index).gain)
        while True:
            around = [other for other in (index, index - 1, index + 1) if 0 <= other < len(options)]
            if (better := max(around, key=lambda index: at(index).gain)) == index:
                return at(index)
            index = better

    def _candidate(self, sizes: Sizes) -> _Candidate:
        if sizes not in self._tried:
            self._tried[sizes] = self._evaluate(sizes)
        return self._tried[sizes]

    def _evaluate(self, sizes: Sizes) -> _Candidate:
        plan, consumer, cpu = self._plan, self._consumer, self._plan.cpu
        s, by_axis = plan.s.copy(), dict(zip(self.axes, sizes, strict=True))
        outer, inner = _tile(s, plan.axis_loops(consumer), by_axis)
        tile, whole = extents_of(inner), self._cost.extents
        share = math.prod(whole[axis] / min(tile[axis], whole[axis]) for axis in self.axes)
        gain = self._stored_cycles(consumer) - share * self._cycles(consumer, tile)
        inside, placed, tile_bytes = {consumer}, [], 0.0
        for stage in _producers(plan, consumer, inside):
            trial = s.copy()
            trial.compute_at(stage, outer[-1])
            extents = extents_of(dict(zip(trial.nest(stage).axes, trial.loops(stage), strict=True)))
            size = math.prod(extents[axis] for axis in plan.cost(stage).spatial)
            size *= sum(dtypes.itemsize(tensor.dtype) for tensor in stage.outputs) * (stage is not self.contraction)
            saved = self._stored_cycles(stage) - share * self._cycles(stage, extents)
            saved += storage_cycles(_bytes_of(stage.outputs), self._footprint, cpu) * (stage is not self.contraction)
            if stage is self.contraction or saved > storage_cycles(share * size, size, cpu) - 0.02 * self._whole[stage]:
                s, gain, tile_bytes = trial, gain + saved, tile_bytes + size
                inside.add(stage)
                placed.append(stage)
        gain -= storage_cycles(share * tile_bytes, tile_bytes, cpu) + self._runs(tile) * MODEL.cycles_per_run
        # With few tiles, some threads would have nothing to do.
        gain -= sum(map(self._stored_cycles, inside)) / math.prod(ceil_div(whole[x], tile[x]) for x in self.axes)
        return _Candidate(sizes, placed if inside - {consumer, self.contraction, *plan.packings} else (), gain)

    def _runs(self, tile: Extents) -> float:
        """How many contiguous pieces the consumer's result is written in."""
        whole = self._cost.extents
        cut = max(position for position, axis in enumerate(self.axes) if tile[axis] < whole[axis] or not position)
        before = [axis for axis in self.axes[:cut] if tile[axis] > 1]
        return math.prod(whole[x] for x in self.axes[: cut + 1]) / tile[self.axes[cut]] if before else 0

    def _stored_cycles(self, stage: Stage) -> float:
        if stage not in self._whole:
            self._whole[stage] = self._cycles(stage, self._plan.cost(stage).extents)
        return self._whole[stage]

    def _cycles(self, stage: Stage, extents: Extents) -> float:
        cost = self._plan.cost(stage)
        moving = [axis for axis in cost.spatial if extents[axis] > 1]
        entering = MODEL.cycles_per_loop * math.prod(extents[axis] for axis in moving[:-1])
        if stage in self._plan.tilings:
            return entering + cost.tiled_cycles(self._plan.tilings[stage], extents)
        plain = [cost.cycles(axis, extents) for axis in (*(moving or [*cost.spatial])[-1:], *cost.reducing)]
        return entering + (stencils.cycles(cost, extents) or min(plain, default=0))
