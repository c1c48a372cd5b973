"""Cases at the limits of the compiler's simplifications, which random samples reach too seldom."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from tests.ops.cases import evaluate, run


def test_an_index_computed_in_floats_differs_from_lane_to_lane():
    x = np.arange(7, dtype="float32")
    result = evaluate(lambda b, x: b.resize(x, 0, 8, "nearest", "origin", step=0.75, rounding="floor"), x)
    assert result.tolist() == [0, 0, 1, 2, 3, 3, 4, 5]


@pytest.mark.parametrize("channels", [1, 9])
@pytest.mark.parametrize("width", [2, 4])
def test_pools_with_one_channel_or_one_window(width, channels):
    x = np.arange(width * channels, dtype="float32").reshape(1, width, channels)
    largest, mean = evaluate(lambda b, x: [b.max_pool(x, [2], [2]), b.avg_pool(x, [2], [2])], x)
    assert_array_equal(largest, x[:, 1::2])
    assert_array_equal(mean, (x[:, ::2] + x[:, 1::2]) / 2)


def test_rows_of_a_product_in_a_batch_of_one_with_a_free_width():
    b, x, w = Builder(), np.arange(96, dtype="float32").reshape(1, 3, 4, 8), np.ones((8, 16), "float32")
    (result,) = run(b, [b.input("x", [1, 3, ir.Dim("width"), 8], "float32") @ w], [x])
    assert_array_equal(result, x @ w)


@pytest.mark.parametrize("step", [2, 9], ids=["near", "far"])
def test_rows_of_padding_read_nothing_however_far_apart_the_lanes_lie(step):
    def padded(b, x):
        return b.pad(b.strided_slice(x, [1], [0], [32], [step]), [0], [(2, 2)], "constant", 7.0)

    x = np.arange(50 * 32 * step, dtype="float32").reshape(50, -1)
    assert_array_equal(evaluate(padded, x), np.pad(x[:, ::step], [(2, 2), (0, 0)], constant_values=7))
