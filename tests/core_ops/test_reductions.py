"""Reductions around the sizes at which steps are merged, and long ones that threads share."""

import numpy as np
import pytest
from scipy import special
from scipy.spatial import distance

import cinn_py as cinn
from cinn_py import ir
from tests.core_ops.programs import any_bits, evaluate, runner

ROWS, COLUMNS = ir.Dim("rows", hint=200), ir.Dim("columns", hint=200)


def with_ties(shape, seed=0):
    """Small whole numbers: their extremes recur, and their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype("float32")


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_either_axis_of_any_shape(vector_bytes):
    def both_ways(b, x):
        return [op(x, axis) for axis in (0, 1) for op in (b.argmax, b.argmin, b.reduce_sum)]

    run = runner(both_ways, ((ROWS, COLUMNS), "float32"), vector_bytes=vector_bytes)
    for n in 1, 3, 4, 5, 15, 16, 17, 31, 33, 63, 64, 65, 127, 129, 300:
        for x in with_ties((n, 37), n), with_ties((37, n), n), np.full((n, n), -np.inf, "float32"):
            if n % 2:
                x[np.random.default_rng(n).random(x.shape) < 0.02] = np.nan
            expected = [op(x, axis) for axis in (0, 1) for op in (np.argmax, np.argmin, np.sum)]
            for got, want in zip(run(x), expected, strict=True):
                np.testing.assert_array_equal(got, want)


def test_a_long_vector_is_reduced_in_parts():
    run = runner(lambda b, x: [b.argmax(x, 0), b.reduce_sum(x), b.reduce_min(x)], ((ROWS,), "float32"))
    for length in 1, 2**15 - 1, 2**15, 2**15 + 1, 200_003:
        x = with_ties(length)
        assert [float(y) for y in run(x)] == [x.argmax(), x.sum(), x.min()]
        x[[length // 2, -1]] = np.nan
        assert run(x)[0] == length // 2


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((1031, 130), 0, "float32"), ((3, 140_001), 1, "int64"), ((2, 30_001, 3), 1, "float16"), ((2**17,), 0, "uint8")],
)
def test_few_results_of_many_elements(shape, axis, dtype):
    x = any_bits(shape, dtype)
    x = np.where(x == x, x, x.dtype.type(1))
    positions, peaks = evaluate(lambda b, x: [b.argmin(x, axis), b.reduce_max(x, axis)], x)
    np.testing.assert_array_equal(positions, x.argmin(axis))
    np.testing.assert_array_equal(peaks, x.max(axis))


@pytest.mark.parametrize("shape", [(140_001,), (7, 1031)])
def test_softmax_of_long_rows(shape):
    x = np.random.default_rng(0).standard_normal(shape, "float32")
    (got,) = evaluate(lambda b, x: b.softmax(x), x)
    np.testing.assert_allclose(got, special.softmax(x.astype("float64"), -1), rtol=1e-6)


@pytest.mark.parametrize(
    ("p", "dtype", "vector_bytes"),
    [(2, "float32", 32), (1, "float64", 16), (np.inf, "float32", 64), (0, "float16", 32)],
)
def test_pdist_around_its_tiles(p, dtype, vector_bytes):
    run = runner(lambda b, x: b.pdist(x, p), ((ROWS, COLUMNS), dtype), vector_bytes=vector_bytes)
    for shape in (2, 1), (5, 3), (6, 256), (15, 257), (16, 9), (17, 600), (33, 2), (101, 31):
        x = with_ties(shape).astype(dtype) + 1000  # rows that are nearly equal
        exact = distance.pdist(x, lambda a, b: np.linalg.norm(a.astype("float64") - b, p))
        np.testing.assert_array_equal(run(x)[0], exact.astype(dtype))


@pytest.mark.parametrize(("dtype", "columns"), [("float32", 1), ("int8", 3), ("bool", 1)])
def test_the_first_extreme_of_a_long_axis_wherever_it_lies(dtype, columns):
    shape = (2, ir.Dim("length", hint=9000), columns)
    run = runner(lambda b, x: [b.argmax(x, 1, True), b.argmin(x, 1)], (shape, dtype))
    for length in 1, 100, 9001:
        for first in {*range(0, length, 191), length - 1}:
            x = np.zeros((2, length, columns), dtype)
            x[0, first::700], x[1, :first] = np.nan if dtype == "float32" and first % 2 else 1, 1
            largest, smallest = run(x)
            np.testing.assert_array_equal(largest, x.argmax(1, keepdims=True))
            np.testing.assert_array_equal(smallest, x.argmin(1))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5001, 7), "float32"), ((3, 777, 5), "int16"), ((2, 1000, 1, 20), "int64")]
)
def test_a_long_reduction_down_few_columns(shape, dtype):
    x, axis = np.random.default_rng(0).integers(-20, 20, shape).astype(dtype), int(np.argmax(shape))
    b = cinn.Builder()
    v = b.input("x", shape, dtype)
    outputs = [("sum", b.reduce_sum(v, [axis])), ("min", b.reduce_min(v, [axis], True)), ("at", b.argmax(v, axis))]
    expected = x.sum(axis, dtype), x.min(axis, keepdims=True), x.argmax(axis)
    for result, wanted in zip(cinn.compile(b.build(outputs))(x), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
