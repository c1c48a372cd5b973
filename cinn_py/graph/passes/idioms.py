"""Recognises the layers that models spell out in plain arithmetic, so that each is one op and fuses like one."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.polynomial import Polynomial

from cinn_py import ir, ops
from cinn_py.graph.nodes import Node, Result, Value, apply
from cinn_py.graph.passes.algebra import both_orders, number_in
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ir.shapes import replaced
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.normalisation import scale_by_rms
from cinn_py.ops.parameters import Axis, Floats

RULES = Rules()
_GELU_ARGUMENTS = {
    ops.erf: [0, math.sqrt(0.5)],
    ops.tanh: [0, math.sqrt(2 / math.pi), 0, math.sqrt(2 / math.pi) * 0.044715],
}
"""The coefficients of the polynomial of `x` that each form of GELU applies its function to."""
_DEEPEST_POLYNOMIAL = 6


@RULES.at(ops.multiply, ops.divide)
def recognise_norm(node: Node, context: Context) -> Value | None:
    """Recognises `x / sqrt(mean(x * x) + epsilon)`: an RMS norm, or a layer norm if `x` is a deviation from a mean."""
    root, pairs = (ops.rsqrt, both_orders(node)) if node.op is ops.multiply else (ops.sqrt, [node.args])
    for x, spread in pairs:
        match spread:
            case Result(found, [Result(ops.add) as padded]) if found is root and context.is_read_once(spread):
                for mean, term in both_orders(padded):
                    match mean, number_in(term):
                        case Result(ops.reduce_mean, [squares, axes, True]), float(epsilon):
                            if x.shape == node.results[0].shape and _is_polynomial(squares, x, [0, 0, 1], 0):
                                return _normalised(x, axes, epsilon) if squares.shape == x.shape else None
    return None


def _normalised(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    match x:
        case Result(ops.subtract, [y, Result(ops.reduce_mean, [averaged, over, True])]) if (
            averaged is y and over == axes
        ):
            return apply(ops.standardize, y, axes, epsilon)
    return apply(scale_by_rms, x, axes, epsilon)


@RULES.at(ops.multiply)
def recognise_gelu(node: Node, _: Context) -> Value | None:
    """Recognises `0.5 * x * (1 + f(polynomial(x)))`, in any order of its factors."""
    tolerance = 1e-15 if node.results[0].dtype == "float64" else 3e-6  # models write as few digits as 1.41421
    for x, half, gate in _three_factors(node):
        if not isinstance(gate, Result) or gate.op is not ops.add or x.shape != node.results[0].shape:
            continue
        for curve, one in both_orders(gate):
            if isinstance(curve, Result) and curve.op in _GELU_ARGUMENTS:
                has_numbers = (number_in(half), number_in(one)) == (0.5, 1)
                if has_numbers and _is_polynomial(curve.args[0], x, _GELU_ARGUMENTS[curve.op], tolerance):
                    return apply(ops.gelu, x, curve.op is ops.tanh)
    return None


def _three_factors(product: Node) -> Iterator[tuple[Value, ...]]:
    for inner, outer in both_orders(product):
        if isinstance(inner, Result) and inner.op is ops.multiply:
            yield from itertools.permutations((*inner.args, outer))


def _is_polynomial(value: Value, x: Value, coefficients: list[float], tolerance: float) -> bool:
    found = _polynomial(value, x, _DEEPEST_POLYNOMIAL)
    return found is not None and len(found) == len(coefficients) and np.allclose(found.coef, coefficients, tolerance, 0)


def _polynomial(value: Value, x: Value, depth: int) -> Polynomial | None:
    """`value` as a polynomial of `x`, if it is one of at most `depth` steps."""
    if value is x:
        return Polynomial([0, 1])
    if (number := number_in(value)) is not None:
        return Polynomial([number]) if math.isfinite(number) else None
    if not depth or not isinstance(value, Result) or len(value.node.operands) > 2:
        return None
    terms = [_polynomial(operand, x, depth - 1) for operand in value.node.operands]
    match value.op, terms:
        case ops.add, [Polynomial() as a, Polynomial() as b]:
            return a + b
        case ops.multiply, [Polynomial() as a, Polynomial() as b]:
            return a * b
        case ops.square, [Polynomial() as a]:
            return a * a
        case ops.divide, [Polynomial() as a, Polynomial() as b] if len(b) == 1 and b.coef[0]:
            return a / float(b.coef[0])
        case ops.power, [Polynomial() as a, Polynomial() as b] if len(b) == 1 and b.coef[0] in (2, 3):
            return a ** int(b.coef[0])
    return None


@RULES.at(ops.concat)
def recognise_rotation(node: Node, _: Context) -> Value | None:
    """Recognises the `rotate_half` of a rotary embedding. As a concat it would be stored, and take two kernels."""
    match node.args:
        case [[Result(ops.negative, [Result(ops.strided_slice) as upper]), Result(ops.strided_slice) as lower], axis]:
            x, half = lower.args[0], lower.shape[axis]
            windows = [(x, (axis,), (start,), (half,), (1,)) for start in (0, half)]
            if isinstance(half, int) and x.shape[axis] == 2 * half and [lower.args, upper.args] == windows:
                return apply(rotate_halves, x, axis) if x.dtype in dtypes.FLOATS else None
    return None


@op(internal=True)
def rotate_halves(x: Floats, axis: Axis) -> Tensor:
    """Along `axis`, the second half negated, and then the first half."""
    half = x.shape[axis] // 2

    def element(*at: Expr) -> Expr:
        upper, lower = (x[replaced(at, axis, at[axis] + shift)] for shift in (half, -half))
        return ir.select(at[axis] < half, (-widen(upper)).astype(x.dtype), lower)

    return ir.compute(x.shape, element, "rotated")
