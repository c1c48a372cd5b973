"""Shares the budget among the workloads, and keeps back enough of it for their finals."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from cinn_py.compiler import records
from cinn_py.errors import TuningError
from cinn_py.tuning.jobs import Deadline, Job, Machines, Reading
from cinn_py.tuning.kernel_tuner import KernelTuner
from cinn_py.tuning.results import Moment, Tuning
from cinn_py.tuning.tasks import Task

_SAVE_EVERY_SECONDS = 30.0
_SECONDS_AFTER_INTERRUPT = 4.0
_LEAST_USEFUL_SECONDS = 0.3
_RESTART_SECONDS = 0.5
_DEFAULT_TIMEOUT = 60.0
_SURVEY_SHARE = 0.3
"""Of the budget, the most that goes first to measuring every default, to find what really costs the most."""

Entry = tuple[KernelTuner, Job]
Note = Callable[[KernelTuner, Job, Sequence[Reading], float], None]


class Tuner:
    def __init__(
        self,
        tasks: Sequence[Task],
        machines: Machines,
        path: records.Path | None,
        threads: int,
        timeout: float | None,
        start: float,
    ) -> None:
        self._machines, self._path, self._timeout, self._start = machines, path, timeout, start
        earlier = [r for r in _records_in(path) if r.threads == threads]
        self._contests = [
            KernelTuner(
                task, threads, [r for r in earlier if (r.workload, r.cpu) == (task.key, records.cpu_name(task.cpu))]
            )
            for task in tasks
        ]
        self._history: list[Moment] = []
        self._show: Callable[[Tuning], None] = lambda _: None

    def run(self, budget: float, show: Callable[[Tuning], None]) -> Tuning:
        self._show, end = show, Deadline(self._start + budget)
        survey = Deadline(time.monotonic() + _SURVEY_SHARE * end.left)
        try:
            while end.left > _LEAST_USEFUL_SECONDS and any(c.is_open or c.final() for c in self._contests):
                self._run_jobs(self._trials(survey, end, cutoff := Deadline(end.at)), self._note_trial, cutoff)
                self._run_finals(end.at)
                self._save()
        except KeyboardInterrupt:
            self._run_finals(min(end.at, time.monotonic() + _SECONDS_AFTER_INTERRUPT))
            raise
        finally:
            self._save()
        failures = [contest.failure for contest in self._contests if contest.failure]
        if failures and not any(contest.is_measured for contest in self._contests):
            raise TuningError(failures[0])
        for failure in failures:
            warnings.warn(failure, RuntimeWarning, stacklevel=3)
        return self._result()

    def _trials(self, survey: Deadline, end: Deadline, cutoff: Deadline) -> Iterator[Entry | None]:
        """Trials until it is time for the finals. None stands for a wait for those that are running."""
        pause, most_kept = Deadline(time.monotonic() + _SAVE_EVERY_SECONDS), end.left / 2
        while pause.left > 0:
            needed = sum(contest.final_seconds() for contest in self._contests) / self._machines.slots
            kept = min(needed and needed + _RESTART_SECONDS, most_kept)
            if end.left < kept + _LEAST_USEFUL_SECONDS / 2:
                return
            cutoff.at = end.at - kept / 2  # a trial that hangs must leave some time for the finals
            if (contest := self._neediest(is_surveying=survey.left > 0)) is None:
                yield None
            elif job := contest.next_trial():
                yield contest, job

    def _neediest(self, is_surveying: bool) -> KernelTuner | None:
        """Each workload gets time in proportion to its cost."""
        waiting = [contest for contest in self._contests if contest.is_open]
        unknown = [contest for contest in waiting if is_surveying and not contest.is_measured]
        return max(unknown or waiting, key=lambda contest: contest.cost / (contest.spent + 0.1), default=None)

    def _run_finals(self, end: float) -> None:
        contests = sorted(self._contests, key=lambda contest: -contest.hope)
        self._run_jobs(((c, job) for c in contests if (job := c.final())), self._note_final, Deadline(end))

    def _run_jobs(self, entries: Iterator[Entry | None], note: Note, deadline: Deadline) -> None:
        running: dict[Future[list[Reading] | None], tuple[KernelTuner, Job, float]] = {}
        with ThreadPoolExecutor(self._machines.slots) as pool:
            try:
                while True:
                    while len(running) < self._machines.slots and deadline.left > 0 and (entry := next(entries, None)):
                        future = pool.submit(self._machines.run, entry[1], self._time_limit(*entry), deadline)
                        running[future] = *entry, time.monotonic()
                    if not running:
                        return
                    for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                        contest, job, start = running.pop(future)
                        if (readings := future.result()) is not None:
                            note(contest, job, readings, time.monotonic() - start)
                    self._show(self._result())
            finally:
                deadline.at = 0  # or an error would have to wait for the jobs

    def _time_limit(self, contest: KernelTuner, job: Job) -> float:
        if not contest.is_measured:
            return max(_DEFAULT_TIMEOUT, self._timeout or 0)
        extra = self._timeout or 2 + 3 * contest.job_seconds
        return (contest.job_seconds + extra) * len(job.candidates) + contest.final_seconds()

    def _note_trial(self, contest: KernelTuner, _: Job, readings: Sequence[Reading], seconds: float) -> None:
        if trial := contest.note_trial(readings, seconds):
            self._history.append(Moment(time.monotonic() - self._start, contest.task.name, trial))

    def _note_final(self, contest: KernelTuner, job: Job, readings: Sequence[Reading], _: float) -> None:
        contest.note_final(job, readings)

    def _save(self) -> None:
        if self._path is not None:
            records.append(self._path, [record for c in self._contests if (record := c.take_record())])

    def _result(self) -> Tuning:
        measured = sorted((contest for contest in self._contests if contest.is_measured), key=lambda c: -c.cost)
        kernels = tuple([contest.result() for contest in measured])
        return Tuning(kernels, len(self._contests) - len(kernels), time.monotonic() - self._start, tuple(self._history))


def _records_in(path: records.Path | None) -> list[records.Record]:
    if path is None:
        return []
    records.append(path, [])  # a path that cannot be written must fail now, not after the search
    return records.read(path)
