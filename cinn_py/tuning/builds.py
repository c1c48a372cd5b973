"""Builds of a whole program, timed kernel by kernel, so that caches and threads are as in a real run."""

from __future__ import annotations

import time
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cinn_py.compiler.choices import Choice, ChoiceLog
from cinn_py.compiler.pipeline import compile_graph
from cinn_py.compiler.records import Settings
from cinn_py.compiler.request import Request
from cinn_py.compiler.samples import Array, relative_error, rounding_of
from cinn_py.errors import RecordWarning
from cinn_py.runtime.executable import Executable
from cinn_py.support.gc_pause import collector_paused
from cinn_py.tuning.jobs import Deadline

_TOLERANCE = 1e-3
"""As in `verify`."""
_REPEATS, _MOST_TURNS_PER_ROUND = 2, 7


@dataclass(frozen=True, eq=False)
class Build:
    executable: Executable
    choices: Mapping[str, Choice]

    def steps_of(self, layers: Collection[str]) -> list[int]:
        return [position for position, step in enumerate(self.executable.steps) if set(step.layers) & set(layers)]


@collector_paused()
def build(request: Request, recorded: Mapping[str, Settings], deadline: Deadline) -> Build:
    """Raises TimeoutError if the deadline comes first."""

    def check(*_: int) -> None:
        if deadline.left <= 0:
            raise TimeoutError

    check()
    log = ChoiceLog()
    with warnings.catch_warnings(action="ignore", category=RecordWarning):  # some may be for layers alone
        image = compile_graph(replace(request, recorded=recorded, choice_log=log), check)
    return Build(Executable(image, request.threads), log.made)


def race(builds: Sequence[Build], inputs: Sequence[Array], rounds: tuple[int, int], seconds: float) -> list[Array]:
    """For each build, the seconds of each step in each round. After `seconds`, the fewest rounds are enough.

    If there is time for more turns than the most rounds, a round is the median of several turns that lie far apart.
    """
    times: dict[Build, list[list[float]]] = {each: [] for each in builds}
    (fewest, most), end = rounds, time.monotonic() + seconds
    for done in range(most_turns(rounds)):
        if done >= fewest and time.monotonic() > end:
            break
        for each in reversed(builds) if done % 2 else builds:
            times[each].append(each.executable.time_steps(*inputs, repeats=_REPEATS))
    by_round = [[np.median(turns[i::most], 0) for i in range(min(most, len(turns)))] for turns in times.values()]
    return [np.array(each) + 1e-9 for each in by_round]  # a branch that is not taken has no time


def most_turns(rounds: tuple[int, int]) -> int:
    return rounds[1] * _MOST_TURNS_PER_ROUND


def agree(first: Build, second: Build, inputs: Sequence[Array]) -> bool:
    expected, actual = (each.executable(*(x.copy() for x in inputs)) for each in (first, second))
    pairs = zip(actual, expected, strict=True)
    return all(relative_error(a, b) <= max(_TOLERANCE, rounding_of(b.dtype.name)) for a, b in pairs)


def fused_with(layers: Collection[str], builds: Sequence[Build]) -> set[str]:
    """The layers, and all those that a chain of shared kernels joins to them in any of the builds."""
    found, kernels = set(layers), [set(step.layers) for each in builds for step in each.executable.steps]
    while joined := [kernel for kernel in kernels if not kernel.isdisjoint(found) and not kernel <= found]:
        found = found.union(*joined)
    return found
