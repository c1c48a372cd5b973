"""Proposes the candidates for one workload, the likeliest first.

Which knobs exist, and their options, may depend on earlier knobs. So each candidate brings the knobs that it declared,
and a proposal names only those that differ from their defaults: the others follow the strategy's own choice.
"""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from cinn_py.compiler.records import Label, Settings, Trial

Declared: TypeAlias = Mapping[str, Sequence[Label]]
Identity: TypeAlias = frozenset[tuple[str, Label]]

# A step's cost is a guess at the logarithm of its time over the best time so far.
_COST_PER_RANK, _COST_PER_REPEAT, _COST_OF_RESET = 0.01, 0.04, 0.015
_COST_OF_FAILURE, _COST_OF_NO_CHANGE = 0.5, 0.1
_PARENT_WEIGHT = 0.5
"""Below 1, so that a slower candidate with knobs of its own gets the chance to catch up."""
_UNPROMISING = 0.08
_PARENTS = 12
_PATIENCE, _PROGRESS = 4, 0.98
"""The search ends after this many trials for each option of the best candidate bring no gain of this ratio."""


class _Step(NamedTuple):
    cost: float
    settings: Settings
    change: tuple[str, Label]
    parent_ratio: float


class Search:
    """A best-first search that changes one knob at a time, in the order in which the strategy ranks its options.

    What a change did to one candidate is expected of it for the next. When no change looks promising, Optuna's
    sampler gets every other turn, to jump further.
    """

    def __init__(self, default: Settings, declared: Declared, earlier: Sequence[Trial]) -> None:
        self.trials = list(earlier)
        self._default = Trial(default, "timed", 1.0)
        self._declared: dict[Identity, Declared] = {_identity(default): declared}
        self._space = dict(declared)
        """Each knob's options when it was first met, which stand in for a candidate from earlier tuning."""
        self._proposed: dict[Identity, _Step | None] = {}
        self._effects: dict[str, dict[Label, list[float]]] = defaultdict(dict)
        self._turns = itertools.count()
        self._best, self._fruitless = self.ranked()[0].ratio or 1, 0

    def add(self, proposal: Settings, trial: Trial, declared: Declared) -> None:
        self.trials.append(trial)
        self._declared[_identity(trial.knobs)] = declared or self._declared_by(trial)
        self._space = {**declared, **self._space}
        if step := self._proposed.get(_identity(proposal)):
            self._learn(proposal, math.log(trial.ratio / step.parent_ratio) if trial.ratio else _COST_OF_FAILURE)
        if trial.ratio and trial.ratio < _PROGRESS * self._best:
            self._best, self._fruitless = trial.ratio, 0

    def add_duplicate(self, proposal: Settings) -> None:
        """Notes that `proposal` gave the same code as an earlier candidate."""
        self._learn(proposal, _COST_OF_NO_CHANGE)

    def ranked(self) -> list[Trial]:
        """The trials and the default, fastest first. A candidate that has ever failed is left out."""
        failed = {self._completed(trial.knobs) for trial in self.trials if trial.ratio is None}
        latest = {self._completed(trial.knobs): trial for trial in (*self.trials, self._default)}
        trials = [trial for identity, trial in latest.items() if identity not in failed or trial is self._default]
        return sorted(trials, key=lambda trial: trial.ratio or math.inf)

    def propose(self) -> Settings | None:
        """A candidate that has not been proposed before, or None if the search is over."""
        ranked = self.ranked()
        if self._fruitless >= _PATIENCE * sum(map(len, self._declared_by(ranked[0]).values())):
            return None
        step = self._cheapest(ranked[:_PARENTS]) or self._cheapest([*ranked, *self.trials])
        if step is None:
            return None
        self._fruitless += 1
        if step.cost > _UNPROMISING and len(ranked) > _PARENTS and next(self._turns) % 2:
            from cinn_py.tuning.sampling import sampled  # Optuna is slow to import

            if self._is_new(jump := sampled(ranked, list(self._declared.values()), len(self._proposed))):
                self._proposed[_identity(jump)] = None
                return jump
        self._proposed[_identity(step.settings)] = step
        return step.settings

    def _cheapest(self, parents: Sequence[Trial]) -> _Step | None:
        steps = [step for parent in parents for step in self._steps_from(parent, parents[0].ratio or 1)]
        return next((step for step in sorted(steps, key=lambda step: step.cost) if self._is_new(step.settings)), None)

    def _steps_from(self, parent: Trial, best: float) -> Iterator[_Step]:
        """The parent with one knob changed. Its later knobs are either kept, or left to suit the change."""
        declared, ratio = self._declared_by(parent), parent.ratio or best * math.e
        kept = {name: x for name, x in parent.knobs.items() if name not in declared or x != declared[name][0]}
        earlier: dict[str, Label] = {}
        for name, current in parent.knobs.items():
            others = [option for option in declared.get(name, ()) if option != current]
            for rank, option in enumerate(others, start=1):
                cost = _PARENT_WEIGHT * math.log(ratio / best) + self._cost_of(name, current, option, rank)
                yield _Step(cost, {**kept, name: option}, (name, option), ratio)
                if kept.keys() - earlier.keys() - {name}:
                    yield _Step(cost + _COST_OF_RESET, {**earlier, name: option}, (name, option), ratio)
            earlier |= {name: current} if name in kept else {}

    def _cost_of(self, name: str, current: Label, option: Label, rank: int) -> float:
        seen = self._effects[name]
        if option in seen:
            return statistics.fmean(seen[option]) + _COST_PER_REPEAT * len(seen[option])
        if seen and all(_COST_OF_NO_CHANGE in effects for effects in seen.values()):
            return _COST_PER_RANK * rank + _COST_OF_NO_CHANGE / 2  # so far the knob has not changed the code
        # A size is no better than a slow one on the way to it.
        on_the_way = [min(effects) for other, effects in seen.items() if _lies_between(current, other, option)]
        return _COST_PER_RANK * rank + max([0, *on_the_way])

    def _learn(self, proposal: Settings, effect: float) -> None:
        if step := self._proposed.get(_identity(proposal)):
            name, option = step.change
            self._effects[name].setdefault(option, []).append(effect)
            self._proposed[_identity(proposal)] = None

    def _is_new(self, settings: Settings) -> bool:
        return _identity(settings) not in self._proposed and not any(
            self._leads_to(settings, trial) for trial in (self._default, *self.trials)
        )

    def _leads_to(self, settings: Settings, trial: Trial) -> bool:
        """Whether a strategy would take the same knobs with `settings` as it did in `trial`."""
        if trial.ratio is None:  # it may have failed before it came to some of its knobs
            return self._completed(settings) == self._completed(trial.knobs)
        if any(settings.get(name, option) != option for name, option in trial.knobs.items()):
            return False
        declared = self._declared_by(trial)
        return all(name in settings or (name in declared and declared[name][0] == x) for name, x in trial.knobs.items())

    def _declared_by(self, trial: Trial) -> Declared:
        return self._declared.get(_identity(trial.knobs), self._space)

    def _completed(self, knobs: Settings) -> Identity:
        return _identity({**self._default.knobs, **knobs})


def _identity(knobs: Settings) -> Identity:
    return frozenset(knobs.items())


def _lies_between(start: Label, middle: Label, end: Label) -> bool:
    return type(start) is int and type(middle) is int and type(end) is int and (start - middle) * (middle - end) > 0
