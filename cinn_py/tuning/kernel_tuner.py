"""The tuning of one workload: which job it needs next, and what the readings mean.

A trial only nominates a candidate. It wins by beating the default again, in a final of many interleaved rounds.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from cinn_py.compiler.records import Record, Settings, Trial, cpu_name
from cinn_py.tuning.jobs import Job, Reading, ratio_of
from cinn_py.tuning.results import TunedKernel
from cinn_py.tuning.search import Search
from cinn_py.tuning.tasks import Task

WORTHWHILE = 0.97
"""The ratio of times that a winner must reach. Smaller gains rarely survive the move into a model."""
_CONFIRMED = 0.99
_SURE_SHARE = 0.75
"""The share of a final's rounds that a winner must take."""
_FINALISTS = 3
_TRIAL_ROUNDS, _TRIAL_SECONDS = (3, 15), 0.2
_FINAL_ROUNDS, _FINAL_SECONDS = (9, 31), 0.3


class KernelTuner:
    def __init__(self, task: Task, threads: int, earlier: Sequence[Record]) -> None:
        self.task, self._threads, self._earlier = task, threads, earlier
        step = task.steps[0]
        self.default_seconds = step.flops / 50e9 + step.bytes / 10e9 + 1e-6
        """The time of the default: a guess, until it has been measured."""
        self.job_seconds = 0.0
        """The time that it took to build and measure the default."""
        self.spent = 0.0
        """The seconds spent on trials."""
        self.is_open = True
        """Whether it can propose a job now."""
        self.failure = ""
        self._search: Search | None = None
        self._winner = Trial({}, "timed", 1.0)
        self._judged: list[Settings] = []
        self._checked: Settings = {}
        self._saved: tuple[int, Trial] | None = None
        self._reasons: list[str] = []
        self._known_code: set[str] = set()
        self._in_model: tuple[float, float] | None = None

    @property
    def is_measured(self) -> bool:
        return self._search is not None

    @property
    def cost(self) -> float:
        """The seconds that this kernel takes in one run of the model."""
        return self._in_model[0] if self._in_model else self.default_seconds * len(self.task.steps)

    @property
    def is_weighed(self) -> bool:
        return self.is_measured or self._in_model is not None

    @property
    def winner(self) -> Settings:
        return self._winner.knobs

    def weigh(self, seconds: float, headroom: float) -> None:
        """Notes its seconds in a run of the model, and how many of them are beyond the roofline's."""
        self._in_model = seconds, headroom

    def need(self, next_trial: float) -> float:
        """The seconds that it may have left to gain, for each that its trials will have taken after the next."""
        headroom = self._in_model[1] if self._in_model else self.cost
        return (headroom + self.expected_gain) / (self.spent + next_trial)

    @property
    def expected_gain(self) -> float:
        """The seconds that the best trial would save in one run of the model."""
        return self.cost * (1 - self._best_ratio)

    @property
    def _best_ratio(self) -> float:
        return (self._search.ranked()[0].ratio or 1) if self._search else 1.0

    def next_trial(self) -> Job | None:
        """The next trial job, if any. The first measures the default alone, and finds out its knobs."""
        settings = self._search.propose() if self._search else None
        self.is_open = settings is not None
        if self._search and settings is None:
            return None
        job = self._job([] if settings is None else [settings], _TRIAL_ROUNDS, _TRIAL_SECONDS)
        return replace(job, best_ratio=self._best_ratio, known_code=frozenset(self._known_code))

    def note_trial(self, job: Job, readings: Sequence[Reading], seconds: float) -> Trial | None:
        default, *candidates = readings
        if self._search is None:
            self._begin(default, seconds)
            return None
        self.spent, self.is_open = self.spent + seconds, True
        (proposal,), (reading,) = job.candidates, candidates
        if reading.code in job.known_code:
            self._search.add_duplicate(proposal)
            return None
        self._known_code.update([reading.code] if reading.code else [])
        ratio = ratio_of(reading.seconds, default.seconds) if reading.outcome == "timed" else None
        return self._note(proposal, reading, ratio)

    def final(self, most: int = _FINALISTS) -> Job | None:
        """The job of a final, if a new candidate looks better than the winner, or the winner is from earlier tuning."""
        ranked = self._search.ranked()[:most] if self._search else []
        bar = min(WORTHWHILE, self._winner.ratio or 1) if self._winner.knobs in self._judged else WORTHWHILE
        finalists = [trial.knobs for trial in ranked if (trial.ratio or 1) < bar and trial.knobs != self._winner.knobs]
        finalists += [self._winner.knobs] if self._winner.knobs else []
        is_settled = all(knobs in self._judged for knobs in finalists)
        return None if is_settled else self._job(finalists, _FINAL_ROUNDS, _FINAL_SECONDS)

    def final_seconds(self) -> float:
        """About how long the final will take, if all its code has to be built again."""
        entrants = 1 + len(job.candidates) if (job := self.final()) else 0
        timing = entrants * _FINAL_ROUNDS[0] * self.default_seconds
        return entrants and max(timing, _FINAL_SECONDS) + entrants * self.job_seconds / 2

    def note_final(self, job: Job, readings: Sequence[Reading]) -> None:
        default, *finalists = readings
        self._judged += job.candidates
        if default.outcome != "timed":  # one of them failed this time, and nothing tells which
            return
        self.default_seconds = min(default.seconds)
        sure = [Trial({}, "timed", 1.0)]
        for knobs, reading in zip(job.candidates, finalists, strict=True):
            if not knobs.items() <= reading.knobs.items():
                self._note(knobs, Reading("refused", knobs, reason="the strategy has changed since it was tried"), None)
                continue
            ratios = [mine / theirs for mine, theirs in zip(reading.seconds, default.seconds, strict=False)]
            ratio = ratio_of(reading.seconds, default.seconds) if ratios else None
            trial = self._note(knobs, reading, ratio)
            if (ratio or 1) < WORTHWHILE and sum(each < 1 for each in ratios) >= _SURE_SHARE * len(ratios):
                sure.append(trial)
        self._winner = min(sure, key=lambda trial: trial.ratio or 1)
        self._judged.append(self._winner.knobs)

    def check(self) -> Job:
        """The job that verifies a winner from a whole program's runs, and compares its results with the default's."""
        return self._job([self.winner], (1, 1), 0)

    def note_check(self, readings: Sequence[Reading]) -> None:
        if readings[-1].outcome == "timed":
            self._checked = self.winner
        else:
            self._note(self.winner, replace(readings[-1], knobs=self.winner), None)

    def drop_unchecked(self) -> None:
        if self.winner != self._checked:
            self._winner = Trial({}, "timed", 1.0)

    def confirm(self, default: Iterable[float], winner: Iterable[float]) -> None:
        """Keeps the winner only if it is faster in these rounds, which were timed within the model."""
        ratio = ratio_of(list(winner), list(default))
        self._winner = replace(self._winner, ratio=ratio)
        if ratio > _CONFIRMED:
            self.drop_winner()

    def drop_winner(self) -> None:
        if self.winner:
            self._reasons.append(f"{dict(self.winner)} won its final, but gained nothing within the model")
            self._winner = Trial({}, "timed", 1.0)

    def take_record(self) -> Record | None:
        """What has been learnt since the last record, if anything."""
        if self._search is None or self._saved == (state := (len(self._search.trials), self._winner)):
            return None
        first = self._saved[0] if self._saved else sum(len(record.trials) for record in self._earlier)
        self._saved, result = state, self.result()
        identity = self.task.key, cpu_name(self.task.cpu), self._threads, self.task.name
        return Record(*identity, result.knobs, result.seconds, result.default_seconds, self._search.trials[first:])

    def result(self) -> TunedKernel:
        return TunedKernel(
            name=self.task.name,
            layers=tuple(dict.fromkeys(layer for step in self.task.steps for layer in step.layers)),
            calls=len(self.task.steps),
            default_seconds=self.default_seconds,
            seconds=self.default_seconds * (self._winner.ratio or 1),
            knobs=dict(self._winner.knobs),
            trials=tuple(self._search.trials if self._search else ()),
            rejections=tuple(self._reasons),
        )

    def _begin(self, default: Reading, seconds: float) -> None:
        if default.outcome != "timed":
            self.failure = f"the default of {self.task.name} failed: {default.reason}"
            return
        self.default_seconds, self.job_seconds = min(default.seconds), seconds
        self._known_code.update([default.code] if default.code else [])
        trials = [trial for record in self._earlier for trial in record.trials]
        self._search, self.is_open = Search(default.knobs, default.declared, trials), True
        for record in self._earlier[-1:]:
            self._winner = Trial(record.knobs, "timed", record.seconds / record.default_seconds)
            self._checked = record.knobs

    def _note(self, proposal: Settings, reading: Reading, ratio: float | None) -> Trial:
        assert self._search is not None
        self._search.add(proposal, trial := Trial(reading.knobs, reading.outcome, ratio), reading.declared)
        if reading.reason:
            self._reasons.append(f"{dict(trial.knobs)} {trial.outcome}: {reading.reason}")
        return trial

    def _job(self, candidates: Sequence[Settings], rounds: tuple[int, int], seconds: float) -> Job:
        return Job(self.task.problem, self._threads, candidates, rounds, seconds)
