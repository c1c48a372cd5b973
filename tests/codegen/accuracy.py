"""Measures compiled maths functions against references of higher precision.

`python -m tests.codegen.accuracy` prints the table of errors in `docs/performance.md`.
"""

import itertools

import mpmath
import numpy as np
import scipy.special

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.codegen.maths import expansion
from cinn_py.ir.expr import Prim
from cinn_py.ir.rewriting import rewriter
from cinn_py.ir.values import TRANSCENDENTALS
from cinn_py.target import Target

OLD_CPU = Target("x86_64-unknown-linux-gnu", "nehalem", frozenset(), 16, 16, 2**15, 2**18, 2**23)
BINARY = ("pow", "atan2", "fmod")
ERROR_FUNCTIONS = {
    "erf": (scipy.special.erf, mpmath.erf),
    "erfc": (scipy.special.erfc, mpmath.erfc),
    "normal_cdf": (scipy.special.ndtr, mpmath.ncdf),
}
# The values of each dtype that lie closest to a multiple of pi / 2.
WORST_ANGLES = {"float32": 16367173 * 2.0**72, "float64": 6381956970095103 * 2.0**797}


def as_on_old_cpu(e):
    """The arithmetic that a CPU with neither FMA nor float16 conversion does for `e`, for any CPU to run."""

    def rule(node):
        if not isinstance(node, Prim):
            return node
        if (expanded := expansion(node, OLD_CPU)) is not None:
            return rewrite(expanded)
        return node.args[0] * node.args[1] + node.args[2] if node.op == "fma" else node

    rewrite = rewriter(rule)
    return rewrite(e)


def on_both_cpus(operation, *arrays):
    """What vectorised kernels make of the arrays: on this CPU, and as on an old one."""
    inputs = [ir.placeholder(array.shape, array.dtype.name) for array in arrays]

    def element(i):
        e = operation(*(tensor[i] for tensor in inputs))
        return e, as_on_old_cpu(e)

    results = ir.compute(arrays[0].shape, element)
    schedule = schedules.Schedule(list(results))
    _, lane = schedule.split(schedule.loops(results[0])[0], 4)
    schedule.vectorize(lane)
    return cinn.build(schedule, inputs)(*arrays)


def special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 1 - limits.epsneg, 1 + limits.eps, limits.max, np.inf]
    sizes = np.array([*sizes, np.nan, 0.5, 1, 2, 3, 2.5, np.pi, np.pi / 2, 2**24 - 1, WORST_ANGLES[dtype]], dtype)
    return np.concatenate([sizes, -sizes])


def samples(name, dtype, count):
    """The special values, and `count` from each of several distributions."""
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    overflow, underflow = np.log(limits.max), np.log(limits.smallest_subnormal)

    def spread():
        ranges = [(-1.2, 1.2), (-7, 7), (-30, 30), (underflow - 2, overflow + 2), (0, limits.tiny)]
        any_size = np.exp2(rng.uniform(-60, 30, count)) * rng.choice([-1, 1], count)
        parts = [*(rng.uniform(*bounds, count) for bounds in ranges), any_size, 1 + any_size]
        return np.concatenate([*parts, np.frombuffer(rng.bytes(count * limits.bits // 8), dtype)], dtype=dtype)

    if name not in BINARY:
        edges = np.concatenate([edge + np.linspace(-1, 1, 41) for edge in (overflow, underflow)])
        return [np.concatenate([special_values(dtype), edges, spread()], dtype=dtype)]
    x = np.tile(spread(), 3)
    with np.errstate(all="ignore"):
        in_range_for_pow = rng.uniform(underflow, overflow, 8 * count) / np.log(np.abs(x[: 8 * count]))
        y = np.concatenate([rng.permutation(spread()), in_range_for_pow, rng.integers(-9, 9, 8 * count)], dtype=dtype)
    return list(np.concatenate([np.array(list(itertools.product(special_values(dtype), repeat=2))).T, [x, y]], axis=1))


@np.errstate(all="ignore")
def reference(name, *arrays):
    """In float64 for float32, and in long double (64 bits or more) for float64."""
    wide = [array.astype(np.float64 if array.dtype == np.float32 else np.longdouble) for array in arrays]
    if name not in ERROR_FUNCTIONS:
        return 1 / (1 + np.exp(-wide[0])) if name == "sigmoid" else getattr(np, name)(*wide)
    fast, precise = ERROR_FUNCTIONS[name]
    exact = fast(arrays[0].astype(np.float64)).astype(wide[0].dtype)
    if arrays[0].dtype == np.float64:
        with mpmath.workdps(25):
            for i in np.flatnonzero((arrays[0] != 0) & (np.abs(arrays[0]) < 40)):
                exact[i] = np.longdouble(str(precise(float(arrays[0][i]))))
    return exact


@np.errstate(all="ignore")
def errors(result, exact, *, absolute=False):
    """In units of the last place of the exact value. A wrong NaN, infinity or sign of zero is an infinite error."""
    limits, rounded = np.finfo(result.dtype), exact.astype(result.dtype)
    exponent = np.frexp(np.maximum(np.abs(exact), limits.tiny))[1]
    error = np.abs(result - exact) / (1 if absolute else np.ldexp(np.ones_like(exact), exponent - 1 - limits.nmant))
    is_same = (result == rounded) & (np.signbit(result) == np.signbit(rounded)) | np.isnan(result) & np.isnan(exact)
    is_special = ~np.isfinite(rounded) | ~np.isfinite(result) | (exact == 0) | (result == 0) & (rounded == 0)
    if absolute:
        is_special = np.isnan(exact) | np.isnan(result)
    return np.where(is_special, np.where(is_same, 0, np.inf), error)


def worst_errors(name, dtype, count):
    """For each of the two CPUs, the greatest error and the arguments that give it."""
    is_slow = name in ERROR_FUNCTIONS and dtype == "float64"
    arrays = samples(name, dtype, count // 20 if is_slow else count)
    exact = reference(name, *arrays)
    for result in on_both_cpus(getattr(ir, name), *arrays):
        error = errors(result, exact, absolute=name == "normal_cdf")
        yield float(error.max()), [array[error.argmax()] for array in arrays]


if __name__ == "__main__":
    for name in TRANSCENDENTALS:
        measured = [*worst_errors(name, "float32", 200_000), *worst_errors(name, "float64", 50_000)]
        print(
            f"| `{name}` |",
            *(f"{error:.2e} |" if name == "normal_cdf" else f"{error:.2f} |" for error, _ in measured),
            flush=True,
        )
