"""Ops on complex tensors. Most are linear, and are their real converter applied to each part."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import VALUE_LISTS
from cinn_py.frontend.paddle.registry import Convert, complex_converter, converter
from cinn_py.graph.composite.broadcasts import broadcast_together, expand, joint_shape
from cinn_py.graph.composite.complex_numbers import PART_OF, Complex, product
from cinn_py.graph.nodes import Value
from cinn_py.ir import dtypes

_LINEAR = (
    *("reshape", "reshape2", "flatten", "flatten2", "flatten_contiguous_range", "view_shape"),
    *("squeeze", "squeeze2", "unsqueeze", "unsqueeze2", "transpose", "transpose2", "flip", "reverse", "roll"),
    *("concat", "stack", "split", "split_with_num", "unbind", "unstack", "slice", "strided_slice", "crop"),
    *("expand", "expand_v2", "expand_as", "expand_as_v2", "broadcast_tensors", "tile", "repeat_interleave"),
    *("pad", "pad3d", "set_value", "set_value_with_tensor", "where", "masked_fill", "frame", "overlap_add"),
    *("gather", "gather_nd", "index_select", "index_sample", "take_along_axis", "index_put"),
    *("tril", "triu", "tril_triu", "diag", "diag_v2", "diagonal", "trace"),
    *("sum", "reduce_sum", "mean", "reduce_mean", "cumsum", "add_n", "assign", "assign_out", "share_data"),
    *("add", "elementwise_add", "subtract", "elementwise_sub"),
    *("full", "fill_constant", "full_like", "fill_any_like", "fill_zeros_like", "full_with_tensor", "assign_value"),
)
_BILINEAR = ("multiply", "elementwise_mul", "matmul", "matmul_v2", "bmm", "mv", "dot", "kron", "einsum")
_NUMBERS = ("value", "pad_value")
_LARGEST_MULTIPLIED_POWER = 4


@converter("complex")
def from_parts(_: Builder, op: Call) -> Value:
    return Complex(op.x, op.y).map(lambda part: expand(part, joint_shape(op.x.shape, op.y.shape)))


@converter("as_complex")
def from_pairs(_: Builder, op: Call) -> Value:
    return Complex.from_pairs(op.x)


@converter("as_real", takes_complex=True)
def to_pairs(_: Builder, op: Call) -> Value:
    return Complex.of(op.x).pairs()


@converter("imag", takes_complex=True)
def imaginary_part(_: Builder, op: Call) -> Value:
    return Complex.of(op.x).imaginary


@complex_converter(*_LINEAR)
def linear(b: Builder, op: Call, convert: Convert) -> Any:
    real, imaginary = (convert(b, _part(b, op, is_imaginary)) for is_imaginary in (False, True))
    if isinstance(real, list) and isinstance(imaginary, list):
        return list(map(Complex, real, imaginary))
    assert isinstance(real, Value) and isinstance(imaginary, Value)
    return Complex(real, imaginary)


def _part(b: Builder, op: Call, is_imaginary: bool) -> Call:
    """The call on the real or the imaginary parts. Integer operands are indices or sizes and stay, except in sums."""
    takes_integers = op.type.removesuffix("_").endswith(("add", "sub", "subtract"))

    def operand(x: Value, _: int) -> Value:
        if isinstance(x, Complex):
            return x.imaginary if is_imaginary else x.real
        return b.full(x.shape, 0, x.dtype) if is_imaginary and (takes_integers or x.dtype in dtypes.FLOATS) else x

    def number(z: Any) -> float:
        z = complex(*z) if isinstance(z, list) else complex(z)  # PIR writes a complex attribute as a list.
        return z.imag if is_imaginary else z.real

    attributes: dict[str, Any] = {name: number(op.attribute(name)) for name in _NUMBERS if op.has(name)}
    attributes |= {name: tuple(map(number, op.attribute(name))) for name in VALUE_LISTS if op.has(name)}
    if op.attribute("str_value", default=""):
        attributes["str_value"] = repr(number(op.attribute("str_value")))
    attributes |= {name: PART_OF.get(op.dtype(name, default="")) for name in ("dtype", "out_dtype") if op.has(name)}
    return op.changed(operand, attributes)


@complex_converter(*_BILINEAR)
def bilinear(b: Builder, op: Call, convert: Convert) -> Any:
    def times(*parts: Value) -> Any:
        return convert(b, op.changed(lambda _, position: parts[position]))

    match op.all_tensors():
        case [Complex() as z]:
            return z.map(times)
        case [x, y]:
            return product(x, y, times)
    raise UnsupportedError("it is implemented for one or two complex operands")


@complex_converter("shape", "shape64", "numel", "size", "is_empty", "real")
def of_real_part(b: Builder, op: Call, convert: Convert) -> Any:
    return convert(b, op.changed(lambda z, _: Complex.of(z).real))


@complex_converter("cast")
def convert_dtype(b: Builder, op: Call, _: Convert) -> Value:
    op.ignore("in_dtype")
    x, dtype = op.x, op.dtype("dtype", "out_dtype")
    if not isinstance(x, Complex):
        return Complex.of(x.astype(PART_OF[dtype]))
    if dtype == "bool":
        return b.logical_or(b.cast(x.real, dtype), b.cast(x.imaginary, dtype))
    return x.map(lambda part: part.astype(PART_OF[dtype])) if dtype in PART_OF else x.real.astype(dtype)


@complex_converter("scale")
def scale(b: Builder, op: Call, convert: Convert) -> Value:
    z = Complex.of(op.x)
    if isinstance(op.optional(1, "ScaleTensor"), Complex):
        raise UnsupportedError("a complex scale is not implemented")

    def scale_part(part: Value, **attributes: float) -> Any:
        return convert(b, op.changed(lambda x, _: part if x is z else x, attributes))

    return Complex(scale_part(z.real), scale_part(z.imaginary, bias=0))


@complex_converter("divide", "elementwise_div")
def divide(b: Builder, op: Call, _: Convert) -> Value:
    z, w = _operands(b, op)
    return z / w


@complex_converter("equal", "not_equal")
def compare(b: Builder, op: Call, convert: Convert) -> Value:
    join = b.logical_and if op.type == "equal" else b.logical_or
    return join(*(convert(b, _part(b, op, is_imaginary)) for is_imaginary in (False, True)))


@complex_converter("pow", "elementwise_pow")
def power(b: Builder, op: Call, _: Convert) -> Value:
    if op.type.startswith("pow"):
        z = Complex.of(op.x)
        w = Complex.of(b.full((), *op.numbers("FactorTensor", "y", "factor"), z.real.dtype))
    else:
        z, w = _operands(b, op)
    exponent = op.known(w.real) if w.size == 1 and op.known(w.imaginary) == [0] else None
    if exponent and exponent[0] in range(1, _LARGEST_MULTIPLIED_POWER + 1):
        result: Complex = functools.reduce(operator.mul, [z] * int(exponent[0]))
        return result.map(lambda part: part.reshape([*[1] * (w.rank - z.rank), *z.shape]))
    return (w * z.log()).exp().map(lambda part: b.where(b.equal(z.magnitude(), 0), 0, part))


def _operands(b: Builder, op: Call) -> tuple[Complex, Complex]:
    op.expect("axis", -1)
    dtype = "float64" if {op.x.dtype, op.y.dtype} & {"float64", "complex128"} else "float32"
    x, y = (x if isinstance(x, Complex) else Complex.of(x.astype(dtype)) for x in (op.x, op.y))
    parts = broadcast_together(*(part.astype(dtype) for z in (x, y) for part in (z.real, z.imaginary)))
    return Complex(*parts[:2]), Complex(*parts[2:])


_UNARY: dict[str, Callable[[Builder, Complex], Value]] = {
    "conj": lambda _, z: z.conjugate(),
    "abs": lambda _, z: z.magnitude(),
    "angle": lambda _, z: z.angle(),
    "exp": lambda _, z: z.exp(),
    "log": lambda _, z: z.log(),
    "square": lambda _, z: z * z,
    "sqrt": lambda b, z: Complex.polar(b.sqrt(z.magnitude()), z.angle() * 0.5),
    "reciprocal": lambda b, z: Complex.of(b.full((), 1, z.real.dtype)) / z,
}


@complex_converter(*_UNARY)
def unary(b: Builder, op: Call, _: Convert) -> Value:
    return _UNARY[op.type.removesuffix("_")](b, Complex.of(op.x))
