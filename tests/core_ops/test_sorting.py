"""Sorts and top-k around the sizes of their tiles, pieces and groups."""

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.ops.sorting.short_rows import odd_even_merge_sort
from tests.core_ops.programs import any_bits, evaluate, runner

LENGTHS = [1, 2, *(2**bits + step for bits in (3, 4, 5, 6, 7, 8, 10, 11, 12, 13) for step in (-1, 0, 1)), 700, 41_000]


def comparable(x):
    with np.errstate(invalid="ignore"):
        return x.astype("float32") if x.dtype.itemsize == 2 else x


def stable_order(x, axis=-1, descending=False):
    if not descending:
        return np.argsort(comparable(x), axis, stable=True)
    return x.shape[axis] - 1 - np.flip(stable_order(np.flip(x, axis), axis), axis)


def assert_sorted(got, x, axis=-1, descending=False):
    np.testing.assert_array_equal(
        comparable(got), comparable(np.take_along_axis(x, stable_order(x, axis, descending), axis))
    )
    bits = f"u{x.dtype.itemsize}"  # no NaN and no zero has changed
    np.testing.assert_array_equal(np.sort(got.view(bits), axis), np.sort(x.view(bits), axis))


def rows_of(length, dtype):
    """Rows with few ties, with long plateaus, all alike, and already in order either way."""
    x = any_bits((5, length), dtype, length)
    x[1], x[2] = np.random.default_rng(length).choice(x[1, :3], length), x[2, 0]
    x[3] = x[3, stable_order(x[3])]
    x[4] = x[3, ::-1]
    return x


@pytest.mark.parametrize(("dtype", "vector_bytes"), [("float32", 16), ("float32", 32), ("int32", 64), ("float64", 32)])
def test_one_executable_sorts_every_length(dtype, vector_bytes):
    shape = (ir.Dim("rows"), ir.Dim("length"))
    run = runner(lambda b, x: [b.sort(x), b.argsort(x, descending=True)], (shape, dtype), vector_bytes=vector_bytes)
    for length in [0, *LENGTHS]:
        x = rows_of(length, dtype) if length else np.zeros((2, 0), dtype)
        values, positions = run(x)
        assert_sorted(values, x)
        np.testing.assert_array_equal(positions, stable_order(x, descending=True))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "descending"),
    [
        ("float32", (70_001,), 0, True),
        ("float16", (3, 33, 2), 1, False),
        ("bfloat16", (40, 16), 1, True),
        ("uint32", (7, 30), 0, False),
        ("uint64", (30, 5), 1, True),
        ("int64", (30, 3), 1, False),
        ("int8", (30, 9), 1, True),
        ("uint16", (30, 4), 1, False),
        ("bool", (30, 2), 1, True),
    ],
)
def test_every_kind_of_key_at_a_fixed_length(dtype, shape, axis, descending):
    x = any_bits(shape, dtype)
    values, positions = evaluate(lambda b, x: [b.sort(x, axis, descending), b.argsort(x, axis, descending)], x)
    assert_sorted(values, x, axis, descending)
    np.testing.assert_array_equal(positions, stable_order(x, axis, descending))


def test_top_k_of_any_length_and_count():
    k, length = ir.Dim("k", hint=4), ir.Dim("length", hint=1024)  # groups of 16
    run = runner(lambda b, x, _: b.top_k(x, k), ((5, length), "float32"), ((k,), "bool"))
    for size in 1, 15, 16, 17, 33, 1000, 20_001:
        x = rows_of(size, "float32")
        for count in {0, 1, min(5, size), size // 2, size}:
            values, positions = run(x, np.zeros(count, "bool"))
            np.testing.assert_array_equal(positions, stable_order(x, descending=True)[:, :count])
            assert values.tobytes() == np.take_along_axis(x, positions, 1).tobytes()


@pytest.mark.parametrize(("dtype", "k", "largest"), [("float32", 7, False), ("int64", 3, True), ("int16", 400, True)])
def test_top_k_values_alone(dtype, k, largest):
    x = rows_of(1003, dtype).T.copy()
    (values,) = evaluate(lambda b, x: b.top_k(x, k, 0, largest)[0], x)
    np.testing.assert_array_equal(values, np.take_along_axis(x, stable_order(x, 0, largest)[:k], 0))


def easy_rows(length, dtype):
    """Rows that a shortcut sorts, and rows that just miss one because of their last element."""
    rng, steps = np.random.default_rng(length), np.arange(length)
    rows = [steps, steps[::-1], steps[::-1] // 2, 16 * rng.integers(0, 5, length), rng.integers(-40, 40, length)]
    x = np.array([*rows, *rows]).astype(dtype)
    x[len(rows) :, -1] = any_bits((len(rows),), dtype)
    if "float" in dtype:
        x[3] = np.where(x[3] == 0, rng.choice([0.0, -0.0], length), x[3])
    return np.concatenate([x, any_bits((1, length), dtype)])


@pytest.mark.parametrize(
    ("dtype", "length", "descending"),
    [
        ("float32", 701, True),
        ("uint64", 700, False),
        ("uint8", 2100, True),
        ("bool", 300, False),
        ("uint16", 999, False),
    ],
)
def test_ordered_rows_and_small_ranges_of_keys(dtype, length, descending):
    x = easy_rows(length, dtype)
    values, positions = evaluate(lambda b, x: [b.sort(x, 1, descending), b.argsort(x, 1, descending)], x)
    assert_sorted(values, x, 1, descending)
    np.testing.assert_array_equal(positions, stable_order(x, 1, descending))


def test_a_shortcut_writes_only_the_top_k():
    x = easy_rows(2100, "int8")
    (values,) = evaluate(lambda b, x: b.top_k(x, 700)[0], x)
    (positions,) = evaluate(lambda b, x: b.top_k(x, 700)[1], x)
    np.testing.assert_array_equal(positions, stable_order(x, descending=True)[:, :700])
    np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1))


@pytest.mark.parametrize("length", range(1, 33))
def test_the_network_for_short_rows_sorts(length):
    columns = np.random.default_rng(length).random((length, 4000))
    expected = np.sort(columns, 0)
    for pair in map(list, odd_even_merge_sort(length)):
        columns[pair] = np.sort(columns[pair], 0)
    np.testing.assert_array_equal(columns, expected)


@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize("late_keys", [0, 5, 100])
def test_a_row_of_few_distant_keys_is_sorted_even_if_more_appear_late(dtype, late_keys):
    rng, info = np.random.default_rng(0), np.finfo(dtype) if dtype == "float32" else np.iinfo(dtype)
    x = rng.choice(np.array([info.min, -7, 0, 12345, info.max], dtype), (2, 5000))
    x[1, 5000 - late_keys :] = rng.integers(-(10**6), 10**6, late_keys)
    b = cinn.Builder()
    rows = b.input("x", [2, cinn.ir.Dim("n", 5000)], dtype)
    up, down = cinn.compile(b.build([("up", b.sort(rows)), ("down", b.sort(rows, descending=True))]))(x)
    np.testing.assert_array_equal(up, np.sort(x))
    np.testing.assert_array_equal(down, np.sort(x)[:, ::-1])
