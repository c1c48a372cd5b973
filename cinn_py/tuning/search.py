"""Proposes the candidates for one workload.

The options of a knob may depend on other knobs, so the space is learnt as candidates declare it.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from cinn_py.compiler.records import Label, Settings, Trial

_FIRST_TRIALS = 8
"""Optuna's model needs this many trials to learn from."""
_FAILED = 1e6
"""The ratio that Optuna is told for a candidate without one."""


class Search:
    """Takes turns between Optuna's TPE sampler and changing one knob of the best candidate so far.

    Built-in defaults are nearly right, so the few trials that a model's kernel gets are best spent near them.
    """

    def __init__(self, default: Settings, declared: Mapping[str, Sequence[Label]], earlier: Sequence[Trial]) -> None:
        self.trials = list(earlier)
        self._default = Trial(default, "timed", 1.0)
        self._space: dict[str, list[Label]] = {}
        self._seen = {self._identity(trial.knobs) for trial in earlier}
        self._built = [default]
        """The knobs that each candidate really read. Changing others would build the same code again."""
        self._study: optuna.Study | None = None
        self._random = random.Random(0)
        self._turns = itertools.count()
        self.widen(declared)

    def widen(self, declared: Mapping[str, Sequence[Label]]) -> None:
        for name, options in declared.items():
            known = self._space.setdefault(name, [])
            if new := [option for option in options if option not in known]:
                known += new
                if _are_sizes(known):
                    known.sort(key=lambda size: float(size or 0))
                self._study = None

    def add(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._seen.add(self._identity(trial.knobs))
        self._built += [trial.knobs] if trial.ratio else []
        if self._study is not None:
            self._study.add_trial(self._frozen(trial))

    def ranked(self) -> list[Trial]:
        """The trials and the default, fastest first. A candidate that has ever failed is left out."""
        failed = {self._identity(trial.knobs) for trial in self.trials if trial.ratio is None}
        latest = {self._identity(trial.knobs): trial for trial in (*self.trials, self._default)}
        trials = [trial for identity, trial in latest.items() if identity not in failed or trial is self._default]
        return sorted(trials, key=lambda trial: trial.ratio or _FAILED)

    def propose(self) -> Settings | None:
        """A candidate that has not been proposed before, if any is left."""
        sources = [self._neighbours(), self._sampled(), self._all()]
        if len(self.trials) >= _FIRST_TRIALS and next(self._turns) % 2:
            sources.insert(0, sources.pop(1))
        for settings in itertools.chain(*sources):
            identity = self._identity(settings)
            if identity not in self._seen and not any(knobs.items() <= identity for knobs in self._built):
                self._seen.add(identity)
                return settings
        return None

    def _neighbours(self) -> Iterator[Settings]:
        """The best candidate with one knob changed, the smallest changes first."""
        best = self.ranked()[0].knobs
        changes = [
            (abs(position - options.index(best[name])) if _are_sizes(options) else 1, name, option)
            for name, options in self._space.items()
            if name in best and best[name] in options
            for position, option in enumerate(options)
        ]
        for _, name, option in sorted(changes, key=lambda change: change[0] + 1.5 * self._random.random()):
            yield {**best, name: option}

    def _sampled(self) -> Iterator[Settings]:
        if self._study is None:
            self._study = _new_study(seed=len(self.trials))
            self._study.add_trials(map(self._frozen, (self._default, *self.trials)))
        for _ in range(3):
            asked = self._study.ask(self._distributions())
            self._study.tell(asked, state=optuna.trial.TrialState.FAIL)  # `add` tells what the strategy made of it
            yield {name: options[asked.params[name]] for name, options in self._space.items()}

    def _all(self) -> Iterator[Settings]:
        for _ in range(16):
            yield {name: self._random.choice(options) for name, options in self._space.items()}
        for options in itertools.product(*self._space.values()):
            yield dict(zip(self._space, options, strict=True))

    def _completed(self, knobs: Settings) -> dict[str, Label]:
        """Fills in `knobs`, so that every known knob has one of its known options."""
        merged = {**self._default.knobs, **knobs}
        return {
            name: merged[name] if name in merged and merged[name] in options else options[0]
            for name, options in self._space.items()
        }

    def _identity(self, knobs: Settings) -> frozenset[tuple[str, Label]]:
        return frozenset({**self._default.knobs, **knobs}.items())

    def _distributions(self) -> dict[str, BaseDistribution]:
        """Optuna's distribution over each knob's options. Sizes are ordered, as near ones are about as fast."""
        return {
            name: IntDistribution(0, len(options) - 1)
            if _are_sizes(options)
            else CategoricalDistribution(range(len(options)))
            for name, options in self._space.items()
        }

    def _frozen(self, trial: Trial) -> optuna.trial.FrozenTrial:
        positions = {name: self._space[name].index(option) for name, option in self._completed(trial.knobs).items()}
        value = math.log(trial.ratio or _FAILED)
        return optuna.trial.create_trial(params=positions, distributions=self._distributions(), value=value)


def _are_sizes(options: Sequence[Label]) -> bool:
    return all(type(option) in (int, float) for option in options)


def _new_study(seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every study
    try:
        return optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=_FIRST_TRIALS, seed=seed))
    finally:
        optuna.logging.set_verbosity(verbosity)
