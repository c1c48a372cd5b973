"""Operations on values: their dtypes, and what they mean at the edges.

Operands have one dtype; Python numbers and indices take that of the other side. Integers wrap. `/` on
integers truncates, `//` rounds down, `%` has the divisor's sign, and each gives 0 for a zero divisor. A
shift by the width or more, or by a negative count, shifts every bit out. On floats `+ - * /` and `sqrt`
are correctly rounded, and the half types compute in float32 and round after each operation.
"""

import functools
import math
import operator
import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from cinn_py.errors import ArgumentError, DTypeError
from cinn_py.ir import dtypes, indices
from cinn_py.ir.dtypes import ALL, BOOL, FLOATS, INDEX, INTEGERS, NUMBERS
from cinn_py.ir.expr import Const, Expr, Operand, Prim
from cinn_py.specs import numpy_dtype
from cinn_py.support.float_mode import default_float_mode

TRANSCENDENTALS = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "cbrt", "pow", "atan2", "fmod"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("sigmoid", "normal_cdf"),
)
_LINEAR = ("add", "sub", "mul")
COMPARISONS = ("eq", "ne", "lt", "le")

_OPERAND_DTYPES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("add", "sub", "mul", "div", "neg", "abs"), NUMBERS),
    **dict.fromkeys(("floordiv", "mod", "shl", "shr", "clz", "popcount"), INTEGERS),
    **{"dot": ("int32",), "word": ("int32",), "within": INTEGERS},  # see dots.py
    **dict.fromkeys(("and", "or", "xor", "not"), (BOOL, *INTEGERS)),
    **dict.fromkeys(("min", "max", *COMPARISONS), ALL),
    **dict.fromkeys(("fma", "sqrt", "floor", "ceil", "trunc", "rint", *TRANSCENDENTALS), FLOATS),
}
_ON_SIZES: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
_ON_SIZES |= {name: getattr(np, name) for name in ("sqrt", "floor", "ceil", "rint")}


def const(value: Any, dtype: str) -> Expr:
    """`value` in `dtype`. Floats round to it; an integer dtype must hold the value exactly."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (int, float)):
        raise ArgumentError(f"expected a number or an expression, not {value!r}")
    if dtype == "float64":
        return Const(float(value), dtype)
    if dtype in FLOATS:
        return _rounded(struct.pack("d", float(value)), dtype)
    least, greatest = dtypes.limits(dtype)
    if not least <= value <= greatest or value != int(value):
        raise DTypeError(f"{dtype} cannot hold {value!r}; cast the other operand to a dtype that can")
    return Const(bool(value) if dtype == BOOL else int(value), dtype)


@functools.lru_cache(maxsize=1024)
def _rounded(bits: bytes, dtype: str) -> Expr:
    with default_float_mode(), np.errstate(over="ignore"):
        return Const(float(numpy_dtype(dtype).type(*struct.unpack("d", bits))), dtype)


def as_expr(value: Operand, dtype: str | None = None) -> Expr:
    """A number or an index as an expression of `dtype`, by default bool, index or float32."""
    if isinstance(value, Expr):
        return cast(value, dtype) if dtype and value.dtype == INDEX != dtype else value
    if type(value) is int and dtype in (None, INDEX):
        return Const(value)
    if dtype is None:
        is_bool, is_whole = isinstance(value, bool | np.bool_), isinstance(value, int | np.integer)
        dtype = BOOL if is_bool else INDEX if is_whole else "float32"
    return const(value, dtype)


def unified(op: str, operands: Sequence[Operand]) -> tuple[Expr, ...]:
    """The operands as expressions of one dtype."""
    if len(operands) == 2 and isinstance(a := operands[0], Expr):  # a fast path for the commonest cases
        if isinstance(b := operands[1], Expr) and a.dtype == b.dtype:
            return a, b
        if isinstance(b, int) and a.dtype == INDEX:
            return a, Const(int(b))
    elif len(operands) == 2 and type(a) is int and isinstance(b := operands[1], Expr) and b.dtype == INDEX:
        return Const(a), b
    typed = {x.dtype for x in operands if isinstance(x, Expr)}
    if len(typed) > 1:
        typed.discard(INDEX)
    if len(typed) > 1:
        raise DTypeError(f"{op} got {' and '.join(sorted(typed))}; cast one side so that they agree")
    dtype = typed.pop() if typed else as_expr(operands[0]).dtype
    if dtype == INDEX and any(isinstance(x, float | np.floating) for x in operands):
        dtype = "float32"
    return tuple([as_expr(x, dtype) for x in operands])


def apply(op: str, *operands: Operand) -> Expr:
    """The operation `op`, checked and simplified."""
    a, b = operands[0], operands[-1]
    if op in _LINEAR and isinstance(a, Expr) and a.dtype == INDEX:  # by far the commonest
        if type(b) is int:
            return indices.scaled(a, b) if op == "mul" else indices.scaled(a, 1, b if op == "add" else -b)
        if len(operands) == 2 and isinstance(b, Expr) and b.dtype == INDEX:
            return indices.multiply(a, b) if op == "mul" else indices.plus(a, b, 1 if op == "add" else -1)
    args = unified(op, operands)
    dtype = args[0].dtype
    if dtype == INDEX and (index := indices.operate(op, args)) is not None:
        return index
    if dtype not in _OPERAND_DTYPES[op]:
        raise DTypeError(f"{op} is not defined on {dtype}; cast to one of {', '.join(_OPERAND_DTYPES[op])}")
    if dtype == BOOL and (simpler := _simplified_logic(op, args)) is not None:
        return simpler
    return Prim(op, args, BOOL if op in COMPARISONS else dtype)


def _simplified_logic(op: str, args: tuple[Expr, ...]) -> Expr | None:
    match op, args:
        case "not", [Const(value)]:
            return Const(not value, BOOL)
        case "not", [Prim("not", [inner])]:
            return inner
        case "not", [Prim("nonnegative", [index])]:
            return index < 0
        case "not", [Prim("eq" | "ne" as comparison, sides)]:
            return Prim("ne" if comparison == "eq" else "eq", sides, BOOL)
        case "and" | "or", [Const(value) as known, other] | [other, Const(value) as known]:
            return other if value == (op == "and") else known
    return None


def compare(op: str, a: Expr, b: object) -> Expr:
    """Implements `==` and `!=`, which Python also calls with objects that are not operands."""
    if isinstance(b, Expr | bool | int | float | np.generic):
        return apply(op, a, b)  # type: ignore[arg-type]
    return Const(op == "ne", BOOL)


def cast(value: Operand, dtype: str) -> Expr:
    """Convert to `dtype`. Floats become integers by truncation, saturating at the limits, and NaN becomes 0."""
    if not isinstance(value, Expr):
        return const(value, dtype)
    if value.dtype == dtypes.named(dtype):
        return value
    if isinstance(value, Const):
        least, greatest = dtypes.limits(dtype)
        is_exact = abs(value.value) <= 2**53 and value.value == int(value.value) and least <= value.value <= greatest
        if is_exact or (dtype in FLOATS and value.dtype in FLOATS):
            return const(value.value, dtype)
    if dtype == INDEX and not value.free and abs(number := _value_of_size(value)) <= 2**53:
        return Const(int(number))
    match value:
        case Prim("cast", [inner]) if inner.dtype == dtype == INDEX and value.dtype == "int64":
            reach = max(inner.hi, -inner.lo)
            if reach < 2**63 or (reach == math.inf and not inner.reads_data):  # or the first cast may wrap
                return inner
    if dtype == INDEX and value.dtype not in FLOATS and dtypes.itemsize(value.dtype) < 4:
        return Prim("cast", (value,), dtype, *map(int, dtypes.limits(value.dtype)))
    return Prim("cast", (value,), dtype)


def _value_of_size(e: Expr) -> float:
    """Evaluates constant float64 arithmetic, such as a known size scaled by 1.5. Anything else gives NaN."""
    if e.dtype == "float64" and isinstance(e, Const):
        return float(e.value)
    if e.dtype == "float64" and isinstance(e, Prim) and e.op in _ON_SIZES:
        with np.errstate(all="ignore"):
            return float(_ON_SIZES[e.op](*map(_value_of_size, e.args)))
    return math.nan


def bitcast(value: Expr, dtype: str) -> Expr:
    """The same bits, read as another dtype of the same size."""
    if dtypes.itemsize(value.dtype) != dtypes.itemsize(dtypes.named(dtype)) or not {value.dtype, dtype} <= {*NUMBERS}:
        raise DTypeError(f"cannot bitcast {value.dtype} to {dtype}: they must be numbers of one size")
    if isinstance(value, Prim) and value.op == "bitcast":
        value = value.args[0]
    return value if value.dtype == dtype else Prim("bitcast", (value,), dtype)


def select(condition: Expr | bool, if_true: Operand, if_false: Operand) -> Expr:
    """One of two values. A condition on indices keeps the other side from reading outside a tensor."""
    test = as_expr(condition)
    if test.dtype != BOOL:
        raise DTypeError(f"the condition of select must be bool, not {test.dtype}; compare it with 0")
    a, b = unified("select", (if_true, if_false))
    if isinstance(test, Const) or a is b:
        return a if a is b or test else b
    if a.dtype == INDEX:
        return Prim("select", (test, a, b), INDEX, min(a.lo, b.lo), max(a.hi, b.hi))
    return Prim("select", (test, a, b), a.dtype)


def is_lazy(choice: Prim) -> bool:
    """Whether a select must keep its unchosen side from loading and checking."""
    condition, if_true, if_false = choice.args
    return tests_indices(condition) or if_true.has_check or if_false.has_check


def tests_indices(condition: Expr) -> bool:
    tests = _leaves(condition, ("and", "or", "xor", "not"))
    return any(isinstance(test, Prim) and test.args[0].dtype == INDEX for test in tests)


def _leaves(condition: Expr, connectives: Container[str]) -> Iterator[Expr]:
    """The terms that the `connectives` join, from left to right and each once."""
    seen, pending = set(), [condition]
    while pending:
        if (e := pending.pop()) not in seen:
            seen.add(e)
            if isinstance(e, Prim) and e.op in connectives:
                pending += reversed(e.args)
            else:
                yield e


def choose(position: Expr, options: Sequence[Operand]) -> Expr:
    """`options[position]`. It costs nothing once the loop over `position` is unrolled."""
    *earlier, result = unified("choose", options)
    for i, option in reversed(list(enumerate(earlier))):
        result = select(position <= i, option, result)
    return result


def all_of(conditions: Iterable[Expr | bool]) -> Expr:
    result: Expr = functools.reduce(operator.and_, conditions, indices.TRUE)
    return result


def conjuncts(condition: Expr) -> list[Expr]:
    """The inverse of `all_of`."""
    return [part for part in _leaves(condition, ("and",)) if part is not indices.TRUE]


def minimum(a: Operand, b: Operand) -> Expr:
    """The smaller value, or NaN if either is NaN."""
    return apply("min", a, b)


def maximum(a: Operand, b: Operand) -> Expr:
    """The larger value, or NaN if either is NaN."""
    return apply("max", a, b)


def clamp(x: Operand, lo: Operand, hi: Operand) -> Expr:
    return minimum(maximum(x, lo), hi)


def fma(a: Operand, b: Operand, c: Operand) -> Expr:
    """`a * b + c`, rounded once on CPUs that can and twice on the others."""
    return apply("fma", a, b, c)


def is_nan(x: Expr) -> Expr:
    return x != x if x.dtype in FLOATS else Const(False, BOOL)


def is_finite(x: Expr) -> Expr:
    return abs(x) < math.inf if x.dtype in FLOATS else Const(True, BOOL)


def copysign(magnitude: Operand, sign: Expr) -> Expr:
    width = 8 * dtypes.itemsize(sign.dtype)
    bits, sign_bit = f"uint{width}", 1 << (width - 1)
    size = bitcast(as_expr(magnitude, sign.dtype), bits) & (sign_bit - 1)
    return bitcast(size | (bitcast(sign, bits) & sign_bit), sign.dtype)
