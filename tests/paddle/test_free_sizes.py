"""A free size means what a fixed one means. The installed Paddle gives the right values."""

import itertools

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest

import cinn_py as cinn
from cinn_py.errors import ShapeError, UnsupportedError
from tests.paddle.exporting import weight
from tests.paddle.saving import Saved

FREE = [-1, -1]
IMAGE = [1, 2, -1, -1]
SHAPES = [(1, 1), (1, 19), (3, 1), (3, 19)]


def ones(*shapes):
    return [np.ones(shape, "float32") for shape in shapes]


def kernels_with(executable, op_name):
    return [step.ops for step in executable.steps if any(op_name in name for name in step.ops)]


def test_either_side_broadcasts_after_other_ops(tmp_path):
    def function(x, y):
        total = F.relu(x) + y * 2
        stacks = x.unsqueeze([2, 3]).tile([1, 1, 2, 3]), y.unsqueeze([2, 3]).tile([1, 1, 3, 2])
        return [
            *(total * x, total.reshape([-1]), paddle.shape(total), paddle.lerp(x, y, x * 0.3), paddle.matmul(*stacks)),
            *(paddle.masked_fill(x * 2, y > 0, 3.0), paddle.equal_all(x > -9, y > -9), paddle.dist(x, y)),
            *(paddle.einsum("ij,ij->i", x, y), paddle.masked_select(x, y > 0)),
        ]

    executable = Saved(tmp_path, function, FREE, FREE).check(*itertools.product(SHAPES, SHAPES))
    with pytest.raises(ShapeError, match="does not broadcast"):
        executable(*ones((2, 3), (3, 3)))


def test_expansion_and_assignment_broadcast_their_source(tmp_path):
    def function(x, y):
        assigned = paddle.static.setitem(y * 2, (slice(None), slice(0, None)), F.relu(x))
        return paddle.expand_as(x * 2, y), paddle.expand(x * 2, [2, 3, 19]), assigned

    Saved(tmp_path, function, FREE, FREE).check(*([shape, (3, 19)] for shape in SHAPES))


def test_sizes_from_data_broadcast_even_to_nothing(tmp_path):
    executable = cinn.compile(Saved(tmp_path, lambda x, y: x[x > 0] + y[y > 0], [3], [3]).program)
    for x, y in np.array([[[1, 2, 3], [0, 5, 0]], [[0, 5, 0], [1, 2, 3]], [[0, 0, 0], [4, 0, 0]]], "float32"):
        np.testing.assert_array_equal(executable(x, y)[0], x[x > 0] + y[y > 0], strict=True)


def test_two_formulas_of_one_dimension_broadcast(tmp_path):
    Saved(tmp_path, lambda x: x[::2] + x[1::2], [-1]).check([(1,)], [(2,)], [(3,)], [(8,)])


def test_attention_stays_one_kernel_beside_a_mask_with_sizes_of_its_own(tmp_path):
    def function(x, mask):
        scores = paddle.matmul(x, F.relu(x), transpose_y=True) * 0.25 + (1 - mask) * -3
        return paddle.matmul(F.softmax(scores), x)

    calls = [[(n, 2, 5, 8), mask] for n in (1, 3) for mask in [(3, 1, 1, 5), (1, 2, 5, 5), (1, 1, 5, 1)]]
    executable = Saved(tmp_path, function, [-1, 2, -1, 8], [-1, -1, -1, -1]).check(*calls)
    (kernel,) = kernels_with(executable, "matmul")
    assert "softmax" in kernel


def test_a_pyramid_keeps_its_epilogue_and_names_the_option_for_tiny_images(tmp_path):
    def function(x):
        fine = F.conv2d(x, weight(2, 2, 3, 3), stride=2, padding=1)
        coarse = F.conv2d(fine, weight(2, 2, 3, 3), stride=2, padding=1)
        return F.conv2d(fine, weight(2, 2, 1, 1)) + F.interpolate(coarse, scale_factor=2)

    saved, tiny = Saved(tmp_path, function, IMAGE), (1, 2, 2, 8)
    executable = saved.check([(1, 2, 8, 12)])
    assert kernels_with(executable, "repeat") == kernels_with(executable, "matmul")
    with pytest.raises(ShapeError, match="`shapes=`"):
        executable(*ones(tiny))
    saved.check([tiny], shapes={"x0": tiny})


def test_sizes_stay_short_through_many_residual_blocks(tmp_path):
    def function(x):
        for _ in range(12):
            length = paddle.shape(x)[1]
            x = x + paddle.concat([x, paddle.zeros([2, (7 - length % 7) % 7])], 1)[:, :length]
        return x

    assert Saved(tmp_path, function, [2, -1]).program.outputs[0].shape == (2, "length")


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resizing(mode, tmp_path):
    def function(x, like):
        scaled = [F.interpolate(x, scale_factor=scale, mode=mode) for scale in (0.7, 1.1)]
        return *scaled, F.interpolate(x, paddle.shape(like), mode=mode)

    calls = [(2, 3), (5, 1)], [(5, 5), (1, 1)], [(90, 10), (1, 7)]
    Saved(tmp_path, function, IMAGE, FREE).check(*([(1, 2, *size), like] for size, like in calls))


def test_a_pool_window_may_be_less_than_a_stride_too_long(tmp_path):
    def function(x):
        means = [F.avg_pool2d(x, [4, 2], 2, exclusive=exclusive) for exclusive in (True, False)]
        return *means, F.max_pool2d(x, [4, 2], 2), F.max_pool2d(x, [5, 1], 2, ceil_mode=True)

    executable = Saved(tmp_path, function, IMAGE).check([(1, 2, 3, 1)], [(1, 2, 4, 2)], [(1, 2, 9, 5)])
    with pytest.raises(ShapeError, match="does not fit"):
        executable(*ones((1, 2, 2, 2)))


def test_squeeze_follows_shapes_and_hints(tmp_path):
    saved = Saved(tmp_path, lambda x: x.squeeze([0, 1]) * 2, [-1, -1, 3])
    with pytest.raises(ShapeError, match="`hints=` or `shapes=`"):
        saved.check([(1, 1, 3)])(*ones((1, 4, 3)))
    saved.check([(2, 1, 3)], shapes={"x0": (2, 1, 3)})
    with pytest.raises(ShapeError, match="axis 1 is not 1"):
        saved.check([(1, 4, 3)], [(1, 9, 3)], hints={"x0": (1, 4, 3)})(*ones((1, 1, 3)))


def test_squeeze_of_a_computed_size_follows_the_default_hints_if_the_model_allows(tmp_path):
    Saved(tmp_path / "kept", lambda x: F.max_pool2d(x, 2).squeeze(2), IMAGE).check([(1, 2, 6, 4)])
    Saved(tmp_path / "not", lambda x: F.max_pool2d(x, 2).squeeze(2).transpose([2, 0, 1]), IMAGE).check([(1, 2, 2, 4)])


@pytest.mark.parametrize("function", [lambda x: x.squeeze() * 2, lambda x: paddle.linalg.inv(x.unsqueeze(0))])
def test_shapes_lifts_a_refusal_that_free_dimensions_cause(function, tmp_path):
    saved = Saved(tmp_path, function, FREE)
    assert [spec.name for spec in (*saved.program.inputs, *saved.program.outputs)] == ["x0", "fetch_name_0"]
    with pytest.raises(UnsupportedError, match="`shapes=`"):
        cinn.compile(saved.program)
    saved.check([(1, 1)], shapes={"x0": (1, 1)})
    saved.check([(3, 3)], shapes={"x0": (3, 3)})


def test_shapes_lets_a_slice_of_one_element_be_empty(tmp_path):
    saved = Saved(tmp_path, lambda x: x[:, 3:4] * 2, FREE)
    with pytest.raises(ShapeError, match="`shapes=`"):
        saved.check([(2, 4)])(*ones((2, 3)))
    saved.check([(2, 3)], shapes={"x0": (2, 3)})


def test_the_limit_of_int32_is_no_bound_only_on_an_axis_that_it_covers(tmp_path):
    executable = Saved(tmp_path, lambda x: x[:, 1 : 2**31 - 1] * 2, FREE).check([(2, 4)])
    with pytest.raises(ShapeError, match=r"longer than the slice's bound of 2\*\*31"):
        executable(np.zeros((0, 2**31), "float32"))
