"""Prints the steps of a schedule as the Python that replays them."""

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from cinn_py.ir.expr import Expr, Var
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.tensor import Stage, Tensor
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.state import ScheduleState


class Step(NamedTuple):
    before: ScheduleState
    primitive: str
    arguments: Sequence[Any]
    options: Mapping[str, Any]
    made: Sequence[Loop]


def labels_of(stages: Iterable[Stage]) -> dict[Tensor | Stage, str]:
    """A distinct name for each tensor, and for each stage that is not the last to write some tensor."""
    labels: dict[Tensor | Stage, str] = {}
    for stage in stages:
        things: list[Tensor | Stage] = [*stage.inputs, *stage.outputs]
        for thing in things if _last_written(stage) else [*things, stage]:
            if thing not in labels:
                labels[thing] = _unused(thing.name, set(labels.values()))
    return labels


def _last_written(stage: Stage) -> Tensor | None:
    return next((tensor for tensor in stage.outputs if tensor.stages[-1] is stage), None)


def _unused(name: str, taken: set[str]) -> str:
    return next(x for n in range(1, len(taken) + 2) if (x := name if n == 1 else f"{name}_{n}") not in taken)


class Script:
    """The lines of a replay. They need `schedules` and the outputs as variables, and find other tensors by name."""

    def __init__(self, outputs: Sequence[Tensor], labels: Mapping[Tensor | Stage, str]) -> None:
        self._labels = labels
        self._variables: dict[object, str] = {}
        names = ", ".join(self._variable(output, labels[output]) for output in outputs)
        self.lines = [f"s = schedules.Schedule([{names}])"]

    def add(self, step: Step) -> None:
        arguments = [self._text(argument, step.before) for argument in step.arguments]
        arguments += [f"{name}={self._text(value, step.before)}" for name, value in step.options.items()]
        made = ", ".join(self._variable(loop, loop.var.name) for loop in step.made)
        self.lines.append(f"{made + ' = ' if made else ''}s.{step.primitive}({', '.join(arguments)})")

    def _variable(self, thing: object, name: str) -> str:
        if thing not in self._variables:
            name = re.sub(r"\W|^(?=\d)|^$", "_", name)
            self._variables[thing] = _unused(name, {"s", "schedules", *keyword.kwlist, *self._variables.values()})
        return self._variables[thing]

    def _text(self, argument: Any, state: ScheduleState) -> str:
        match argument:
            case Loop(stage=stage):
                if argument not in self._variables:
                    names = [self._variable(loop, loop.var.name) for loop in state.nests[stage].loops]
                    targets = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
                    self.lines.append(f"{targets} = s.loops({self._text(stage, state)})")
                return self._variables[argument]
            case Stage() if tensor := _last_written(argument):
                return self._text(tensor, state)
            case Stage() | Tensor():
                return self._variables.get(argument) or self._text(self._labels[argument], state)
            case Expr():
                loops = [loop for nest in state.nests.values() for loop in nest.loops if loop.var in argument.free]
                return repr(substitution({x.var: Var(f"{self._text(x, state)}.var") for x in loops})(argument))
            case Enum():
                return f"schedules.{argument.name}"
            case str() if argument.isprintable() and not {'"', "\\"} & set(argument):
                return f'"{argument}"'
        return repr(argument)
