"""`tune` from end to end, with real worker processes.

The spaces are small, so a search ends when it has tried everything, however slow the machine is.
"""

import json
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import cinn_py as cinn
from cinn_py import ir, ops
from cinn_py.cli import main
from cinn_py.compiler import records
from cinn_py.demo import MODEL_PATH
from cinn_py.ops.parameters import Floats
from tests.tuning.kernels import SIZE, treacherous, wasteful

pytestmark = pytest.mark.usefixtures("own_strategies")
AMPLE = {"budget": 600, "threads": 1, "progress": False}


def test_wrong_crashing_and_hanging_candidates_are_rejected_and_tuning_goes_on(tmp_path):
    path = tmp_path / "records.jsonl"
    tuning = cinn.tune(treacherous, records=path, timeout=4, **AMPLE)
    (kernel,) = tuning.kernels
    assert {trial.knobs["vice"]: trial.outcome for trial in kernel.trials} == {
        **{"wrong": "wrong", "short": "wrong", "crash": "crashed", "raise": "crashed", "hang": "hung"},
        **{"illegal": "refused", "overrun": "refused", "none": "timed"},
    }
    assert "Segmentation fault" in " ".join(kernel.rejections)
    assert kernel.knobs == {"vice": "none"}
    assert cinn.inspect(treacherous, records=path, threads=1).kernels[0].knobs == {"vice": "none"}
    x = np.arange(SIZE, dtype="float32")
    assert_allclose(cinn.build(treacherous, records=path)(x)[0], x + 1)
    tuning.plot(tmp_path / "history.png")
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")


def test_a_model_with_a_new_op_free_dimensions_and_a_concat_is_tuned_and_compiled(tmp_path, monkeypatch):
    monkeypatch.setitem(ops.OPS, "row_peak", None)  # so that it is removed afterwards

    @ops.op
    def row_peak(x: Floats) -> ir.Tensor:
        k = ir.reduce_axis(x.shape[1])
        peak = ir.compute(x.shape[:1], lambda i: ir.max(x[i, k], k), "peak")
        return ir.compute(x.shape, lambda i, j: x[i, j] - peak[i], "centred")

    @cinn.strategy(row_peak)
    def placed(s, call, knobs, cpu):
        rows, columns = s.loops(s.outputs[0])
        s.compute_at(call.reductions[0], columns if knobs.flag("for_each_element", True) else rows)

    b = cinn.NetBuilder()
    x = b.create_input("float32", [ir.Dim("rows", hint=3), 700], "x")
    b.concat([b.row_peak(x), b.row_peak(b.row_peak(x))], 1)
    program, path = b.build(), tmp_path / "records.jsonl"
    tuning = cinn.tune(program, records=path, **AMPLE)
    assert [kernel.knobs for kernel in tuning.kernels] == [{"for_each_element": False}] * 2
    assert [kernel.knobs for kernel in cinn.inspect(program, records=path).kernels] == [{"for_each_element": False}] * 2
    data = np.random.default_rng(0).normal(size=(5, 700)).astype("float32")
    expected = np.tile(data - data.max(axis=1, keepdims=True), 2)
    np.testing.assert_array_equal(cinn.compile(program, records=path)(data)[0], expected)


def test_one_op_runs_on_the_arrays_given_and_a_default_that_fails_is_an_error(tmp_path):
    table, path = np.ones((5, 4), "float32"), tmp_path / "records.jsonl"
    cinn.tune("take", table, np.array([4, 0]), 0, records=path, **AMPLE)
    (record,) = records.read(path)
    assert record.kernel == "take float32[2, 4]"
    with pytest.raises(cinn.TuningError, match="index 5 is out of range"):
        cinn.tune(ops.take, table, np.array([5, 0]), 0, **AMPLE)


def test_ctrl_c_saves_and_the_next_run_repeats_no_trial(tmp_path):
    (tmp_path / "script.py").write_text(
        textwrap.dedent("""
            import os, pathlib, sys, time
            import cinn_py as cinn
            from cinn_py import ir, schedules

            def kernel(knobs):
                factor = knobs.choose("factor", [1, 2, 3, 4, 5])
                with open("log", "a") as log:
                    print(factor, file=log)
                if len(set(pathlib.Path("log").read_text().split())) == 4 and not os.path.exists("waiting"):
                    pathlib.Path("waiting").touch()
                    time.sleep(3600)
                x = ir.placeholder([60])
                s = schedules.Schedule([y := ir.compute([60], lambda i: x[i] + 1)])
                s.split(*s.loops(y), factor)
                return s, [x]

            tuning = cinn.tune(kernel, budget=600, timeout=600, records="records.jsonl", threads=1)
            print(sorted(moment.trial.knobs["factor"] for moment in tuning.history))
        """)
    )
    command, pipes = [sys.executable, "script.py"], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  (a background job ignores it)
    with subprocess.Popen(command, cwd=tmp_path, text=True, preexec_fn=restore, **pipes) as first:
        while first.poll() is None and not (tmp_path / "waiting").exists():
            time.sleep(0.05)
        first.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in first.communicate(timeout=120)[1]
    saved = {trial.knobs["factor"] for record in records.read(tmp_path / "records.jsonl") for trial in record.trials}
    assert len(saved) == 2
    resumed = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert resumed == sorted({2, 3, 4, 5} - saved)


def test_the_command_writes_records_that_compile_uses(tmp_path, monkeypatch):
    def measure_each_default_only(self):
        return None

    monkeypatch.setattr("cinn_py.tuning.search.Search.propose", measure_each_default_only)
    path, shape = str(tmp_path / "records.jsonl"), ["--shape", "image=2,1,8,8"]
    result = CliRunner().invoke(main, ["tune", str(MODEL_PATH), *shape, "--budget", "600", "--records", path])
    assert result.exit_code == 0, result.output
    executable = cinn.compile(cinn.load_paddle_model(MODEL_PATH), shapes={"image": (2, 1, 8, 8)})
    names = {f"{step.kernel} {step.shape}" for step in executable.steps}
    assert {record.kernel for record in records.read(path) if not record.workload.startswith("layer")} == names
    assert all(name in result.stdout for name in names)
    with pytest.warns(cinn.RecordWarning, match="none of the records"):
        cinn.compile(cinn.load_paddle_model(MODEL_PATH), shapes={"image": (3, 1, 8, 8)}, records=path)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([wasteful], {"budget": 0}, "positive number of seconds"),
        ([wasteful], {"budget": float("nan")}, "positive number of seconds"),
        ([wasteful], {"timeout": "1"}, "positive number of seconds"),
        ([wasteful], {"records": Path(__file__, "records.jsonl")}, "cannot write records"),
        ([wasteful], {"shapes": {}}, "are for programs"),
        ([wasteful, np.ones(3, "float32")], {}, r"needs \[64\]"),
        (["no_such_op"], {}, "takes a program, an op"),
        ([lambda knobs: None], {}, "must return a Schedule"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(cinn.CinnError, match=message):
        cinn.tune(*arguments, **options)
