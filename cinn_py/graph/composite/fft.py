"""The fast Fourier transform as a graph, in O(n log n) for every length. Its short transforms are matmuls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir, ops
from cinn_py.graph.composite.complex_numbers import Complex, product
from cinn_py.graph.composite.layers import moveaxis
from cinn_py.graph.nodes import Constant, Value, apply, make_node
from cinn_py.ir.shapes import size_of
from cinn_py.ops.signals import fourier_rows

_LONGEST_DIRECT = 64
"""Up to this length, a matmul with the whole DFT matrix beats another round of transposes."""


def transform(x: Value, axes: Sequence[int], is_forward: bool) -> Complex:
    """The transform of a real or complex tensor along each of `axes`, with no scaling."""
    x = x.conjugate() if isinstance(x, Complex) and not is_forward else x
    for axis in axes:
        x = _along(x, axis)
    return Complex.of(x) if is_forward else Complex.of(x).conjugate()


def one_sided_transform(x: Value, axes: Sequence[int], is_forward: bool) -> Complex:
    """The FFT of a real tensor, without the redundant half of the frequencies along the last of `axes`."""
    last = axes[-1]
    half = _first(transform(x, [last], is_forward), last, x.shape[last] // 2 + 1)
    return transform(half, axes[:-1], is_forward)


def real_transform(z: Complex, axes: Sequence[int], is_forward: bool, length: ir.Extent) -> Value:
    """The real FFT of a Hermitian tensor, given its half `z`. The result has `length` along the last of `axes`."""
    last, kept = axes[-1] % z.rank, length // 2 + 1
    half = transform(_first(z, last, kept), axes[:-1], is_forward)
    # Each frequency that has a mirror image counts twice, and the images are left out.
    is_paired = apply(ops.cast, apply(ops.remainder, 2 * apply(ops.arange, 0, kept), length), "bool")
    weights = apply(ops.reshape, apply(ops.cast, is_paired, z.real.dtype) + 1, [kept, *[1] * (z.rank - 1 - last)])
    whole = half.map(lambda x: apply(ops.pad, x * weights, [last], [(0, length - kept)]))
    return transform(whole, [last], is_forward).real


def scaled(x: Value, lengths: Sequence[ir.Extent], power: float) -> Value:
    """`x`, divided by a power of the product of `lengths`."""
    count = size_of(lengths)
    if isinstance(x, Complex):
        return x.map(lambda part: scaled(part, lengths, power))
    if not power or count == 0:
        return x
    if isinstance(count, int):
        return x * float(count**-power)
    return x * apply(ops.cast, apply(ops.power, apply(ops.full, (), count, "float64"), -power), x.dtype)


def _first(z: Complex, axis: int, count: ir.Extent) -> Complex:
    return z.map(lambda x: apply(ops.strided_slice, x, axis, 0, count, 1))


def _along(x: Value, axis: int) -> Complex:
    moved = x.map(lambda part: moveaxis(part, axis, -1)) if isinstance(x, Complex) else moveaxis(x, axis, -1)
    return _along_last(moved).map(lambda part: moveaxis(part, -1, axis))


def _along_last(x: Value) -> Complex:
    *batch, n = x.shape
    z = Complex.of(x)
    if not isinstance(n, int):
        rows = _reshaped(z, [size_of(batch), n])
        return _reshaped(Complex(*make_node(fourier_rows, rows.real, rows.imaginary).results), x.shape)
    if n <= _LONGEST_DIRECT:
        return product(x, _roots(np.outer(range(n), range(n)), n, z.real.dtype), Value.__matmul__)
    radix = next((factor for factor in range(_LONGEST_DIRECT, 1, -1) if n % factor == 0), None)
    if radix is None:
        return _by_convolution(z, n)
    # Cooley-Tukey: transform the columns of a matrix, multiply by the twiddle factors, and transform the rows.
    matrix = _reshaped(z, [*batch, radix, n // radix])
    columns = _along(matrix if x is z else matrix.real, -2)
    rows = _along_last(columns * _roots(np.outer(range(radix), range(n // radix)), n, z.real.dtype))
    return _reshaped(rows.map(lambda part: moveaxis(part, -1, -2)), x.shape)


def _reshaped(z: Complex, shape: Sequence[ir.Extent]) -> Complex:
    return z.map(lambda x: apply(ops.reshape, x, shape))


def _by_convolution(z: Complex, n: int) -> Complex:
    """Bluestein: jk = (j² + k² - (k - j)²) / 2 makes the transform a convolution, which may have any greater length."""
    length = 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n) ** 2, 2 * n, z.real.dtype)
    distances = np.minimum(np.arange(length), length - np.arange(length))
    response = _along_last(_roots(-(distances**2), 2 * n, z.real.dtype)) / length
    spectrum = _along_last((z * chirp).map(lambda x: apply(ops.pad, x, [-1], [(0, length - n)])))
    convolved = _along_last((spectrum * response).conjugate()).conjugate()
    return _first(convolved, -1, n) * chirp


def _roots(exponents: NDArray[Any], n: int, dtype: str) -> Complex:
    """`exp(-2πi · exponents / n)`."""
    angles = exponents % n * (-2 * np.pi / n)
    return Complex(Constant(np.cos(angles).astype(dtype)), Constant(np.sin(angles).astype(dtype)))
