"""Layers with narrow weights, and layers between quantisers, against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.target import TARGETS
from tests.graph.running import assert_close, compiled, conv, kernels, random
from tests.ops.sampling import EFFORT, Draw

TARGETS_TO_RUN = [None, *(name for name in ("avx2", "avx2-vnni") if TARGETS[name].runs_here)]
DEPTH, COLUMNS = 64, 83


def integers(low, high, *shape, dtype="int8"):
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


def in_groups(values, zero):
    scales = np.abs(random(4, 1, COLUMNS))
    wanted = ((values - np.float64(zero)).reshape(4, -1, COLUMNS) * scales).reshape(values.shape)
    return lambda b: b.dequantize_linear(values.reshape(4, -1, COLUMNS), scales, zero).reshape(values.shape), wanted


def halves(dtype):
    w = random(DEPTH, COLUMNS).astype(dtype)
    return lambda b: b.cast(w, "float32"), w.astype("float64")


def transposed_bytes():
    w, scales = integers(-128, 127, COLUMNS, DEPTH), random(COLUMNS, 1)
    return lambda b: b.transpose(b.cast(w, "float32") * scales, [1, 0]), (w * scales.astype("float64")).T


WEIGHTS = {
    "float16": (halves("float16"), 2),
    "bfloat16": (halves(ml_dtypes.bfloat16), 2),
    "int8": (transposed_bytes(), 1),
    "int8 in groups": (in_groups(integers(-128, 127, DEPTH, COLUMNS), 0), 1.25),
    "int4": (in_groups(integers(-8, 7, DEPTH, COLUMNS), 0), 0.75),
    "uint4 with a zero point": (in_groups(integers(0, 15, DEPTH, COLUMNS, dtype="uint8"), 5), 0.75),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_stay_narrow(name):
    (make, w), bytes_per_weight = WEIGHTS[name]
    executable = compiled(lambda b, x: x @ make(b), (ir.Dim("rows", hint=4), DEPTH))
    for rows in 1, 9:
        assert_close(executable(random(rows, DEPTH))[0], random(rows, DEPTH) @ w)
    read = max(step.bytes for step in executable.steps) - 4 * 9 * (DEPTH + COLUMNS)
    assert read <= 1.6 * bytes_per_weight * w.size  # the last panel is padded


def test_a_model_in_bfloat16_keeps_its_weights_in_bfloat16():
    b, w, x = cinn.Builder(), *(random(n, 256).astype(ml_dtypes.bfloat16) for n in (256, 1))
    executable = cinn.compile(b.build([("y", b.input("x", x.shape, "bfloat16") @ w)]))
    assert sum(step.bytes for step in executable.steps) < 1.1 * w.nbytes
    assert_close(executable(x)[0].astype("float64"), x.astype("float64") @ w.astype("float64"), 2**-8)


def quantized_layer(d):
    """A program of a convolution between quantisers, with its inputs and its result before the last rounding."""
    groups, window, stride = d.pick([1, 1, 1, 2]), d.pick([(1, 1), (1, 1), (3, 3), (1, 3), (2, 5)]), d.pick([1, 1, 2])
    inputs, outputs = d.pick([4, 8, 20] if groups > 1 else [3, 6, 16, 40]), groups * d.pick([5, 16, 37, 72])
    if d.chance(0.15):  # depthwise
        groups, inputs = outputs, 1
    paddings = [(d.pick([0, n // 2]), n // 2) for n in window]
    dtype, top = d.pick(["int8", "uint8"]), d.pick([64, 127])
    limits = np.iinfo(dtype)
    x = d.rng.integers(limits.min, limits.max + 1, (d.pick([1, 2]), 5, d.pick([5, 14]), inputs * groups), dtype)
    zero = x[0, 0, 0] if d.chance(0.3) else np.array(d.pick([0, limits.min, 100]), dtype)
    w = d.rng.integers(-top, top + 1, (*window, inputs, outputs), "int8")
    scales, bias = d.rng.uniform(1e-3, 2e-3, (2, outputs)).astype("float32") / np.float32(w[..., 0].size ** 0.5)
    pairs = zip(np.split((x - zero.astype(float)) * 0.25, groups, -1), np.split(w * scales, groups, -1), strict=True)
    want = np.concatenate([conv(*pair, paddings) for pair in pairs], -1)[:, ::stride, ::stride] + 100 * bias
    residual = d.rng.integers(0, 256, want.shape, "uint8")

    b, is_free = cinn.Builder(), d.chance(0.3)
    q = b.input("x", (ir.Dim("n"), 5, ir.Dim("width", hint=14), x.shape[-1]) if is_free else x.shape, dtype)
    y = b.conv(b.dequantize_linear(q, 0.25, zero), b.dequantize_linear(w, scales), stride, paddings, 1, groups)
    y, arrays = y + 100 * bias, [x]
    if not is_free and d.chance():
        y += b.dequantize_linear(b.input("residual", want.shape, "uint8"), 0.01, np.array(128, "uint8"))
        want, arrays = want + 0.01 * (residual - 128.0), [x, residual]
    if high := d.pick([None, 1.0, np.inf]):
        y, want = b.relu(y) if high == np.inf else b.clip(y, 0.0, high), want.clip(0, high)
    step, shift = d.rng.uniform(0.002, 0.02, d.pick([(), outputs])).astype("float32"), d.pick([limits.min, 9])
    program = b.build([("y", b.quantize_linear(y, step, np.array(shift, dtype)))])
    return program, arrays, (want / step + shift).clip(limits.min, limits.max)


@pytest.mark.parametrize("seed", range(10 * EFFORT))
def test_quantized_layers_round_once(seed):
    program, arrays, want = quantized_layer(d := Draw(seed))
    (result,) = cinn.compile(program, target=d.pick(TARGETS_TO_RUN))(*arrays)
    assert result.shape == want.shape and np.abs(result - want).max() < 0.51


def test_values_stay_bytes_through_pools_and_concats():
    w = integers(-64, 64, 3, 3, 8, 16, 16)

    def graph(b, x):
        zero = b.full((), 0, "uint8")

        def layer(x, w, scale):
            x = b.dequantize_linear(b.quantize_linear(x, scale, zero), scale, zero)
            return b.relu(b.conv(x, b.dequantize_linear(w, 2.0**-9)))

        joined = b.concat([layer(x, w[:1, :1, i], 2.0**-6) for i in range(2)], 3)
        return layer(b.max_pool(joined, [2, 2], 2), w[:1, :1, 2:4].reshape(1, 1, 32, 16), 2.0**-7)

    x = random(1, 8, 8, 16)
    steps = kernels(compiled(graph, x.shape, target="avx2")) if "avx2" in TARGETS_TO_RUN else pytest.skip("no AVX2")
    layer = ("int8_matmul", "rescale", "round_to_bytes")
    assert steps[1:] == [layer, layer, ("max_pool",), ("int8_matmul", "rescale", "relu")]
    assert_close(compiled(graph, x.shape)(x)[0], compiled(graph, x.shape, exact=True)(x)[0])


@pytest.mark.parametrize("half", [ml_dtypes.bfloat16, np.float16])
def test_float32_weights_that_a_half_type_holds_are_packed_in_it_exactly(half):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((2, 384), "float32"), rng.standard_normal((256, 384)).astype(half).astype("float32")
    nudged = w.copy()
    nudged[-1, -1] = np.nextafter(w[-1, -1], np.inf)

    def compiled(weights):
        b = cinn.Builder()
        return cinn.compile(b.build([("y", b.input("x", x.shape, "float32") @ b.transpose(weights, [1, 0]))]))

    narrow, wide = compiled(w), compiled(nudged)
    assert narrow.steps[0].bytes < 0.55 * w.nbytes < w.nbytes < wide.steps[0].bytes
    picks = np.eye(384, dtype="float32")[-2:]
    np.testing.assert_array_equal([narrow(picks)[0], wide(picks)[0]], [w.T[-2:], nudged.T[-2:]])
    np.testing.assert_allclose(narrow(x)[0], x @ w.T, atol=1e-4)
