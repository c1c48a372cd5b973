"""The state of a schedule. It is immutable: each primitive makes a new state, or raises."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace

from cinn_py.errors import ScheduleError
from cinn_py.ir.tensor import Stage, Tensor, stages_of
from cinn_py.schedules.nest import Loop, Nest, Span
from cinn_py.schedules.primitives.layout import Layout
from cinn_py.support.immutable import immutable


@immutable
class ScheduleState:
    outputs: tuple[Tensor, ...]
    nests: Mapping[Stage, Nest]
    """The nest of each stage, producers before their consumers."""
    regions: Mapping[Tensor, Sequence[Span]] = field(default_factory=dict)
    """For a tensor that is computed at a loop, the box of it that is stored."""
    layouts: Mapping[Tensor, Layout] = field(default_factory=dict)
    streamed: frozenset[Tensor] = frozenset()

    @classmethod
    def of(cls, outputs: tuple[Tensor, ...]) -> ScheduleState:
        return cls(outputs, {stage: Nest.of(stage) for stage in stages_of(outputs)})

    def with_nests(self, *nests: Nest) -> ScheduleState:
        changed = {**self.nests, **{nest.stage: nest for nest in nests}}
        return ScheduleState(self.outputs, changed, self.regions, self.layouts, self.streamed)

    def with_nest_at(self, position: int, nest: Nest) -> ScheduleState:
        others = [other for other in self.nests.values() if other.stage is not nest.stage]
        return replace(self, nests={each.stage: each for each in (*others[:position], nest, *others[position:])})

    def position(self, stage: Stage) -> int:
        return list(self.nests).index(stage)

    def nest_of(self, action: str, *loops: object) -> Nest:
        """The nest that has all of `loops`."""
        handles = [loop for loop in loops if isinstance(loop, Loop)]
        if not loops or len(set(handles)) < len(loops):
            raise ScheduleError(f"cannot {action} {list(loops)}: give distinct loops, from loops(), split() or fuse()")
        nest = self.nests.get(handles[0].stage)
        if nest is None:
            raise ScheduleError(f"cannot {action} {handles[0]}: its stage is inlined, or belongs to another schedule")
        if strays := [loop for loop in handles if loop not in nest.loops]:
            raise ScheduleError(f"cannot {action} {strays[0]}: use one of {list(nest.loops)}, the stage's loops now")
        return nest

    def readers(self, tensors: Collection[Tensor]) -> list[Nest]:
        return [nest for nest in self.nests.values() if not nest.reads.isdisjoint(tensors)]

    def writers(self, tensors: Collection[Tensor]) -> list[Nest]:
        return [nest for nest in self.nests.values() if any(tensor in tensors for tensor in nest.stage.outputs)]

    def attached(self, *sites: Loop) -> list[Nest]:
        """The nests that run directly inside any of `sites`."""
        return [nest for nest in self.nests.values() if nest.site in sites]

    def enclosing(self, stage: Stage) -> list[Nest]:
        """The nest of `stage`, then the one it runs in, and so on outwards."""
        nest = self.nests[stage]
        return [nest] if nest.site is None else [nest, *self.enclosing(nest.site.stage)]

    def runs_inside(self, stage: Stage, site: Loop) -> bool:
        owner = self.nests[site.stage]
        sites = [nest.site for nest in self.enclosing(stage) if nest.site and nest.site.stage is site.stage]
        return stage is site.stage or any(owner.depth(loop) >= owner.depth(site) for loop in sites)

    def is_done_before(self, first: Stage, second: Stage) -> bool:
        """Whether the outermost loops around `first` end before those around `second` begin."""
        return self.position(self.enclosing(first)[-1].stage) < self.position(self.enclosing(second)[-1].stage)
