"""The inline maths functions and the half types, as compiled kernels, with and without FMA and F16C."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cinn_py import ir
from cinn_py.ir.dtypes import HALVES
from cinn_py.ir.values import TRANSCENDENTALS
from cinn_py.specs import numpy_dtype
from tests.codegen.accuracy import errors, on_both_cpus, reference, samples, worst_errors

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy remarks on every NaN and overflow
in_both_precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])
in_both_halves = pytest.mark.parametrize("half", HALVES)


def assert_same_floats(results, expected):
    """Bit for bit, except that any NaN will do for another."""
    bits = f"uint{8 * expected.itemsize}"
    for result in results:
        assert_array_equal(np.isnan(result), np.isnan(expected))
        assert_array_equal(result.view(bits)[~np.isnan(result)], expected.view(bits)[~np.isnan(expected)])


def every(half):
    return np.arange(2**16, dtype="uint16").view(numpy_dtype(half))


@in_both_precisions
@pytest.mark.parametrize("name", TRANSCENDENTALS)
def test_error_is_within_the_documented_bound(name, dtype):
    bound = {"fmod": 0, "normal_cdf": {"float32": 2e-7, "float64": 2e-16}[dtype]}.get(name, 2)
    for error, arguments in worst_errors(name, dtype, 2000):
        assert error <= bound, arguments


def test_normal_cdf_is_exact_in_the_tails():
    x = np.append(np.geomspace(5.7, 3e38, 1000, dtype="float32"), np.float32(np.inf))
    for result in on_both_cpus(ir.normal_cdf, np.concatenate([-x, np.float32([0]), x])):
        assert result.tolist() == [0] * len(x) + [0.5] + [1] * len(x)


@in_both_precisions
@pytest.mark.parametrize(("name", "least"), [("tanh", -1), ("erf", -1), ("sigmoid", 0), ("normal_cdf", 0)])
def test_saturating_functions_stay_in_their_range(name, least, dtype):
    for result in on_both_cpus(getattr(ir, name), np.linspace(-800, 800, 400_000, dtype=dtype)):
        assert (result.min(), result.max()) == (least, 1)


@in_both_precisions
def test_whole_results_are_exact(dtype):
    n = np.arange(11, dtype=dtype)
    base, exponent = np.mgrid[-9:10, 0:8].reshape(2, -1)
    assert_same_floats(on_both_cpus(ir.pow, base.astype(dtype), exponent.astype(dtype)), (base**exponent).astype(dtype))
    assert_same_floats(on_both_cpus(ir.log10, (10 ** np.arange(11)).astype(dtype)), n)
    assert_same_floats(on_both_cpus(lambda x: ir.log2(ir.exp2(x)), n), n)
    assert_same_floats(on_both_cpus(ir.cbrt, n * n * n), n)


@pytest.mark.parametrize("exponent", [-1, 0.5, 1, 2, 3])
def test_constant_exponents(exponent):
    (x,) = samples("sqrt", "float32", 500)
    for result in on_both_cpus(lambda x: ir.pow(x, exponent), x):
        assert errors(result, reference("pow", x, np.full_like(x, exponent))).max() <= 2


@in_both_halves
@pytest.mark.parametrize("dtype", ["float32", "float64", *HALVES])
def test_every_half_converts(half, dtype):
    x = every(half)
    assert_same_floats(on_both_cpus(lambda x: x.astype(dtype), x), x.astype("float32").astype(numpy_dtype(dtype)))


@in_both_halves
@in_both_precisions
def test_floats_round_once_to_the_nearest_even_half(half, dtype):
    """Every tie, and the closest numbers on either side of it."""
    below = np.flatnonzero(np.isfinite(every(half)[: 2**15])).astype("uint16")
    lower = every(half)[below].astype("float64")
    gaps = np.diff(lower)
    ties = (lower + np.append(gaps, gaps[-1]) / 2).astype(dtype)
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = every(half)[np.concatenate([below, below + below % 2, below + 1])]
    limits = np.finfo(dtype)
    nan_with_all_bits_set = np.array(-1, f"int{limits.bits}").view(dtype)
    x = np.append(x, np.array([limits.smallest_subnormal, limits.max, np.inf, np.nan, nan_with_all_bits_set], dtype))
    expected = np.append(expected, np.array([0, np.inf, np.inf, np.nan, np.nan], numpy_dtype(half)))
    assert_same_floats(on_both_cpus(lambda x: x.astype(half), np.append(x, -x)), np.append(expected, -expected))


@pytest.mark.parametrize(("half", "precision"), [("float16", 11), ("bfloat16", 8)])
@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64", "uint64"])
def test_integers_round_once_to_the_nearest_even_half(half, precision, dtype):
    def nearest(n):
        unit = 2 ** max(abs(n).bit_length() - precision, 0)
        return float(round(Fraction(n, unit)) * unit)

    limits = np.iinfo(dtype)
    ties = [sign * (2**precision + odd) << shift for sign in (1, -1) for odd in (1, 3) for shift in range(64)]
    numbers = [0, limits.min, limits.max, *(tie + step for tie in ties for step in (-1, 0, 1))]
    numbers = [n for n in numbers if limits.min <= n <= limits.max]
    expected = np.array([nearest(n) for n in numbers]).astype(numpy_dtype(half))
    assert_same_floats(on_both_cpus(lambda n: n.astype(half), np.array(numbers, dtype)), expected)


@in_both_halves
def test_halves_become_integers_by_saturation(half):
    expected = np.clip(np.nan_to_num(every(half).astype("float64")), -128, 127).astype("int8")
    for result in on_both_cpus(lambda x: x.astype("int8"), every(half)):
        assert_array_equal(result, expected)


@in_both_halves
def test_half_arithmetic_rounds_after_each_step(half):
    x, y = every(half), np.random.default_rng(0).permutation(every(half))
    assert_same_floats(on_both_cpus(lambda x, y: (abs(x) * y + -x) / y, x, y), (abs(x) * y + -x) / y)
    for result in on_both_cpus(operator.lt, x, y):
        assert_array_equal(result, x < y)


@in_both_halves
def test_functions_of_halves_are_within_one_step(half):
    x = every(half)[~np.isnan(every(half))]
    expected = np.exp(x.astype("float64")).astype(x.dtype)
    for result in on_both_cpus(ir.exp, x):
        assert np.abs(result.view("int16") - expected.view("int16")).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "least", "most"),
    [("float32", -87.33, 88.0), ("float32", -100.0, 0.0), ("float32", -5.0, 89.0), ("float64", -708.0, 709.0)],
)
def test_exp_of_a_clamped_number_has_the_bits_of_the_general_one(dtype, least, most):
    x = np.concatenate([np.linspace(least - 3, most + 3, 4001), [np.nan, np.inf, -np.inf]]).astype(dtype)
    clamped = on_both_cpus(lambda v: ir.exp(ir.clamp(v, least, most)), x)
    for result, general in zip(clamped, on_both_cpus(ir.exp, np.clip(x, least, most)), strict=True):
        np.testing.assert_array_equal(result, general)
