"""Rewrites that change roundings, and that `exact=True` therefore leaves out.

No rule moves a shift past a matmul: if the shift centres the data, the two sums that result would cancel.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ops
from cinn_py.graph.nodes import Constant, Node, Result, Value, apply, nodes_of
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import dtypes, estimate
from cinn_py.ops.broadcasting import is_one

RULES = Rules()
_LARGEST_FACTOR = 2.0**32
_IN_NUMPY: dict[ops.Op[Any], Callable[..., Any]] = {
    ops.add: np.add,
    ops.subtract: np.subtract,
    ops.multiply: np.multiply,
    ops.divide: np.divide,
    ops.negative: np.negative,
    ops.sqrt: np.sqrt,
    ops.rsqrt: lambda x: 1 / np.sqrt(x),
    ops.transpose: np.transpose,
    ops.reshape: np.reshape,
    ops.take: np.take,
    ops.cast: np.asarray,
    ops.full: np.full,
}


def both_orders(node: Node | Result) -> Iterator[tuple[Value, Value]]:
    """The operands of a commutative op, in both orders."""
    a, b = node.args
    yield from ((a, b), (b, a))


def number_in(value: Value) -> float | None:
    array = approximate_value(value) if value.size == 1 else None
    return None if array is None else float(array.item())


def _is_moderate(factor: Value) -> bool:
    """Whether weights can be scaled by `factor` with no risk that they overflow, or all vanish."""
    array = approximate_value(factor)
    return array is not None and bool(1 / _LARGEST_FACTOR <= abs(array).max(initial=0) <= _LARGEST_FACTOR)


def _is_per_channel(factor: Value, x: Value) -> bool:
    """Whether `factor` is a constant that varies only along the last axis, and does not enlarge `x`."""
    leading_ones = all(map(is_one, factor.shape[:-1]))
    fits = bool(factor.size == 1 or factor.shape[-1] == x.shape[-1])
    return factor.is_constant and factor.rank <= x.rank and leading_ones and fits


def _is_layer(value: Value, context: Context) -> bool:
    """Whether `value` is a convolution or matmul with constant weights and one consumer."""
    match value:
        case Result(ops.conv | ops.conv_transpose | ops.matmul, [x, w, *_]) if w.is_constant and not x.is_constant:
            return context.is_read_once(value) and w.rank > 1 and value.dtype in ("float32", "float64")
    return False


def _biased_layer(value: Value, context: Context) -> tuple[Value, Value] | None:
    if isinstance(value, Result) and value.op is ops.add and context.is_read_once(value):
        for layer, bias in both_orders(value):
            if _is_layer(layer, context) and _is_per_channel(bias, layer):
                return layer, bias
    return None


@RULES.at(ops.multiply)
def scale_weights(node: Node, context: Context) -> Value | None:
    """Folds a constant factor after a layer, such as that of a batch norm, into its weights and bias."""
    for x, factor in both_orders(node):
        if x.is_constant or not x.rank or not _is_per_channel(factor, x):
            continue
        layer, bias = _biased_layer(x, context) or (x, None)
        if isinstance(layer, Result) and _is_layer(layer, context) and _is_moderate(factor):
            data, w, *settings = layer.args
            scaled = apply(layer.op, data, w * apply(ops.reshape, factor, [-1]), *settings)
            return scaled if bias is None else scaled + bias * factor
    return None


@RULES.at(ops.add)
def merge_biases(node: Node, context: Context) -> Value | None:
    for x, shift in both_orders(node):
        if x.rank and _is_per_channel(shift, x) and (found := _biased_layer(x, context)):
            layer, bias = found
            return layer + (bias + shift)
    return None


@RULES.at(ops.reduce_mean)
def pool_before_pointwise(node: Node, _: Context) -> Value | None:
    """Moves a spatial mean before a 1x1 convolution that adds channels, where there is less to average.

    In squeeze-and-excite, the convolution then has one consumer left, which becomes its epilogue.
    """
    match node.args:
        case [Result(ops.conv, [x, w, strides, paddings, _, 1]) as y, axes, True] if x.rank - 1 not in axes:
            keeps_pixels = max(strides) == 1 and all(side == 0 for pair in paddings for side in pair)
            is_pointwise = keeps_pixels and all(map(is_one, w.shape[:-2]))
            if is_pointwise and y.dtype == "float32" and estimate(w.shape[-2]) < estimate(w.shape[-1]):
                return apply(ops.conv, apply(ops.reduce_mean, x, axes, True), w)
    return None


@RULES.at(ops.resize)
def enlarge_inner_axis_first(node: Node, context: Context) -> Value | None:
    """Resizes the inner axis first, while there are few rows: along it, every element has its own weights."""
    match node.args:
        case [Result(ops.resize, [x, outer, size, "linear" | "cubic", *_]) as first, inner, _, "linear" | "cubic", *_]:
            if outer < inner and estimate(size) > estimate(x.shape[outer]) and context.is_read_once(first):
                return apply(ops.resize, apply(ops.resize, x, *node.args[1:]), *first.args[1:])
    return None


@RULES.at(ops.divide)
def recognise_hard_swish(node: Node, _: Context) -> Value | None:
    """Recognises `x * clip(x + offset, 0, limit) / limit`, as older exporters spell hard-swish."""
    product, limit = node.args[0], number_in(node.args[1])
    if not (isinstance(product, Result) and product.op is ops.multiply and limit and limit > 0):
        return None
    if not _is_moderate(node.args[1]):
        return None
    for x, gate in both_orders(product):
        match gate:
            case Result(ops.clip, [Result(ops.add) as shifted, Value() as low, Value() as high]):
                offsets = [number_in(offset) for y, offset in both_orders(shifted) if y is x]
                # Scaling a larger offset before it is added would lose the digits that the gate depends on.
                is_small = offsets and offsets[0] is not None and abs(offsets[0]) <= limit
                is_spelled = is_small and (number_in(low), number_in(high)) == (0, limit)
                if is_spelled and x.dtype.startswith("float") and x.shape == node.results[0].shape:
                    return apply(ops.hard_swish, x, 1 / limit, (offsets[0] or 0) / limit)
    return None


def approximate_value(value: Value) -> NDArray[Any] | None:
    """Evaluates plain arithmetic on constants in NumPy, since folding comes after the rules, or returns None.

    Its last bit may differ from a kernel's, which suits only rules that change roundings anyway.
    """
    found: dict[Value, NDArray[Any]] = {}

    def array_of(x: Value) -> NDArray[Any]:
        return x.array if isinstance(x, Constant) else found[x]

    if not value.is_constant:
        return None
    for node in nodes_of([value]):
        is_exact = node.op in (ops.transpose, ops.reshape) or (node.op is ops.full and node.args[2] in dtypes.INTEGERS)
        if node.op not in _IN_NUMPY or not (is_exact or node.results[0].dtype in ("float32", "float64")):
            return None
        with np.errstate(all="ignore"):
            found[node.results[0]] = np.asarray(_IN_NUMPY[node.op](*node.arguments(array_of)))
    return array_of(value)
