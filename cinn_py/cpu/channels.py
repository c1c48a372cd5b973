"""Gathers and concats along a short last axis, such as an image's channels, as selects.

A vector then holds several rows, and every load is at fixed distances: a plain load and a shuffle.
"""

from cinn_py import ir, ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Tensor, dtypes, estimate
from cinn_py.ir.shapes import size_of
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Tensors

_MOST_CHANNELS = 8
_FEWEST_ROWS = 256
_SHORTEST_COPY = 16
"""Parts of this many bytes are written straight into a concat's result, with one store for each row."""

RULES = Rules()


@op(internal=True)
def pick_channels(x: Tensor, channels: Tensor) -> Tensor:
    """`take` along the last axis, of `channels` that are known to be in range."""

    def element(*at: Expr) -> Expr:
        picked: Expr = x[*at[:-1], 0]
        for channel in range(1, estimate(x.shape[-1])):
            picked = ir.select(channels[at[-1]] == channel, x[*at[:-1], channel], picked)
        return picked

    return ir.compute((*x.shape[:-1], channels.shape[0]), element, "picked")


@op(internal=True)
def join_channels(xs: Tensors) -> Tensor:
    """`concat` along the last axis."""

    def element(*at: Expr) -> Expr:
        joined: Expr = xs[0][at]
        start = xs[0].shape[-1]
        for x in xs[1:]:
            joined, start = ir.select(at[-1] >= start, x[*at[:-1], at[-1] - start], joined), start + x.shape[-1]
        return joined

    return ir.compute((*xs[0].shape[:-1], sum(x.shape[-1] for x in xs)), element, "joined")


def _has_few_channels(x: Value) -> bool:
    is_few = isinstance(channels := x.shape[-1], int) and 0 < channels <= _MOST_CHANNELS
    return is_few and not x.is_constant and estimate(size_of(x.shape[:-1])) >= _FEWEST_ROWS


@RULES.at(ops.take)
def take_by_selecting(node: Node, _: Context) -> Value | None:
    """Taking from the channels' numbers checks the indices once, and makes them as wide as the elements."""
    x, indices, axis = node.args
    if axis != x.rank - 1 or indices.rank != 1 or not all(map(_has_few_channels, (x, node.results[0]))):
        return None
    numbers = apply(ops.arange, 0, x.shape[-1], 1, f"int{8 * dtypes.itemsize(x.dtype)}")
    return None if indices.size == 1 else apply(pick_channels, x, apply(ops.take, numbers, indices, 0))


@RULES.at(ops.concat)
def concat_by_selecting(node: Node, _: Context) -> Value | None:
    (parts, axis), (whole,) = node.args, node.results
    if axis != whole.rank - 1 or not _has_few_channels(whole) or any(x.shape[:-1] != whole.shape[:-1] for x in parts):
        return None
    widths = [x.shape[-1] * dtypes.itemsize(x.dtype) for x in parts]
    return apply(join_channels, parts) if all(isinstance(n, int) and 0 < n < _SHORTEST_COPY for n in widths) else None


CHANNELS = Implementation(RULES)
