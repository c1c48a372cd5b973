"""float16 and bfloat16: they compute in float32, and every conversion to them rounds once, to nearest even."""

import math

from cinn_py import ir
from cinn_py.ir import Expr, dtypes, values
from cinn_py.ir.expr import Prim
from cinn_py.target import Target

_SIGN = 0x8000
_REBIAS = (127 - 15) << 23  # from the exponent of float16 to that of float32
_ODD_FRACTION_BITS = 12  # two more than float16 has


def operation(e: Prim) -> Expr:
    if e.op in ("neg", "abs"):
        bits = ir.bitcast(e.args[0], "uint16")
        return ir.bitcast(bits ^ _SIGN if e.op == "neg" else bits & (_SIGN - 1), e.dtype)
    return values.apply(e.op, *(x.astype("float32") for x in e.args)).astype(e.dtype)


def conversion(x: Expr, dtype: str, target: Target) -> Expr | None:
    match x.dtype, dtype:
        case ("float16", "float32") | ("float32", "float16") if target.has_half_conversion:
            return None
        case "float16", "float32":
            return _from_float16(x)
        case "float32", "float16":
            return _to_float16(x)
        case "bfloat16", "float32":
            return ir.bitcast(ir.bitcast(x, "uint16").astype("uint32") << 16, "float32")
        case "float32", "bfloat16":
            return _to_bfloat16(x)
    # float32 holds any narrow number exactly, and any integer that does not overflow float16.
    if dtypes.itemsize(x.dtype) <= 2 or (dtype == "float16" and x.dtype not in dtypes.FLOATS):
        return x.astype("float32").astype(dtype)
    return _float32_rounded_to_odd(_float64_rounded_to_odd(x)).astype(dtype)


def _from_float16(x: Expr) -> Expr:
    bits = ir.bitcast(x, "uint16").astype("int32")
    size = bits & (_SIGN - 1)
    rebiased = (size << 13) + ir.select(size < 0x7C00, ir.const(_REBIAS, "int32"), 2 * _REBIAS)
    subnormal = ir.bitcast(size.astype("float32") * 2.0**-24, "int32")
    return ir.bitcast(ir.select(size < 0x0400, subnormal, rebiased) | ((bits & _SIGN) << 16), "float32")


def _to_float16(x: Expr) -> Expr:
    size = ir.minimum(abs(x), 2.0**16)  # which becomes infinity
    normal = _shifted_to_nearest_even(ir.bitcast(size, "uint32") - _REBIAS, 13)
    subnormal = ir.bitcast(size + 0.5, "uint32") & (_SIGN - 1)  # the last bit of 0.5 is the least float16
    bits = ir.select(ir.is_nan(x), 0x7E00, ir.select(size < 2.0**-14, subnormal, normal))
    return ir.bitcast((bits | ((ir.bitcast(x, "uint32") >> 16) & _SIGN)).astype("uint16"), "float16")


def _to_bfloat16(x: Expr) -> Expr:
    bits = ir.bitcast(ir.select(ir.is_nan(x), math.nan, x), "uint32")
    return ir.bitcast(_shifted_to_nearest_even(bits, 16).astype("uint16"), "bfloat16")


def _shifted_to_nearest_even(bits: Expr, count: int) -> Expr:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _float32_rounded_to_odd(x: Expr) -> Expr:
    """Rounds to odd: a set last bit records lost bits, so a second, coarser rounding cannot see a false tie.

    It keeps so few bits that float32 holds them exactly, unless the number rounds to a half of zero or infinity anyway.
    """
    bits, lost = ir.bitcast(x, "int64"), (1 << (52 - _ODD_FRACTION_BITS)) - 1
    return ir.bitcast((bits | ((bits & lost) + lost)) & ~lost, "float64").astype("float32")


def _float64_rounded_to_odd(x: Expr) -> Expr:
    if x.dtype not in ("int64", "uint64", dtypes.INDEX):
        return x.astype("float64")
    x = x.astype("int64") if x.dtype == dtypes.INDEX else x
    surplus = x & 0x7FF  # the bits that float64 may have no room for
    sticky = (x - surplus) | ((surplus + 0x7FF) & 0x800)
    return ir.select(abs(x.astype("float64")) < 2.0**53, x, sticky).astype("float64")
