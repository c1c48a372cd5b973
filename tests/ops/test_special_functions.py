"""`lgamma`, `digamma` and `erfinv` against mpmath. `python -m tests.ops.test_special_functions` prints their errors."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py.frontend.builder import Builder

REFERENCES = {"lgamma": lambda x: mpmath.loggamma(x).real, "digamma": mpmath.digamma, "erfinv": mpmath.erfinv}
BOUNDS = {"float32": 1, "float64": 8}


def computed(name, x):
    b = Builder()
    y = getattr(b, name)(b.input("x", x.shape, x.dtype.name))
    return cinn.compile(b.build([("y", y)]), threads=1)(x)[0]


def arguments(name, dtype, count):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    signs, small = rng.choice([-1, 1], count), np.exp2(rng.uniform(-limits.nmant, 0, count))
    if name == "erfinv":
        parts = [rng.uniform(-1, 1, count), signs * (1 - small), signs * np.exp2(rng.uniform(limits.minexp, 0, count))]
        return np.concatenate(parts).astype(dtype)
    any_size = signs * np.exp2(rng.uniform(limits.minexp + 1, limits.maxexp - 11, count))
    near_whole = rng.integers(-12, 4, count) + signs * small
    x = np.concatenate([rng.uniform(-4, 4, count), rng.uniform(-40, 40, count), any_size, near_whole]).astype(dtype)
    return x[(x > 0) | (x != np.rint(x))]


def worst_error(name, dtype, count):
    """In ULP of the result, or of the terms that cancel in it, as the documentation lists them."""
    x = arguments(name, dtype, count)
    with mpmath.workdps(40):
        exact = [REFERENCES[name](mpmath.mpf(float(each))) for each in x]
        gaps = np.array([float(abs(float(y) - each)) for y, each in zip(computed(name, x), exact, strict=True)])
    floor = np.full(x.shape, float(name == "digamma"))
    if name != "erfinv":
        floor[x < -0.5] = [max(1, abs(REFERENCES[name](-float(each)))) for each in x[x < -0.5]]
    errors = gaps / np.spacing(np.maximum(np.abs(np.array(exact, dtype)), np.array(floor, dtype)))
    return errors.max(), x[errors.argmax()]


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("name", REFERENCES)
def test_error_is_within_the_documented_bound(name, dtype):
    error, argument = worst_error(name, dtype, 150)
    assert error <= BOUNDS[dtype], argument


inf, nan = np.inf, np.nan
SPECIAL = {
    "lgamma": [(1, 0), (2, 0), (0.0, inf), (-0.0, inf), (-3, inf), (-1e30, inf), (inf, inf), (-inf, inf), (nan, nan)],
    "digamma": [(0.0, -inf), (-0.0, inf), (-1, nan), (-1e30, nan), (inf, inf), (-inf, nan), (nan, nan)],
    "erfinv": [(0.0, 0.0), (-0.0, -0.0), (1, inf), (-1, -inf), (1.001, nan), (-inf, nan), (nan, nan)],
}


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("name", SPECIAL)
def test_special_values(name, dtype):
    x, expected = np.array(SPECIAL[name], dtype).T.copy()
    result = computed(name, x)
    assert_array_equal(result, expected)
    assert_array_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


if __name__ == "__main__":
    for function in REFERENCES:
        print(f"| `{function}` |", *(f"{worst_error(function, dtype, 10_000)[0]:.2f} |" for dtype in BOUNDS))
