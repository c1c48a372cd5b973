"""Random draws from distributions other than the uniform and the normal. The numbers are not Paddle's."""

import math
import zlib

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import positions
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.dynamic import multinomial
from cinn_py.graph.composite.layers import at_least_1d
from cinn_py.graph.nodes import Value


@converter("multinomial", into="random_fractions")
def draw_categories(b: Builder, op: Call) -> Value:
    count, replaces = op.size(1, "num_samples"), op.attribute("replacement", default=False)
    return multinomial(b, op.x, count, replaces, lambda shape: _fractions(b, op, shape, op.x))


@converter("bernoulli", into="random_fractions")
def bernoulli(b: Builder, op: Call) -> Value:
    return b.cast(b.less(_fractions(b, op, op.x.shape, op.x), op.x.astype("float64")), op.x.dtype)


@converter("gumbel_softmax", into="softmax")
def gumbel_softmax(b: Builder, op: Call) -> Value:
    x, axis = at_least_1d(op.x), op.integer("axis", default=-1)
    noise = -b.log(-b.log(_fractions(b, op, x.shape, x)))
    scores = (x + noise.astype(x.dtype)) / op.attribute("temperature", default=1)
    if not op.attribute("hard", default=False):
        return b.softmax(scores, axis).reshape(op.x.shape)
    is_best = b.equal(positions(b, x, axis), b.argmax(scores, axis, keepdims=True))
    return b.cast(is_best, x.dtype).reshape(op.x.shape)


@converter("exponential", into="random_fractions")
def exponential(b: Builder, op: Call) -> Value:
    waits = -b.log1p(-_fractions(b, op, op.x.shape, op.x))
    return (waits / op.attribute("lam", "lambda")).astype(op.x.dtype)


@converter("randperm", into="random_fractions")
def permutation(b: Builder, op: Call) -> Value:
    return b.argsort(_fractions(b, op, (op.size("n"),))).astype(op.dtype("dtype", default="int64"))


@converter("truncated_gaussian_random", into="erfinv")
def truncated_normal(b: Builder, op: Call) -> Value:
    """Paddle 3 has the bounds as attributes, and Paddle 2 cuts at two deviations."""
    mean, deviation = op.attribute("mean", default=0), op.attribute("std", default=1)
    bounds = op.attribute("a", default=mean - 2 * deviation), op.attribute("b", default=mean + 2 * deviation)
    low, high = (math.erf((bound - mean) / deviation / math.sqrt(2)) for bound in bounds)
    drawn = b.erfinv(low + (high - low) * _fractions(b, op, tuple(op.sizes("shape")))) * (deviation * math.sqrt(2))
    return b.clip(drawn + mean, *bounds).astype(op.dtype("dtype"))


def _fractions(b: Builder, op: Call, shape: ir.Shape, operand: Value | None = None) -> Value:
    """The operand is part of the seed, so that the steps of a sampling loop draw different numbers."""
    seed = b.full((), op.integer("seed", default=0), "int64")
    if operand is not None:
        bits = b.bitcast(operand.flatten().astype("float64"), "int64")
        seed += b.reduce_sum((bits + b.right_shift(bits, 32)) * (2 * b.arange(0, operand.size) + 1))
    return b.random_fractions(seed, shape, zlib.crc32(op.layer.encode()))
