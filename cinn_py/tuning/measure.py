"""Builds the candidates for a workload, checks their outputs against the default's, and times them."""

from __future__ import annotations

import functools
import pickle
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cinn_py import ir
from cinn_py.compiler.assembly import benchmark_program
from cinn_py.compiler.records import Outcome, Settings
from cinn_py.compiler.samples import Array, relative_error, rounding_of
from cinn_py.compiler.workloads import Workload
from cinn_py.errors import CinnError, OutOfRangeError
from cinn_py.runtime.executable import Executable
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import Target, host
from cinn_py.tuning.buffers import Buffers
from cinn_py.tuning.jobs import Job, Reading, all_failed

_TURN_SECONDS = 0.002
"""The time that a candidate runs for in each round: so short that a change in load meets all alike."""
_LONG_CALL_SECONDS = 0.02
"""A shorter call is repeated, as the first may have had to wake the threads."""
_REMEMBERED = 64


@dataclass(frozen=True, eq=False)
class Problem:
    workload: Workload
    samples: Mapping[int, Array] = field(default_factory=dict)
    """The contents of some inputs, by position. The others are random."""
    weights: Sequence[int] = ()
    """The positions of the inputs that are constants of the model."""
    model_bytes: int = 0
    """The bytes of all the model's constants, which a run reads before it comes back to these."""
    cpu: Target = field(default_factory=host)


def measure(job: Job) -> list[Reading]:
    try:
        bench = _bench_for(job.problem, job.threads)
    except Exception as error:  # a user's strategy may raise anything
        return all_failed(job, "refused", _describe(error))
    entrants = [bench.default, *map(bench.checked, job.candidates)]
    times: dict[Executable, list[float]] = {code: [] for _, code in entrants if code is not None}
    (fewest, most), end = job.rounds, time.perf_counter() + job.seconds
    for done in range(most):
        if done >= fewest and time.perf_counter() > end:
            break
        for code in reversed(times) if done % 2 else times:  # so that none always runs first
            times[code].append(bench.time(code))
    return [reading if code is None else replace(reading, seconds=times[code]) for reading, code in entrants]


@functools.lru_cache(maxsize=_REMEMBERED)
def _bench_for(problem: bytes, threads: int) -> _Bench:
    return _Bench(pickle.loads(problem), threads)


Entrant = tuple[Reading, Executable | None]


class _Bench:
    def __init__(self, problem: Problem, threads: int) -> None:
        self._workload, self._cpu, self._threads = problem.workload, problem.cpu, threads
        function = self._workload.function(knobs := Knobs(), self._cpu)
        code, self._interface = self._compile(function), _interface_of(function)
        self._buffers = Buffers(function, problem.samples, problem.weights, problem.model_bytes)
        try:
            self._expected = self._buffers.outputs_of(code)
        except OutOfRangeError:
            self._buffers.zero_random_integers()
            self._expected = self._buffers.outputs_of(code)
        self.default: Entrant = Reading("timed", knobs.chosen, knobs.declared), code
        self._remembered: Callable[..., Entrant] = functools.lru_cache(_REMEMBERED)(self._checked)

    def checked(self, settings: Settings) -> Entrant:
        """What is known of a candidate so far, and its code if that is fit to be timed."""
        return self._remembered(*sorted(settings.items()))

    def time(self, code: Executable) -> float:
        """The fastest of the calls in one turn, since whatever else the machine does can only add time."""
        seconds: list[float] = []
        end = time.perf_counter() + _TURN_SECONDS
        while time.perf_counter() < end or (len(seconds) < 2 and sum(seconds) < _LONG_CALL_SECONDS):
            seconds.append(self._seconds_of(code, self._buffers.for_timing()))
        return min(seconds)

    def _seconds_of(self, code: Executable, arrays: Sequence[Array]) -> float:
        """Times one call. On one thread, its CPU clock leaves out the time that other processes had the core."""
        own_start, start = time.thread_time(), time.perf_counter()
        code(*arrays)
        elapsed, own = time.perf_counter() - start, time.thread_time() - own_start
        return min(elapsed, own or elapsed) if self._threads == 1 else elapsed

    def _checked(self, *settings: tuple[str, Any]) -> Entrant:
        knobs = Knobs(dict(settings))
        try:
            function = self._workload.function(knobs, self._cpu)
            code = self._compile(function)
        except Exception as error:
            outcome: Outcome = "refused" if isinstance(error, CinnError) else "crashed"
            return Reading(outcome, knobs.settings, knobs.declared, reason=_describe(error)), None
        if reason := self._fault_in(function, code):
            return Reading("wrong", knobs.chosen, knobs.declared, reason=reason), None
        return Reading("timed", knobs.chosen, knobs.declared), code

    def _fault_in(self, function: ir.Function, code: Executable) -> str | None:
        if _interface_of(function) != self._interface:
            return "its inputs or outputs have other shapes or dtypes than the default's"
        try:
            outputs = self._buffers.outputs_of(code)
        except CinnError as error:
            return str(error)
        for actual, expected in zip(outputs, self._expected, strict=True):
            if (distance := relative_error(actual, expected)) > rounding_of(expected.dtype.name):
                return f"its output differs from the default's by {distance:.1e} of the largest value"
        return None

    def _compile(self, function: ir.Function) -> Executable:
        return Executable(benchmark_program(function).image(self._cpu), self._threads)


def _interface_of(function: ir.Function) -> str:
    return repr([[(tensor.shape, tensor.dtype) for tensor in side] for side in (function.inputs, function.outputs)])


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
