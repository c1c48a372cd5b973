"""Distances between rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from cinn_py import ir
from cinn_py.errors import ArgumentError
from cinn_py.ir import Expr, Extent, Mode, Tensor, Var
from cinn_py.ir.reductions import MAX, SUM
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import as_extent, ceil_div
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats
from cinn_py.ops.reducing import LONGEST_PLAIN_SUM, accurate_sum

PLAIN_NORMS = (0, 1, 2, math.inf)
"""Those that need no powers."""

_SAFE_EXPONENTS = {"float32": 36, "float64": 450}
"""Between 2 to the minus and the plus of these, no square of a difference of numbers overflows or loses digits."""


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
    """Counted from the end, rows have 1, 2, 3, ... pairs, so a triangular root finds the row. It is exact to 2**49."""
    root = ((ir.sqrt((8 * from_end + 1).astype("float64")) - 1) / 2).astype(ir.INDEX)
    i, j = rows - 2 - root, rows - 1 - (from_end - root * (root + 1) // 2)
    return ir.clamp(i, 0, rows - 1), ir.clamp(j, 0, rows - 1)  # changes nothing, but proves the bounds


def _distance(a: Expr, b: Expr, k: Var, p: float) -> Expr:
    if p == 2:
        gap = (a - b).astype("float64")
        scale = _scale_for(ir.max(abs(gap), k)) if a.dtype == "float64" else 1
        return (ir.sqrt(ir.sum((gap * scale) * (gap * scale), k)) / scale).astype(a.dtype)
    if p in PLAIN_NORMS:
        term = _term(a, b, p)
        return ir.max(term, k) if p == math.inf else accurate_sum(term, [k])
    # Powers leave the range of floats long before their root does, so they are those of shares of the largest gap.
    gap = abs(a - b).astype("float64")
    largest = ir.max(gap, k)
    unit = ir.select((largest > 0) & ir.is_finite(largest), largest, 1) if p > 1 else ir.const(1, "float64")
    return (ir.pow(ir.sum(ir.pow(gap / unit, p), k), 1 / p) * unit).astype(a.dtype)


def _is_extreme(size: Expr) -> Expr:
    bound = 2.0 ** _SAFE_EXPONENTS[size.dtype]
    return (size < 1 / bound) | (size > bound)


def _scale_for(size: Expr) -> Expr:
    """A power of two after which gaps of about `size` can be squared in float64."""
    one, step = ir.const(1, "float64"), 2.0**600 if size.dtype == "float64" else 1
    return ir.select(_is_extreme(size), ir.select(size < 1, one * step, one / step), one)


def _term(a: Expr, b: Expr, p: float) -> Expr:
    return (a != b).astype(a.dtype) if p == 0 else (a - b) * (a - b) if p == 2 else abs(a - b)


def _root(total: Expr, p: float) -> Expr:
    return ir.sqrt(total) if p == 2 else total


@op(internal=True)
def packed_pdist(x: Floats, panels: Floats, p: float, height: int) -> Tensor:
    """`pdist` for a plain norm, given `pack_matrix` of `x` transposed. Registers hold `height` rows by a panel."""
    (rows, columns), (count, _, width) = x.shape, panels.shape
    result = ir.buffer((rows * (rows - 1) // 2,), x.dtype, "pdist")
    reducer, real = MAX if p == math.inf else SUM, panels.dtype

    @contextmanager
    def each_pair() -> Iterator[tuple[Expr, Expr]]:
        with ir.loop(0, height, Mode.UNROLLED, "row") as row, ir.loop(0, width, Mode.VECTOR, "lane") as lane:
            yield row, lane

    has_extremes = _has_extremes(panels) if p == 2 and x.dtype != "float16" else None
    with ir.stage((), name="pdist"), ir.loop(0, count, Mode.PARALLEL, "panel") as panel:
        first, stop = panel * width, ir.minimum((panel + 1) * width, rows)
        before = cursor((), "before")  # in the row at hand, the pair (i, j) is at `before + j`
        before[()] = -1
        with ir.loop(0, (stop + height - 2) // height, name="tile") as tile:
            totals = ir.local((height, width), "float64", "totals")
            with each_pair() as at:
                totals[at] = 0
            with ir.loop(0, ceil_div(columns, LONGEST_PLAIN_SUM), name="chunk") as chunk:
                partial, begin = ir.local((height, width), real, "partial"), chunk * LONGEST_PLAIN_SUM
                with each_pair() as at:
                    partial[at] = 0
                with ir.loop(begin, ir.minimum(begin + LONGEST_PLAIN_SUM, columns)) as k, each_pair() as (row, lane):
                    own = widen(x[ir.minimum(tile * height + row, rows - 1), k])
                    (partial[row, lane],) = reducer.combine(
                        [partial[row, lane]], [_term(own, panels[panel, k, lane], p)]
                    )
                with each_pair() as at:
                    (totals[at],) = reducer.combine([totals[at]], [partial[at].astype("float64")])
            with ir.loop(0, height, name="row") as row:
                i = tile * height + row
                with ir.loop(ir.let(ir.maximum(i + 1, first), "begin"), stop, Mode.VECTOR, "j") as j:
                    result[before[()] + j] = _root(totals[row, j - first].astype(real), p).astype(x.dtype)
                before[()] += rows - i - 2
        if has_extremes is not None:
            with ir.when(has_extremes[()] > 0):
                _redo_extremes(x, result, first, stop)
    return result


def _has_extremes(panels: Tensor) -> Tensor:
    """1 if some square may leave the range of floats. Asking the data, not the sums, costs the tiles nothing."""
    axes = [ir.reduce_axis(extent) for extent in panels.shape]
    size = abs(panels[axes])
    return ir.compute((), lambda: ir.max(((size > 0) & _is_extreme(size)).astype("int32"), axes), "has_extremes")


def _redo_extremes(x: Tensor, result: Tensor, first: Expr, stop: Expr) -> None:
    """Sums again, in a wider range, the very small and very large distances to the rows from `first` to `stop`."""
    rows, columns = x.shape
    before = cursor((), "before")
    before[()] = -1
    with ir.loop(0, stop - 1, name="i") as i:
        with ir.loop(ir.maximum(i + 1, first), stop, name="j") as j:
            rough = ir.let(widen(result[before[()] + j]), "rough")
            with ir.when(_is_extreme(rough)):
                scale, total = ir.let(_scale_for(rough), "scale"), ir.local((), "float64", "total")
                total[()] = 0
                with ir.loop(0, columns, name="k") as k:
                    gap = (widen(x[i, k]) - widen(x[j, k])).astype("float64") * scale
                    total[()] += gap * gap
                result[before[()] + j] = (ir.sqrt(total[()]) / scale).astype(x.dtype)
        before[()] += rows - i - 2
