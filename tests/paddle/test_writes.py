"""In-place ops, aliases and the less usual ways in which Paddle 3 declares its weights."""

import numpy as np
import paddle
import pytest
from paddle import _C_ops

import cinn_py as cinn
from cinn_py import inference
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


@pytest.mark.parametrize("function", [filled, selected])
def test_a_write_goes_to_the_operand_that_its_op_names(function, tmp_path):
    Saved(tmp_path, function, [4], skip_prune_program=function is not filled).check([(4,)])


def in_a_branch(x):
    y = x * 2
    alias = y.detach()
    if y.sum() > 0:
        alias[1] = 0
    alias[2] = 5
    return y + 0


def in_a_loop(x):
    y = x * 2
    alias, i = y.detach(), paddle.zeros([], "int64")
    while i < 3:
        alias[i] = y.sum()
        i += 1
    return y + alias


@pytest.mark.parametrize("function", [chained, detached, in_a_branch, in_a_loop])
def test_a_write_shows_through_every_name_of_its_tensor(function, tmp_path):
    """Eager mode is the reference: Paddle's executor does not order the ops on two such names, and races."""
    static = paddle.jit.to_static(function, [paddle.static.InputSpec([4])], full_graph=True)
    paddle.jit.save(static, str(tmp_path / "model"), skip_prune_program=True)
    executable = cinn.compile(cinn.load_paddle_model(tmp_path), threads=1)
    for x in np.array([[1, 2, 3, 4], [1, 2, 3, -9]], "float32"):
        expected = [y.numpy() for y in paddle.utils.flatten(function(paddle.to_tensor(x)))]
        np.testing.assert_allclose(executable(x), expected, 1e-6)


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


class Averaging(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", paddle.ones([4]))
        self.register_buffer("decay", paddle.full([4], 0.5))

    def forward(self, x):
        paddle.assign(self.average * self.decay + x, self.average)
        return self.average * 2


def test_a_persistable_variable_keeps_what_a_run_writes(tmp_path):
    paddle.jit.save(Averaging(), str(tmp_path / "model"), [paddle.static.InputSpec([4])], skip_prune_program=True)
    x, eager = np.arange(4, dtype="float32"), Averaging()
    expected = [eager(paddle.to_tensor(x)).numpy().tolist() for _ in range(3)]
    for _ in range(2):  # the second is a warm start
        executable = cinn.compile(cinn.load_paddle_model(tmp_path), shapes={"x": [4]})
        assert [executable(x)[0].tolist() for _ in range(3)] == expected
        assert len(executable.state) == 1
    predictor = inference.create_predictor(
        inference.Config(str(tmp_path / "model.json"), str(tmp_path / "model.pdiparams"))
    )
    assert [each.run([x])[0].tolist() for each in (predictor, predictor.clone(), predictor)] == expected
