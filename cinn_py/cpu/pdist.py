"""Distances between all pairs of rows, tiled like a GEMM of the rows with their packed transpose."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

from cinn_py import ir, ops
from cinn_py.cpu.gemm import pack_matrix
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Mode, Tensor, dtypes, estimate
from cinn_py.ir.reductions import MAX, SUM
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.distances import PLAIN_NORMS, is_extreme, norm_term, scale_for
from cinn_py.ops.parameters import Floats
from cinn_py.ops.reducing import LONGEST_PLAIN_SUM
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.structural import by_structure
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target

RULES = Rules()
_TALLEST_TILE = 8


@RULES.at(ops.pdist)
def pdist_in_registers(node: Node, context: Context) -> Value | None:
    """A tile is two vectors wide. Those, an element of a row and a difference need registers too."""
    x, p = node.args
    real = dtypes.widened(x.dtype)
    width = 2 * context.cpu.lanes(dtypes.itemsize(real))
    if p not in PLAIN_NORMS or estimate(x.shape[0]) < width:
        return None
    panels = apply(pack_matrix, apply(ops.transpose, apply(ops.cast, x, real), (1, 0)), width)
    return apply(packed_pdist, x, panels, p, min((context.cpu.registers - 6) // 2, _TALLEST_TILE))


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
                        [partial[row, lane]], [norm_term(own, panels[panel, k, lane], p)]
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


def _root(total: Expr, p: float) -> Expr:
    return ir.sqrt(total) if p == 2 else total


def _has_extremes(panels: Tensor) -> Tensor:
    """1 if some square may leave the range of floats. Asking the data, not the sums, costs the tiles nothing."""
    axes = [ir.reduce_axis(extent) for extent in panels.shape]
    size = abs(panels[axes])
    return ir.compute((), lambda: ir.max(((size > 0) & is_extreme(size)).astype("int32"), axes), "has_extremes")


def _redo_extremes(x: Tensor, result: Tensor, first: Expr, stop: Expr) -> None:
    """Sums again, in a wider range, the very small and very large distances to the rows from `first` to `stop`."""
    rows, columns = x.shape
    before = cursor((), "before")
    before[()] = -1
    with ir.loop(0, stop - 1, name="i") as i:
        with ir.loop(ir.maximum(i + 1, first), stop, name="j") as j:
            rough = ir.let(widen(result[before[()] + j]), "rough")
            with ir.when(is_extreme(rough)):
                scale, total = ir.let(scale_for(rough), "scale"), ir.local((), "float64", "total")
                total[()] = 0
                with ir.loop(0, columns, name="k") as k:
                    gap = (widen(x[i, k]) - widen(x[j, k])).astype("float64") * scale
                    total[()] += gap * gap
                result[before[()] + j] = (ir.sqrt(total[()]) / scale).astype(x.dtype)
        before[()] += rows - i - 2


def by_panels(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Every element of either operand is read once for each tile, so neither may be inlined."""
    by_structure(s, knobs, cpu, stored=[*call.arguments["x"].stages, *call.arguments["panels"].stages])


PDIST = Implementation(RULES, (packed_pdist,), by_panels)
