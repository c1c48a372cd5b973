"""Shapes and positions are plain tuples. An extent is an int, or an expression of free dimensions."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from cinn_py.errors import ShapeError
from cinn_py.ir import indices
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Const, Expr, Extent, Shape, is_size
from cinn_py.ir.values import as_expr
from cinn_py.support import limits

T = TypeVar("T")


def as_extent(size: Any) -> Extent:
    """A size in its normal form: an int whenever it is known. It may be negative."""
    if type(size) is int:
        return size
    if isinstance(size, Expr):
        if size.dtype == INDEX and is_size(size):
            return int(size.value) if isinstance(size, Const) else size
    elif isinstance(size, int | np.integer) and not isinstance(size, bool):
        return int(size)
    raise ShapeError(f"{size!r} is not a size; use a whole number or an expression of ir.Dim")


def as_shape(sizes: Any) -> Shape:
    shape = tuple(map(as_extent, sizes if type(sizes) is tuple or isinstance(sizes, Iterable) else [sizes]))
    if len(shape) > limits.RANK:
        raise ShapeError(f"a tensor may have {limits.RANK} axes, not {len(shape)}")
    for extent in shape:
        if type(extent) is int and extent > limits.EXTENT:
            raise ShapeError(f"the shape {list(shape)} has an extent beyond 64 bits")
        if type(extent) is int and extent < 0:
            raise ShapeError(
                f"the shape {list(shape)} has a negative extent; use ir.Dim for a size that is not known yet"
            )
    return shape


def size_of(shape: Iterable[Extent]) -> Extent:
    """The number of elements."""
    return _product(tuple(shape))


@functools.lru_cache(maxsize=4096)
def _product(extents: Shape) -> Extent:
    return as_extent(math.prod(extents))


@overload
def ceil_div(a: int, b: int) -> int: ...
@overload
def ceil_div(a: Extent, b: Extent) -> Extent: ...
def ceil_div(a: Extent, b: Extent) -> Extent:
    """`a / b`, rounded up. `b` must be positive."""
    if isinstance(b, int):
        return as_extent((a + b - 1) // b)
    return as_extent(indices.divide(a + b - 1, b)[0])


def at_least(size: Extent, least: Extent) -> Extent:
    return as_extent(indices.maximum(as_expr(size), as_expr(least)))


def at_most(size: Extent, most: Extent) -> Extent:
    return as_extent(indices.minimum(as_expr(size), as_expr(most)))


def without(items: Sequence[T], *axes: int) -> tuple[T, ...]:
    return tuple([item for axis, item in enumerate(items) if axis not in axes])


def inserted(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    return (*items[:axis], item, *items[axis:])


def replaced(items: Sequence[T], axis: int, item: T) -> tuple[T, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def strides_of(shape: Sequence[Extent]) -> Shape:
    """Row-major strides, in elements."""
    return tuple([size_of(shape[axis + 1 :]) for axis in range(len(shape))])


def ravel(at: Sequence[Extent], shape: Sequence[Extent]) -> Expr:
    """The row-major position of the element `at`."""
    return offset_of(at, strides_of(shape))


def offset_of(at: Sequence[Extent], strides: Sequence[Extent]) -> Expr:
    steps = [(as_expr(i), n) if type(n) is int else (as_expr(i) * n, 1) for i, n in zip(at, strides, strict=True)]
    return indices.recombine(indices.weighted_sum(steps))


def unravel(position: Extent, shape: Sequence[Extent]) -> tuple[Expr, ...]:
    """The inverse of `ravel`."""
    if size_of(shape) == 0:
        return (indices.ZERO,) * len(shape)
    if len(shape) > 1 and shape[0] == 1:  # avoids a remainder that might not be simplified away
        return (indices.ZERO, *unravel(position, shape[1:]))
    rest, at = as_expr(position), []
    for extent in reversed(shape[1:]):
        rest, i = indices.divide(rest, as_expr(extent))
        at.append(i)
    return (rest, *reversed(at)) if shape else ()
