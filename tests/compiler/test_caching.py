"""What makes `compile` use, or pass over, the disk cache."""

import gc
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import demo, ir
from tests.graph.running import compiled, program_of, random

START = """
import os, sys, numpy as np, cinn_py as cinn
images = np.linspace(0, 1, 128, dtype="float32").reshape(2, 1, 8, 8)
def loaded(): return cinn.load_paddle_model(sys.argv[1])
def compiled(program, batch=2): return cinn.compile(program, shapes={program.inputs[0].name: (batch, 1, 8, 8)})
def imported(*names): return [name for name in names if f"cinn_py.{name}" in sys.modules or name in sys.modules]
"""


def in_new_process(model, script):
    done = subprocess.run(
        [sys.executable, "-c", START + textwrap.dedent(script), model], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def first_result():
    """That of a process which leaves the demo's model in the cache."""
    return in_new_process(demo.MODEL_PATH, "print(compiled(loaded())(images)); assert not imported('islpy')")


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(Path(demo.__file__).parent, tmp_path / "model")


def test_a_second_process_builds_no_graph_until_it_needs_one(first_result, model):
    script = """
        import pickle
        program = loaded()
        executable = compiled(program)
        assert not imported("ir", "ops", "codegen", "schedules", "islpy")
        try:
            compiled(program, batch=-1)
        except cinn.ShapeError:
            print(pickle.loads(pickle.dumps(executable))(images))
        assert (program.inputs, program.outputs) == (loaded().inputs, loaded().outputs)
        compiled(loaded())
        assert not imported("codegen", "schedules", "islpy")
    """
    assert in_new_process(model, script) == first_result


def test_the_warm_start_depends_on_what_is_registered_and_not_on_imports(first_result, model):
    script = """
        from cinn_py import ir
        from cinn_py.frontend.paddle import converter
        from cinn_py.ops import op
        @op
        def relu(x: ir.Tensor) -> ir.Tensor: raise AssertionError("models use the built-in op")
        def warm():
            executable = compiled(program := loaded())
            assert "_loaded" not in vars(program), "the graph was built"
            return executable
        warm()
        calls = []
        cinn.strategy("softmax")(lambda *args: calls.append(cinn.built_in_strategy(*args)))
        compiled(loaded())
        assert calls
        cinn.clear_strategies()
        print(warm()(images))
    """
    assert in_new_process(model, script) == first_result


def test_a_second_process_notices_other_weights(first_result, model):
    weights = bytearray((model / "model.pdiparams").read_bytes())
    weights[-1] ^= 0x80
    (model / "model.pdiparams").write_bytes(weights)
    in_new_process(model, "loaded(); assert imported('ops')")


def test_a_second_process_runs_the_weights_that_it_loaded(first_result, model):
    script = """
        from cinn_py.support import snapshots
        snapshots._SMALLEST_LEFT_ON_DISK = 1
        program = loaded()
        open(sys.argv[1] + "/model.pdiparams", "w").close()
        print(compiled(program)(images))
        os.environ["CINN_PY_CACHE"] = sys.argv[1] + "/empty"  # so that it must read the weights
        try:
            compiled(program, batch=3)
        except cinn.ModelFormatError as error:
            assert "written over" in str(error)
            print("refused")
    """
    assert in_new_process(model, script) == f"{first_result}refused\n"


def test_a_second_process_uses_the_converters_that_it_had_on_loading(first_result, model):
    script = """
        program = loaded()
        cinn.frontend.paddle.converter("relu")(lambda b, op: b.frobnicate(op.x))
        print(compiled(program)(images))
        try:
            loaded()
        except cinn.CinnError:
            print("refused")
    """
    assert in_new_process(model, script) == f"{first_result}refused\n"


def test_compiling_leaves_the_cycle_collector_as_it_was():
    with pytest.raises(cinn.ArgumentError):
        cinn.compile(None)
    assert gc.isenabled()
    gc.disable()
    try:
        compiled(lambda b, x: x + 1, (3,))
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_a_change_of_one_weight_or_number_is_noticed():
    x, w = random(4, 8), random(8)
    changed = np.where(np.arange(8) == 5, np.float32(2), w)
    for weights, number in [(w, 0.0), (changed, 0.0), (changed, -0.0), (changed, 1.0)]:
        (got,) = compiled(lambda b, x: (x + weights) * number, x.shape)(x)  # noqa: B023
        assert got.tobytes() == ((x + weights) * np.float32(number)).tobytes()


def test_shapes_fix_free_dimensions():
    program = program_of(lambda b, x, y: b.concat([x, y]), (ir.Dim("m"), 3), (ir.Dim("n"), 3))
    assert cinn.compile(program, shapes={"x0": (2, 3)}).outputs[0].shape == ("n + 2", 3)
    assert cinn.compile(program, shapes={"x0": (2, 3), "x1": (5, 3)}).outputs[0].shape == (7, 3)
    with pytest.raises(cinn.ShapeError, match=r"\[2, 4\] does not fit the input x0"):
        cinn.compile(program, shapes={"x0": (2, 4)})
    with pytest.raises(cinn.ArgumentError, match="the inputs are x0, x1"):
        cinn.compile(program, shapes={"z": (2, 3)})
