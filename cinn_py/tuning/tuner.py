"""Shares the budget among the workloads, and keeps back enough of it for their finals."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from cinn_py.compiler import records
from cinn_py.compiler.choices import KEY_PREFIX
from cinn_py.errors import TuningError
from cinn_py.tuning.jobs import Deadline, Job, Machines, Reading
from cinn_py.tuning.kernel_tuner import KernelTuner
from cinn_py.tuning.model_tuner import ModelTuner
from cinn_py.tuning.results import Moment, Tuning
from cinn_py.tuning.tasks import Model, Task

_SAVE_EVERY_SECONDS = 30.0
_SECONDS_AFTER_INTERRUPT = 4.0
_LEAST_USEFUL_SECONDS = 0.3
_RESTART_SECONDS = 0.5
_DEFAULT_TIMEOUT = 60.0
_LAYERS_SHARE = 0.4
_SURVEY_SHARE = 0.3
"""The most of the budget that goes first to measuring every default, to find what really costs the most."""
_SECONDS_PER_KERNEL_TO_BUILD = 0.5
"""With a smaller budget for each kernel, a few builds of the whole program would use it up."""

Entry = tuple[KernelTuner, Job]
Note = Callable[[KernelTuner, Job, Sequence[Reading], float], None]


class Tuner:
    def __init__(
        self,
        subject: Model | Sequence[Task],
        machines: Machines,
        path: records.Path | None,
        threads: int,
        timeout: float | None,
        start: float,
    ) -> None:
        self._machines, self._path, self._timeout, self._start = machines, path, timeout, start
        self._subject, self._threads, self._earlier = subject, threads, _records_in(path)
        self._kernels: list[KernelTuner] = []
        self._model: ModelTuner | None = None
        self._history: list[Moment] = []
        self._show: Callable[[Tuning], None] = lambda _: None

    def run(self, budget: float, show: Callable[[Tuning], None]) -> Tuning:
        self._show, end = show, Deadline(self._start + budget)
        try:
            if isinstance(self._subject, Model):
                self._prepare(self._subject, end)
            else:
                self._kernels = list(map(self._tuner_for, self._subject))
            kept = min(self._model.seconds_to_confirm, end.left / 3) if self._model else 0
            if self._model and self._machines.slots == 1 and self._model.can_tune(self._kernels):
                self._tune_kernels_in(self._model, Deadline(end.at - kept))
            else:
                self._tune_kernels(Deadline(end.at - kept))
            if self._model:
                self._model.confirm(self._kernels, end)
        except KeyboardInterrupt:
            self._run_finals(min(end.at, time.monotonic() + _SECONDS_AFTER_INTERRUPT))
            raise
        finally:
            self._save()
        failures = [kernel.failure for kernel in self._kernels if kernel.failure]
        if failures and not any(kernel.is_measured for kernel in self._kernels):
            raise TuningError(failures[0])
        for failure in failures:
            warnings.warn(failure, RuntimeWarning, stacklevel=3)
        return self._result()

    def _tuner_for(self, task: Task) -> KernelTuner:
        identity = task.key, records.cpu_name(task.cpu), self._threads
        return KernelTuner(
            task, self._threads, [r for r in self._earlier if (r.workload, r.cpu, r.threads) == identity]
        )

    def _prepare(self, model: Model, end: Deadline) -> None:
        """Settles the layers' implementations, if the budget allows a few builds, and finds the kernels."""
        recorded = records.latest_settings(self._earlier, model.request.cpu, self._threads)
        earlier = {key: knobs for key, knobs in recorded.items() if key.startswith(KEY_PREFIX) and knobs}
        tasks = model.tasks(earlier)
        if end.left > _SECONDS_PER_KERNEL_TO_BUILD * len(tasks) and (inputs := model.inputs()) is not None:
            self._model, pause = (
                ModelTuner(model, inputs, self._tuner_for),
                Deadline(time.monotonic() + _LAYERS_SHARE * end.left),
            )
            self._follow(self._model.tune_layers(pause))
            if (chosen := self._model.choose_layers(earlier, end)) != earlier:
                tasks = model.tasks(chosen)
        self._kernels = list(map(self._tuner_for, tasks))
        if self._model:
            self._model.weigh(self._kernels)

    def _follow(self, trials: Iterator[tuple[KernelTuner, records.Trial]]) -> None:
        next_save = Deadline(time.monotonic() + _SAVE_EVERY_SECONDS)
        for tuner, trial in trials:
            self._history.append(Moment(time.monotonic() - self._start, tuner.task.name, trial))
            self._show(self._result())
            if next_save.left < 0:
                self._save()
                next_save.at += _SAVE_EVERY_SECONDS

    def _tune_kernels_in(self, model: ModelTuner, end: Deadline) -> None:
        """Searches in runs of the whole program. A winner counts only once the worker has verified it."""

        def note(kernel: KernelTuner, _: Job, readings: Sequence[Reading], __: float) -> None:
            kernel.note_check(readings)

        try:
            self._follow(model.tune_kernels(self._kernels, end))
            ranked = sorted(self._kernels, key=lambda kernel: -kernel.expected_gain)
            self._run_jobs(((kernel, kernel.check()) for kernel in ranked if kernel.winner), note, Deadline(end.at))
        finally:
            for kernel in self._kernels:
                kernel.drop_unchecked()

    def _tune_kernels(self, end: Deadline) -> None:
        survey = Deadline(time.monotonic() + _SURVEY_SHARE * end.left)
        while end.left > _LEAST_USEFUL_SECONDS and any(k.is_open or k.final() for k in self._kernels):
            self._run_jobs(self._trials(survey, end, cutoff := Deadline(end.at)), self._note_trial, cutoff)
            self._run_finals(end.at)
            self._save()

    def _trials(self, survey: Deadline, end: Deadline, cutoff: Deadline) -> Iterator[Entry | None]:
        """Yields trials until it is time for the finals. None means to wait for those that are running."""
        pause, most_kept = Deadline(time.monotonic() + _SAVE_EVERY_SECONDS), end.left / 2
        while pause.left > 0:
            needed = sum(kernel.final_seconds() for kernel in self._kernels) / self._machines.slots
            kept = min(needed and needed + _RESTART_SECONDS, most_kept)
            if end.left < kept + _LEAST_USEFUL_SECONDS / 2:
                return
            cutoff.at = end.at - kept / 2  # a trial that hangs must leave some time for the finals
            if (kernel := self._neediest(is_surveying=survey.left > 0)) is None:
                yield None
            elif job := kernel.next_trial():
                yield kernel, job

    def _neediest(self, is_surveying: bool) -> KernelTuner | None:
        """The workload to try next. Each gets time in proportion to what it may gain."""
        waiting = [kernel for kernel in self._kernels if kernel.is_open]
        unknown = [kernel for kernel in waiting if is_surveying and not kernel.is_weighed]
        return max(unknown or waiting, key=lambda kernel: kernel.need(0.1), default=None)

    def _run_finals(self, end: float) -> None:
        kernels = sorted(self._kernels, key=lambda kernel: -kernel.expected_gain)
        self._run_jobs(((k, job) for k in kernels if (job := k.final())), self._note_final, Deadline(end))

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
                        kernel, job, start = running.pop(future)
                        if (readings := future.result()) is not None:
                            note(kernel, job, readings, time.monotonic() - start)
                    self._show(self._result())
            finally:
                deadline.at = 0  # or an error would have to wait for the jobs

    def _time_limit(self, kernel: KernelTuner, job: Job) -> float:
        if not kernel.is_measured:
            return max(_DEFAULT_TIMEOUT, self._timeout or 0)
        extra = self._timeout or 2 + 3 * kernel.job_seconds
        return (kernel.job_seconds + extra) * len(job.candidates) + kernel.final_seconds()

    def _note_trial(self, kernel: KernelTuner, job: Job, readings: Sequence[Reading], seconds: float) -> None:
        if trial := kernel.note_trial(job, readings, seconds):
            self._history.append(Moment(time.monotonic() - self._start, kernel.task.name, trial))

    def _note_final(self, kernel: KernelTuner, job: Job, readings: Sequence[Reading], _: float) -> None:
        kernel.note_final(job, readings)

    def _save(self) -> None:
        if self._path is not None:
            records.append(self._path, [record for k in (*self._layers, *self._kernels) if (record := k.take_record())])

    def _result(self) -> Tuning:
        measured = sorted((kernel for kernel in self._kernels if kernel.is_measured), key=lambda k: -k.cost)
        kernels = tuple([kernel.result() for kernel in measured])
        layers = tuple([layer.result() for layer in sorted(self._layers, key=lambda layer: -layer.cost)])
        elapsed = time.monotonic() - self._start
        return Tuning(kernels, len(self._kernels) - len(kernels), elapsed, tuple(self._history), layers)

    @property
    def _layers(self) -> Sequence[KernelTuner]:
        return self._model.layers if self._model else ()


def _records_in(path: records.Path | None) -> list[records.Record]:
    if path is None:
        return []
    records.append(path, [])  # a path that cannot be written must fail now, not after the search
    return records.read(path)
