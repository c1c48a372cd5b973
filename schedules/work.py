"""How many times over a schedule computes each stage."""

import math
from collections.abc import Iterable, Sequence

from cinn_py.ir.bounds import estimate
from cinn_py.ir.expr import Var
from cinn_py.ir.tensor import Stage
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.state import ScheduleState


def repeats(state: ScheduleState, inlined: Sequence[tuple[Stage, Sequence[Nest]]]) -> dict[Stage, float]:
    """The evaluations for each element, at the hints. `inlined` has each inlined stage with its readers then, in order.

    It is an estimate: tiles may overhang, and a reader may share the values of a stage that was inlined before it.
    """
    steps = {stage: _steps(state, nest) for stage, nest in state.nests.items()}
    for stage, readers in reversed(inlined):
        reads = [(x.stage, {access.args for access in x.accesses if access.tensor in stage.outputs}) for x in readers]
        steps[stage] = sum(steps[reader] * len(places) for reader, places in reads)
    return {stage: count / _count(stage.axes) for stage, count in steps.items()}


def _steps(state: ScheduleState, nest: Nest) -> float:
    if nest.site is None or nest.window:  # a window computes little more than what is new
        return _count(nest.stage.axes)
    host = state.nests[nest.site.stage]
    visits = _steps(state, host) / _count(_variables(host.loops[host.depth(nest.site) + 1 :]))
    return visits * _count(_variables(nest.loops))


def _variables(loops: Iterable[Loop]) -> list[Var]:
    return [loop.var for loop in loops]


def _count(variables: Iterable[Var]) -> int:
    return max(math.prod(estimate(var.extent) for var in variables if var.extent is not None), 1)
