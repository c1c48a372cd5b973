"""The epilogue of an int8 layer. Its scales, bias, residual and quantiser merge into one FMA for each tensor."""

import itertools

import numpy as np

from cinn_py import ir, ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Constant, Node, Result, Value, apply
from cinn_py.graph.passes.algebra import approximate_value, both_orders
from cinn_py.graph.passes.narrow_values import BYTES, narrow_form
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Tensor
from cinn_py.ir.dots import Range
from cinn_py.ops.broadcasting import pointwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import DType, Floats, Numbers
from cinn_py.ops.quantization import saturated

RULES = Rules()
_ROUNDER = 1.5 * 2**23
"""Adding this rounds a small float to a whole number, which the low bits of the sum then hold."""
_DEEPEST_MERGE = 12


@op(internal=True)
def rescale(x: Numbers, factor: Floats, addend: Floats) -> Tensor:
    """`x * factor + addend` in float32."""
    return pointwise("rescale", lambda v, a, b: ir.fma(v.astype("float32"), a, b), x, factor, addend)


@op(internal=True)
def round_to_bytes(x: Floats, dtype: DType) -> Tensor:
    return pointwise("round", lambda v: ir.bitcast(saturated(v, dtype) + _ROUNDER, "int32").astype(dtype), x)


@RULES.at(ops.quantize_linear)
def merge_quantizer(node: Node, context: Context) -> Value | None:
    x, scale, zero = node.operands
    are_constants = scale.is_constant and zero.is_constant and not x.is_constant
    if context.is_exact or not are_constants or x.dtype != "float32" or zero.dtype not in BYTES:
        return None
    if x.shape != node.results[0].shape or not _is_moderate(1 / scale):
        return None
    return _quantized(x, 1 / scale, zero.astype("float32"), zero.dtype, context, _DEEPEST_MERGE)


def _is_moderate(factor: Value) -> bool:
    """Whether `factor` is positive, and cannot make the factors that it merges with overflow."""
    known = approximate_value(factor)
    return known is not None and bool(np.all((known > 0) & (known < 2.0**60)))


def _quantized(x: Value, factor: Value, offset: Value, dtype: str, context: Context, depth: int) -> Value:
    """`x * factor + offset` as bytes, for a positive factor. The rounding moves up to the layer that makes `x`."""
    least, greatest = Range.of(dtype)

    def above(source: Value, factor: Value = factor, offset: Value = offset) -> Value:
        return _quantized(source, factor, offset, dtype, context, depth - 1)

    def saturates(bound: Value | float, side: int) -> bool:
        known = approximate_value(factor * bound + offset)
        return known is not None and bool(np.all(known < least + 0.5 if side < 0 else known > greatest - 0.5))

    is_by_channel = all(p.rank == 0 or p.size == p.shape[-1] for p in (factor, offset))
    match x if depth and context.is_read_once(x) else None:
        case Result(ops.relu, [source]) if saturates(0.0, -1):
            return above(source)
        case Result(ops.clip, [source, Value() as low, Value() as high]) if source.shape == x.shape:
            if saturates(low, -1) and saturates(high, 1):
                return above(source)
        case Result(ops.multiply) as product:
            for source, other in both_orders(product):
                if source.shape == x.shape and _is_parameter(other) and _is_moderate(other * factor):
                    return above(source, other * factor)
        case Result(ops.max_pool, [source, *settings]) if is_by_channel:
            return apply(ops.max_pool, above(source), *settings)
        case Result(ops.reshape, [source, _]) if is_by_channel and source.shape[-1:] == x.shape[-1:]:
            return above(source, factor.flatten(), offset.flatten()).reshape(x.shape)
        case Result(ops.concat, [parts, axis]) if is_by_channel and all(type(p.shape[-1]) is int for p in parts):
            if axis < x.rank - 1:
                return apply(ops.concat, list(map(above, parts)), axis)
            bounds = itertools.pairwise([0, *itertools.accumulate(part.shape[-1] for part in parts)])
            shares = [[_channels(p, *each) for p in (factor, offset)] for each in bounds]
            return apply(ops.concat, [above(part, *share) for part, share in zip(parts, shares, strict=True)], axis)
    return apply(round_to_bytes, _affine(x, factor, offset, context), dtype)


def _channels(parameter: Value, start: int, stop: int) -> Value:
    return (
        parameter if parameter.size == 1 else apply(ops.take, parameter.flatten(), Constant(np.arange(start, stop)), 0)
    )


def _is_parameter(x: Value) -> bool:
    """Whether `x` is a constant that varies along at most one axis."""
    return x.is_constant and x.size in (1, *x.shape)


def _affine(x: Value, factor: Value, addend: Value, context: Context, depth: int = _DEEPEST_MERGE) -> Value:
    """`x * factor + addend`, for constants, merged with the like that `x` ends in."""
    if x.is_constant:
        return x * factor + addend
    if isinstance(x, Result) and depth and context.is_read_once(x):
        if x.op is rescale:
            source, own_factor, own_addend = x.args
            return apply(rescale, source, own_factor * factor, _affine(own_addend, factor, addend, context, depth - 1))
        for source, other in both_orders(x) if x.op in (ops.add, ops.multiply) else ():
            if source.shape == x.shape and _is_parameter(other):
                merged = (factor, other * factor + addend) if x.op is ops.add else (other * factor, addend)
                return _affine(source, *merged, context, depth - 1)
    return apply(rescale, x, factor, addend)


@RULES.at(ops.add, ops.multiply)
def merge_into_rescale(node: Node, context: Context) -> Value | None:
    """A bias, a factor or a residual of bytes joins the rescale that ends an int8 layer."""
    for x, other in both_orders(node):
        is_layer = isinstance(x, Result) and x.op is rescale and context.is_read_once(x)
        if not is_layer or x.shape != node.results[0].shape:
            continue
        zero, one = (apply(ops.full, (), number, "float32") for number in (0, 1))
        if _is_parameter(other):
            return _affine(x, one, other, context) if node.op is ops.add else _affine(x, other, zero, context)
        residual = narrow_form(other) if node.op is ops.add else None
        if residual and residual.scale and all(_broadcasts(p, other) for p in residual.parameters):
            shifted = _affine(x, one, -residual.zero * residual.scale, context) if residual.zero else x
            return apply(rescale, residual.values, residual.scale, shifted)
    return None


def _broadcasts(parameter: Value, x: Value) -> bool:
    return _is_parameter(parameter) and all(n in (1, m) for n, m in zip(parameter.shape, x.shape, strict=True))


REQUANTIZE = Implementation(RULES)
