"""Matrix products and attention."""

import math
from typing import Any

import torch

from cinn_py import ops
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, is_number, require_fixed
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import swap_last_axes, widen
from cinn_py.graph.nodes import Result, Value, apply
from cinn_py.ir import dtypes
from cinn_py.ops.attending import attention


@converter("mm.default", "bmm.default")
def matmul(_: AtenCall, x: Value, y: Value) -> Value:
    return _unflattened(x, y) @ y


def _unflattened(x: Value, y: Value) -> Value:
    """The rows of a linear layer with the batch axes that PyTorch merged, so that the ops after it can fuse with it."""
    match x:
        case Result(ops.reshape, [Value() as rows, _]) if y.rank == 2 < rows.rank and rows.shape[-1] == x.shape[-1]:
            return rows
    return x


@converter("addmm.default")
def addmm(op: AtenCall, bias: Value, x: Value, y: Value, beta: Operand, alpha: Operand) -> Value:
    """With a `beta` of 0, not even a NaN in the bias is read."""

    def scale(term: Value, factor: Operand) -> Value:
        return term if is_number(factor, 1) else term * as_value(factor, term.dtype)

    product = scale(widen(x if bias.rank > 1 else _unflattened(x, y)) @ widen(y), alpha)
    return product if is_number(beta, 0) else product + scale(widen(bias), beta)


@converter("_trilinear")
def trilinear(_: AtenCall, x: Value, y: Value, z: Value, *settings: Any) -> Value:
    """`nn.Bilinear` and its gradients: each operand gains the axes listed for it, and their product is summed."""
    x, y, z = (
        b.expand_dims(widen(t), axes) if axes else widen(t) for t, axes in zip((x, y, z), settings, strict=False)
    )
    return b.reduce_sum(x * y * z, settings[3])


def _for_each_query_head(x: Value, q: Value) -> Value:
    """Repeat the heads of keys or values to match those of the queries, for grouped-query attention."""
    if x.shape[1] == q.shape[1]:
        return widen(x)
    return b.repeat(widen(x), require_fixed(q.shape[1], "the number of heads") // x.shape[1], 1)


def _scale(q: Value, scale: float | None) -> Value:
    real = dtypes.widened(q.dtype)
    return b.rsqrt(as_value(q.shape[-1], real)) if scale is None else as_value(scale, real)


def _scores(q: Value, k: Value, dropout: float, is_causal: bool, mask: Value | None, scale: float | None) -> Value:
    if dropout:
        raise UnsupportedError("this form of attention has no dropout")
    scores = widen(q) @ swap_last_axes(_for_each_query_head(k, q)) * _scale(q, scale)
    if is_causal:
        scores = b.where(b.tril(b.full(scores.shape[-2:], True, dtypes.BOOL)), scores, -math.inf)
    return scores if mask is None else scores + as_value(mask, scores.dtype)


@converter("_scaled_dot_product_flash_attention_for_cpu")
def attend(op: AtenCall, q: Value, k: Value, v: Value, *settings: Any) -> tuple[Value, Value | None]:
    """The result, and the logsumexp of each row of scores. A query whose keys are all masked gives zeros."""
    dropout, is_causal, mask, scale = settings
    needs_sums = any(item.args[1] == 1 and item.users for item in op.node.users)  # only a backward pass does
    has_fixed_heads = q.shape[1] == k.shape[1] or all(isinstance(x.shape[1], int) for x in (q, k))
    if not (needs_sums or dropout) and has_fixed_heads and isinstance(features := q.shape[3], int) and features:
        scale = features**-0.5 if scale is None else require_fixed(scale, "the scale")
        return apply(attention, q, k, v, mask and as_value(mask, dtypes.widened(q.dtype)), scale, is_causal), None
    scores = _scores(q, k, *settings)
    result, log_sums = b.softmax(scores) @ _for_each_query_head(v, q), b.logsumexp(scores, -1, True)
    if mask is None:
        return result, log_sums
    is_blind = b.equal(b.reduce_max(scores, -1, True), -math.inf)
    return b.where(is_blind, 0, result), b.where(is_blind, 0, log_sums)


@converter("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    _: AtenCall, dy: Value, q: Value, k: Value, v: Value, y: Value, log_sums: Value, *settings: Any
) -> tuple[Value, Value, Value]:
    def summed_over_sharers(gradient: Value, x: Value) -> Value:
        if gradient.shape[1] == x.shape[1]:
            return gradient
        return b.reduce_sum(b.reshape(gradient, [*x.shape[:2], q.shape[1] // x.shape[1], *x.shape[2:]]), 2)

    dy, weights = widen(dy), b.exp(_scores(q, k, *settings) - b.expand_dims(log_sums, -1))
    d_weights = dy @ swap_last_axes(_for_each_query_head(v, q))
    d_scores = weights * (d_weights - b.reduce_sum(dy * widen(y), -1, True)) * _scale(q, settings[3])
    return (
        d_scores @ _for_each_query_head(k, q),
        summed_over_sharers(swap_last_axes(d_scores) @ widen(q), k),
        summed_over_sharers(swap_last_axes(weights) @ dy, v),
    )


@converter("_int_mm")
def int_mm(_: AtenCall, x: Value, y: Value) -> Value:
    return x.astype("int32") @ y.astype("int32")


@converter("_weight_int8pack_mm")
def int8_weight_mm(_: AtenCall, x: Value, w: Value, scales: Value) -> Value:
    return widen(x) @ swap_last_axes(w).astype("float32") * widen(scales)


@converter("_weight_int4pack_mm_for_cpu")
def int4_weight_mm(_: AtenCall, x: Value, packed: Value, group: int, scales_and_zeros: Value) -> Value:
    """A weight is `(nibble - 8) * scale + zero`, with one scale and zero for each `group` of inputs."""
    groups, columns = (require_fixed(n, "the size of the weights") for n in scales_and_zeros.shape[:2])
    scales, zeros = (b.strided_slice(widen(scales_and_zeros), -1, i, 1, 1) for i in range(2))
    values = (_nibbles(packed, columns, groups * group).astype("int8") - 8).reshape([groups, group, columns])
    w = b.dequantize_linear(values, scales.reshape([groups, 1, columns])).reshape([groups * group, columns])
    sums = b.reduce_sum(widen(x).reshape([x.shape[0], groups, group]), -1)
    return widen(x) @ w + sums @ zeros.reshape([groups, columns])


def _nibbles(packed: Value, columns: int, depth: int) -> Value:
    """Unpacks [depth, columns] from PyTorch's blocks of columns, whose layout follows its own vector width.

    In a whole block with AVX, the low nibbles hold the first half of the columns. Otherwise neighbours share a byte.
    """
    capability = torch.backends.cpu.get_cpu_capability()
    width = 64 if capability == "AVX512" else 32
    whole, rest = divmod(columns, width)
    parts = []
    for start, count, size in (0, whole, width), (whole * width, rest > 0, rest):
        if count:
            run = b.strided_slice(packed.flatten(), 0, start * depth // 2, count * size * depth // 2, 1)
            blocks = run.reshape([int(count), depth, size // 2])
            axis = 2 if size == width and capability in ("AVX2", "AVX512") else 3
            both = b.stack([b.bitwise_and(blocks, 15), b.right_shift(blocks, 4)], axis)
            parts.append(b.transpose(both, [1, 0, 2, 3]).reshape([depth, count * size]))
    return b.concat(parts, 1)
