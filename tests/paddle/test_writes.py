"""In-place ops, aliases and the less usual ways in which Paddle 3 declares its weights."""

import paddle
import pytest
from paddle import _C_ops

from tests.paddle.saving import Saved


def filled(x):
    return paddle.tensor.fill_constant([1], "int64", 7, out=paddle.full([1], 2, "int64")) + 0, paddle.zeros(
        [4], out=x * 2
    )


def selected(x):
    mask, y = x > 0, x * 2
    _C_ops.where_(mask, y, x * 3)
    return y + 0, mask.astype("float32")


def chained(x):
    y = x * 2
    before = y + 1
    _C_ops.relu_(_C_ops.scale_(y, 1.0, 1.0, True))
    return before, y + 0


def detached(x):
    y = x * 2
    alias = y.detach()
    _C_ops.relu_(y)
    seen = alias + 1
    _C_ops.exp_(alias)
    return seen, y + 0


@pytest.mark.parametrize("function", [filled, selected, chained, detached])
def test_a_write_shows_through_every_name_of_its_tensor(function, tmp_path):
    Saved(tmp_path, function, [4], skip_prune_program=function is not filled).check([(4,)])


def test_a_frozen_export(tmp_path):
    Saved(tmp_path, lambda x: paddle.nn.LSTM(4, 5)(x)[0], [2, 3, 4], trainable=False).check([(2, 3, 4)])


def test_persistable_data_is_a_weight(tmp_path):
    def function(x):
        first, last = (
            paddle.pir.core.create_persistable_value(
                "float32", [4], name=name, initializer=paddle.nn.initializer.Constant(value)
            )
            for name, value in [("a", 3.0), ("z", 2.0)]
        )
        return paddle.nn.Linear(4, 4)(x * first) + last

    saved = Saved(tmp_path, function, [3, 4])
    assert [spec.name for spec in saved.program.inputs] == ["x0"]
    saved.check([(3, 4)])
