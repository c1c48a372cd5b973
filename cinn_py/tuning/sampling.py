"""Asks Optuna's TPE sampler for a candidate that combines the options of the faster ones."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from cinn_py.compiler.records import Label, Settings, Trial

_MOST_TRIALS = 48
"""The sampler learns from an even selection of this many, to keep a proposal far quicker than a trial."""


def sampled(ranked: Sequence[Trial], declared: Sequence[Mapping[str, Sequence[Label]]], seed: int) -> Settings:
    """A candidate for the timed trials `ranked`, fastest first, among all the options that any has `declared`."""
    space: dict[str, list[Label]] = {}
    for name, options in (pair for knobs in declared for pair in knobs.items()):
        space[name] = list(dict.fromkeys([*space.get(name, ()), *options]))
    distributions: dict[str, BaseDistribution] = {}
    for name, options in space.items():
        if is_size := all(type(option) in (int, float) for option in options):  # near sizes are about as fast
            options.sort(key=lambda size: float(size or 0))
        positions = range(len(options))
        distributions[name] = IntDistribution(0, positions[-1]) if is_size else CategoricalDistribution(positions)
    study = _new_study(seed)
    for trial in ranked[:: math.ceil(len(ranked) / _MOST_TRIALS)]:
        taken = {name: space[name].index(x) for name, x in trial.knobs.items() if x in space.get(name, ())}
        own = {name: distributions[name] for name in taken}
        study.add_trial(optuna.trial.create_trial(params=taken, distributions=own, value=trial.ratio))
    return {name: space[name][position] for name, position in study.ask(distributions).params.items()}


def _new_study(seed: int) -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # it announces every study
    try:
        return optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=0, seed=seed))
    finally:
        optuna.logging.set_verbosity(verbosity)
