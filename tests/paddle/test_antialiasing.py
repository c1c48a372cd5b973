"""Antialiased resizing against the installed Paddle."""

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

from tests.paddle.comparing import differences
from tests.paddle.tracing import compiled

SETTINGS = [
    {"size": [5, 1], "mode": "bilinear"},
    {"size": [1, 13], "mode": "bicubic", "align_corners": True},
    {"scale_factor": [0.35, 2.5], "mode": "bicubic"},
    {"scale_factor": 1.1, "mode": "bilinear", "data_format": "NHWC"},
]


def resized(x):
    return [F.interpolate(x, antialias=True, **settings) for settings in SETTINGS]


@pytest.mark.parametrize(
    ("declared", "shapes"), [([2, 3, 20, 7], [(2, 3, 20, 7)]), ([None] * 4, [(1, 3, 4, 1), (2, 11, 90, 37)])]
)
def test_floats_match(declared, shapes, tmp_path):
    executable = compiled(resized, tmp_path, paddle.static.InputSpec(declared))
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, "float32")
        assert not differences(executable(x), [y.numpy() for y in resized(paddle.to_tensor(x))], SETTINGS)


def test_bytes_are_within_one_of_paddles_fixed_point(tmp_path):
    def shrunk(x):
        return F.interpolate(x, [9, 11], mode="bicubic", antialias=True)

    x = np.random.default_rng(0).choice(np.uint8([0, 90, 255]), (1, 3, 12, 31))
    (result,) = compiled(shrunk, tmp_path, paddle.static.InputSpec(x.shape, "uint8"))(x)
    gaps = np.abs(result - shrunk(paddle.to_tensor(x)).numpy().astype(int))
    assert result.dtype == np.uint8 and gaps.max() <= 1 and gaps.mean() < 0.03
