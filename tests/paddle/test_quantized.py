"""Models that Paddle has quantised, and its quantising ops one by one."""

from pathlib import Path

import numpy as np
import pytest

import cinn_py as cinn
from tests.paddle.comparing import differences

FOLDERS = sorted(io.parent for io in Path(__file__).with_name("quantized_exports").rglob("io.npz"))


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: "/".join(folder.parts[-2:]))
def test_results_are_within_a_step_of_paddles(folder):
    with np.load(folder / "io.npz") as io:
        (result,), wanted = cinn.compile(cinn.load_paddle_model(folder), threads=1)(io["in0"]), io["out0"]
    assert np.abs(result - wanted).max() < np.abs(wanted).max() / 127
    assert np.median(np.abs(result - wanted)) < 1e-3 * np.abs(wanted).max()  # the float32 model is further off


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: "/".join(folder.parts[-2:]))
def test_the_layers_run_on_bytes(folder):
    graph = cinn.inspect(cinn.load_paddle_model(folder), target="avx512-vnni", after="select").graph
    assert [graph.count(f"= {op}(") for op in ("int8_conv", "int8_matmul", "packed_matmul")] == [1, 2, 0]


def test_the_ops_are_paddles(tmp_path):
    paddle = pytest.importorskip("paddle")
    from tests.paddle.exporting import constant, export

    def scale(*values):
        return constant(values, "float32")

    ops, ties = paddle._C_ops, np.arange(-9, 10) / 2
    samples = [
        lambda m: ops.fake_quantize_abs_max(m, 8, 0),
        lambda m: ops.fake_quantize_dequantize_abs_max(m, 4, 1),
        lambda: ops.fake_quantize_abs_max(scale(*ties, 7), 4, 0)[0],
        lambda: ops.fake_quantize_abs_max(scale(*ties, 7), 4, 1)[0],
        lambda m: ops.fake_quantize_dequantize_abs_max(m * 0, 8, 1)[0],
        lambda m: ops.fake_quantize_abs_max(m, 12, 1)[0],
        lambda t: ops.fake_channel_wise_quantize_dequantize_abs_max(t, 8, 0, 0),
        lambda t: ops.fake_channel_wise_quantize_dequantize_abs_max(t, 8, 1, 1),
        lambda m: ops.fake_quantize_range_abs_max(m, scale(2), None, 10, 8, True, 0)[0],
        lambda m: ops.fake_quantize_moving_average_abs_max(m, scale(2), None, None, 0.9, 8, True, 1)[0],
        lambda m: ops.fake_dequantize_max_abs(m, scale(2), 127.0),
        lambda t: ops.fake_channel_wise_dequantize_max_abs(t, [scale(1, 2)], [8], 0, 1),
        lambda t: ops.fake_channel_wise_dequantize_max_abs(t, [scale(1, 2, 3, 4), scale(5)], [8, 4], 0, 2),
    ]
    exported = export(samples, tmp_path)
    results = cinn.compile(cinn.load_paddle_model(exported.prefix), threads=1)(exported.feeds)
    assert not differences(results, exported.expected, exported.sources)
