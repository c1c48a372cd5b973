"""Interpolation and sampling."""

import operator

import numpy as np

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.converters.common import as_float, is_certain, spatial_axes
from cinn_py.frontend.paddle.registry import converter
from cinn_py.graph.composite.layers import along
from cinn_py.graph.nodes import Value, apply
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import as_extent, size_of
from cinn_py.ops.antialiasing import resize_antialiased
from cinn_py.ops.broadcasting import may_be_one

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
_OP_TYPES = [f"{method}_interp{version}" for method in _MODES for version in ("", "_v2")]
_LARGEST_EXACT_DENOMINATOR = 64


@converter(*_OP_TYPES, into=("resize", "repeat", "take"))
def interpolate(b: Builder, op: Call) -> Value:
    op.ignore("interp_method")
    x, axes, mode = op.x, spatial_axes(op, op.x), _MODES[op.type.partition("_")[0]]
    is_centred = op.integer("align_mode", default=1) == 0 or mode == "cubic"
    align = "half_pixel" if is_centred and mode != "nearest" else "origin"
    if op.attribute("align_corners", default=True):
        align = "corners"
    extents = [x.shape[axis] for axis in axes]
    sizes, scales = _sizes_and_scales(op, extents)
    if sizes == extents:
        return x
    is_kept = _is_kept(extents, sizes, scales)
    one_reads_start = op.is_legacy or x.rank == 4  # When it resizes an axis to one element.
    for axis, size, scale in zip(axes, sizes, scales, strict=True):
        step = 1 / scale if scale and align != "corners" else None
        if mode == "nearest":
            x = _nearest(b, x, axis, size, step, align == "corners", is_kept)
        elif size != x.shape[axis] or step not in (None, 1):
            copies, has_step = ir.select(is_kept, 1, 0), not (one_reads_start and may_be_one(size))
            resized = b.resize(as_float(x), axis, size, mode, align, step, copies=copies, single_has_step=has_step)
            x = resized.astype(x.dtype)
    return x


@converter("interp_antialias")
def interpolate_with_antialiasing(b: Builder, op: Call) -> Value:
    """Bytes are rounded after each axis, the width first. Floats go the height first, which reads whole rows."""
    op.ignore("align_mode")
    x, axes, aligns_corners = op.x, spatial_axes(op, op.x), op.attribute("align_corners")
    mode = op.choice("interp_method", among={"bilinear": "linear", "bicubic": "cubic"})
    extents = [x.shape[axis] for axis in axes]
    sizes, scales = _sizes_and_scales(op, extents)
    if sizes == extents:
        return x
    copies, is_whole = ir.select(_is_kept(extents, sizes, scales), 1, 0), x.dtype not in dtypes.FLOATS
    for axis, size, scale in sorted(zip(axes, sizes, scales, strict=True), reverse=is_whole):
        step = 1 / scale if scale and not aligns_corners else None
        resized = apply(resize_antialiased, as_float(x), axis, size, mode, aligns_corners, step, copies)
        x = b.cast(resized + 0.5, x.dtype) if is_whole else resized
    return x


def _is_kept(extents: list[ir.Extent], sizes: list[ir.Extent], scales: list[float | None]) -> ir.Expr:
    """Paddle copies a tensor that keeps all its sizes, as a small one does under a scale a little above 1."""
    may_keep = any(scales) and all(scale is None or 1 <= scale < 2 for scale in scales)
    return ir.all_of([may_keep, *map(operator.eq, sizes, extents)])


def _sizes_and_scales(op: Call, extents: list[ir.Extent]) -> tuple[list[ir.Extent], list[float | None]]:
    """The sizes of the result, and the scales that set the steps between its elements, if any do."""
    rank = len(extents)
    declared = [op.size(name, default=-1) for name in ("out_d", "out_h", "out_w")][-rank:]
    scales = [scale for scale in op.numbers(3, "Scale", "scale", default=()) if not is_certain(scale <= 0)]
    if any(isinstance(scale, ir.Expr) for scale in scales):
        raise UnsupportedError("its scale depends on a free dimension; give the size instead")
    scales = scales * rank if len(scales) == 1 else scales
    joined, listed = op.sizes(1, "OutSize", default=()), op.sizes(2, "SizeTensor", default=())
    if listed or not scales:
        return listed or joined or declared, [None] * rank
    is_first_version = op.is_legacy and not op.type.endswith("_v2")
    sizes = joined or [_scale_extent(extent, scale) for extent, scale in zip(extents, scales, strict=True)]
    return sizes, [None] * rank if is_first_version else scales


def _scale_extent(extent: ir.Extent, scale: float) -> ir.Extent:
    """Paddle rounds the product to the precision that the file keeps scales in, so 90 * 0.7 may give 62."""
    numerator, denominator = float(scale).as_integer_ratio()
    if denominator <= _LARGEST_EXACT_DENOMINATOR:
        return as_extent(extent * numerator // denominator)
    product = ir.cast(extent, "float64") * scale
    if float(np.float32(scale)) == scale:  # Sizes compute only in float64, so Veltkamp's split rounds to 24 bits.
        spread = product * (2.0**29 + 1)
        product = spread - (spread - product)
    return as_extent(ir.maximum(product.astype(ir.INDEX), 0))


def _nearest(
    b: Builder, x: Value, axis: int, size: ir.Extent, step: float | None, aligns_corners: bool, is_kept: ir.Expr
) -> Value:
    """Paddle finds each source in float32, whose rounding decides the cases that lie on a boundary."""
    extent = x.shape[axis]
    factor = ir.estimate(size) // max(ir.estimate(extent), 1)
    is_multiple = size == extent * factor and step in (None, 1 / max(factor, 1))
    if size == extent and is_multiple:
        return x
    if is_multiple and not aligns_corners and _divides_exactly(factor):
        return b.repeat(x, factor, axis)
    span, gaps = (extent - 1, size - 1) if aligns_corners else (extent, size)
    stride = b.full((), span) / ir.maximum(gaps, 1) if step is None else step
    if step is not None and not is_certain(~is_kept):
        stride = b.where(b.cast(b.full((), ir.select(is_kept, 1, 0), "int64"), "bool"), 1.0, step)
    sources = b.arange(0, size, 1, "float32") * stride + aligns_corners / 2
    return b.take(x, b.minimum(b.cast(sources, "int32"), extent - 1), axis)


def _divides_exactly(factor: int) -> bool:
    """Whether multiplying by the float32 nearest to `1 / factor` never falls short of a whole quotient."""
    quotients = np.arange(4096, dtype=np.float32)
    return factor > 0 and bool(np.all(quotients * factor * np.float32(1 / factor) >= quotients))


@converter("grid_sample", "grid_sampler", into="grid_sample")
def grid_sample(b: Builder, op: Call) -> Value:
    mode = op.choice("mode", among={"bilinear": "linear", "nearest": "nearest"}, default="bilinear")
    padding, aligns_corners = op.attribute("padding_mode", default="zeros"), op.attribute("align_corners", default=True)
    rounding = "half_away" if op.is_legacy else "half_even"
    sampled = b.grid_sample(b.channels_last(op.x), op.tensor(1, "Grid"), mode, padding, aligns_corners, rounding)
    return b.channels_first(sampled)


@converter("affine_grid", into="matmul")
def affine_grid(b: Builder, op: Call) -> Value:
    theta, size = op.tensor(0, "Theta"), op.sizes(1, "OutputShape", "output_shape")[2:]
    coordinates = [b.full(size, 1, theta.dtype)]
    for axis, extent in enumerate(size):
        line = b.linspace(-1, 1, extent, theta.dtype)
        if not op.attribute("align_corners", default=True):
            line = line * (extent - 1) / extent
        coordinates.insert(0, b.broadcast_to(along(line, axis, len(size)), size))
    points = b.reshape(b.stack(coordinates, -1), [size_of(size), len(coordinates)])
    return b.reshape(points @ b.transpose(theta, [0, 2, 1]), [theta.shape[0], *size, len(size)])
