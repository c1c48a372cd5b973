"""Layers that are spelled out in plain arithmetic become one op, and what only resembles them does not."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cinn_py as cinn

X = np.random.default_rng(0).standard_normal((3, 8)).astype("float32") * 2


def layer_norm(b, x, axis=1):
    deviation = x - b.reduce_mean(x, axis, True)
    return deviation / b.sqrt(b.reduce_mean(b.power(deviation, 2.0), 1, True) + 1e-5)


def tanh_gelu(b, x, cubic=0.044715):
    return 0.5 * x * (1.0 + b.tanh(math.sqrt(2 / math.pi) * (x + cubic * (x * x * x))))


def rotation(b, x, start=4):
    return x * 0.5 + b.concat([-b.strided_slice(x, 1, start, 4, 1), b.strided_slice(x, 1, 0, 4, 1)], 1)


SPELLINGS = [
    (layer_norm, "standardize"),
    (lambda b, x: layer_norm(b, x, axis=0), "scale_by_rms"),
    (lambda b, x: b.rsqrt(1e-6 + b.reduce_mean(x * x, 1, True)) * x, "scale_by_rms"),
    (lambda b, x: b.rsqrt(1e-6 + b.reduce_mean(x * x + 1, 1, True)) * x, "rsqrt"),
    (tanh_gelu, "gelu"),
    (lambda b, x: x * (0.5 * (b.erf(x / math.sqrt(2)) + 1)), "gelu"),
    (lambda b, x: tanh_gelu(b, x, cubic=0.045), "tanh"),
    (rotation, "rotate_halves"),
    (lambda b, x: rotation(b, x, start=3), "negative"),
]


@pytest.mark.parametrize(("spell", "op"), SPELLINGS)
def test_the_op_that_a_spelling_becomes(spell, op):
    b = cinn.Builder()
    program = b.build([("y", spell(b, b.input("x", X.shape, "float32")))])
    fused, exact = cinn.compile(program), cinn.compile(program, exact=True)
    assert any(op in step.ops for step in fused.steps)
    assert len(fused.steps) == 1 or op in ("rsqrt", "negative") or "reduce_mean" in fused.steps[0].ops
    assert_allclose(fused(X)[0], exact(X)[0], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("root", "op"), [(math.sqrt(2), "gelu"), (1.41421, "erf")])
def test_a_gelu_in_float64_needs_all_the_digits(root, op):
    b = cinn.Builder()
    x = b.input("x", X.shape, "float64")
    executable = cinn.compile(b.build([("y", x * 0.5 * (1.0 + b.erf(x / root)))]))
    wide = X.astype("float64")
    assert op in executable.steps[0].ops
    assert_allclose(executable(wide)[0], wide * 0.5 * (1 + np.vectorize(math.erf)(wide / root)), rtol=0, atol=1e-14)
