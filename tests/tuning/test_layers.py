"""The knobs of layers, and what the tuner decides within runs of a whole program."""

import functools
import itertools
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cinn_py as cinn
from cinn_py.compiler import records
from cinn_py.compiler.choices import ChoiceLog
from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.request import request_for
from cinn_py.schedules import Knobs
from cinn_py.schedules.strategies.common import inline_all_but
from cinn_py.target import host
from cinn_py.tuning import model_tuner
from cinn_py.tuning.jobs import all_failed
from cinn_py.tuning.sandbox import Sandbox
from tests.graph.test_winograd import conv

rng = np.random.default_rng(0)
X = rng.normal(size=(1, 14, 13, 32)).astype("float32")
FILTERS, WEIGHTS = (rng.normal(size=shape).astype("float32") / 16 for shape in [(3, 3, 32, 40), (1, 1, 40, 56)])
EXPECTED = (conv(X, FILTERS, [(1, 1)] * 2) @ WEIGHTS[0, 0])[:, :, :12].reshape(1, 7, 2, 6, 2, 56).max((2, 4))


def network():
    b = cinn.Builder()
    y = b.conv(b.conv(b.input("x", X.shape, "float32"), FILTERS, 1, 1), WEIGHTS)
    return b.build([("y", b.max_pool(y, (2, 2), 2))])


@pytest.fixture(scope="module")
def keys():
    request = request_for(network(), None, None, 1, False, None)
    kernels_of(optimise(replace(request, choice_log=(log := ChoiceLog()))))
    return {choice.name: key for key, choice in log.made.items()}


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"conv": {"winograd": False, "width": 16}}, "packed_conv(x, constant float32[1, 3, 3, 3, 32, 16]"),
        ({"conv": {"winograd": True, "long_tiles": True, "tile": "(6, 4)", "block": 5}}, "(3, 3), (6, 4), 5)"),
        ({"matmul": {"width": 16}, "packed_matmul+max_pool": {"fuse": True}}, "kernel 2: packed_matmul_max_pool"),
    ],
    ids=["direct", "long tiles", "fused"],
)
@pytest.mark.filterwarnings("error::cinn_py.RecordWarning")
def test_a_record_chooses_the_implementation_of_a_layer(keys, settings, shown, tmp_path):
    path, cpu = tmp_path / "records.jsonl", records.cpu_name(host())
    records.append(path, [records.Record(keys[name], cpu, 1, name, knobs, 1, 2) for name, knobs in settings.items()])
    assert shown not in cinn.inspect(network()).graph
    executable = cinn.compile(network(), records=path, threads=1)
    assert shown in cinn.inspect(executable).graph
    assert_allclose(executable(X)[0], EXPECTED, atol=2e-4)
    for kernel in kernels_of(optimise(request_for(network(), None, None, 1, False, path)))[1]:
        schedule, inputs = kernel.schedule(Knobs(), host())
        schedule.verify(inputs)


def test_the_tuner_keeps_the_choices_that_are_faster_within_the_program(monkeypatch, tmp_path):
    def race(builds, *_):
        """Each kernel takes the same time, so fusion saves one. Nothing else helps."""
        return [np.full((9, len(build.executable.steps)), 1e-3) for build in builds]

    proposals = defaultdict(lambda: iter([{"fuse": True, "width": 16, "winograd": False}]))

    monkeypatch.setattr(model_tuner, "race", race)
    monkeypatch.setattr("cinn_py.tuning.search.Search.propose", lambda search: next(proposals[search], None))
    path = tmp_path / "records.jsonl"
    tuning = cinn.tune(network(), X, budget=600, records=path, threads=1, progress=False)
    assert len(tuning.layers) == 3 and all(layer.trials for layer in tuning.layers)
    assert [layer.knobs for layer in tuning.layers if layer.knobs] == [{"fuse": True}]
    assert "packed_matmul+max_pool" in str(tuning)
    executable = cinn.compile(network(), records=path, threads=1)
    assert {kernel.name for kernel in tuning.kernels} == {f"{x.kernel} {x.shape}" for x in executable.steps}
    assert len(executable.steps) == 2
    assert_allclose(executable(X)[0], EXPECTED, atol=2e-4)


def test_a_winner_that_gains_nothing_within_the_program_is_dropped(monkeypatch, own_strategies):
    @cinn.strategy("softmax")
    def recomputing(s, call, knobs, cpu):
        if knobs.flag("for_each_element", True):
            inline_all_but(s, call.reductions)
            for stage in reversed(call.reductions):
                s.compute_at(stage, s.loops(s.outputs[0])[-1])

    monkeypatch.setattr(model_tuner, "race", lambda builds, *_: [np.full((9, 1), 1e-3)] * len(builds))
    tuning = cinn.tune("softmax", np.ones((2, 300), "float32"), 1, budget=600, threads=1, progress=False)
    (kernel,) = tuning.kernels
    assert min(trial.ratio for trial in kernel.trials) < 0.5
    assert kernel.knobs == {} and "gained nothing within the model" in kernel.rejections[-1]


@pytest.mark.parametrize("passes_check", [True, False])
def test_kernels_are_tried_together_and_their_winners_checked_alone(monkeypatch, tmp_path, passes_check):
    widths = range(16, 16 * 10, 16)
    weights = [rng.normal(size=shape).astype("float32") / 8 for shape in itertools.pairwise(widths)]
    b, x = cinn.Builder(), rng.normal(size=(12, 16)).astype("float32")
    program = b.build([("y", functools.reduce(lambda y, w: b.relu(y @ w), weights, b.input("x", x.shape, "float32")))])
    built, build = {}, model_tuner.build

    def noting_build(request, recorded, deadline):
        built[made := build(request, recorded, deadline)] = [knobs.get("rows") for knobs in recorded.values()]
        return made

    def race(builds, *_):
        """Only tiles of three rows are faster."""
        return [np.full((9, len(weights)), 5e-4 if 3 in built[each] else 1e-3) for each in builds]

    proposals = defaultdict(lambda: iter([{"rows": 2}, {"rows": 2, "unknown": 1}, {"rows": 3}]))
    monkeypatch.setattr(model_tuner, "build", noting_build)
    monkeypatch.setattr(model_tuner, "race", race)
    monkeypatch.setattr(model_tuner.ModelTuner, "_add_layers", lambda *_: None)
    monkeypatch.setattr("cinn_py.tuning.search.Search.propose", lambda search: next(proposals[search], None))
    if not passes_check:
        monkeypatch.setattr(Sandbox, "run", lambda _, job, *__: all_failed(job, "wrong", "it differs"))
    tuning = cinn.tune(program, x, budget=600, records=(path := tmp_path / "r.jsonl"), threads=1, progress=False)
    assert [kernel.knobs.get("rows") for kernel in tuning.kernels] == [3 if passes_check else None] * len(weights)
    assert len(built) == (5 if passes_check else 4)  # the default, two trials, the final and the confirmation
    expected = functools.reduce(lambda y, w: np.maximum(y @ w, 0), weights, x)
    assert_allclose(cinn.compile(program, records=path, threads=1)(x)[0], expected, atol=1e-4)
