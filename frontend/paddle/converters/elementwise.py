"""Element-wise arithmetic, comparisons and logic."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import as_float, is_certain, number_of, scalar_like
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.broadcasts import broadcast_together
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import is_one

# Our op, and Paddle's names for it where they differ from ours.
_ON_FLOATS = {
    **dict.fromkeys(("exp", "expm1", "log", "log2", "log10", "log1p", "erf", "sqrt", "rsqrt", "reciprocal"), ()),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"), ()),
    **dict.fromkeys(("asinh", "acosh", "atanh", "sigmoid", "silu", "softsign"), ()),
    "log_sigmoid": ("logsigmoid",),
    "lgamma": ("lgamma", "gammaln"),
}
_ROUNDING = dict.fromkeys(("floor", "ceil", "trunc", "rint"), ())
_UNARY = {
    **dict.fromkeys(("abs", "sign", "square", "relu", "bitwise_not", "logical_not"), ()),
    "is_nan": ("pir:isnan", "isnan_v2"),
    "is_inf": ("pir:isinf", "isinf_v2"),
    "is_finite": ("isfinite_v2", "pir:isfinite"),
}
_BINARY = {
    **dict.fromkeys(("equal", "not_equal", "less_equal", "greater_equal"), ()),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "bitwise_xor", "logical_and", "logical_or", "logical_xor"), ()),
    "less": ("less_than",),
    "greater": ("greater_than",),
    "maximum": ("maximum", "elementwise_max"),
    "minimum": ("minimum", "elementwise_min"),
}
_ARITHMETIC = {
    "add": ("add", "elementwise_add"),
    "subtract": ("subtract", "elementwise_sub"),
    "multiply": ("multiply", "elementwise_mul"),
    "divide": ("elementwise_div",),
    "floor_divide": ("floor_divide", "elementwise_floordiv"),
    "remainder": ("remainder", "elementwise_mod"),
    "power": ("elementwise_pow",),
}


def _on_floats(name: str, b: Builder, op: Call) -> Value:
    return getattr(b, name)(as_float(op.x))


def _rounding(name: str, b: Builder, op: Call) -> Value:
    return getattr(b, name)(op.x) if op.x.dtype in dtypes.FLOATS else op.x


def _unary(name: str, b: Builder, op: Call) -> Value:
    return getattr(b, name)(op.x)


def _binary(name: str, b: Builder, op: Call) -> Value:
    return getattr(b, name)(*_operands(b, op))


def _arithmetic(name: str, b: Builder, op: Call) -> Value:
    x, y = _operands(b, op)
    if x.dtype == "bool":
        return b.cast(getattr(b, name)(b.cast(x, "int8"), b.cast(y, "int8")), "bool")
    return getattr(b, name)(x, y)


def _register(table: Mapping[str, Sequence[str]], convert: Callable[[str, Builder, Call], Value]) -> None:
    for name, op_types in table.items():
        converter(*op_types or [name], into=name)(functools.partial(convert, name))


_register(_ON_FLOATS, _on_floats)
_register(_ROUNDING, _rounding)
_register(_UNARY, _unary)
_register(_BINARY, _binary)
_register(_ARITHMETIC, _arithmetic)


def _operands(b: Builder, op: Call) -> tuple[Value, Value]:
    """Two operands of one dtype, that broadcast by NumPy's rule."""
    x, y = op.tensor(0, "x", "X1", "X"), op.tensor(1, "y", "X2", "Y")
    axis, rank, dtype = op.integer("axis", default=-1), max(x.rank, y.rank), _common_dtype(x, y)

    def prepare(operand: Value, other: Value) -> Value:
        is_scalar = is_one(operand.size) and not is_one(other.size) and operand.rank <= other.rank
        if is_scalar and (number := op.known(operand)):
            return b.full((), number[0], operand.dtype).astype(dtype)
        if axis != -1 and operand.rank < rank:  # Legacy ops line the shorter shape up from `axis`.
            operand = operand.reshape([*operand.shape, *[1] * rank][: rank - axis])
        return operand.astype(dtype)

    x, y = broadcast_together(prepare(x, y), prepare(y, x))
    return x, y


def _common_dtype(x: Value, y: Value) -> str:
    """Floats beat integers, which beat bools. Within a kind, 0-d tensors yield to others, and then the wider wins."""

    def precedence(value: Value) -> tuple[bool, bool, bool, int]:
        return value.dtype in dtypes.FLOATS, value.dtype != "bool", value.rank > 0, dtypes.itemsize(value.dtype)

    if x.dtype != y.dtype and precedence(x) == precedence(y):
        return "float32" if x.dtype in dtypes.FLOATS else "int16"  # The two halves, or the two bytes.
    return max(x, y, key=precedence).dtype


def _test_of_whole(name: str, b: Builder, op: Call) -> Value:
    """Paddle 2 gives one answer for the whole tensor. Its element-wise tests are the `_v2` ops."""
    reduce = b.reduce_all if name == "is_finite" else b.reduce_any
    return b.reshape(reduce(getattr(b, name)(op.x)), [1])


_register({"is_nan": ["legacy:isnan"], "is_inf": ["legacy:isinf"], "is_finite": ["legacy:isfinite"]}, _test_of_whole)


@converter("scale", into=("multiply", "add"))
def scale(b: Builder, op: Call) -> Value:
    x = op.x
    factor = scalar_like(op.scalar(1, "ScaleTensor", "scale", default=1), x)
    bias = number_of(op.attribute("bias", default=0), x.dtype)
    if op.attribute("bias_after_scale", default=True):
        scaled = x if factor == 1 else x * factor
        return scaled if bias == 0 else scaled + bias
    shifted = x if bias == 0 else x + bias
    return shifted if factor == 1 else shifted * factor


@converter("cast", into="cast")
def convert_dtype(b: Builder, op: Call) -> Value:
    op.ignore("in_dtype")
    return op.x.astype(op.dtype("dtype", "out_dtype"))


@converter("assign", "share_data", "assign_out_", "memcpy", "memcpy_d2h", "memcpy_h2d", "conj", "real")
def same_value(b: Builder, op: Call) -> Value:
    op.ignore(1)  # Where `assign_out_` writes to.
    return op.array(0, "X") or op.x


@converter("divide", into="divide")
def true_divide(b: Builder, op: Call) -> Value:
    x, y = _operands(b, op)
    return as_float(x) / as_float(y)


@converter("trunc_divide", into="divide")
def truncating_divide(b: Builder, op: Call) -> Value:
    quotient = b.divide(*_operands(b, op))
    return b.trunc(quotient) if quotient.dtype in dtypes.FLOATS else quotient


@converter("pow", into="power")
def power(b: Builder, op: Call) -> Value:
    x, exponent = op.x, op.scalar("FactorTensor", "y", "factor")
    if exponent in (1, 2, 3):
        return functools.reduce(b.multiply, [x] * int(exponent))
    return b.power(x, scalar_like(exponent, x))


@converter("round", into=("rint", "round_half_away"))
def round_(b: Builder, op: Call) -> Value:
    """Paddle 2 rounds halves away from zero, and Paddle 3 to even."""
    x, decimals = op.x, op.integer("decimals", default=0)
    nearest, unit = b.round_half_away if op.is_legacy else b.rint, 10.0 ** abs(decimals)
    if x.dtype not in dtypes.FLOATS:
        return x if decimals >= 0 else b.cast(nearest(b.cast(x, "float64") / unit) * unit, x.dtype)
    if decimals == 0:
        return nearest(x)
    return nearest(x * unit) / unit if decimals > 0 else nearest(x / unit) * unit


@converter("clip", into="clip")
def clip(b: Builder, op: Call) -> Value:
    least, greatest = op.scalar(1, "Min", "min"), op.scalar(2, "Max", "max")
    return b.clip(op.x, scalar_like(least, op.x), scalar_like(greatest, op.x))


@converter("increment", into="add")
def increment(b: Builder, op: Call) -> Value:
    return op.x + number_of(op.attribute("value", "step", default=1), op.x.dtype)


@converter("add_n", "legacy:sum", into="add")
def add_all(b: Builder, op: Call) -> Value:
    return functools.reduce(b.add, op.tensors(0, "X"))


@converter("atan2", into="atan2")
def atan2(b: Builder, op: Call) -> Value:
    return b.atan2(*(x if x.dtype in dtypes.FLOATS else b.cast(x, "float64") for x in _operands(b, op)))


@converter("fmax", "elementwise_fmax", "fmin", "elementwise_fmin", into=("maximum", "minimum"))
def extreme_ignoring_nan(b: Builder, op: Call) -> Value:
    x, y = _operands(b, op)
    extreme = b.maximum(x, y) if op.type.endswith("fmax") else b.minimum(x, y)
    return b.where(b.is_nan(x), y, b.where(b.is_nan(y), x, extreme))


@converter("heaviside", "elementwise_heaviside", into="where")
def heaviside(b: Builder, op: Call) -> Value:
    x, y = _operands(b, op)
    return b.where(b.equal(x, 0), y, b.cast(b.greater(x, 0), x.dtype))


@converter("copysign", into="where")
def copysign(b: Builder, op: Call) -> Value:
    x, y = _operands(b, op)
    signed = b.bitcast(y, f"int{8 * dtypes.itemsize(y.dtype)}")  # Which also tells -0.0 from 0.0
    return b.where(b.less(signed, 0), -b.abs(x), b.abs(x))


@converter("bitwise_left_shift", into="left_shift")
def left_shift(b: Builder, op: Call) -> Value:
    op.ignore("is_arithmetic")
    return b.left_shift(*_operands(b, op))


@converter("bitwise_right_shift", into=("right_shift", "logical_right_shift"))
def right_shift(b: Builder, op: Call) -> Value:
    return (b.right_shift if op.attribute("is_arithmetic") else b.logical_right_shift)(*_operands(b, op))


@converter("lerp", into="add")
def lerp(b: Builder, op: Call) -> Value:
    x, y, weight = broadcast_together(op.x, op.y, op.tensor(2, "Weight"))
    return x + weight * (y - x)


@converter("logit", into="log")
def logit(b: Builder, op: Call) -> Value:
    margin = op.attribute("eps", default=0)
    x = b.clip(op.x, margin, 1 - margin) if margin else op.x
    return b.log(x / (1 - x))


@converter("where", into="where")
def where(b: Builder, op: Call) -> Value:
    return b.where(*broadcast_together(op.tensor(0, "Condition").astype("bool"), op.tensor(1, "X"), op.tensor(2, "Y")))


@converter("masked_fill", into="where")
def masked_fill(b: Builder, op: Call) -> Value:
    return b.where(*broadcast_together(op.tensor(1, "mask"), op.tensor(2, "value").astype(op.x.dtype), op.x))


@converter("isclose", "allclose", into="isclose")
def is_close(b: Builder, op: Call) -> Value:
    rtol, atol = float(*op.numbers(2, "Rtol", "rtol")), float(*op.numbers(3, "Atol", "atol"))
    close = b.isclose(op.x, op.tensor(1, "Other"), rtol, atol, op.attribute("equal_nan", default=False))
    return close if op.type == "isclose" else b.reduce_all(close)


@converter("equal_all", into="reduce_all")
def equal_all(b: Builder, op: Call) -> Value:
    x, y = op.x, op.y
    if x.rank != y.rank or any(is_certain(m != n) for m, n in zip(x.shape, y.shape, strict=True)):
        return b.full((), False, "bool")
    common = range(x.rank), [0] * x.rank, list(map(ir.minimum, x.shape, y.shape)), [1] * x.rank
    same = b.reduce_all(b.equal(b.strided_slice(x, *common), b.strided_slice(y, *common)))
    has_same_shape = ir.all_of(m == n for m, n in zip(x.shape, y.shape, strict=True))
    return b.logical_and(same, b.cast(b.full((), ir.select(has_same_shape, 1, 0), "int64"), "bool"))


@converter("angle", into="where")
def angle(b: Builder, op: Call) -> Value:
    return b.where(b.is_nan(op.x), op.x, b.cast(b.less(op.x, 0), op.x.dtype) * math.pi)


@converter("shard_index", into="where")
def shard_index(b: Builder, op: Call) -> Value:
    size = ceil_div(op.integer("index_num"), op.integer("nshards"))
    is_here = b.equal(b.floor_divide(op.x, size), op.integer("shard_id"))
    return b.where(is_here, b.remainder(op.x, size), op.integer("ignore_value"))
