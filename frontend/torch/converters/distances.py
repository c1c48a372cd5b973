"""Distances between rows, and their gradients."""

import math

from cinn_py import ir
from cinn_py.frontend.torch.converters.common import b, crop, fill
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.layers import along, widen
from cinn_py.graph.composite.norms import vector_norm
from cinn_py.graph.nodes import Value
from cinn_py.ir.shapes import as_extent


def _differences(x: Value, y: Value) -> Value:
    return b.expand_dims(widen(x), -2) - b.expand_dims(widen(y), -3)


@converter("_pdist_forward")
def pdist(op: AtenCall, x: Value, p: float) -> Value:
    """PyTorch also takes fewer than two rows, or no columns, so such inputs are padded with zeros."""
    lacks = [(0, as_extent(ir.maximum(least - n, 0))) for least, n in zip((2, 1), x.shape, strict=True)]
    return crop(b.pdist(b.pad(x, [0, 1], lacks) if any(n != 0 for _, n in lacks) else x, p), op.shape)


@converter("_cdist_forward")
def cdist(op: AtenCall, x: Value, y: Value, p: float, _mode: int | None) -> Value:
    if x.shape[-1] == 0:
        return b.full(op.shape, 0, op.dtype)
    return norms_of(_differences(x, y), p)


def norms_of(x: Value, p: float) -> Value:
    """The p-norms along the last axis. As in PyTorch, the 0-norm keeps a NaN, and general powers are float64."""
    if p == 0:
        return b.reduce_sum(b.sign(b.abs(x)), -1)
    return vector_norm(x if p in (1, 2, math.inf) else x.astype("float64"), p, [-1]).astype(x.dtype)


@converter("_cdist_backward")
def cdist_backward(op: AtenCall, dy: Value, x: Value, y: Value, p: float, distances: Value) -> Value:
    """The gradient for `x`. Where the norm is not differentiable, as between equal rows, PyTorch takes 0."""
    if p == 0:
        return fill(op.shape, 0, op.dtype)
    differences, distances = _differences(x, y), b.expand_dims(widen(distances), -1)
    if p == math.inf:
        slopes = b.where(b.equal(b.abs(differences), distances), b.sign(differences), 0)
    else:
        shares = differences / distances
        slopes = b.where(
            b.equal(differences, 0), 0, shares if p == 2 else b.sign(differences) * b.power(b.abs(shares), p - 1)
        )
    return b.reduce_sum(b.expand_dims(widen(dy), -1) * slopes, -2)


@converter("_pdist_backward")
def pdist_backward(op: AtenCall, dy: Value, x: Value, p: float, distances: Value) -> Value:
    """The gradient of `cdist` from `x` to itself, with the condensed distances expanded to a square."""
    if 0 in (*x.shape, *dy.shape):
        return fill(op.shape, 0, op.dtype)
    rows = b.arange(0, x.shape[0])
    i, j = b.minimum(along(rows, 0, 2), rows), b.maximum(along(rows, 0, 2), rows)
    pairs = b.where(b.equal(i, j), 0, i * x.shape[0] - b.floor_divide(i * (i + 3), 2) + j - 1)
    return cdist_backward(op, b.take(dy, pairs), x, x, p, b.take(distances, pairs))
