"""Strategies that users register, inside whole models."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cinn_py as cinn
from cinn_py import ir, ops
from cinn_py.demo import MODEL_PATH, load_samples
from cinn_py.ops.parameters import Floats
from cinn_py.schedules import Knobs

pytestmark = pytest.mark.usefixtures("own_strategies")
rng = np.random.default_rng(0)
X, W = rng.normal(size=(13, 20)).astype("float32"), rng.normal(size=(20, 19)).astype("float32")


def dense(rows=13):
    b = cinn.NetBuilder()
    b.exp(b.relu(b.matmul(b.tanh(b.create_input("float32", [rows, 20], "x")), W)))
    return b.build()


def check_dense(executable):
    assert_allclose(executable(X)[0], np.exp(np.maximum(np.tanh(X) @ W, 0)), rtol=1e-5)


def tiled(s, call, knobs, cpu):
    *_, columns = s.loops(s.outputs[0])
    tile, lane = s.split(columns, knobs.size("columns", 7))
    s.vectorize(lane)
    for total in reversed(call.reductions):
        s.compute_at(total, tile)


@pytest.mark.parametrize("rows", [13, ir.Dim("rows")], ids=str)
def test_a_matmul_with_a_strategy_is_not_packed_and_keeps_its_epilogue(rows):
    cinn.strategy(ops.matmul)(tiled)
    executable = cinn.compile(dense(rows))
    check_dense(executable)
    assert executable.steps[-1].ops[-3:] == ("matmul", "relu", "exp")
    assert "vector(7)" in cinn.inspect(dense(rows)).kernels[-1].loops


def test_a_convolution_strategy_serves_the_calls_that_it_picks_in_a_paddle_model():
    cinn.strategy("conv", when=lambda arguments: arguments["w"].shape[-1] == 32)(tiled)
    samples = load_samples()
    executable = cinn.compile(cinn.load_paddle_model(MODEL_PATH), shapes={"image": (3, 1, 8, 8)})
    assert [step.shape for step in executable.steps if "conv" in step.ops] == ["float32[3, 4, 4, 32]"]
    assert_allclose(executable(samples.images[:3])[0], samples.paddle_probabilities[:3], atol=1e-5)


def test_a_light_op_gets_a_kernel_in_which_the_output_stands_for_it():
    stages = []

    @cinn.strategy(ops.relu)
    def flat(s, call, knobs, cpu):
        stages.append((call.op, len(s.stages)))
        s.vectorize(s.fuse(*s.loops(s.outputs[0])))

    executable = cinn.compile(dense())
    check_dense(executable)
    assert stages == [(ops.relu, 1)]
    assert executable.steps[-1].ops == ("relu", "exp")


@pytest.mark.parametrize(
    ("name", "call", "expected"),
    [
        ("reshape", lambda b, x: b.reshape(x, [20, 13]), X.reshape(20, 13)),
        ("transpose", lambda b, x: b.transpose(b.transpose(x, [1, 0]), [1, 0]), X),
        ("concat", lambda b, x: b.concat([x, b.abs(x)], 1), np.concatenate([X, abs(X)], 1)),
    ],
)
def test_an_op_that_would_need_no_kernel_gets_one(name, call, expected):
    calls = []
    cinn.strategy(name)(lambda s, call, knobs, cpu: calls.append(call.op.name))
    b = cinn.NetBuilder()
    b.negative(call(b, b.create_input("float32", X.shape, "x")))
    np.testing.assert_array_equal(cinn.compile(b.build())(X)[0], -expected)
    assert set(calls) == {name}


def test_the_cache_never_hides_a_strategy_or_its_removal():
    cinn.compile(program := dense())
    used = []
    for version in "first", "second":
        cinn.strategy(ops.matmul)(lambda *_, version=version: used.append(version))
        cinn.compile(program)
    assert used == ["first", "second"]
    cinn.clear_strategies()
    assert not any("matmul" in step.ops for step in cinn.compile(program).steps)


def test_a_strategy_for_another_op_leaves_the_cache_in_use():
    cinn.compile(program := dense())
    cinn.strategy(ops.argmax)(tiled)
    cinn.compile(program, progress=lambda done, total: pytest.fail("it compiled again"))


def test_a_strategy_for_a_packed_form_can_start_from_the_built_in_one():
    before = cinn.compile(program := dense())
    packed = next(name for step in before.steps for name in step.ops if "matmul" in name)
    used = []

    @cinn.strategy(packed)
    def noted(s, call, knobs, cpu):
        cinn.built_in_strategy(s, call, knobs, cpu)
        used.append(dict(knobs.chosen))

    check_dense(cinn.compile(program))
    assert len(used) == 1 and used[0]


def test_a_refused_step_names_the_call():
    cinn.strategy(ops.matmul)(lambda s, call, knobs, cpu: s.parallel(s.loops(call.reductions[0])[-1]))
    with pytest.raises(cinn.ScheduleError, match=r"matmul.*float32\[13, 20\].*cannot parallelise"):
        cinn.compile(dense())


def test_a_new_op_that_reads_outside_its_operand_is_refused(monkeypatch):
    monkeypatch.setitem(ops.OPS, "shifted", None)  # so that it is removed afterwards

    @ops.op
    def shifted(x: Floats) -> ir.Tensor:
        return ir.compute(x.shape, lambda i: x[i + 1])

    cinn.strategy(shifted)(lambda *_: None)
    b = cinn.NetBuilder()
    b.shifted(b.create_input("float32", [8], "x"))
    with pytest.raises(cinn.CinnError, match="shifted"):
        cinn.compile(b.build())


@pytest.mark.parametrize("wrong", [(), ("matmull",), (tiled,)])
def test_a_strategy_needs_ops(wrong):
    with pytest.raises(cinn.ArgumentError, match="is for ops"):
        cinn.strategy(*wrong)


def test_knobs_take_only_their_own_options_and_know_them_by_plain_labels():
    knobs = Knobs({"tail": "Tail.GUARD", "size": 5, "size'": 3, "gone": 1})
    assert knobs.choose("tail", list(cinn.schedules.Tail)) is cinn.schedules.GUARD
    assert knobs.choose("size", np.array([8, 4])) == 8
    assert knobs.choose("size", [2, 3]) == 3
    assert knobs.declared["size"] == (8, 4) and type(knobs.chosen["size"]) is int
    assert knobs.ignored == {"size": 5, "gone": 1}


def test_a_warm_compile_with_records_imports_nothing_heavy(tmp_path):
    (tmp_path / "empty.jsonl").touch()
    script = """if True:
        import sys, cinn_py as cinn
        b = cinn.NetBuilder()
        b.relu(b.create_input("float32", [3], "x"))
        cinn.compile(b.build(), records="empty.jsonl")
        heavy = "cinn_py.codegen", "cinn_py.schedules", "islpy", "optuna", "dask"
        print([name for name in heavy if name in sys.modules])
    """
    cold, warm = (subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) for _ in range(2))
    assert (cold, warm) == ("['cinn_py.codegen', 'cinn_py.schedules']\n", "[]\n")


def test_what_a_strategy_requires_is_checked_at_each_call():
    @cinn.strategy(ops.matmul)
    def few_rows(s, call, knobs, cpu):
        s.require(s.outputs[0].shape[0] <= 4, "it has more than four rows")

    executable = cinn.compile(dense(ir.Dim("rows")))
    assert len(executable(X[:4])[0]) == 4
    with pytest.raises(cinn.ShapeError, match="it has more than four rows"):
        executable(X)
