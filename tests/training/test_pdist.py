"""The corners of `pdist`: extreme powers, and positions beyond 32 bits."""

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.ops.distances import _pair_at
from tests.training.programs import compiled


@pytest.mark.parametrize(("p", "dtype"), [(0.5, "float32"), (3, "float16"), (300, "float32"), (1e6, "float64")])
def test_powers_stay_in_range_and_nearly_equal_rows_accurate(p, dtype):
    rng, eps = np.random.default_rng(0), np.finfo(dtype).eps
    near = rng.normal(size=40) * (1 + eps * rng.integers(-2, 3, (3, 40)))
    x = np.concatenate([rng.normal(size=(3, 40)) * 20, near, near[:1]]).astype(dtype)
    first, second = np.triu_indices(len(x), 1)
    gaps = abs(x[first].astype("float64") - x[second])
    largest = np.maximum(gaps.max(1), 1e-300)
    expected = ((gaps / largest[:, None]) ** p).sum(1) ** (1 / p) * largest
    np.testing.assert_allclose(compiled(lambda b, x: [b.pdist(x, p)], x)(x)[0], expected, 2 * eps)


@pytest.mark.parametrize("rows", [7, 40])
@pytest.mark.parametrize(("dtype", "huge"), [("float32", 1e25), ("float64", 1e200)])
def test_squares_neither_overflow_nor_vanish(dtype, huge, rows):
    sizes = np.resize([huge, 1 / huge, 1], (rows, 1))
    x = (np.random.default_rng(0).normal(size=(rows, 9)) * sizes).astype(dtype)
    x[-1] = x[1]
    first, second = np.triu_indices(rows, 1)
    expected = np.hypot.reduce(x[first].astype("float64") - x[second], 1)
    np.testing.assert_allclose(compiled(lambda b, x: [b.pdist(x)], x)(x)[0], expected, 4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("rows", [65_535, 1_000_000])
def test_each_row_starts_and_ends_at_its_positions(rows):
    i = np.arange(rows - 1)
    starts, pairs = i * rows - i * (i + 1) // 2, rows * (rows - 1) // 2
    positions = ir.placeholder([rows - 1], "int64")
    found = ir.compute([rows - 1], lambda k: _pair_at(pairs - 1 - positions[k].astype(ir.INDEX), rows))
    run = cinn.build(schedules.Schedule(list(found)), [positions])
    np.testing.assert_array_equal(run(starts), [i, i + 1])
    np.testing.assert_array_equal(run(starts + rows - 2 - i), [i, np.full_like(i, rows - 1)])
