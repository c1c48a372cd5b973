"""Distances between all pairs of rows, tiled like a GEMM of the rows with their packed transpose."""

import math

from cinn_py import ir, ops
from cinn_py.cpu.gemm import pack_matrix
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Value, apply
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Extent, Mode, Tensor, dtypes, estimate
from cinn_py.ir.reductions import MAX, SUM
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.definition import op
from cinn_py.ops.distances import PLAIN_NORMS, is_extreme, norm_term, scale_for
from cinn_py.ops.parameters import Floats
from cinn_py.ops.reducing import LONGEST_PLAIN_SUM
from cinn_py.schedules.autoscheduler import schedule_automatically
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target

RULES = Rules()
_TALLEST_TILE = 8


@RULES.at(ops.pdist)
def pdist_in_registers(node: Node, context: Context) -> Value | None:
    """Selects the tiled kernel. Its tile is two vectors wide, and as tall as the spare registers allow."""
    x, p = node.args
    real = dtypes.widened(x.dtype)
    width = 2 * context.cpu.lanes(dtypes.itemsize(real))
    if p not in PLAIN_NORMS or estimate(x.shape[0]) < width:
        return None
    panels = apply(pack_matrix, apply(ops.transpose, apply(ops.cast, x, real), (1, 0)), width)
    return apply(packed_pdist, x, panels, p, min((context.cpu.registers - 6) // 2, _TALLEST_TILE))


@op(internal=True)
def packed_pdist(x: Floats, panels: Floats, p: float, height: int) -> Tensor:
    """`pdist` for a plain norm, given `pack_matrix` of `x` transposed. `height` is the default tile's."""
    (rows, columns), (count, _, width) = x.shape, panels.shape
    result = ir.buffer((rows * (rows - 1) // 2,), x.dtype, "pdist")
    reducer, real = MAX if p == math.inf else SUM, panels.dtype
    # Rows from a panel's last on have no pair in it. Skipping only whole tiles of them keeps tests out of the tiles.
    with (
        ir.stage((count, rows), name="pdist") as (panel, i),
        ir.when(i < ((panel + 1) * width + height - 2) // height * height),
    ):
        first, totals = panel * width, ir.local((width,), "float64", "totals")
        with ir.loop(0, width, Mode.VECTOR, "lane") as lane:
            totals[lane] = 0
        with ir.loop(0, ceil_div(columns, LONGEST_PLAIN_SUM), name="chunk") as chunk:
            partial, k0 = ir.local((width,), real, "partial"), chunk * LONGEST_PLAIN_SUM
            with ir.loop(0, width, Mode.VECTOR, "lane") as lane:
                partial[lane] = 0
            with ir.loop(k0, ir.minimum(k0 + LONGEST_PLAIN_SUM, columns)) as k, ir.loop(0, width, Mode.VECTOR) as lane:
                term = norm_term(widen(x[i, k]), panels[panel, k, lane], p)
                (partial[lane],) = reducer.combine([partial[lane]], [term])
            with ir.loop(0, width, Mode.VECTOR, "lane") as lane:
                (totals[lane],) = reducer.combine([totals[lane]], [partial[lane].astype("float64")])
        edges = ir.let(ir.maximum(i + 1 - first, 0), "begin"), ir.minimum(rows - first, width)
        before, is_whole = _row_start(i, rows), (i < first) & (first + width <= rows)  # most rows need no mask
        for branch, begin, end in ((ir.when(is_whole), 0, width), (ir.otherwise(), *edges)):
            with branch, ir.loop(begin, end, Mode.VECTOR, "lane") as lane:
                result[before + first + lane] = _root(totals[lane].astype(real), p).astype(x.dtype)
    if p == 2 and x.dtype != "float16":
        _redo_extremes(x, result, _has_extremes(panels))
    return result


def _row_start(i: Expr, rows: Extent) -> Expr:
    """The pair (i, j) lies `j` elements past this position of the result."""
    before = cursor((), "before")
    before[()] = ir.let(i, "row") * ir.let(2 * rows - i - 3) // 2 - 1
    return before[()]


def _root(total: Expr, p: float) -> Expr:
    return ir.sqrt(total) if p == 2 else total


def _has_extremes(panels: Tensor) -> Tensor:
    """1 if some square may leave the range of floats. Asking the data, not the sums, costs the tiles nothing."""
    axes = [ir.reduce_axis(extent) for extent in panels.shape]
    size = abs(panels[axes])
    return ir.compute((), lambda: ir.max(((size > 0) & is_extreme(size)).astype("int32"), axes), "has_extremes")


def _redo_extremes(x: Tensor, result: Tensor, has_extremes: Tensor) -> None:
    """Sums the very small and very large distances again, in a wider range."""
    rows, columns = x.shape
    with ir.stage((), name="redo"), ir.when(has_extremes[()] > 0), ir.loop(0, rows, Mode.PARALLEL, "i") as i:
        before = _row_start(i, rows)
        with ir.loop(i + 1, rows, name="j") as j:
            rough = ir.let(widen(result[before + j]), "rough")
            with ir.when(is_extreme(rough)):
                scale, total = ir.let(scale_for(rough), "scale"), ir.local((), "float64", "total")
                total[()] = 0
                with ir.loop(0, columns, name="k") as k:
                    gap = (widen(x[i, k]) - widen(x[j, k])).astype("float64") * scale
                    total[()] += gap * gap
                result[before + j] = (ir.sqrt(total[()]) / scale).astype(x.dtype)


def by_panels(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Every element of either operand is read once for each tile, so neither may be inlined."""
    stage, operands = call.tensor("pdist").stages[0], [*call.arguments["x"].stages, *call.arguments["panels"].stages]
    schedule_automatically(s, knobs, cpu, stored=operands, scheduled=[stage])
    panels, rows = s.loops(stage)
    s.parallel(panels)
    s.unroll(s.split(rows, knobs.size("rows", call.arguments["height"]), tail=Tail.GUARD)[1], jam=True)


PDIST = Implementation(RULES, (packed_pdist,), by_panels)
