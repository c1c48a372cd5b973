"""`cinn.quantize` and `cinn-py quantize`."""

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py import ir
from cinn_py.cli import main
from cinn_py.cpu.int8 import plan_for
from cinn_py.demo import MODEL_PATH, load_samples
from cinn_py.ir.dots import INT8
from tests.graph.running import compiled, conv, kernels, program_of, random

needs_dot_products = pytest.mark.skipif(not plan_for(INT8, cinn.host()), reason="int8 is not faster on this CPU")
W = [random(64, 64, seed=i) / 8 for i in range(3)]
SAMPLES = [(random(rows, 64, seed=rows),) for rows in (40, 48, 56)]


def network(b, x):
    """The last layer takes the small difference of two large sums, so int8 ruins it."""
    y = b.relu(x @ W[0]) @ W[1]
    return b.concat([y + 300.0, y * 0.0 + 300.0], 1) @ np.concatenate([W[2], -W[2]])


def reference(x):
    return np.maximum(x.astype("float64") @ W[0], 0) @ W[1] @ W[2]


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.fixture(scope="module")
def program():
    return program_of(network, (ir.Dim("rows"), 64))


@needs_dot_products
def test_a_sensitive_layer_stays_in_float32_and_the_result_can_be_saved(program, tmp_path):
    steps = []
    quantized = cinn.quantize(program, iter(SAMPLES), 0.05, progress=lambda *step: steps.append(step))
    layers, executable = quantized.report.layers, cinn.compile(quantized)
    assert [layer.precision for layer in layers] == ["int8", "int8", "float32"]
    assert "exceeds the tolerance" in layers[2].reason and "Quantised 2 of 3 layers" in str(quantized.report)
    assert sum("int8_matmul" in ops for ops in kernels(executable)) == 2
    worst = max(error(executable(x)[0], reference(x)) for (x,) in SAMPLES)
    assert 0.001 < worst <= 0.05 and quantized.report.errors == {"y0": pytest.approx(worst, rel=0.05)}
    assert quantized.inputs == program.inputs and steps == sorted(steps) and steps[-1][0] == steps[-1][1]

    executable.save(tmp_path / "net.cinn")
    assert_array_equal(cinn.load(tmp_path / "net.cinn")(*SAMPLES[0]), executable(*SAMPLES[0]))


@needs_dot_products
def test_channels_of_unequal_size_and_a_residual_keep_their_precision():
    sizes, first, second = (
        np.geomspace(1, 200, 32, dtype="float32"),
        random(1, 1, 32, 32) / 6,
        random(1, 3, 32, 32) / 10,
    )
    padding = [(0, 0), (1, 1)]

    def graph(b, x):
        y = b.conv(x, first) * sizes
        return b.conv(y, second / sizes[:, None], 1, padding) + y / sizes

    x = random(1, 60, 60, 32)
    quantized = cinn.quantize(program_of(graph, x.shape), [x], 0.04)
    y = conv(x, first, [(0, 0)] * 2)
    assert all(layer.is_quantized for layer in quantized.report.layers)
    assert error(cinn.compile(quantized)(x)[0], conv(y, second, padding) + y) < 0.04


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"tolerance": 1e-6, "target": "avx2"}, "exceeds the tolerance"), ({"target": "aarch64"}, "no int8 dot product")],
)
def test_when_nothing_can_be_quantised_the_program_stays_and_says_so(settings, reason):
    program = program_of(lambda b, x: x @ W[0], (40, 64))
    with pytest.warns(cinn.QuantizationWarning, match=f"no layer was quantised.*{reason}") as caught:
        quantized = cinn.quantize(program, SAMPLES[:1], **settings)
    assert caught[0].filename == __file__ and quantized.report.errors == {"y0": 0}
    assert_array_equal(cinn.compile(quantized)(*SAMPLES[0]), cinn.compile(program)(*SAMPLES[0]))


@pytest.mark.parametrize(
    ("weights", "least", "most"), [("bfloat16", 1e-3, 3e-3), ("int8", 3e-3, 0.01), ("int4", 0.03, 0.1)]
)
def test_weights_alone_need_no_samples(weights, least, most):
    quantized = cinn.quantize(program_of(lambda b, x: x @ W[0], (2, 64)), weights=weights)
    executable, x = cinn.compile(quantized), random(2, 64)
    assert [layer.precision for layer in quantized.report.layers] == [f"{weights} weights"]
    assert least < error(executable(x)[0], x @ W[0]) < most
    assert executable.steps[0].bytes < 0.6 * compiled(lambda b, x: x @ W[0], (2, 64)).steps[0].bytes


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_weights_that_float16_cannot_hold_stay(size):
    with pytest.warns(cinn.QuantizationWarning, match="float16 cannot hold"):
        quantized = cinn.quantize(program_of(lambda b, x: x @ (W[0] * size), (2, 64)), weights="float16")
    assert error(cinn.compile(quantized)(random(2, 64))[0] / size, random(2, 64) @ W[0]) < 1e-5


def test_samples_measure_the_error_of_narrow_weights():
    with pytest.warns(cinn.QuantizationWarning, match="beyond the tolerance"):
        quantized = cinn.quantize(
            program_of(lambda b, x: x @ W[0], (40, 64)), SAMPLES[:1], np.float32(0.02), weights="int4"
        )
    assert 0.03 < quantized.report.errors["y0"] < 0.1


@needs_dot_products
@pytest.mark.parametrize("weights", [None, "int8"])
def test_samples_are_successive_calls_of_a_program_with_state(weights, tmp_path):
    b, h = cinn.Builder(), np.zeros((40, 64), "float32")
    state, calls = b.state("h", h), b.state("calls", np.int32(5))
    y = b.tanh(b.input("x", h.shape, "float32") @ W[0] + state @ W[1])
    program = b.build([("y", y), ("count", calls + 0)], updates={state: y, calls: calls + 1})
    samples = [random(40, 64, seed=seed) for seed in range(3)]
    quantized = cinn.quantize(program, samples, 0.05, weights=weights)
    assert all(layer.is_quantized for layer in quantized.report.layers)
    cinn.compile(quantized).save(tmp_path / "net.cinn")
    executable = cinn.load(tmp_path / "net.cinn")
    for number, x in enumerate(samples, 5):
        (got, count), h = executable(x), np.tanh(x @ W[0] + h @ W[1])
        assert count == number and 0.001 < error(got, h) < 0.05


def with_element(value):
    x = SAMPLES[0][0].copy()
    x[3, 5] = value
    return [SAMPLES[0], (x,)]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({}, cinn.ArgumentError, "no samples"),
        ({"samples": []}, cinn.ArgumentError, "no samples"),
        ({"samples": 3}, cinn.ArgumentError, "list of tuples"),
        ({"samples": np.array(3.0)}, cinn.ArgumentError, "list of tuples"),
        ({"samples": SAMPLES, "progress": True}, cinn.ArgumentError, "`progress` is a function"),
        ({"samples": [(random(4, 63),)]}, cinn.ShapeError, r"sample 0: the shape \[4, 63\] does not fit"),
        ({"samples": [SAMPLES[0] * 2]}, cinn.ArgumentError, "sample 0: too many inputs"),
        ({"samples": [(np.zeros((4, 64)),)]}, cinn.DTypeError, "sample 0: .* must be float32"),
        ({"samples": with_element(np.nan)}, cinn.ArgumentError, "sample 1: input 'x0' holds NaN"),
        ({"samples": with_element(-np.inf)}, cinn.ArgumentError, "sample 1: input 'x0' holds infinity"),
        ({"samples": SAMPLES, "tolerance": -1}, cinn.ArgumentError, "tolerance"),
        ({"samples": SAMPLES, "tolerance": float("nan")}, cinn.ArgumentError, "tolerance"),
        ({"weights": "int3"}, cinn.ArgumentError, "'int8', 'int4'"),
    ],
)
def test_bad_input_is_named(program, arguments, kind, message):
    with pytest.raises(kind, match=message):
        cinn.quantize(program, **arguments)


@needs_dot_products
def test_the_command_quantises_the_demo(tmp_path):
    samples, net = load_samples(), tmp_path / "net.cinn"
    np.save(tmp_path / "images.npy", samples.images[:240])
    result = CliRunner().invoke(
        main, ["quantize", str(MODEL_PATH), str(tmp_path), "-o", str(net), "--shape", "image=120,1,8,8"]
    )
    assert result.exit_code == 0 and " int8" in result.output, result.output
    (unseen,) = cinn.load(net)(samples.images[240:])
    assert 0 < error(unseen, samples.paddle_probabilities[240:]) < 0.03
    assert "no samples" in CliRunner().invoke(main, ["quantize", str(MODEL_PATH), "-o", str(net)]).output


def test_the_command_skips_hidden_files_and_names_a_bad_one(tmp_path):
    def output():
        result = CliRunner().invoke(main, ["quantize", str(MODEL_PATH), str(tmp_path), "-o", str(tmp_path / "net")])
        assert result.exit_code == 1
        return result.output

    (tmp_path / "._a.npy").write_bytes(b"\0\5\26\7")
    assert "has no .npy or .npz files" in output()
    images = load_samples().images[:4]
    np.save(tmp_path / "a.npy", images[:, None])
    with open(tmp_path / "b.NPY", "wb") as file:
        np.save(file, images * np.nan)
    assert "b.NPY: sample 0: input 'image' holds NaN" in output()
