"""What is decided in runs of the whole program: where the time goes, and the knobs of its layers and kernels.

An implementation changes what fuses and how many weights pass through the caches, and so the time of its neighbours.
A kernel can be timed alone, but one build of the program tries a candidate for each of them, where it will run.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from cinn_py.compiler.choices import Choice
from cinn_py.compiler.records import Settings, Trial
from cinn_py.compiler.samples import Array
from cinn_py.compiler.user_strategies import plain_name
from cinn_py.errors import CinnError
from cinn_py.insight.roofline import limits
from cinn_py.runtime.image import Step
from cinn_py.schedules.strategy import Knobs
from cinn_py.tuning.builds import Build, agree, build, fused_with, most_turns, race
from cinn_py.tuning.jobs import Deadline, Job, Reading, all_failed
from cinn_py.tuning.kernel_tuner import KernelTuner
from cinn_py.tuning.tasks import Model, Task

_TRIAL_ROUNDS, _TRIAL_SECONDS = (3, 7), 0.6
_FINAL_ROUNDS, _FINAL_SECONDS = (5, 15), 2.0
_LEAST_HEADROOM = 0.1
"""The share of its time that even a kernel at the roofline is taken to have left to gain."""
_LEAST_SHARE = 0.003
"""A layer that takes less of a run is not worth a trial."""
_BATCH_RANGE, _KERNEL_BATCH_RANGE = 3, 16
"""One build tries a candidate for each layer, or kernel, that is within this factor of the neediest."""
_FEWEST_KERNELS_TOGETHER, _KERNEL_FINALISTS = 8, 2
_SECONDS_PER_PROOF = 0.3

Entries = Mapping[KernelTuner, Job]
DraftedEntries = Mapping[KernelTuner, tuple[Job, Sequence[Reading]]]
"""Each kernel's job, and an untimed reading for each candidate."""


class ModelTuner:
    def __init__(self, model: Model, inputs: Sequence[Array], tuner_for: Callable[[Task], KernelTuner]) -> None:
        self._model, self._inputs, self._tuner_for = model, inputs, tuner_for
        self.layers: list[KernelTuner] = []
        self._build_seconds = self._round_seconds = 0.0
        self._base: Build | None = None
        """The build with the layers' settings, and with every kernel at its default."""
        self._settings: Mapping[str, Settings] = {}

    @property
    def seconds_to_confirm(self) -> float:
        timing = max(
            _FINAL_ROUNDS[0] * self._round_seconds, min(_FINAL_SECONDS, most_turns(_FINAL_ROUNDS) * self._round_seconds)
        )
        return 1.3 * self._build_seconds + timing + self._round_seconds

    def tune_layers(self, deadline: Deadline) -> Iterator[tuple[KernelTuner, Trial]]:
        """Searches the layers' knobs, many layers in each build, and yields each trial."""
        with contextlib.suppress(TimeoutError):
            if not self._rebuild({}, deadline):
                return
            assert self._base is not None
            self._add_layers(self._base)
            while deadline.left > 1.5 * self.seconds_to_confirm + self._build_seconds and (jobs := self._next_trials()):
                readings = self._readings(jobs, deadline, is_final=False)
                for layer, job in jobs.items():
                    if trial := layer.note_trial(job, readings[layer], 1.0):
                        yield layer, trial

    def choose_layers(self, earlier: Mapping[str, Settings], deadline: Deadline) -> Mapping[str, Settings]:
        """Holds the layers' finals, and gives the settings that `compile` will find in the records."""
        with contextlib.suppress(TimeoutError):
            finals = {layer: job for layer in self.layers if (job := layer.final(most=1))}
            jobs = {layer: replace(job, candidates=job.candidates[:1]) for layer, job in finals.items()}
            if jobs and self._base is not None:
                readings = self._readings(jobs, deadline, is_final=True)
                for layer, job in jobs.items():
                    layer.note_final(job, readings[layer])
        chosen = {**earlier, **{layer.task.key: layer.winner for layer in self.layers}}
        settings = {key: knobs for key, knobs in chosen.items() if knobs}
        if settings != self._settings and self._base is not None:
            self._base = None
            with contextlib.suppress(TimeoutError):
                self._rebuild(settings, deadline)
        return settings

    def weigh(self, kernels: Sequence[KernelTuner]) -> None:
        """Tells each kernel its time in a run, and how far that is from the roofline."""
        if self._base is not None and len(kernels) > 1:
            seconds, headroom = self._profile(self._base)
            for kernel in kernels:
                positions = list(kernel.task.positions)
                kernel.weigh(seconds[positions].sum(), headroom[positions].sum())

    def can_tune(self, kernels: Sequence[KernelTuner]) -> bool:
        """Whether `tune_kernels` is safe, and quicker than trying the kernels one by one."""
        is_built_in = all(kernel.task.built_in for kernel in kernels)
        return self._base is not None and is_built_in and len(kernels) >= _FEWEST_KERNELS_TOGETHER

    def tune_kernels(self, kernels: Sequence[KernelTuner], deadline: Deadline) -> Iterator[tuple[KernelTuner, Trial]]:
        """Searches the kernels' knobs, many kernels in each build, and yields each trial."""
        total = sum(kernel.cost for kernel in kernels)
        kernels = [kernel for kernel in kernels if kernel.cost > _LEAST_SHARE * total]
        for kernel in kernels:
            if job := kernel.next_trial():
                default = replace(_drafted(kernel, {}), seconds=[kernel.cost / len(kernel.task.positions)])
                kernel.note_trial(job, [default], 1.0)
        with contextlib.suppress(TimeoutError):
            while deadline.left > self._seconds_to_finish(kernels) and (jobs := _next_kernel_trials(kernels)):
                readings = self._kernel_readings(jobs, deadline, _TRIAL_ROUNDS, _TRIAL_SECONDS)
                for kernel, (job, _) in jobs.items():
                    if trial := kernel.note_trial(job, readings[kernel], 1.0):
                        yield kernel, trial
            if finals := {kernel: job for kernel in kernels if (job := kernel.final(_KERNEL_FINALISTS))}:
                jobs = {x: (job, [_drafted(x, knobs) for knobs in job.candidates]) for x, job in finals.items()}
                readings = self._kernel_readings(jobs, deadline, _FINAL_ROUNDS, _KERNEL_FINALISTS * _FINAL_SECONDS)
                for kernel, job in finals.items():
                    kernel.note_final(job, readings[kernel])

    def _seconds_to_finish(self, kernels: Sequence[KernelTuner]) -> float:
        """Enough for one more build, the finals, and the proofs of their winners."""
        proofs = _SECONDS_PER_PROOF * sum(kernel.final(1) is not None for kernel in kernels)
        return self._build_seconds + _KERNEL_FINALISTS * self.seconds_to_confirm + proofs

    def _kernel_readings(
        self, jobs: DraftedEntries, deadline: Deadline, rounds: tuple[int, int], seconds: float
    ) -> dict[KernelTuner, list[Reading]]:
        """The first build has each kernel's first candidate, the second its second, and so on."""
        assert self._base is not None
        builds = [self._base]
        for rank in range(max(len(drafts) for _, drafts in jobs.values())):
            tried = {x.task.key: drafts[rank].knobs for x, (_, drafts) in jobs.items() if rank < len(drafts)}
            builds.append(self._build({**self._settings, **tried}, deadline))
        times = race(builds, self._inputs, rounds, seconds)
        return {
            kernel: [
                replace(draft, seconds=its[:, list(kernel.task.positions)].mean(axis=1).tolist())
                if draft.outcome == "timed"
                else draft
                for draft, its in zip([Reading("timed", {}), *drafts], times, strict=False)
            ]
            for kernel, (_, drafts) in jobs.items()
        }

    def confirm(self, kernels: Sequence[KernelTuner], deadline: Deadline) -> None:
        """Times the kernels' winners within the program, where each must win again, and all of them together."""
        winners = [kernel for kernel in kernels if kernel.winner]
        if self._base is None or not winners:
            return
        with contextlib.suppress(TimeoutError):
            tuned = self._build({**self._settings, **{x.task.key: x.winner for x in winners}}, deadline)
            before, after = race([self._base, tuned], self._inputs, _FINAL_ROUNDS, _FINAL_SECONDS)
            for kernel in winners:
                positions = list(kernel.task.positions)
                kernel.confirm(before[:, positions].sum(axis=1), after[:, positions].sum(axis=1))
            # A winner may slow the next kernel, by leaving its results in another cache.
            dropped = [position for kernel in winners if not kernel.winner for position in kernel.task.positions]
            if np.delete(after.min(axis=0) - before.min(axis=0), dropped).sum() > 0:
                for kernel in winners:
                    kernel.drop_winner()

    def _rebuild(self, settings: Mapping[str, Settings], deadline: Deadline) -> bool:
        """Makes a new base, unless the program fails on these inputs. Its kernels then show which of them does."""
        try:
            base, start = self._build(settings, deadline), time.monotonic()
            race([base], self._inputs, (1, 1), 0)
        except CinnError:
            return False
        self._base, self._settings, self._round_seconds = base, settings, 2 * (time.monotonic() - start)
        return True

    def _build(self, settings: Mapping[str, Settings], deadline: Deadline) -> Build:
        start = time.monotonic()
        made = build(self._model.request, settings, deadline)
        self._build_seconds = time.monotonic() - start
        return made

    def _profile(self, base: Build) -> tuple[Array, Array]:
        """The seconds of each step, and how many of them it might save."""
        seconds = race([base], self._inputs, (1, _TRIAL_ROUNDS[1]), _TRIAL_SECONDS)[0].min(axis=0)
        if len(seconds) == 1:
            return seconds, seconds
        machine = limits(self._model.request.threads)
        least = [max(x.flops / machine.flops, x.bytes / machine.bandwidth(x.bytes)) for x in base.executable.steps]
        return seconds, np.maximum(seconds - least, _LEAST_HEADROOM * seconds)

    def _add_layers(self, base: Build) -> None:
        choices = {key: x for key, x in base.choices.items() if any(len(y) > 1 for y in x.knobs.declared.values())}
        if not choices:
            return
        seconds, headroom = self._profile(base)
        for key, choice in choices.items():
            positions = base.steps_of(choice.layers)
            if (total := seconds[positions].sum()) > _LEAST_SHARE * seconds.sum():
                step = Step(choice.name, (), tuple(sorted(map(plain_name, choice.layers))), choice.shape, 0, 0)
                self.layers.append(layer := self._tuner_for(Task(key, [step], b"", self._model.request.cpu)))
                layer.weigh(total, headroom[positions].sum())
                if job := layer.next_trial():
                    layer.note_trial(job, [_reading(choice, [total])], 0.0)

    def _next_trials(self) -> Entries:
        """The neediest layers' candidates. Two that share a kernel would spoil each other's timing, so one waits."""
        assert self._base is not None
        jobs: dict[KernelTuner, Job] = {}
        taken: set[str] = set()
        for layer in sorted((x for x in self.layers if x.is_open), key=lambda x: -x.need(1.0)):
            if jobs and layer.need(1.0) * _BATCH_RANGE < next(iter(jobs)).need(1.0):
                break
            own = fused_with(self._base.choices[layer.task.key].layers, [self._base])
            if own.isdisjoint(taken) and (job := layer.next_trial()):
                jobs[layer], taken = job, taken | own
        return jobs

    def _readings(self, jobs: Entries, deadline: Deadline, is_final: bool) -> dict[KernelTuner, list[Reading]]:
        assert self._base is not None
        try:
            candidate = self._build({layer.task.key: job.candidates[0] for layer, job in jobs.items()}, deadline)
        except CinnError as error:  # as when a user's strategy cannot schedule one of the kernels
            return {layer: all_failed(job, "refused", str(error)) for layer, job in jobs.items()}
        builds, readings = [self._base, candidate], {}
        rounds, seconds = (_FINAL_ROUNDS, _FINAL_SECONDS) if is_final else (_TRIAL_ROUNDS, _TRIAL_SECONDS)
        times = race(builds, self._inputs, rounds, seconds)
        is_wrong = is_final and not agree(self._base, candidate, self._inputs)
        for layer, job in jobs.items():
            layers = fused_with(self._base.choices[layer.task.key].layers, builds)
            before, after = (its[:, x.steps_of(layers)].sum(axis=1) for x, its in zip(builds, times, strict=True))
            readings[layer] = [_reading(self._base.choices[layer.task.key], before)]
            if (choice := candidate.choices.get(layer.task.key)) is None:
                reading = Reading("refused", job.candidates[0], reason="another layer's choice has removed it")
            elif is_wrong:
                reading = Reading(
                    "wrong", choice.knobs.chosen, reason="the program's outputs differ from the default's"
                )
            else:
                reading = _reading(choice, after)
            readings[layer].append(reading)
        return readings


def _next_kernel_trials(kernels: Sequence[KernelTuner]) -> DraftedEntries:
    """The neediest kernels' candidates. One that is refused, or changes no step of the schedule, needs no build."""
    jobs: dict[KernelTuner, tuple[Job, Sequence[Reading]]] = {}
    for kernel in sorted((x for x in kernels if x.is_open), key=lambda x: -x.need(1.0)):
        if jobs and kernel.need(1.0) * _KERNEL_BATCH_RANGE < next(iter(jobs)).need(1.0):
            break
        while kernel not in jobs and (job := kernel.next_trial()):
            draft = _drafted(kernel, job.candidates[0])
            if draft.outcome == "timed" and draft.code not in job.known_code:
                jobs[kernel] = job, [draft]
            else:
                kernel.note_trial(job, [draft, draft], 0.0)
    return jobs


def _drafted(kernel: KernelTuner, settings: Settings) -> Reading:
    """What the strategy makes of `settings`, with the schedule standing for the code."""
    assert kernel.task.built_in is not None
    knobs = Knobs(settings)
    try:
        schedule, _ = kernel.task.built_in.schedule(knobs, kernel.task.cpu)
    except CinnError as error:
        return Reading("refused", settings, knobs.declared, reason=str(error))
    return Reading("timed", knobs.chosen, knobs.declared, code=str(schedule))


def _reading(choice: Choice, seconds: Sequence[float] | Array) -> Reading:
    return Reading("timed", choice.knobs.chosen, choice.knobs.declared, list(map(float, seconds)))
