"""Ops on the bits of elements. A shift by the width or more, or by a negative count, shifts every bit out."""

import functools
import operator

from cinn_py import ir
from cinn_py.ir import Expr, Tensor, dtypes
from cinn_py.ops.broadcasting import elementwise
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Bits, DType, Integers, Numbers


def _width(dtype: str) -> int:
    return 8 * dtypes.itemsize(dtype)


def _unsigned(value: Expr) -> Expr:
    return ir.bitcast(value, f"uint{_width(value.dtype)}")


@op
def bitwise_and(x: Bits, y: Bits) -> Tensor:
    """`x & y`."""
    return elementwise("bitwise_and", operator.and_, x, y)


@op
def bitwise_or(x: Bits, y: Bits) -> Tensor:
    """`x | y`."""
    return elementwise("bitwise_or", operator.or_, x, y)


@op
def bitwise_xor(x: Bits, y: Bits) -> Tensor:
    """`x ^ y`."""
    return elementwise("bitwise_xor", operator.xor, x, y)


@op
def bitwise_not(x: Bits) -> Tensor:
    """`~x`."""
    return elementwise("bitwise_not", operator.invert, x)


@op
def left_shift(x: Integers, y: Integers) -> Tensor:
    """`x << y`."""
    return elementwise("left_shift", operator.lshift, x, y)


@op
def right_shift(x: Integers, y: Integers) -> Tensor:
    """`x >> y`, which keeps the sign."""
    return elementwise("right_shift", operator.rshift, x, y)


@op
def logical_right_shift(x: Integers, y: Integers) -> Tensor:
    """`x >> y`, shifting in zeros whatever the sign."""
    return elementwise("logical_right_shift", lambda a, n: ir.bitcast(_unsigned(a) >> _unsigned(n), a.dtype), x, y)


@op
def clz(x: Integers) -> Tensor:
    """The number of leading zero bits."""
    return elementwise("clz", ir.clz, x)


@op
def popcount(x: Integers) -> Tensor:
    """The number of bits that are set."""
    return elementwise("popcount", ir.popcount, x)


@op
def bitcast(x: Numbers, dtype: DType) -> Tensor:
    """The same bytes as `dtype`. A narrower one appends an axis, low bytes first; a wider one consumes the last."""
    old, new = _width(x.dtype), _width(dtype)
    unsigned = f"uint{new}"

    def piece(*at: Expr) -> Expr:
        return ir.bitcast((_unsigned(x[at[:-1]]) >> at[-1] * new).astype(unsigned), dtype)

    def joined(*at: Expr) -> Expr:
        pieces = [_unsigned(x[(*at, i)]).astype(unsigned) << i * old for i in range(new // old)]
        return ir.bitcast(functools.reduce(operator.or_, pieces), dtype)

    if new == old:
        return ir.compute(x.shape, lambda *at: ir.bitcast(x[at], dtype), "bitcast")
    if new < old:
        return ir.compute((*x.shape, old // new), piece, "bitcast")
    ir.require(x.rank > 0 and x.shape[-1] == new // old, f"{dtype} needs a last axis of {new // old} {x.dtype}")
    return ir.compute(x.shape[:-1], joined, "bitcast")
