"""Scaled dot-product attention. This is the plain definition; `cpu/flash_attention.py` has the fast kernel."""

import math

from cinn_py import ir
from cinn_py.ir import Expr, Tensor
from cinn_py.ops.broadcasting import agree, broadcast_position, require_broadcast, same_dtype, widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats
from cinn_py.ops.reducing import accurate_sum, reduced


@op(hidden=True)
def attention(q: Floats, k: Floats, v: Floats, mask: Floats | None, scale: float, causal: bool) -> Tensor:
    """`softmax(scale * q @ k.T + mask) @ v`, on tensors of [batch, heads, positions, features].

    Consecutive query heads may share a head of keys and values. If `causal`, query `i` sees only the keys up to `i`.
    A query that sees no key gives zeros.
    """
    dtype = same_dtype(q, k, v)
    message = f"the queries {list(q.shape)}, keys {list(k.shape)} and values {list(v.shape)} do not fit together"
    ir.require(q.rank == k.rank == v.rank == 4, message)
    for axis in range(3):
        agree(k.shape[axis], v.shape[axis], message)
    sharers = query_heads_per_key_head(q.shape[1], k.shape[1])
    agree(q.shape[0], k.shape[0], message)
    agree(q.shape[1], k.shape[1] * sharers, message)
    shape = (*q.shape[:3], k.shape[2])
    if mask is not None:
        require_broadcast(mask.shape, shape)
    feature, key = ir.reduce_axis(agree(q.shape[3], k.shape[3], message), "feature"), ir.reduce_axis(shape[3], "key")

    def score(n: Expr, h: Expr, i: Expr, j: Expr) -> Expr:
        value = accurate_sum(widen(q[n, h, i, feature]) * widen(k[n, h // sharers, j, feature]), [feature]) * scale
        if mask is not None:
            value += mask[broadcast_position(mask.shape, (n, h, i, j))].astype(value.dtype)
        return ir.select(j <= i, value, -math.inf) if causal else value

    scores = ir.compute(shape, score, "scores")
    peak = reduced("peak", scores, [3], False, ir.max)
    powers = ir.compute(shape, lambda *at: ir.exp(scores[at] - finite_shift(peak[at[:3]])), "powers")
    total = reduced("total", powers, [3], False, accurate_sum)

    def element(n: Expr, h: Expr, i: Expr, c: Expr) -> Expr:
        weighted = accurate_sum(powers[n, h, i, key] * widen(v[n, h // sharers, key, c]), [key])
        return ir.select(total[n, h, i] == 0, 0, weighted / total[n, h, i]).astype(dtype)

    return ir.compute((*q.shape[:3], v.shape[3]), element, "attention")


def query_heads_per_key_head(query_heads: ir.Extent, key_heads: ir.Extent) -> int:
    """Heads can be shared only if their numbers are fixed."""
    return (
        max(query_heads // max(key_heads, 1), 1) if isinstance(query_heads, int) and isinstance(key_heads, int) else 1
    )


def finite_shift(peak: Expr) -> Expr:
    """What to subtract from scores whose largest is `peak`. If all are masked, subtracting that would give NaN."""
    return ir.select(peak == -math.inf, 0, peak)
