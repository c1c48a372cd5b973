"""The tuner's decisions, on a simulated machine with a clock of its own."""

import itertools
import random
import types
from collections import Counter

import pytest

from cinn_py.compiler import records
from cinn_py.runtime.image import Step
from cinn_py.schedules import Knobs
from cinn_py.tuning import jobs, tuner
from cinn_py.tuning.tasks import Task


class Simulation:
    """Each kernel is a function from knobs to seconds. A job takes half a second."""

    slots = 1

    def __init__(self, kernels):
        self.kernels, self.now, self.jobs = kernels, 0.0, Counter()

    def run(self, job, timeout, deadline):
        if deadline.left < 0.5:
            self.now = max(self.now, deadline.at)
            return None
        self.now += 0.5
        self.jobs[name := job.problem.decode()] += 1
        entrants = [Knobs(settings) for settings in ({}, *job.candidates)]
        times = [[self.kernels[name](knobs) for _ in range(job.rounds[1])] for knobs in entrants]
        return [jobs.Reading("timed", k.chosen, k.declared, each) for k, each in zip(entrants, times, strict=True)]


@pytest.fixture
def tune(monkeypatch, tmp_path):
    def run(budget, **kernels):
        machine = Simulation(kernels)
        for module in tuner, jobs:
            monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: machine.now))
        tasks = [Task(name, [Step(name, (), (), "", 1000, 1000)], name.encode()) for name in kernels]
        tuning = tuner.Tuner(tasks, machine, tmp_path / "records.jsonl", 1, None, 0.0).run(budget, lambda _: None)
        return tuning, machine, records.read(tmp_path / "records.jsonl")

    return run


def bowl(knobs):
    """Four thousand candidates, of which the best is far from the default."""
    a, b, c = (knobs.choose(name, range(16)) for name in "abc")
    return 1e-4 * (1 + ((a - 11) ** 2 + (b - 5) ** 2 + (c - 13) ** 2) / 50)


def test_it_climbs_from_poor_defaults_within_its_budget(tune):
    tuning, machine, saved = tune(60, bowl=bowl)
    assert 50 < machine.now <= 60
    assert tuning.kernels[0].seconds < 1e-4 / 0.9
    assert len(saved) > 1, "a long search saves on the way"
    assert saved[-1].knobs == tuning.kernels[0].knobs


def test_the_time_goes_to_the_kernels_that_cost_the_most_and_each_gets_a_record(tune):
    _, machine, saved = tune(25, cheap=lambda knobs: bowl(knobs) / 10, costly=bowl, fixed=lambda knobs: 1e-3)
    assert machine.jobs["costly"] > 4 * machine.jobs["cheap"] > 4
    assert machine.jobs["fixed"] == 1
    assert {record.workload for record in saved} == {"cheap", "costly", "fixed"}


def test_noise_does_not_choose(tune):
    noise = random.Random(0)

    def flat(knobs):
        knobs.choose("useless", range(40))
        return 1e-3 * noise.uniform(1, 1.6)

    tuning, _, saved = tune(25, flat=flat)
    assert min(moment.trial.ratio for moment in tuning.history) < 0.9, "some trials were lucky"
    assert saved[-1].knobs == {}


def test_knobs_that_only_some_candidates_have_are_searched_too(tune):
    def nested(knobs):
        return 1e-3 if knobs.flag("plain", True) else 1e-3 * abs(knobs.choose("size", range(6)) - 4) + 5e-4

    tuning, _, _ = tune(25, nested=nested)
    assert tuning.kernels[0].knobs == {"plain": False, "size": 4}
    assert not any(moment.trial.knobs["plain"] for moment in tuning.history), "a size changes nothing there"


def test_a_winner_is_kept_on_resuming_and_dropped_once_its_strategy_changes(tune):
    def kernel(*options):
        return lambda knobs: 1e-3 / knobs.choose("size", options)

    tune(25, k=kernel(1, 2, 8))
    tuning, _, saved = tune(25, k=kernel(1, 2, 8))
    assert not tuning.history and saved[-1].knobs == {"size": 8}
    assert tune(25, k=kernel(1, 2, 4))[2][-1].knobs == {"size": 4}


def test_ctrl_c_still_confirms_the_best_so_far(tune, tmp_path):
    calls = itertools.count()

    def interrupted(knobs):
        if next(calls) == 100:
            raise KeyboardInterrupt
        return bowl(knobs)

    with pytest.raises(KeyboardInterrupt):
        tune(25, k=interrupted)
    (record,) = records.read(tmp_path / "records.jsonl")
    assert record.knobs and record.seconds < record.default_seconds
