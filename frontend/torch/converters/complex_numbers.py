"""Fourier transforms, and enough of complex arithmetic to use their results."""

import math
from collections.abc import Sequence
from typing import Any

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.torch.converters import reductions
from cinn_py.frontend.torch.converters.common import Operand, as_value, b, fill, is_number
from cinn_py.frontend.torch.registry import AtenCall, complex_converter, converter
from cinn_py.frontend.torch.tensors import example_of, is_complex
from cinn_py.graph.composite.complex_numbers import Complex
from cinn_py.graph.composite.fft import one_sided_transform, real_transform, scaled, transform
from cinn_py.graph.nodes import Value


@converter("complex", takes_complex=True)
def from_parts(op: AtenCall, real: Value, imaginary: Value) -> Value:
    return Complex(real, imaginary).map(lambda part: b.broadcast_to(part, op.shape[:-1])).pairs()


@converter("_conj", "_conj_physical", takes_complex=True)
def conjugate(_: AtenCall, x: Value) -> Value:
    return Complex.from_pairs(x).conjugate().pairs()


@converter("polar", takes_complex=True)
def polar(_: AtenCall, size: Value, angle: Value) -> Value:
    return Complex.polar(size, angle).pairs()


@converter("angle", takes_complex=True)
def angle(op: AtenCall, x: Value) -> Value:
    if is_complex(example_of(op.node.args[0])):
        return Complex.from_pairs(x).angle()
    return b.where(b.is_nan(x), as_value(x, op.dtype), as_value(b.less(as_value(x, op.dtype), 0), op.dtype) * math.pi)


@complex_converter("cat")
def cat(op: AtenCall, xs: Sequence[Value], axis: int) -> Value:
    zs = [_as_complex(op, x, arg).pairs() for x, arg in zip(xs, op.node.args[0], strict=True)]
    return b.concat([z for z in zs if z.rank == len(op.shape)], axis % op.examples[0].dim())


@complex_converter("sum", "mean")
def total(op: AtenCall, x: Value, *settings: Any) -> Value:
    if not is_complex(op.examples[0]):
        raise UnsupportedError("its `dtype` must be complex too")
    return _operands(op, x)[0].map(lambda part: reductions.total(op, part, *settings)).pairs()


@complex_converter("abs")
def magnitude(_: AtenCall, x: Value) -> Value:
    return Complex.from_pairs(x).magnitude()


def _as_complex(op: AtenCall, x: Operand, arg: object) -> Complex:
    """The value of `arg`, real or not, in the dtype of the result."""
    if isinstance(x, Value) and is_complex(example_of(arg)):
        return Complex.from_pairs(as_value(x, op.dtype))
    real, imaginary = (x.real, x.imag) if isinstance(x, complex) else (x, 0)
    return Complex(as_value(real, op.dtype), fill(getattr(x, "shape", ()), imaginary, op.dtype))


def _operands(op: AtenCall, *operands: Operand, first: int = 0) -> list[Complex]:
    """Convert `operands`, the call's arguments from position `first` on, to complex tensors."""
    return [_as_complex(op, x, arg) for x, arg in zip(operands, op.node.args[first:], strict=False)]


@complex_converter("mul")
def multiply(op: AtenCall, x: Operand, y: Operand) -> Value:
    z, w = _operands(op, x, y)
    return (z * w).pairs()


@complex_converter("add", "sub")
def add(op: AtenCall, x: Operand, y: Operand, alpha: Operand) -> Value:
    if not is_number(alpha, 1):
        raise UnsupportedError("`alpha` is not implemented for complex tensors")
    (z, w), combine = _operands(op, x, y), b.add if op.name == "add" else b.subtract
    return from_parts(op, combine(z.real, w.real), combine(z.imaginary, w.imaginary))


@converter("_neg_view")
@complex_converter("_neg_view", "neg")
def negative(_: AtenCall, x: Value) -> Value:
    return -x


@complex_converter("div.Tensor", "div.Scalar")
def divide(op: AtenCall, x: Operand, y: Operand) -> Value:
    z, w = _operands(op, x, y)
    return (z / w).pairs()


@complex_converter("sgn")
def direction(op: AtenCall, x: Value) -> Value:
    size = b.expand_dims(magnitude(op, x), -1)
    return b.where(b.equal(size, 0), 0, x / size)


@complex_converter("where.self")
def where(op: AtenCall, condition: Value, x: Value, y: Value) -> Value:
    z, w = _operands(op, x, y, first=1)
    return from_parts(op, b.where(condition, z.real, w.real), b.where(condition, z.imaginary, w.imaginary))


@complex_converter("scalar_tensor")
def scalar_tensor(op: AtenCall, value: Operand, *_: Any) -> Value:
    return _operands(op, value)[0].pairs()


@complex_converter("full", "full_like")
def full(op: AtenCall, _shape: Any, value: Operand, *_: Any) -> Value:
    return b.broadcast_to(_operands(op, value, first=1)[0].pairs(), op.shape)


# An FFT's `normalisation` of 0, 1 or 2 divides by that power of the square root of the length.
@converter("_fft_c2c", takes_complex=True)
def complex_to_complex(_: AtenCall, x: Value, axes: Sequence[int], normalisation: int, is_forward: bool) -> Value:
    z = transform(Complex.from_pairs(x), axes, is_forward)
    return scaled(z.pairs(), [x.shape[axis] for axis in axes], normalisation / 2)


@converter("_fft_r2c", takes_complex=True)
def real_to_complex(_: AtenCall, x: Value, axes: Sequence[int], normalisation: int, is_one_sided: bool) -> Value:
    z = (one_sided_transform if is_one_sided else transform)(x, axes, True)
    return scaled(z.pairs(), [x.shape[axis] for axis in axes], normalisation / 2)


@converter("_fft_c2r", takes_complex=True)
def complex_to_real(op: AtenCall, x: Value, axes: Sequence[int], normalisation: int, _length: ir.Extent) -> Value:
    y = real_transform(Complex.from_pairs(x), axes, False, op.shape[axes[-1]])
    return scaled(y, [y.shape[axis] for axis in axes], normalisation / 2)
