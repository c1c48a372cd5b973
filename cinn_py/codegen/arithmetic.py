"""LLVM instructions for the operations of `ir/values.py`, on scalars and vectors alike. None of them traps."""

import math
from collections.abc import Sequence

from cinn_py.codegen import llvm
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import HALF, I1, I32
from cinn_py.codegen.module import Value
from cinn_py.ir import dtypes
from cinn_py.ir.dtypes import BOOL, FLOATS, INDEX, SIGNED
from cinn_py.ir.expr import Const, Expr, Prim

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_FLOAT_INTRINSICS = {"fma": "fmuladd", "abs": "fabs", "rint": "roundeven"}
_FLOAT_INSTRUCTIONS = {"add": Builder.fadd, "sub": Builder.fsub, "mul": Builder.fmul, "div": Builder.fdiv}
_INTEGER_INSTRUCTIONS = {
    **{"add": Builder.add, "sub": Builder.sub, "mul": Builder.mul},
    **{"and": Builder.and_, "or": Builder.or_, "xor": Builder.xor},
}


def operate(b: Builder, e: Prim, args: Sequence[Value]) -> Value:
    """Emits `e` on `args`, which are all scalars or all vectors. A select's condition may always be a scalar."""
    if e.op == "select":
        return b.select(*args)
    if e.op == "bitcast":
        return b.bitcast(args[0], llvm.shaped_like(args[0], llvm.register_type(e.dtype)))
    if e.op == "cast":
        return _cast(b, args[0], e.args[0], e.dtype)
    if e.args[0].dtype in FLOATS:
        return _on_floats(b, e, args)
    return _on_indices(b, e, args) if e.args[0].dtype == INDEX else _on_integers(b, e, args)


def _same_type(b: Builder, name: str, *args: Value) -> Value:
    return b.intrinsic(name, [args[0].type], args[0].type, args)


def _number(like: Value, value: float, dtype: str) -> Value:
    return llvm.filled_like(like, llvm.constant(value, dtype))


def _on_floats(b: Builder, e: Prim, args: Sequence[Value]) -> Value:
    match e.op:
        case op if op in _FLOAT_INSTRUCTIONS:
            return _FLOAT_INSTRUCTIONS[op](b, *args)
        case "neg":
            return b.fneg(*args)
        case "ne":
            return b.fcmp_unordered("!=", *args)
        case "eq" | "lt" | "le":
            return b.fcmp_ordered(_RELATIONS[e.op], *args)
        case "min" | "max":
            return _float_extreme(b, e, args)
    return _same_type(b, _FLOAT_INTRINSICS.get(e.op, e.op), *args)


def _float_extreme(b: Builder, e: Prim, args: Sequence[Value]) -> Value:
    """A NaN-propagating min or max. The select passes on a NaN in `x`; one in `y` is ORed in."""
    order = -1 if isinstance(e.args[0], Const) else 1
    (x, y), other = args[::order], e.args[::order][1]
    result = b.select(b.fcmp_ordered("<" if e.op == "min" else ">", y, x), y, x)
    if isinstance(other, Const) and not math.isnan(other.value):
        return result
    bits = llvm.shaped_like(x, llvm.integer_type(8 * dtypes.itemsize(e.dtype)))
    all_ones_if_nan = b.sext(b.is_nan(y), bits)
    return b.bitcast(b.or_(b.bitcast(result, bits), all_ones_if_nan), x.type)


def _on_indices(b: Builder, e: Prim, args: Sequence[Value]) -> Value:
    x = args[0]
    match e.op:
        case "mul":
            for factor in args[1:]:
                x = b.mul(x, factor)
            return x
        case "nonnegative":
            return b.icmp_signed(">=", x, _number(x, 0, INDEX))
        case "floordiv" | "mod":
            divisor = args[1] if e.args[1].lo > 0 else _same_type(b, "smax", args[1], _number(x, 1, INDEX))
            if e.args[0].lo >= 0:
                return b.udiv(x, divisor) if e.op == "floordiv" else b.urem(x, divisor)
            sign = b.ashr(x, _number(x, 63, INDEX))  # for negative x, floor(x / d) is ~(~x / d)
            quotient = b.xor(b.udiv(b.xor(x, sign), divisor), sign)
            return quotient if e.op == "floordiv" else b.sub(x, b.mul(quotient, divisor))
    return _on_integers(b, e, args)


def _on_integers(b: Builder, e: Prim, args: Sequence[Value]) -> Value:
    dtype, x = e.args[0].dtype, args[0]
    is_signed = dtype in (*SIGNED, INDEX)
    match e.op:
        case op if op in _INTEGER_INSTRUCTIONS:
            return _INTEGER_INSTRUCTIONS[op](b, *args)
        case op if op in _RELATIONS:
            return (b.icmp_signed if is_signed else b.icmp_unsigned)(_RELATIONS[op], *args)
        case "min" | "max":
            return _same_type(b, ("s" if is_signed else "u") + e.op, *args)
        case "not":
            return b.xor(x, _number(x, 1 if dtype == BOOL else -1, dtype))
        case "neg":
            return b.sub(_number(x, 0, dtype), x)
        case "abs":
            return _same_type(b, "abs", x, I1(0)) if is_signed else x
        case "clz":
            return _same_type(b, "ctlz", x, I1(0))
        case "popcount":
            return _same_type(b, "ctpop", x)
        case "shl" | "shr":
            last = _number(x, 8 * dtypes.itemsize(dtype) - 1, dtype)
            if e.op == "shr" and is_signed:
                return b.ashr(x, _same_type(b, "umin", args[1], last))
            shifted = b.shl(*args) if e.op == "shl" else b.lshr(*args)
            return b.select(b.icmp_unsigned("<=", args[1], last), shifted, _number(x, 0, dtype))
    return _integer_division(b, e.op, dtype, x, args[1])


def _integer_division(b: Builder, op: str, dtype: str, x: Value, y: Value) -> Value:
    zero, one = _number(x, 0, dtype), _number(x, 1, dtype)
    by_zero = b.icmp_unsigned("==", y, zero)
    if dtype not in SIGNED:
        divisor = b.select(by_zero, one, y)
        return b.select(by_zero, zero, b.urem(x, divisor) if op == "mod" else b.udiv(x, divisor))
    by_minus_one = b.icmp_signed("==", y, _number(x, -1, dtype))  # the least integer over -1 would trap
    divisor = b.select(b.or_(by_zero, by_minus_one), one, y)
    quotient, remainder = b.sdiv(x, divisor), b.srem(x, divisor)
    rounded_up = b.and_(b.icmp_signed("!=", remainder, zero), b.icmp_signed("<", b.xor(remainder, y), zero))
    if op == "mod":
        return b.select(rounded_up, b.add(remainder, y), remainder)
    if op == "floordiv":
        quotient = b.select(rounded_up, b.sub(quotient, one), quotient)
    return b.select(by_zero, zero, b.select(by_minus_one, b.sub(zero, x), quotient))


def _cast(b: Builder, x: Value, source: Expr, dtype: str) -> Value:
    kind = llvm.shaped_like(x, llvm.register_type(dtype))
    is_signed = source.dtype in (*SIGNED, INDEX)
    if source.dtype == "float16":
        return b.fpext(b.bitcast(x, llvm.shaped_like(x, HALF)), kind)
    if dtype == "float16":
        return b.bitcast(b.fptrunc(x, llvm.shaped_like(x, HALF)), kind)
    if dtype == BOOL:
        return (b.fcmp_unordered if source.dtype in FLOATS else b.icmp_signed)("!=", x, _number(x, 0, source.dtype))
    if source.dtype in FLOATS and dtype in FLOATS:
        return b.fpext(x, kind) if dtype == "float64" else b.fptrunc(x, kind)
    if source.dtype in FLOATS:
        return _saturated(b, x, source.dtype, dtype)
    if dtype in FLOATS:
        if source.lo >= -(2**31) and source.hi < 2**31:  # few CPUs convert vectors of 64-bit integers
            x = b.trunc(x, llvm.shaped_like(x, I32))
        return b.sitofp(x, kind) if is_signed else b.uitofp(x, kind)
    if dtypes.itemsize(dtype) < dtypes.itemsize(source.dtype):
        return b.trunc(x, kind)
    return b.sext(x, kind) if is_signed else b.zext(x, kind)


def _saturated(b: Builder, x: Value, source: str, dtype: str) -> Value:
    """A saturating float-to-integer cast. LLVM would scalarise `llvm.fptosi.sat`."""
    least, greatest = dtypes.limits(dtype)
    kind, floor = llvm.shaped_like(x, llvm.register_type(dtype)), _number(x, float(least), source)
    raised = b.select(b.fcmp_ordered(">", x, floor), x, floor)
    if dtypes.itemsize(dtype) < dtypes.itemsize(source):  # the float holds both limits, so clamping it is enough
        ceiling = _number(x, float(greatest), source)
        clamped = b.select(b.fcmp_ordered("<", raised, ceiling), raised, ceiling)
        clamped = b.select(b.is_nan(x), _number(x, 0, source), clamped) if least else clamped
        return (
            b.fptoui(clamped, kind) if dtype == "uint32" else b.trunc(b.fptosi(clamped, llvm.shaped_like(x, I32)), kind)
        )
    whole = b.fptosi(raised, kind) if least else b.fptoui(raised, kind)
    too_large = b.fcmp_ordered(">=", x, _number(x, float(greatest + 1), source))
    result = b.select(too_large, _number(x, greatest, dtype), whole)
    return b.select(b.is_nan(x), _number(x, 0, dtype), result)
