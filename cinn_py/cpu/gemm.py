"""GEMM, which also serves 1x1 convolutions.

The right operand is packed into panels of columns, so that the micro-kernel reads it sequentially. Packing is an op of
its own, which constant folding removes for weights. The micro-kernel keeps a tile of accumulators in registers for the
whole reduction, and then runs the epilogue on it. A slab is a block of the reduction axis (kc in BLIS).
"""

from collections.abc import Callable

from cinn_py import ir, ops
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Result, Value, apply
from cinn_py.graph.passes.algebra import both_orders
from cinn_py.graph.passes.narrow_values import lossless_half
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Extent, Tensor, dtypes, estimate
from cinn_py.ir.bounds import high_estimate
from cinn_py.ir.shapes import as_extent, at_most, ceil_div, ravel, size_of, unravel
from cinn_py.ir.tensor import Role, Stage
from cinn_py.ops.broadcasting import broadcast_position, broadcast_shapes, is_one
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Numbers, Size
from cinn_py.ops.products import LONGEST_PLAIN_DOT
from cinn_py.ops.reducing import LONGEST_PLAIN_SUM
from cinn_py.ops.windows import per_axis
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import (
    hold_in_registers,
    in_parts,
    inline_all_but,
    run_epilogue,
    share_out,
    steps_in,
    unroll_sum,
    with_role,
)
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.panels import Tiles, block_panels, pack_at, packs_transposed
from cinn_py.schedules.strategies.prefetching import prefetch_next, prefetch_next_rows, prefetch_stream, prefetch_tile
from cinn_py.schedules.strategies.register_tiles import is_deep, panel_widths, rows_for
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

RULES = Rules()
_NARROWEST_PANEL = 3
"""A GEMM with fewer columns would waste most lanes, and is better vectorised along its reduction."""
_LARGEST_UNSHARED_BYTES, _MANY_ROWS = 256 << 10, 27720
"""A larger weight is packed alike for any number of rows, so that shapes share it. Any tile height divides these."""
_MOST_ROWS_TO_WIDEN = 64
"""With more, widening weights in registers may cost more time than reading half the bytes saves."""
_STREAMS = 4
"""Weights that are read only once come from memory, which delivers several streams a third faster than one."""
_FEWEST_STEPS_TO_PREFETCH = 8
_MOST_ROWS_IN_SLABS, _WIDE_GROUP = 64, 512
_PACKED_SLAB, _DEEP_SLAB = 64, 256
"""The depth of a slab when the kernel packs the panels itself, and when they are constant."""


# ---- Selection ----


def is_pointwise(conv: Node) -> bool:
    _, w, _, paddings, _, groups = conv.args
    return groups == 1 and all(map(is_one, w.shape[:-2])) and not any(side != 0 for pair in paddings for side in pair)


@RULES.at(ops.conv)
def pointwise_as_matmul(node: Node, _: Context) -> Value | None:
    x, w, strides = node.args[:3]
    if not is_pointwise(node):
        return None
    spatial = range(1, x.rank - 1)
    if max(strides) > 1:
        steps = per_axis("strides", strides, len(spatial))
        x = apply(ops.strided_slice, x, spatial, [0] * len(spatial), node.results[0].shape[1:-1], steps)
    return apply(ops.matmul, x, apply(ops.reshape, w, w.shape[-2:]))


@RULES.at(ops.matmul)
def gate_right_operand(node: Node, context: Context) -> Value | None:
    """Moves a per-column scale, as in squeeze-and-excite, from the left operand to a smaller right operand."""
    gated, y = node.operands
    if context.is_exact or y.rank != 2 or y.dtype not in dtypes.FLOATS or not context.is_read_once(gated):
        return None
    for x, gate in both_orders(gated) if isinstance(gated, Result) and gated.op is ops.multiply else ():
        is_per_column = gate.rank and x.shape == gated.shape and gate.size == gate.shape[-1] == x.shape[-1]
        if is_per_column and 2 * estimate(y.size) <= estimate(x.size):
            return apply(ops.matmul, x, y * apply(ops.reshape, gate, (gate.size, 1)))
    return None


@RULES.at(ops.matmul)
def pack_right_operand(node: Node, context: Context) -> Value | None:
    (x, y), (result,) = node.operands, node.results
    if not is_worth_packing(x, y):
        return None
    if x.rank < 2:
        return apply(ops.reshape, apply(ops.reshape, x, (1, *x.shape)) @ y, result.shape)
    if is_one(size_of(x.shape[:-1]) if y.rank == 2 else x.shape[-2]) and not y.is_constant:
        return None  # each element is read once, so packing it would only cost time
    return packed_product(node, y, context)


def is_worth_packing(x: Value, y: Value) -> bool:
    return y.rank >= 2 and estimate(y.shape[-1]) >= _NARROWEST_PANEL and 0 not in (x.size, y.size)


def packed_product(node: Node, y: Value, context: Context) -> Value:
    """A matmul by the GEMM, with `y` for its right operand. A narrower `y` is widened in registers."""
    x, cpu = node.operands[0], context.cpu
    rows = estimate(size_of(x.shape[:-1]) if y.rank == 2 else x.shape[-2])
    itemsize = max(dtypes.itemsize(x.dtype), 4)
    knobs = context.knobs_for(node, released={"any_rows": False, "pad_last_panel": False, "halves": False})
    is_shared = y.is_constant and estimate(y.size) * itemsize > _LARGEST_UNSHARED_BYTES and knobs.flag("any_rows", True)
    if is_shared and rows <= _MOST_ROWS_TO_WIDEN and (half := lossless_half(y)) and knobs.flag("halves", True):
        y = y.astype(half)
    widths = panel_widths(_MANY_ROWS if is_shared else rows, estimate(y.shape[-1]), itemsize, cpu)
    width = knobs.choose("width", widths)
    # Where a partial last panel cannot get code of its own, computing it whole is far quicker than masking it.
    is_blocked = y.is_constant and is_deep(rows, estimate(y.shape[-2]), itemsize, cpu)
    needs_masks = not isinstance(y.shape[-1], int) or (is_blocked and y.shape[-1] % width)
    granule = width if needs_masks and knobs.flag("pad_last_panel", True) else cpu.lanes(itemsize)
    return apply(packed_matmul, x, apply(pack_matrix, y, width), y.shape[-1], granule)


def packs_inside(reader: Node, panels: Value) -> bool:
    """Whether the GEMM `reader` can pack the panels in its own kernel, group by group, and each only once."""
    return reader.op is packed_matmul and (panels.rank == 3 or panels.shape[:-3] == reader.results[0].shape[:-2])


# ---- Ops ----


@op(internal=True)
def pack_matrix(y: Numbers, width: Size) -> Tensor:
    """Packs [*batch, k, n] as [*batch, panels, k, width], padded with zeros."""
    *batch, depth, columns = y.shape

    def element(*at: Expr) -> Expr:
        column = at[-3] * width + at[-1]
        return ir.select(column < columns, y[(*at[:-3], at[-2], column)], 0)

    return ir.compute((*batch, ceil_div(columns, width), depth, width), element, "packed")


@op(internal=True)
def packed_matmul(x: Numbers, panels: Numbers, columns: Size, lanes: int) -> Tensor:
    """`x @ y` with `y` packed by `pack_matrix`. If `y` has no batch axes, those of `x` count as rows."""
    *right_batch, _, _, width = panels.shape
    batch = broadcast_shapes(x.shape[:-2], tuple(right_batch)) if right_batch else ()
    rows = x.shape[-2:-1] if right_batch else x.shape[:-1]

    def element(*at: Expr) -> Expr:
        outer, row, column = at[:-2], at[-2], at[-1]
        left = (*broadcast_position(x.shape[: -1 - len(rows)], outer), *unravel(row, rows))
        right = (*broadcast_position(tuple(right_batch), outer), column // width)
        return _dot(x.shape[-1], lambda k: x[(*left, k)] * panels[(*right, k, column % width)].astype(x.dtype))

    product = ir.compute((*batch, size_of(rows), rounded_up(columns, lanes)), element, "product")
    return ir.compute(
        (*batch, *rows, columns),
        lambda *at: product[(*at[: len(batch)], ravel(at[len(batch) : -1], rows), at[-1])],
        "matmul",
    )


def _dot(depth: Extent, term: Callable[[Expr], Expr]) -> Expr:
    """A dot product. A long float32 one is summed in chunks, which are accumulated in float64."""
    k = ir.reduce_axis(depth, "k")
    if term(k).dtype != "float32" or (isinstance(depth, int) and depth <= LONGEST_PLAIN_DOT):
        return ir.sum(term(k), k)
    chunk, step = ir.reduce_axis(ceil_div(depth, LONGEST_PLAIN_SUM), "chunk"), ir.reduce_axis(LONGEST_PLAIN_SUM, "k")
    position = chunk * LONGEST_PLAIN_SUM + step
    return ir.sum(ir.sum(term(position), step, position < depth).astype("float64"), chunk).astype("float32")


def rounded_up(extent: Extent, multiple: int) -> Extent:
    return as_extent(ceil_div(extent, multiple) * multiple)


# ---- Strategy: cache blocking ----


def register_tiled(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Schedules a GEMM: chooses the cache blocking, and places the micro-kernel, epilogue and prefetches in it."""
    (output,), x, panels = s.outputs, call.arguments["x"], call.arguments["panels"]
    inline_all_but(s, [*call.reductions, *panels.stages])
    *_, depth, width = panels.shape
    itemsize = max(dtypes.itemsize(panels.dtype), 4)
    *leading, columns = s.loops(output)
    batch = leading[:-1] if panels.rank > 3 else []
    rows = s.fuse(*leading[len(batch) :])
    m, k, n = estimate(rows.extent), estimate(depth), estimate(columns.extent)

    row_tile, row = s.split(rows, knobs.size("rows", rows_for(m, width, itemsize, cpu)))
    panel, column = s.split(columns, width)
    s.reorder(row_tile, panel, row, column)
    work = steps_in(batch) * m * n * (k + 8) / cpu.lanes(itemsize)
    tiles = Tiles(batch, row_tile, panel, estimate(row.extent), rows.extent, k, n, itemsize, work)
    can_take_slabs = panels.stages and isinstance(rows.extent, int) and not packs_transposed(s, panels)
    if can_take_slabs and _wants_slabs(tiles, knobs, cpu):
        task = _share_wide_groups(s, tiles, row, column, knobs)
        pack_at(
            s, panels, sum_in_slabs(s, call, task, (tiles.height, width), _PACKED_SLAB, knobs).loop, cpu.lanes(itemsize)
        )
        return
    is_large = n * k * itemsize > cpu.l2_bytes // 2 or high_estimate(row_tile.extent) <= 8
    streams = not panels.stages and knobs.flag("stream_panels", is_large)
    # A record that sets `block` and not `slabs` is from the first release, and was measured without slabs.
    predates_slabs = "block" in knobs.settings and "slabs" not in knobs.settings
    if streams and is_deep(m, k, itemsize, cpu) and knobs.flag("slabs", not predates_slabs):
        _sum_blocks_in_slabs(s, call, tiles, row, column, knobs, cpu)
        return
    if panels.stages:
        task, tile = block_panels(s, tiles, knobs, cpu)
    else:
        tile = _block_rows(s, tiles, knobs, cpu) if streams else _block_for_cached_panels(s, tiles)
    run_epilogue(s, call.reductions[-1], tile, row, column)
    steps = micro_kernel_at(s, call, tile, knobs, is_one_pass=streams and estimate(row_tile.extent) == 1)
    if panels.stages:
        pack_at(s, panels, task, cpu.lanes(itemsize))
    elif streams and len(call.reductions) == 1 and estimate(row_tile.extent) > 1:
        prefetch_next(s, panels, depth * width, width, steps, tile)
    has_close_rows = estimate(x.strides[-2]) <= 2 * k
    if (
        not streams
        and len(call.reductions) == 1
        and has_close_rows
        and high_estimate(rows.extent) * k * itemsize > cpu.l1_bytes
    ):
        prefetch_next(s, x, row.extent * x.strides[-2], 1, steps, tile)
    if k >= _FEWEST_STEPS_TO_PREFETCH:
        prefetch_tile(s, tile, (row.extent, width), cpu)


def _block_for_cached_panels(s: Schedule, tiles: Tiles) -> Loop:
    """Blocks for a right operand that fits in L2, so each row is read once. Returns the innermost loop."""
    share_out(s, [*tiles.batch, tiles.row_tile], tiles.work)
    return tiles.panel


def _block_rows(s: Schedule, tiles: Tiles, knobs: Knobs, cpu: Target) -> Loop:
    """Keeps a block of rows in L2 while the panels stream past it. Returns the innermost loop."""
    blocks = ceil_div(tiles.all_rows * tiles.depth * tiles.itemsize, cpu.l2_bytes // 2)
    blocks = at_most(ceil_div(blocks, 2) * 2, blocks + tiles.all_rows // tiles.fewest_shared_rows)
    block, tile = in_parts(s, tiles.row_tile, blocks, "block", knobs)
    s.reorder(block, tiles.panel, tile)
    share_out(s, [*tiles.batch, block, tiles.panel], tiles.work)
    return tile


def _sum_blocks_in_slabs(
    s: Schedule, call: Call, tiles: Tiles, row: Loop, column: Loop, knobs: Knobs, cpu: Target
) -> None:
    """Each task keeps a block of accumulators in L2, with one slab of its panels and the prefetched next one."""
    x, panels = call.arguments["x"], call.arguments["panels"]
    width = panels.shape[-1]
    side = cpu.l2_bytes // 4 // (_DEEP_SLAB * tiles.itemsize)
    groups = ceil_div(tiles.columns, max(side, width))
    group, panel = in_parts(s, tiles.panel, groups + groups % 2 * (tiles.columns > 2 * width), "group", knobs)
    block, row_tile = in_parts(s, tiles.row_tile, ceil_div(tiles.all_rows, _DEEP_SLAB * 3 // 2), "block", knobs)
    s.reorder(block, group, row_tile, row, panel, column)
    s.vectorize(column)
    task = share_out(s, [*tiles.batch, block, group], tiles.work)
    slab = sum_in_slabs(s, call, task, (tiles.height, width), _DEEP_SLAB, knobs)
    prefetch_next(s, panels, slab.terms * width, width, slab.steps, slab.row_tile)
    if not x.stages and estimate(x.strides[-1]) == 1:
        prefetch_next_rows(s, x, tiles.height, slab.terms, slab.panel)


def _wants_slabs(tiles: Tiles, knobs: Knobs, cpu: Target) -> bool:
    """Whether to pack by slabs. With few rows packing dominates, and full-depth panels read memory in short runs."""
    if not 0 < tiles.rows <= _MOST_ROWS_IN_SLABS or tiles.columns < 2 * _WIDE_GROUP:
        return False
    return knobs.flag("slabs", tiles.depth * tiles.columns * tiles.itemsize > cpu.l3_bytes // 2)


def _share_wide_groups(s: Schedule, tiles: Tiles, row: Loop, column: Loop, knobs: Knobs) -> Loop:
    """Gives each task all the rows of a wide group of panels. Returns the loop over tasks."""
    group, panel = in_parts(s, tiles.panel, 2 * ceil_div(tiles.columns, 2 * _WIDE_GROUP), "group", knobs)
    s.reorder(group, tiles.row_tile, row, panel, column)
    s.peel(group)
    s.vectorize(column)
    return share_out(s, [*tiles.batch, group], tiles.work)


# ---- Strategy: the micro-kernel ----


def micro_kernel_at(s: Schedule, call: Call, tile: Loop, knobs: Knobs, is_one_pass: bool = False) -> Loop:
    """Sums a tile of accumulators in registers at each step of `tile`. Returns the innermost reduction loop."""
    terms, accumulator = call.reductions[0], call.reductions[-1]
    s.compute_at(accumulator, tile)
    hold_in_registers(s, accumulator)
    if terms is not accumulator:
        _sum_chunk_at(s, terms, s.loops(accumulator)[0])
    steps = with_role(s.loops(terms), Role.REDUCTION)[-1]
    panels = call.arguments["panels"]
    if is_one_pass and dtypes.itemsize(panels.dtype) < 4:  # widening leaves the processor too few loads in flight
        prefetch_stream(s, panels, steps, panels.shape[-1])
        return steps
    if is_one_pass and isinstance(steps.extent, int) and steps.extent % _STREAMS == 0:
        part, steps = s.split(steps, steps.extent // _STREAMS)
        s.reorder(steps, part)
        s.unroll(part)
        return steps
    return unroll_sum(s, steps, knobs)


@immutable
class Slab:
    """The loops of a reduction that is blocked into slabs of `terms` steps, outermost first."""

    loop: Loop
    row_tile: Loop
    panel: Loop
    steps: Loop
    terms: int


def sum_in_slabs(s: Schedule, call: Call, task: Loop, tile_shape: tuple[int, int], size: int, knobs: Knobs) -> Slab:
    """Blocks the reduction into slabs of about `size` steps. A task adds each slab to all its tiles in turn."""
    terms, accumulator = call.reductions[0], call.reductions[-1]
    s.compute_at(accumulator, task)
    *_, rows, columns, slab = s.loops(accumulator)
    row_tile, panel, row, column = s.tile(rows, columns, *tile_shape)
    if terms is accumulator:
        slab, steps = s.split(slab, knobs.size("slab", size))
        s.reorder(slab, row_tile, panel, steps, row, column)
        s.cache_write(accumulator.outputs[0], at=panel)
    else:
        s.reorder(slab, row_tile, panel, row, column)
        steps = _sum_chunk_at(s, terms, panel)
    s.peel(row_tile)
    s.peel(panel)
    s.unroll(row)
    s.vectorize(column)
    return Slab(slab, row_tile, panel, unroll_sum(s, steps, knobs), estimate(steps.extent))


def _sum_chunk_at(s: Schedule, terms: Stage, loop: Loop) -> Loop:
    """Sums each chunk of a long reduction in registers, at `loop`. Returns the loop within a chunk."""
    s.compute_at(terms, loop)
    *rows, lanes, chunk, steps = s.loops(terms)
    s.reorder(chunk, steps, *rows, lanes)
    s.unroll(*rows)
    s.vectorize(lanes)
    return steps


GEMM = Implementation(
    RULES,
    (packed_matmul,),
    register_tiled,
    packing=pack_matrix,
    packs_inside=packs_inside,
    conflict_stride=MODEL.conflict_stride,
)
