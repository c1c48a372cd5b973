"""Random draws, whose numbers are not Paddle's, and the checks on data that decoding and counting make."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from paddle.static import InputSpec
from scipy import stats

import cinn_py as cinn
from tests.paddle.tracing import compiled


@pytest.fixture(scope="module")
def draw(tmp_path_factory):
    def draws(x):
        return paddle.multinomial(x, 3, replacement=True), paddle.multinomial(x, 2), paddle.bernoulli(x / 8)

    return compiled(draws, tmp_path_factory.mktemp("draws"), InputSpec([None, None]))


def test_draws_have_their_distributions(draw):
    weights, rows = np.float32([0, 1, 0, 2, 5, 0]), 20_000
    chances = weights / weights.sum()
    independent, distinct, coins = draw(np.tile(weights, (rows, 1)))

    def joint(pairs):
        return np.bincount(pairs[:, 0] * 6 + pairs[:, 1], minlength=36).reshape(6, 6) / rows

    in_turn = np.outer(chances / (1 - chances), chances) * (1 - np.eye(6))
    for found, expected in [(joint(independent[:, 1:]), np.outer(chances, chances)), (joint(distinct), in_turn)]:
        assert_allclose(found, expected, atol=0.012)
        assert_array_equal(found == 0, expected == 0)
    assert_allclose(coins.mean(0), chances, atol=0.012)


def test_the_steps_of_a_sampling_loop_draw_different_numbers(draw):
    nearly_even = np.random.default_rng(0).uniform(1, 1.001, (200, 1, 4)).astype("float32")
    assert_allclose(np.bincount([draw(weights)[0][0, 0] for weights in nearly_even]) / 200, [0.25] * 4, atol=0.1)


@pytest.mark.parametrize("weights", [[1, -1, 1], [0, 0, 0], [0, 3, 0], [1, np.nan, 1], [1, np.inf, 1]])
def test_weights_that_cannot_be_drawn_by_are_refused(draw, weights):
    with pytest.raises(cinn.ShapeError, match="weights must be finite and not negative"):
        draw(np.float32([weights]))


def test_other_draws_have_their_distributions(tmp_path):
    def draws(x):
        clipped = paddle._C_ops.truncated_gaussian_random([9000], 1.0, 2.0, 0, 0.0, 4.0, x.dtype, paddle.CPUPlace())
        hard = paddle.nn.functional.gumbel_softmax(x.log(), 0.5, hard=True)
        return hard, paddle.zeros_like(x).exponential_(4), paddle.randperm(50), clipped

    weights = np.tile(np.float32([0.1, 0.2, 0.7]), (5000, 1))
    hard, waits, order, clipped = compiled(draws, tmp_path, InputSpec([None, 3]))(weights)
    assert_allclose(hard.mean(0), weights[0], atol=0.025)
    assert stats.kstest(waits.ravel(), stats.expon(scale=1 / 4).cdf).pvalue > 1e-3
    assert stats.kstest(clipped, stats.truncnorm(-0.5, 1.5, 1, 2).cdf).pvalue > 1e-3
    assert order.tolist() != sorted(order) == list(range(50))


def test_viterbi_decoding_takes_free_sizes_and_ties(tmp_path):
    def best_paths(emissions, transitions, lengths):
        return paddle.text.viterbi_decode(emissions, transitions, lengths)

    specs = InputSpec([None, None, None]), InputSpec([None, None]), InputSpec([None], "int64")
    decode, random = (
        compiled(best_paths, tmp_path, *specs),
        np.random.default_rng(0),
    )
    for lengths, steps, tags in [([1], 1, 3), ([5, 0, 1, 7], 9, 5), ([12, 30], 30, 131)]:
        arrays = [
            random.integers(-3, 3, shape).astype("float32") for shape in [(len(lengths), steps, tags), (tags, tags)]
        ]
        expected = paddle.text.viterbi_decode(*map(paddle.to_tensor, [*arrays, lengths]))
        for result, wanted in zip(decode(*arrays, np.array(lengths)), expected, strict=True):
            assert_array_equal(result, wanted.numpy(), strict=True)
    with pytest.raises(cinn.ShapeError, match="a length exceeds the steps"):
        decode(*arrays, np.array([12, 31]))


def test_a_histogram_needs_a_finite_range(tmp_path):
    def halves(x):
        return paddle.histogram(x, 2)

    count = compiled(halves, tmp_path, InputSpec([None]))
    assert count(np.float32([]))[0].tolist() == [0, 0]
    with pytest.raises(cinn.ShapeError, match="range of the values must be finite"):
        count(np.float32([1, np.inf]))
