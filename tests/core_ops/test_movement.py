"""Transposes, repeats, gathers and scatters around the sizes of their tiles."""

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from tests.core_ops.programs import any_bits, evaluate, runner

ROWS, COLUMNS = ir.Dim("rows"), ir.Dim("columns")


def assert_same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    assert got.tobytes() == want.tobytes()


@pytest.mark.parametrize(
    ("dtype", "vector_bytes"),
    [("float32", 16), ("float32", 32), ("float32", 64), ("int64", 32), ("float64", 64), ("float16", 32), ("bool", 64)],
)
def test_transposes_of_any_shape(dtype, vector_bytes):
    run = runner(lambda b, x: b.transpose(x, [1, 0]), ((ROWS, COLUMNS), dtype), vector_bytes=vector_bytes)
    for shape in (0, 3), (1, 1), (4, 4), (7, 9), (8, 8), (16, 17), (63, 65), (64, 128), (301, 130):
        x = any_bits(shape, dtype)
        assert_same_bits(run(x)[0], x.T)


@pytest.mark.parametrize("channels", [2, 3, 8, 20])
def test_channels_move_last_and_back(channels):
    x, y = any_bits((2, channels, 9, 11), "float32"), any_bits((2, 9, 11, channels), "int32")
    last, first = evaluate(lambda b, x, y: [b.transpose(x, [0, 2, 3, 1]), b.transpose(y, [0, 3, 1, 2])], x, y)
    assert_same_bits(last, x.transpose(0, 2, 3, 1))
    assert_same_bits(first, y.transpose(0, 3, 1, 2))


def test_a_transpose_beside_other_operands():
    x, y = any_bits((2, 41, 41), "int32")
    (got,) = evaluate(lambda b, x, y: b.add(b.add(b.transpose(x, [1, 0]), b.transpose(y, [1, 0])), b.flip(x)), x, y)
    assert_same_bits(got, x.T + y.T + np.flip(x))


@pytest.mark.parametrize(("dtype", "vector_bytes"), [("float32", 32), ("int8", 64), ("float64", 16)])
def test_repeats_of_any_length(dtype, vector_bytes):
    counts = 2, 3, 13, 17
    run = runner(lambda b, x: [b.repeat(x, n, 0) for n in counts], ((ROWS,), dtype), vector_bytes=vector_bytes)
    for length in 0, 1, 7, 8, 9, 16, 681, 5000:
        x = any_bits((length,), dtype)
        for got, count in zip(run(x), counts, strict=True):
            assert_same_bits(got, x.repeat(count))


def test_rows_are_gathered_and_scattered_with_checks():
    types = ((ROWS, 37), "float32"), ((ROWS, COLUMNS), "int32"), ((ROWS, COLUMNS), "float32")
    run = runner(lambda b, x, i, u: [b.take_along_axis(x, i, 1), b.scatter(x, i, u, 1)], *types)
    for count in 0, 1, 9, 100:
        x, updates = any_bits((50, 37), "float32"), any_bits((50, count), "float32", seed=1)
        index, scattered = np.random.default_rng(0).integers(-37, 37, (50, count), "int32"), x.copy()
        np.put_along_axis(scattered, index, updates, 1)
        for got, want in zip(run(x, index, updates), [np.take_along_axis(x, index, 1), scattered], strict=True):
            assert_same_bits(got, want)
    for wrong in 37, -38:
        index[-1, -1] = wrong
        with pytest.raises(cinn.CinnError, match=f"index {wrong} is out of range"):
            run(x, index, updates)


@pytest.mark.parametrize(("columns", "sides", "value"), [(9, [(5, 6), (5, 6)], 0), (5, [(0, 0), (0, 1)], 1)])
def test_padding_or_data_may_fill_a_whole_register_of_a_wider_vector(columns, sides, value):
    x = any_bits((7, columns), "int64")
    (padded,) = evaluate(lambda b, x: b.pad(x, [0, 1], sides, "constant", value), x)
    assert_same_bits(padded, np.pad(x, sides, constant_values=value))


@pytest.mark.parametrize(("dtype", "vector_bytes"), [("uint8", 64), ("float32", 32), ("bool", 16)])
def test_channels_are_shuffled_by_gathers_and_concats(dtype, vector_bytes):
    def shuffles(b, x, order):
        return [b.take(x, order, 1), b.concat(b.split(x, [1, 2, 2], 1)[::-1], 1)]

    run = runner(shuffles, ((ir.Dim("pixels", hint=999), 5), dtype), ((3,), "int64"), vector_bytes=vector_bytes)
    for pixels in 0, 1, 16, 17, 1001:
        x = any_bits((pixels, 5), dtype)
        taken, joined = run(x, np.array([4, -5, 2]))
        assert_same_bits(taken, x[:, [4, 0, 2]])
        assert_same_bits(joined, x[:, [3, 4, 1, 2, 0]])
    with pytest.raises(cinn.CinnError, match=r"take.*index 5 is out of range"):
        run(x, np.array([0, 5, 1]))


@pytest.mark.parametrize(("dtype", "depth"), [("uint8", 255), ("int8", 256), ("float16", 70_000)])
def test_narrow_one_hot_rows_ignore_indices_that_would_wrap_into_range(dtype, depth):
    ids = np.array([0, 128, depth - 1, depth, -1, -256, 2**16, 2**32 + 1, -(2**63)])
    on, off = np.array(3, dtype), np.array(1, dtype)
    (got,) = evaluate(lambda b, i: b.one_hot(i, depth, -1, b.constant(on), b.constant(off)), ids)
    assert_same_bits(got, np.where(ids[:, None] == np.arange(depth), on, off))
