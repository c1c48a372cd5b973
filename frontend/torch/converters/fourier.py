"""Fourier transforms. A normalisation of 0, 1 or 2 divides by that power of the root of the length."""

from __future__ import annotations

from collections.abc import Sequence

from cinn_py import ir
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.graph.composite.complex_numbers import Complex
from cinn_py.graph.composite.fft import one_sided_transform, real_transform, scaled, transform
from cinn_py.graph.nodes import Value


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
