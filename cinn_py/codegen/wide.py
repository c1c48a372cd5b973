"""Emits the operations on indices that may not fit in 64 bits, in integers that are as wide as they need.

LLVM would call its compiler runtime to divide such an integer or to make it a float, so those two are spelled out.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from cinn_py.codegen import llvm
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I1, I64
from cinn_py.codegen.module import Type, Value
from cinn_py.ir.dtypes import BOOL, FLOATS, INDEX
from cinn_py.ir.expr import Affine, Const, Expr, Prim
from cinn_py.ir.overflow import GREATEST, Ranges
from cinn_py.ir.recursion import below
from cinn_py.ir.shapes import ceil_div

if TYPE_CHECKING:
    from cinn_py.codegen.expressions import ExpressionEmitter

_RELATIONS = {"eq": "==", "ne": "!=", "nonnegative": ">="}


def needs_whole_operands(e: Prim, ranges: Ranges) -> bool:
    """Whether `e` needs more than the low 64 bits of its operands."""
    keeps_low_bits = e.op in ("mul", "select") or (e.op == "cast" and e.dtype not in (BOOL, *FLOATS))
    return not keeps_low_bits and not all(map(ranges.fits, e.args))


class WideEmitter:
    """Emits one operation at the end of `b`. The parts of its operands that fit in 64 bits are left to `narrow`."""

    def __init__(self, narrow: ExpressionEmitter, b: Builder, lanes: int | None) -> None:
        self._narrow, self._ranges, self._b, self._lanes = narrow, narrow.shared.ranges, b, lanes
        self._known: dict[tuple[Expr, Expr], Value] = {}

    def emit(self, e: Prim) -> Value:
        b, kind = self._b, llvm.vector_of(llvm.register_type(e.dtype), self._lanes)
        if e.dtype == INDEX:
            return b.trunc(self._whole(e), kind)
        x = self._whole(e.args[0])
        if e.dtype in FLOATS:
            return self._as_float(x, kind)
        return b.icmp_signed(_RELATIONS.get(e.op, "!="), x, llvm.zeros(x.type))

    def _whole(self, e: Expr) -> Value:
        key = (e, self._narrow.predicate.key)
        if key not in self._known:
            self._known[key] = below(e, self._compute)(e)
        return self._known[key]

    def _compute(self, e: Expr) -> Value:
        b = self._b
        sizes = [self._ranges.of(x).bits for x in (e, *e.args) if x.dtype == INDEX]
        bits = ceil_div(max(sizes), 64) * 64
        if isinstance(e, Const):
            return self._number(e.value, bits)
        if bits == 64 or not isinstance(e, Affine | Prim):
            return self._narrow.spread(e) if self._lanes else self._narrow.value(e)
        if isinstance(e, Affine):
            operands = [self._resized(self._whole(x), bits) for x in e.args]
            terms = [b.mul(x, self._number(n, bits)) for x, n in zip(operands, e.coefficients, strict=True)]
            return functools.reduce(b.add, terms, self._number(e.constant, bits))
        if e.op == "select":
            test = self._narrow.value(e.args[0])
            sides = self._narrow.each_side(e, test, lambda side: self._resized(self._whole(side), bits))
            return b.select(test, *sides)
        x, *others = (self._resized(self._whole(arg), bits) for arg in e.args)
        if e.op == "mul":
            return functools.reduce(b.mul, others, x)
        if e.op in ("min", "max"):
            return b.intrinsic(f"s{e.op}", [x.type], x.type, [x, *others])
        divisor = b.intrinsic("smax", [x.type], x.type, [*others, self._number(1, bits)])
        sign = b.ashr(x, self._number(bits - 1, bits))  # for negative x, floor(x / d) is ~(~x / d)
        quotient = b.xor(self._quotient(b.xor(x, sign), divisor), sign)
        return quotient if e.op == "floordiv" else b.sub(x, b.mul(quotient, divisor))

    def _quotient(self, x: Value, divisor: Value) -> Value:
        """Divides nonnegative wide integers: by one instruction if they fit in 64 bits, else by long division."""
        b, bits = self._b, _bits_of(x)
        zero, one, top = (self._number(n, bits) for n in (0, 1, bits - 1))
        is_large = b.icmp_unsigned(">", b.or_(x, divisor), self._number(GREATEST, bits))
        low_x, low_divisor = (self._resized(b.select(is_large, one, operand), 64) for operand in (x, divisor))
        short, before = self._resized(b.udiv(low_x, low_divisor), bits), b.block
        if self._lanes:
            is_large = b.intrinsic("vector.reduce.or", [is_large.type], I1, [is_large])
        step, after = b.function.append_block(), b.function.append_block()
        b.cbranch(is_large, step, after, is_rare=True)
        b.block = step  # the bits of `x` move up into `rest`, and those of the quotient follow them in
        digits, rest, left = b.phi(x.type), b.phi(x.type), b.phi(I64)
        grown = b.or_(b.shl(rest, one), b.lshr(digits, top))
        goes_in = b.icmp_unsigned(">=", grown, divisor)
        long, fewer = b.or_(b.shl(digits, one), b.zext(goes_in, x.type)), b.sub(left, I64(1))
        reduced = b.select(goes_in, b.sub(grown, divisor), grown)
        for phi, first, following in ((digits, x, long), (rest, zero, reduced), (left, I64(bits), fewer)):
            phi.add_incoming(first, before)
            phi.add_incoming(following, step)
        b.cbranch(b.icmp_unsigned("!=", fewer, I64(0)), step, after)
        b.block = after
        quotient = b.phi(x.type)
        quotient.add_incoming(short, before)
        quotient.add_incoming(long, step)
        return quotient

    def _as_float(self, x: Value, kind: Type) -> Value:
        """Converts to float by the leading 64 bits, rounded to odd so as to round only once, and a power of two."""
        b, bits = self._b, _bits_of(x)
        size = b.xor(x, b.ashr(x, self._number(bits - 1, bits)))
        zeros = self._resized(b.intrinsic("ctlz", [x.type], x.type, [size, I1(0)]), 64)
        surplus = b.intrinsic("usub.sat", [zeros.type], zeros.type, [self._number(bits - 63, 64), zeros])
        shift = self._resized(surplus, bits)
        leading = b.ashr(x, shift)
        is_inexact = b.icmp_unsigned("!=", b.shl(leading, shift), x)
        rounded = b.sitofp(b.or_(self._resized(leading, 64), b.zext(is_inexact, zeros.type)), kind)
        exponent = b.intrinsic("umin", [zeros.type], zeros.type, [surplus, self._number(1024, 64)])
        power = b.shl(b.add(exponent, self._number(1023, 64)), self._number(52, 64))
        return b.fmul(rounded, b.fptrunc(b.bitcast(power, llvm.shaped_like(x, llvm.register_type("float64"))), kind))

    def _number(self, value: int, bits: int) -> Value:
        return llvm.constant_in_lanes(llvm.integer_type(bits)(value), self._lanes)

    def _resized(self, x: Value, bits: int) -> Value:
        kind = llvm.shaped_like(x, llvm.integer_type(bits))
        return self._b.sext(x, kind) if bits > _bits_of(x) else self._b.trunc(x, kind)


def _bits_of(x: Value) -> int:
    return int((x.type.element or x.type).text[1:])
