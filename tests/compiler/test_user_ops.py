"""A user's op with a built-in's name serves the user's own calls, and nothing else."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir, ops
from cinn_py.compiler import origins
from cinn_py.compiler.pipeline import kernels_of
from cinn_py.compiler.subjects import request_of
from cinn_py.frontend import PaddleModelConvertor
from cinn_py.frontend.paddle import CONVERTERS, converter
from cinn_py.graph.nodes import apply
from cinn_py.graph.serialising import deserialise, serialise
from cinn_py.ops.definition import BUILT_IN_OPS, USER_OPS
from cinn_py.support.snapshots import Snapshot
from tests.graph.running import compiled, program_of

pytestmark = pytest.mark.usefixtures("own_ops")

X = np.float32([-4, 6])
HALVED, RECTIFIED = [-2, 3], [0, 6]


def define_halving(name):
    def halve(x: ir.Tensor) -> ir.Tensor:
        return ir.compute(x.shape, lambda *at: x[at] * 0.5)

    halve.__name__ = name
    return ops.op(halve)


def results(executable):
    return [y.tolist() for y in executable(X)]


def both_relus(b, x):
    return [b.relu(x), apply(BUILT_IN_OPS["relu"], x)]


def test_importers_and_passes_survive_the_replacement_of_every_op(tmp_path):
    """In a new process, since the front ends and the strategies also look ops up as they are imported."""
    script = """if True:
        import numpy as np
        import cinn_py as cinn
        from cinn_py import demo, ir, ops

        for name in [*ops.definition.BUILT_IN_OPS, "batch_norm", "channels_last", "constant", "split", "squeeze"]:
            def broken(x: ir.Tensor) -> ir.Tensor:
                raise AssertionError
            broken.__name__ = name
            ops.op(broken)

        samples = demo.load_samples()
        for program in cinn.load_paddle_model(demo.MODEL_PATH), cinn.frontend.PaddleModelConvertor().load_model(
            demo.MODEL_PATH, feed={"image": (2, 1, 8, 8)}
        ):
            (got,) = cinn.compile(program, shapes={"image": (2, 1, 8, 8)})(samples.images[:2])
            np.testing.assert_allclose(got, samples.paddle_probabilities[:2], atol=1e-5)
        b = cinn.NetBuilder("net")
        x = b.create_input("float32", [2], "x")
        b.foreach_relu([b.elementwise_add(x * 2, -x)])
        assert cinn.compile(b.build())([-4.0, 6.0])[0].tolist() == [0, 6]
    """
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"CINN_PY_CACHE": str(tmp_path)})


@pytest.mark.parametrize("name", ["relu", "split", "nonzero", "conv2d", "foreach"])
def test_the_users_calls_mean_the_users_op(name):
    defined = define_halving(name)
    assert getattr(ops, name) is ops.OPS[name] is defined
    assert results(compiled(lambda b, x: getattr(b, name)(x), X.shape)) == [HALVED]
    b = cinn.NetBuilder("net")
    getattr(b, name)(b.create_input("float32", X.shape, "x"))
    assert results(cinn.compile(b.build())) == [HALVED]


def test_a_users_converter_means_the_users_op(monkeypatch):
    define_halving("relu")
    monkeypatch.setitem(CONVERTERS, "mine", None)  # so that it is removed afterwards
    converter("mine")(lambda b, op: b.relu(op.x))
    convertor = PaddleModelConvertor()
    convertor.create_input("float32", X.shape, "x")
    for op_type in "mine", "relu":
        convertor.append_op(op_type, {"X": ["x"]}, {"Out": [op_type]}, {})
    assert results(cinn.compile(convertor())) == [HALVED, RECTIFIED]


def test_the_cache_and_tuning_records_tell_namesakes_apart():
    def key_and_results():
        program = program_of(lambda b, x: b.relu(x), X.shape)
        _, (kernel,) = kernels_of(request_of(program))
        return kernel.key, results(cinn.compile(program))

    built_in_key, built_in_results = key_and_results()
    define_halving("relu")
    users_key, users_results = key_and_results()
    assert (built_in_results, users_results) == ([RECTIFIED], [HALVED])
    assert built_in_key != users_key


@pytest.mark.usefixtures("own_strategies")
def test_a_strategy_by_name_is_for_the_users_op():
    defined, scheduled = define_halving("relu"), []
    cinn.strategy("relu")(lambda s, call, knobs, cpu: scheduled.append(call.op))
    assert results(compiled(both_relus, X.shape)) == [HALVED, RECTIFIED]
    assert scheduled == [defined]


def test_a_saved_program_says_whose_each_op_is(monkeypatch):
    define_halving("relu")
    saved = pickle.dumps(compiled(both_relus, X.shape))
    monkeypatch.setattr(origins, "source_digest", lambda: "of a later release")
    assert results(pickle.loads(saved)) == [HALVED, RECTIFIED]
    del USER_OPS["relu"]
    with pytest.raises(cinn.UnsupportedError, match="no op called relu; define it first"):
        pickle.loads(saved)


def test_a_file_from_the_first_release_means_the_ops_of_its_day():
    define_halving("relu")
    newer = define_halving("lgamma")  # the first release had none
    request = request_of(program_of(lambda b, x: b.lgamma(apply(BUILT_IN_OPS["relu"], x)), X.shape))
    graph = serialise(request.inputs, request.fetches)[0]
    for entry in graph["values"]:
        entry.pop("built_in", None)
    _, [(_, y)] = deserialise(graph, Snapshot(b""), 0)
    assert (y.op, y.args[0].op) == (newer, BUILT_IN_OPS["relu"])
