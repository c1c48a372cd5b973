"""Arithmetic, transcendentals, activations, bits and conditions."""

import functools
import math

import numpy as np
from scipy import special

from cinn_py.ir.dtypes import ALL, FLOATS, INTEGERS, NUMBERS, itemsize, limits
from cinn_py.specs import numpy_dtype
from tests.ops.table import Row, is_float, widened

BITS = ("bool", *INTEGERS)


def one(d):
    return [d.tensor(d.shape())]


def two(d):
    shape = d.shape()
    operands = [d.tensor(shape), d.number() if d.chance(0.2) else d.tensor(d.broadcastable(shape))]
    return operands[:: d.pick([1, -1])]


def two_of_any_dtype(d):
    shape = d.shape()
    return [d.tensor(shape), d.tensor(d.broadcastable(shape), d.pick(ALL))]


def one_and(*choices):
    """A tensor, and one of each list of settings."""
    return lambda d: [*one(d), *map(d.pick, choices)]


def by_kind(on_floats, on_integers):
    """Integers are worked out one by one as Python's, which have no limits, and then wrapped."""

    def reference(*args):
        dtype = np.result_type(*args)
        if dtype.kind == "f":
            return on_floats(*args)
        exact = np.frompyfunc(lambda *numbers: on_integers(*numbers) % 2**64, len(args), 1)(*args)
        return np.array(exact, "uint64").astype(dtype)

    return reference


QUANTIZED = ("int8", "uint8", "int16", "uint16")


def quantize_sample(d):
    shape = d.shape()
    return [d.tensor(shape), d.tensor(d.broadcastable(shape)), d.tensor(d.broadcastable(shape), d.pick(QUANTIZED))]


def dequantize_sample(d):
    x, scale, zero = quantize_sample(d)
    return [d.tensor(x.shape, zero.dtype), scale, zero]


def computed_in(x):
    return x if x.dtype == "float64" else x.astype("float32")


def quantize(x, scale, zero):
    least, greatest = limits(zero.dtype.name)
    steps = np.rint(computed_in(x) / computed_in(scale)) + zero
    return np.fmin(np.fmax(steps, least), greatest).astype(zero.dtype)


def dequantize(x, scale, zero):
    wide = computed_in(scale)
    return ((x.astype("int32") - zero).astype(wide.dtype) * wide).astype(scale.dtype)


def truncated_quotient(a, b):
    return b and (a // b if (a < 0) == (b < 0) else -(-a // b))


def integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (b % 2) if a in (1, -1) else 0


def floor_divide(x, y):
    """Large quotients depend on the precision of the steps, which is float32 for the half types."""
    dtype = (x if isinstance(x, np.ndarray) else y).dtype
    steps = "float32" if dtype.name in ("float16", "bfloat16") else dtype
    return np.floor_divide(np.asarray(x).astype(steps), np.asarray(y).astype(steps)).astype(dtype)


def round_half_away(x):
    if not is_float(x):
        return x
    return np.where(np.abs(x) % 1 == 0.5, np.copysign(np.ceil(np.abs(x)), x), np.rint(x))


def clip_sample(d):
    shape = d.shape()
    return [d.tensor(shape), *(d.pick([None, d.number(), d.tensor(d.broadcastable(shape))]) for _ in "lo")]


def cast(x, dtype):
    if not is_float(x) or dtype not in INTEGERS:
        return (widened(x) if x.dtype.itemsize < 4 and is_float(x) else x).astype(numpy_dtype(dtype))
    least, greatest = limits(dtype)
    saturated = np.frompyfunc(lambda v: 0 if math.isnan(v) else int(min(max(v, least), greatest)), 1, 1)
    return np.array(saturated(widened(x)), dtype)


def bitcast_sample(d):
    dtype = d.pick(NUMBERS)
    pieces = itemsize(dtype) // itemsize(d.dtype)
    return [d.tensor((*d.shape(share=8), pieces) if pieces > 1 else d.shape()), dtype]


def bitcast(x, dtype):
    pieces = x.dtype.itemsize / itemsize(dtype)
    shape = x.shape if pieces == 1 else (*x.shape, int(pieces)) if pieces > 1 else x.shape[:-1]
    return np.frombuffer(x.tobytes(), numpy_dtype(dtype)).reshape(shape)


def on_bit_patterns(function):
    """`function` of the width and of the operands read as unsigned."""

    def reference(*args):
        width = 8 * np.result_type(*args).itemsize
        return by_kind(None, lambda *numbers: function(width, *(n % 2**width for n in numbers)))(*args)

    return reference


def isclose_sample(d):
    shape = d.shape()
    return [d.tensor(shape), d.tensor(d.broadcastable(shape)), d.pick([0.0, 0.25]), d.pick([0.0, 1.0]), d.chance()]


def isclose(x, y, *settings):
    real = "float32" if is_float(x) and x.dtype != "float64" else "float64"
    return np.isclose(x.astype(real), y.astype(real), *settings)


def where_sample(d):
    shape = d.shape()
    sides = [d.tensor(d.broadcastable(shape)), d.number() if d.chance(0.2) else d.tensor(shape)]
    return [d.tensor(d.broadcastable(shape), "bool"), *sides[:: d.pick([1, -1])]]


def hard_sigmoid(x, slope, offset):
    return np.clip(slope * x + offset, 0, 1)


def gelu(x, approximate):
    return x * (0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)) if approximate else special.ndtr(x))


def softplus(x, beta, threshold):
    return np.where(beta * x > threshold, x, np.logaddexp(0, beta * x) / beta)


def size_of_input(x, *_):
    return np.nan_to_num(np.abs(x), posinf=0)


_NAMED_AS_IN_NUMPY = (
    *("cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_TRANSCENDENTALS = {
    **{name: getattr(np, name) for name in _NAMED_AS_IN_NUMPY},
    "erf": special.erf,
    "erfc": np.vectorize(math.erfc, otypes=["float64"]),
    "erfinv": special.erfinv,
    "rsqrt": lambda x: np.reciprocal(np.sqrt(x)),
    "sigmoid": special.expit,
    "log_sigmoid": special.log_expit,
    "softsign": lambda x: x / (1 + np.abs(x)),
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

approximate = functools.partial(Row, ulps=8)

ROWS = [
    *(Row(name, NUMBERS, two, getattr(np, name)) for name in ("add", "subtract", "multiply", "remainder", "fmod")),
    *(Row(name, NUMBERS, one, getattr(np, name)) for name in ("negative", "abs", "sign", "square")),
    *(Row(name, NUMBERS, one, getattr(np, name)) for name in ("floor", "ceil", "trunc")),
    *(Row(name, ALL, two, getattr(np, name), signs_zeros=False) for name in ("maximum", "minimum")),
    Row("divide", NUMBERS, two, by_kind(np.divide, truncated_quotient)),
    Row("floor_divide", NUMBERS, two, floor_divide, is_raw=True),
    Row("reciprocal", NUMBERS, one, by_kind(np.reciprocal, lambda a: truncated_quotient(1, a))),
    Row("rint", NUMBERS, one, by_kind(np.rint, int)),
    Row("round_half_away", NUMBERS, one, round_half_away),
    Row("sqrt", FLOATS, one, np.sqrt),
    Row("clip", NUMBERS, clip_sample, np.clip, signs_zeros=False),
    Row("cast", ALL, one_and(ALL), cast, is_raw=True),
    approximate("power", NUMBERS, two, by_kind(np.float_power, integer_power)),
    approximate("atan2", FLOATS, two, np.atan2),
    *(approximate(name, FLOATS, one, reference) for name, reference in _TRANSCENDENTALS.items()),
    approximate("lgamma", FLOATS, one, lambda x: special.gammaln(np.where(np.isinf(x), np.inf, x)), scale=1),
    approximate("digamma", FLOATS, one, special.digamma, scale=1),
    # Activations. Those with a scale multiply `x` by a factor whose error is absolute.
    Row("relu", NUMBERS, one, lambda x: np.maximum(x, 0), signs_zeros=False),
    Row("leaky_relu", FLOATS, one_and([0.25, 2.0]), lambda x, slope: np.where(x < 0, slope * x, x)),
    approximate("silu", FLOATS, one, lambda x: x * special.expit(x), scale=1e-20),
    approximate("hard_sigmoid", FLOATS, one_and([0.2, 1 / 6], [0.5, 0.25]), hard_sigmoid, scale=1),
    approximate(
        "hard_swish", FLOATS, one_and([1 / 6], [0.5]), lambda x, *s: x * hard_sigmoid(x, *s), scale=size_of_input
    ),
    approximate("gelu", FLOATS, one_and([False, True]), gelu, scale=size_of_input),
    approximate("elu", FLOATS, one_and([1.0, 0.3]), lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x))),
    approximate("selu", FLOATS, one_and([1.05], [1.67]), lambda x, k, a: k * np.where(x > 0, x, a * np.expm1(x))),
    approximate(
        "celu", FLOATS, one_and([1.0, 0.3]), lambda x, a: np.maximum(x, 0) + np.minimum(a * np.expm1(x / a), 0)
    ),
    approximate("softplus", FLOATS, one_and([1.0, 2.0, 0.5], [20.0, 3.0]), softplus),
    approximate("mish", FLOATS, one, lambda x: x * np.tanh(np.logaddexp(0, x)), scale=1e-20),
    Row("quantize_linear", FLOATS, quantize_sample, quantize, is_raw=True),
    Row("dequantize_linear", FLOATS, dequantize_sample, dequantize, is_raw=True),
    # Bits.
    *(Row(name, BITS, two, getattr(np, name)) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
    *(Row(name, INTEGERS, two, getattr(np, name)) for name in ("left_shift", "right_shift")),
    Row("bitwise_not", BITS, one, np.invert),
    Row("logical_right_shift", INTEGERS, two, on_bit_patterns(lambda width, a, count: a >> min(count, width))),
    Row("clz", INTEGERS, one, on_bit_patterns(lambda width, a: width - a.bit_length())),
    Row("popcount", INTEGERS, one, on_bit_patterns(lambda _, a: a.bit_count())),
    Row("bitcast", NUMBERS, bitcast_sample, bitcast, is_raw=True),
    # Conditions.
    *(Row(name, ALL, two, getattr(np, name)) for name in _COMPARISONS),
    *(Row(name, ALL, two_of_any_dtype, getattr(np, name)) for name in ("logical_and", "logical_or", "logical_xor")),
    *(Row(name, ALL, one, getattr(np, name.replace("is_", "is"))) for name in ("is_nan", "is_finite", "is_inf")),
    Row("logical_not", ALL, one, np.logical_not),
    Row("isclose", NUMBERS, isclose_sample, isclose, is_raw=True),
    Row("where", ALL, where_sample, np.where),
]
