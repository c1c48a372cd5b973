"""Builds the candidates for a workload, checks their outputs against the default's, and times them."""

from __future__ import annotations

import functools
import pickle
import time
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from cinn_py import ir
from cinn_py.compiler.assembly import benchmark_program
from cinn_py.compiler.records import Outcome, Settings
from cinn_py.compiler.samples import Array, relative_error, rounding_of
from cinn_py.compiler.workloads import GraphKernel, Workload
from cinn_py.errors import CinnError, OutOfRangeError
from cinn_py.runtime.executable import Executable
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import Target, host
from cinn_py.tuning.buffers import Buffers
from cinn_py.tuning.jobs import Job, Reading, all_failed, ratio_of

_TURN_SECONDS = 0.002
"""The time that a candidate runs for in each round: so short that a change in load meets all alike."""
_LONG_CALL_SECONDS = 0.02
"""A shorter call is repeated, as the first may have had to wake the threads."""
_MARGIN = 0.6
"""How far noise may put a candidate behind after one round."""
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
    entrants = [bench.default, *(bench.checked(settings, job) for settings in job.candidates)]
    times: dict[Executable, list[float]] = {code: [] for _, code in entrants if code is not None}
    (fewest, most), end = job.rounds, time.perf_counter() + job.seconds
    for done in range(most if len(times) > 1 else fewest):
        if (done >= fewest and time.perf_counter() > end) or (done and _has_lost(job, *times.values())):
            break
        for code in reversed(times) if done % 2 else times:  # so that none always runs first
            times[code].append(bench.time(code))
    return [reading if code is None else replace(reading, seconds=times[code]) for reading, code in entrants]


def _has_lost(job: Job, default: Sequence[float], *candidates: Sequence[float]) -> bool:
    """Whether more rounds of a trial would be wasted. The more it has had, the less behind the best it may be."""
    if job.best_ratio is None or not job.candidates:
        return False
    limit = job.best_ratio * (1 + _MARGIN / len(default) ** 1.5)
    return all(ratio_of(seconds, default) > limit for seconds in candidates)


@functools.lru_cache(maxsize=_REMEMBERED)
def _bench_for(problem: bytes, threads: int) -> _Bench:
    return _Bench(pickle.loads(problem), threads)


Entrant = tuple[Reading, Executable | None]


class _Bench:
    def __init__(self, problem: Problem, threads: int) -> None:
        self._workload, self._cpu, self._threads = problem.workload, problem.cpu, threads
        function = self._workload.function(knobs := Knobs(), self._cpu)
        self._interface, self._compiled = _interface_of(function), dict[Hashable, tuple[Executable, str]]()
        code, digest = self._compile(function)
        self._buffers = Buffers(function, problem.samples, problem.weights, problem.model_bytes)
        try:
            outputs = self._buffers.outputs_of(code)
        except OutOfRangeError:
            self._buffers.zero_random_integers()
            outputs = self._buffers.outputs_of(code)
        self._expected = [output.copy() for output in outputs]
        self.default: Entrant = Reading("timed", knobs.chosen, knobs.declared, code=digest), code
        # Knobs change only the schedule of a program's kernel. If its computes need no run-time checks, the proof
        # can wait for the final.
        is_proved = isinstance(self._workload, GraphKernel) and not function.is_trusted
        self._defers_proofs = is_proved and str(function) == str(self._unproved(Knobs()))

    def checked(self, settings: Settings, job: Job) -> Entrant:
        """What is known of a candidate so far, and its code if that is to be timed."""
        knobs = Knobs(settings)
        try:
            function = self._proved(knobs) if job.is_final else self._drafted(knobs)
            code, digest = self._compile(function)
        except Exception as error:
            outcome: Outcome = "refused" if isinstance(error, CinnError) else "crashed"
            return Reading(outcome, settings, knobs.declared, reason=_describe(error)), None
        reading = Reading("timed", knobs.chosen, knobs.declared, code=digest)
        if digest in job.known_code:
            return reading, None
        if reason := self._fault_in(function, code):
            return replace(reading, outcome="wrong", reason=reason), None
        return reading, code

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

    def _drafted(self, knobs: Knobs) -> ir.Function:
        return self._unproved(knobs) if self._defers_proofs else self._workload.function(knobs, self._cpu)

    def _unproved(self, knobs: Knobs) -> ir.Function:
        schedule, inputs = self._workload.schedule(knobs, self._cpu)
        return replace(schedule.lower(inputs, self._workload.name), is_trusted=False)

    def _proved(self, knobs: Knobs) -> ir.Function:
        """The function that `compile` will make. It passes the verifier, even if `compile` would trust it."""
        function = self._workload.function(knobs, self._cpu)
        if function.is_trusted:
            schedule, inputs = self._workload.schedule(Knobs(knobs.settings), self._cpu)
            with warnings.catch_warnings(action="ignore"):  # they advise the author of a routine
                schedule.verify(inputs)
        return function

    def _fault_in(self, function: ir.Function, code: Executable) -> str | None:
        if _interface_of(function) != self._interface:
            return "its inputs or outputs have other shapes or dtypes than the default's"
        try:
            outputs = self._buffers.outputs_of(code)
        except CinnError as error:
            return str(error)
        for actual, expected in zip(outputs, self._expected, strict=True):
            if np.array_equal(actual, expected):  # usual, and far quicker to find out
                continue
            if (distance := relative_error(actual, expected)) > rounding_of(expected.dtype.name):
                return f"its output differs from the default's by {distance:.1e} of the largest value"
        return None

    def _compile(self, function: ir.Function) -> tuple[Executable, str]:
        """The function's code, and a digest of it. Equal loop nests are compiled once."""
        key = str(function), tuple([output in function.streamed for output in function.outputs])
        if key not in self._compiled:
            image = benchmark_program(function).image(self._cpu)
            digest = xxhash.xxh3_128_hexdigest(b"".join((image.code, *image.parts)))
            self._compiled[key] = Executable(image, self._threads), digest
        return self._compiled[key]


def _interface_of(function: ir.Function) -> str:
    return repr([[(tensor.shape, tensor.dtype) for tensor in side] for side in (function.inputs, function.outputs)])


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
