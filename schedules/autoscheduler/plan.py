"""What the steps of the automatic scheduler share: the schedule, and the decisions made for it so far."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from cinn_py.ir import Tensor, Var, estimate
from cinn_py.ir.rewriting import substitute
from cinn_py.ir.tensor import Stage
from cinn_py.schedules.autoscheduler.costs import StageCost, Tiling
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import move_axis_last, share_out, steps_in
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import Target

AxisLoops: TypeAlias = Mapping[Var, Loop]
"""The loops of a stage that are still to be scheduled, outermost first, by the axis that each walks along."""


@dataclass
class Plan:
    s: Schedule
    knobs: Knobs
    cpu: Target
    tilings: dict[Stage, Tiling] = field(default_factory=dict)
    """The contractions, each with the axes of its register tile."""
    packings: dict[Stage, Stage] = field(default_factory=dict)
    """For each stage that packs an operand, the contraction that reads it."""
    merged: dict[Stage, Stage] = field(default_factory=dict)
    """For each output that is computed with another, in its innermost loop, that other."""
    innermost: dict[Tensor, int] = field(default_factory=dict)
    """For a tensor that is not stored row by row, the axis that is contiguous."""
    _costs: dict[Stage, StageCost] = field(default_factory=dict)

    def nest(self, stage: Stage) -> Nest:
        """The nest of a stage, with the statements of the outputs that were merged into it."""
        nest = self.s.nest(stage)
        others = [self.s.nest(other) for other, host in self.merged.items() if host is stage]
        bodies = [substitute(other.body, dict(zip(other.axes, nest.axes, strict=True))) for other in others]
        return replace(nest, body=tuple(itertools.chain(nest.body, *bodies))) if others else nest

    def readers(self, stage: Stage) -> list[Nest]:
        hosts = dict.fromkeys(self.merged.get(reader.stage, reader.stage) for reader in self.s.readers(stage))
        return [self.nest(host) for host in hosts]

    def cost(self, stage: Stage) -> StageCost:
        if stage not in self._costs:
            self._costs[stage] = StageCost(self.nest(stage), self.cpu, self.innermost)
        return self._costs[stage]

    def forget_costs(self) -> None:
        """To be called after a step that changes formulas."""
        self._costs.clear()

    def store_innermost(self, stage: Stage, axis: int) -> None:
        for tensor in stage.outputs:
            self.innermost[tensor] = axis
            move_axis_last(self.s, tensor, axis)
        self.forget_costs()

    def axis_loops(self, stage: Stage) -> dict[Var, Loop]:
        """The loops of a stage that may be placed, but is not yet split or reordered."""
        nest = self.s.nest(stage)
        return dict(zip(nest.axes, nest.loops, strict=True))

    def work(self, stages: Sequence[Stage]) -> float:
        """About how many vector operations some unscheduled stages take."""
        nests = [self.nest(stage) for stage in stages]
        return sum(steps_in(n.loops) * (analysis.step_cost(n) + 4) for n in nests) / self.cpu.lanes(4)

    def share_out(self, loops: Sequence[Loop], work: float) -> Loop:
        """`share_out`, with a knob for its threshold: near that, only a measurement can tell whether threads pay."""
        return share_out(self.s, loops, work * self.knobs.choose("eagerness", (1, 8, 1 / 8)))


def extents_of(loops: AxisLoops) -> dict[Var, int]:
    return {axis: max(estimate(loop.extent), 1) for axis, loop in loops.items()}


def nontrivial(loops: AxisLoops) -> dict[Var, Loop]:
    return {axis: loop for axis, loop in loops.items() if loop.extent != 1}
