"""Distances between rows."""

import math

from cinn_py import ir
from cinn_py.errors import ArgumentError
from cinn_py.ir import Expr, Extent, Tensor, Var
from cinn_py.ir.shapes import as_extent
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats
from cinn_py.ops.reducing import accurate_sum

PLAIN_NORMS = (0, 1, 2, math.inf)
"""The norms that need no call of `pow`."""

_SAFE_EXPONENTS = {"float32": 36, "float64": 450}
"""For magnitudes between 2**-n and 2**n, the square of a difference neither overflows nor loses digits."""


@op
def pdist(x: Floats, p: float = 2.0) -> Tensor:
    """The `p`-norm of the difference of rows i and j, for each i < j in row order. `p = 0` counts unequal entries."""
    if not p >= 0:
        raise ArgumentError(f"`p` must be 0 or more, not {p}")
    ir.require(x.rank == 2, f"{list(x.shape)} is no matrix")
    rows, columns = x.shape
    ir.require((rows >= 2) & (columns >= 1), f"{list(x.shape)} needs at least two rows and one column")
    pairs, k = as_extent(rows * (rows - 1) // 2), ir.reduce_axis(columns, "k")

    def element(position: Expr) -> Expr:
        i, j = _pair_at(pairs - 1 - position, rows)
        return _distance(widen(x[i, k]), widen(x[j, k]), k, p).astype(x.dtype)

    return ir.compute((pairs,), element, "pdist")


def _pair_at(from_end: Expr, rows: Extent) -> tuple[Expr, Expr]:
    """The pair of rows at a position. From the end, rows have 1, 2, 3, ... pairs: a square root, exact to 2**49."""
    root = ((ir.sqrt((8 * from_end + 1).astype("float64")) - 1) / 2).astype(ir.INDEX)
    i, j = rows - 2 - root, rows - 1 - (from_end - root * (root + 1) // 2)
    return ir.clamp(i, 0, rows - 1), ir.clamp(j, 0, rows - 1)  # changes nothing, but proves the bounds


def _distance(a: Expr, b: Expr, k: Var, p: float) -> Expr:
    if p == 2:
        gap = (a - b).astype("float64")
        scale = scale_for(ir.max(abs(gap), k)) if a.dtype == "float64" else 1
        return (ir.sqrt(ir.sum((gap * scale) * (gap * scale), k)) / scale).astype(a.dtype)
    if p in PLAIN_NORMS:
        term = norm_term(a, b, p)
        return ir.max(term, k) if p == math.inf else accurate_sum(term, [k])
    # Powers overflow long before their root does, so the differences are divided by the largest first.
    gap = abs(a - b).astype("float64")
    largest = ir.max(gap, k)
    unit = ir.select((largest > 0) & ir.is_finite(largest), largest, 1) if p > 1 else ir.const(1, "float64")
    return (ir.pow(ir.sum(ir.pow(gap / unit, p), k), 1 / p) * unit).astype(a.dtype)


def is_extreme(size: Expr) -> Expr:
    bound = 2.0 ** _SAFE_EXPONENTS[size.dtype]
    return (size < 1 / bound) | (size > bound)


def scale_for(size: Expr) -> Expr:
    """A power of two that scales differences of about `size` so that they can be squared in float64."""
    one, step = ir.const(1, "float64"), 2.0**600 if size.dtype == "float64" else 1
    return ir.select(is_extreme(size), ir.select(size < 1, one * step, one / step), one)


def norm_term(a: Expr, b: Expr, p: float) -> Expr:
    return (a != b).astype(a.dtype) if p == 0 else (a - b) * (a - b) if p == 2 else abs(a - b)
