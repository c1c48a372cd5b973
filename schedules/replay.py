"""Prints the steps of a schedule as the Python that replays them."""

import keyword
import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from cinn_py.ir.expr import Dim, Expr, Var
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.tensor import Stage, Tensor
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.state import ScheduleState

_RESERVED = {"s", "call", "knobs", "cpu", "ir", "schedules", *keyword.kwlist}
_FUNCTIONS = {"min": "minimum", "max": "maximum"}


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
    """The lines of a replay. They find tensors and free dimensions by name.

    In a strategy they need only `s`. Elsewhere they need `schedules` and the outputs as variables.
    """

    def __init__(
        self,
        outputs: Sequence[Tensor],
        labels: Mapping[Tensor | Stage, str],
        dims: Mapping[str, Dim],
        in_strategy: bool,
    ) -> None:
        self._dims = dims
        self._labels, self._modules = labels, set() if in_strategy else {"schedules"}
        self._variables: dict[object, str] = {}
        names = [self._variable(output, labels[output]) for output in outputs]
        self.lines = [f"s = schedules.Schedule([{', '.join(names)}])"]
        if in_strategy:  # it starts with the neighbours of its op inlined
            self.lines = [f"{_targets(names)} = s.outputs", "s.reset()"]

    def add(self, step: Step) -> None:
        arguments = [self._text(argument, step.before) for argument in step.arguments]
        arguments += [f"{name}={self._text(value, step.before)}" for name, value in step.options.items()]
        made = ", ".join(self._variable(loop, loop.var.name) for loop in step.made)
        self.lines.append(f"{made + ' = ' if made else ''}s.{step.primitive}({', '.join(arguments)})")

    def _variable(self, thing: object, name: str) -> str:
        if thing not in self._variables:
            name = re.sub(r"\W|^(?=\d)|^$", "_", name)
            self._variables[thing] = _unused(name, {*_RESERVED, *self._variables.values()})
        return self._variables[thing]

    def _text(self, argument: Any, state: ScheduleState) -> str:
        match argument:
            case Loop(stage=stage):
                if argument not in self._variables:
                    names = [self._variable(loop, loop.var.name) for loop in state.nests[stage].loops]
                    self.lines.append(f"{_targets(names)} = s.loops({self._text(stage, state)})")
                return self._variables[argument]
            case Stage() if tensor := _last_written(argument):
                return self._text(tensor, state)
            case Stage() | Tensor():
                return self._variables.get(argument) or self._text(self._labels[argument], state)
            case Expr():
                return self._formula(argument, state)
            case Enum():
                return f"{self._module('schedules')}.{argument.name}"
            case str() if argument.isprintable() and not {'"', "\\"} & set(argument):
                return f'"{argument}"'
        return repr(argument)

    def _formula(self, e: Expr, state: ScheduleState) -> str:
        loops = [loop for nest in state.nests.values() for loop in nest.loops if loop.var in e.free]
        names: dict[Expr, Expr] = {loop.var: Var(f"{self._text(loop, state)}.var") for loop in loops}
        for dim in sorted((x for x in e.free if isinstance(x, Dim)), key=lambda dim: dim.name):
            if dim not in self._variables:
                name, is_used = self._text(dim.name, state), dim.name in self._dims  # else only `require` has it
                value = f"s.dim({name})" if is_used else f"{self._module('ir')}.Dim({name}, {dim.hint})"
                self.lines.append(f"{self._variable(dim, dim.name)} = {value}")
            names[dim] = Dim(self._variables[dim], dim.hint)
        text = repr(substitution(names)(e))
        return re.sub(r"(\w+)\(", lambda call: f"{self._module('ir')}.{_FUNCTIONS.get(call[1], call[1])}(", text)

    def _module(self, name: str) -> str:
        if name not in self._modules:
            self._modules.add(name)
            self.lines.append(f"from cinn_py import {name}")
        return name


def _targets(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) > 1 else f"({names[0]},)"
