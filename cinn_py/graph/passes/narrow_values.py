"""Recognises a float tensor that is only narrow values, widened and scaled, however a front end spelled that."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from cinn_py import ops
from cinn_py.graph.nodes import Constant, Result, Value, apply
from cinn_py.graph.passes.algebra import approximate_value, both_orders
from cinn_py.ir import Shape, dtypes, estimate
from cinn_py.ir.dots import INT8, Range
from cinn_py.ir.shapes import strides_of
from cinn_py.support.snapshots import chunks_of

BYTES = ("int8", "uint8")
_LONGEST_CHAIN = 12
_MOVES = (ops.transpose, ops.reshape, ops.strided_slice, ops.concat, ops.broadcast_to, ops.repeat)


@dataclass(frozen=True)
class Narrow:
    """Stands for `(values - zero) * scale`. The values are bytes, or halves with neither of the others.

    `scale` and `zero` are float32 constants of the same rank as `values`. Each of their elements serves an equal block.
    """

    values: Value
    scale: Value | None = None
    zero: Value | None = None

    @property
    def is_bytes(self) -> bool:
        return self.values.dtype in BYTES

    @property
    def parameters(self) -> list[Value]:
        return [x for x in (self.scale, self.zero) if x is not None]

    def channel_scale(self) -> Value | None:
        """The scale as a vector that broadcasts along the last axis, unless it varies in another way."""
        if self.scale is None:
            return apply(ops.full, (1,), 1, "float32")
        is_by_channel = self.scale.size == 1 or self.scale.size == self.scale.shape[-1] == self.values.shape[-1]
        return self.scale.flatten() if is_by_channel else None

    def moved(self, values: Value, move: Callable[[Value], Value | None]) -> Narrow | None:
        """The form of `values`, which rearranges these. `move` does the like for a parameter, if it can."""
        new = Narrow(values, self.scale and move(self.scale), self.zero and move(self.zero))
        return new if len(new.parameters) == len(self.parameters) else None


def narrow_form(value: Value, sees_scales: bool = True, takes_whole_floats: bool = False) -> Narrow | None:
    """With `takes_whole_floats`, a float constant counts as int8 if int8 holds all its elements."""

    def form(x: Value, depth: int) -> Narrow | None:
        if x.dtype in BYTES:
            return Narrow(x)
        if isinstance(x, Constant) and takes_whole_floats and _holds_bytes(x):
            return Narrow(x.astype("int8"))
        is_float = x.dtype in dtypes.FLOATS
        found = _step(x, lambda y: form(y, depth - 1)) if is_float and depth and isinstance(x, Result) else None
        found = found if found and (sees_scales or not found.parameters) else None
        return Narrow(x) if x.dtype in dtypes.HALVES and not (found and found.is_bytes) else found

    return form(value, _LONGEST_CHAIN)


def _step(x: Result, form: Callable[[Value], Narrow | None]) -> Narrow | None:
    match x:
        case Result(ops.cast, [source, _]):
            if source.dtype in dtypes.INTEGERS and source.dtype not in BYTES and INT8.holds(integer_range(source)):
                return Narrow(source.astype("int8"))
            return form(source)
        case Result(ops.dequantize_linear, [q, scale, zero]) if q.dtype in BYTES:
            shifted = _shifted(Narrow(q), zero, x)
            return shifted and _scaled(shifted, scale, x)
        case Result(ops.subtract, [source, zero]) if zero.is_constant and (inner := form(source)):
            return _shifted(inner, zero, x)
        case Result(ops.divide, [source, divisor]) if divisor.is_constant and (inner := form(source)):
            return _scaled(inner, 1 / divisor.astype("float32"), x)
        case Result(ops.multiply):
            for source, factor in both_orders(x):
                if factor.is_constant and _is_smaller(factor, source) and (inner := form(source)):
                    return _scaled(inner, factor, x)
        case Result(ops.transpose, [source, axes]) if inner := form(source):
            return inner.moved(apply(ops.transpose, inner.values, axes), lambda p: apply(ops.transpose, p, axes))
        case Result(ops.reshape, [source, _]) if inner := form(source):
            return inner.moved(inner.values.reshape(x.shape), lambda p: _reshaped(p, source.shape, x.shape))
    return None


def _is_smaller(parameter: Value, x: Value) -> bool:
    return estimate(parameter.size) < max(estimate(x.size), 2) or not x.is_constant


def _aligned(parameter: Value, inner: Narrow, result: Value) -> Value | None:
    """`parameter` as a float32 of the result's rank, if it can join `inner`."""
    if not (inner.is_bytes and parameter.is_constant and inner.values.shape == result.shape):
        return None
    return parameter.astype("float32").reshape((1,) * (result.rank - parameter.rank) + parameter.shape)


def _shifted(inner: Narrow, zero: Value, result: Value) -> Narrow | None:
    if (aligned := _aligned(zero, inner, result)) is None or inner.parameters:
        return None
    known = approximate_value(aligned)
    return inner if known is not None and not known.any() else replace(inner, zero=aligned)


def _scaled(inner: Narrow, factor: Value, result: Value) -> Narrow | None:
    if (aligned := _aligned(factor, inner, result)) is None:
        return None
    if inner.scale is None:
        return replace(inner, scale=aligned)
    broadcasts = all(1 in (a, b) or a == b for a, b in zip(inner.scale.shape, aligned.shape, strict=True))
    return replace(inner, scale=inner.scale * aligned) if broadcasts else None


def _reshaped(parameter: Value, old: Shape, new: Shape) -> Value | None:
    """The parameter for a reshaped tensor, if its elements still serve blocks."""
    spans: list[tuple[int, int]] = []  # the parameter depends on `position % end // start` of the flat position
    for count, extent, stride in reversed(list(zip(parameter.shape, old, strides_of(old), strict=True))):
        if count != 1 and isinstance(end := extent * stride, int) and isinstance(count, int) and end:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == end // count else end // count, end))
    counts = [1] * len(new)
    for axis, (extent, stride) in enumerate(zip(new, strides_of(new), strict=True)):
        for start, end in spans:
            if isinstance(top := extent * stride, int) and isinstance(stride, int) and start < top <= end:
                block = max(start, stride)
                counts[axis] = top // block if top % block == block % stride == block % start == 0 else 0
    return parameter.reshape(counts) if math.prod(counts) == parameter.size else None


def lossless_half(value: Value) -> str | None:
    """A half type that holds every element of a float32 weight exactly, as when a checkpoint was widened on loading."""
    while isinstance(value, Result) and value.op in (ops.transpose, ops.reshape):
        value = value.node.operands[0]
    if not isinstance(value, Constant) or value.dtype != "float32":
        return None
    # Ordinary weights fail on the first chunk, so they are not read whole.
    if not any((chunk.view(np.uint32) & 0xFFFF).any() for chunk in chunks_of(value.contents)):
        return "bfloat16"
    with np.errstate(all="ignore"):
        return "float16" if all(np.array_equal(x.astype("float16"), x) for x in chunks_of(value.contents)) else None


def _holds_bytes(constant: Constant) -> bool:
    array = constant.array
    return constant.dtype == "float32" and bool(np.array_equal(array, np.rint(array).clip(*INT8)))


def integer_range(value: Value, depth: int = _LONGEST_CHAIN) -> Range:
    """Bounds of a tensor of integers, from the elements of constants and the ops on them."""
    whole = found = Range.of(value.dtype if value.dtype in dtypes.INTEGERS else "int64")

    def inner(x: Value) -> Range:
        return integer_range(x, depth - 1)

    match value if depth and value.size != 0 else None:
        case Constant(array) as constant if value.dtype in dtypes.INTEGERS or _holds_bytes(constant):
            found = Range(int(array.min()), int(array.max()))
        case Result(ops.full, [_, int(number), _]):
            found = Range(number, number)
        case Result(op) as result if op in (*_MOVES, ops.cast):
            ranges = list(map(inner, result.node.operands))
            found = Range(min(x.least for x in ranges), max(x.greatest for x in ranges))
        case Result(ops.subtract, [x, y]) if value.dtype in dtypes.INTEGERS:
            (a, b), (c, d) = inner(x), inner(y)
            found = Range(a - d, b - c)
        case Result(ops.clip, [_, Value() as low, Value() as high]) if inner(low).greatest <= inner(high).least:
            found = Range(inner(low).least, inner(high).greatest)
        case Result(ops.bitwise_and, [_, mask]) if inner(mask).least >= 0:
            found = Range(0, inner(mask).greatest)
        case Result(ops.right_shift, [x, count]) if (bits := inner(count)).least == bits.greatest >= 0:
            found = Range(*(bound >> bits.least for bound in inner(x)))
    return found if whole.holds(found) else whole
