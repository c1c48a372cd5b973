"""The outer loops that the kernels with quantised weights share. Their weights are small, so no sum is cut in slabs."""

from collections.abc import Callable

from cinn_py import ir
from cinn_py.cpu.gemm import rounded_up
from cinn_py.ir import Expr, Extent, Tensor, dtypes, estimate
from cinn_py.ir.shapes import ceil_div, ravel, size_of, unravel
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import in_parts, inline_all_but, run_epilogue, share_out, steps_in
from cinn_py.schedules.strategies.prefetching import prefetch_stream, prefetch_tile
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import CACHE_LINE, Target

_FEW_TILES = 8


def matrix_product(x: Tensor, columns: Extent, lanes: int, element: Callable[[tuple[Expr, ...], Expr], Expr]) -> Tensor:
    """The GEMM whose sums are `element(row of x, column)`. All the leading axes of `x` count as one of rows."""
    rows = x.shape[:-1]
    product = ir.compute(
        (size_of(rows), rounded_up(columns, lanes)), lambda i, j: element(unravel(i, rows), j), "product"
    )
    return ir.compute((*rows, columns), lambda *at: product[ravel(at[:-1], rows), at[-1]], "matmul")


def tile_output(
    s: Schedule, call: Call, width: int, height_for: Callable[[int], int], knobs: Knobs, cpu: Target
) -> list[Loop]:
    """Cuts a GEMM's or a convolution's output into register tiles, and shares them among the threads.

    Returns the loops inside a task. If the panels are streamed, these run over the tiles that read one panel.
    """
    inline_all_but(s, call.reductions)
    (output,), x, panels = s.outputs, call.arguments["x"], call.arguments["panels"]
    *lines, rows, columns = s.loops(output)
    if is_gemm := "strides" not in call.arguments:
        lines, rows = [], s.fuse(*lines, rows)
    work = steps_in([*lines, rows]) * (estimate(panels.size) + 8 * estimate(columns.extent)) / cpu.lanes(4)

    tile, row = s.split(rows, knobs.size("rows", height_for(estimate(rows.extent))))
    groups = []
    if not is_gemm:
        *groups, columns = s.split(columns, call.arguments["outputs"] // panels.shape[0])
        s.peel(tile)
    panel, column = s.split(columns, width)
    is_large = estimate(panels.size) * dtypes.itemsize(panels.dtype) > cpu.l2_bytes // 8
    if not knobs.flag("stream_panels", is_large or steps_in([*lines, tile]) <= _FEW_TILES):
        outer, inner = [*lines, tile], [*groups, panel]
    elif is_gemm:
        blocks = ceil_div(x.size * dtypes.itemsize(x.dtype), cpu.l2_bytes // 2)
        block, tile = in_parts(s, tile, blocks, "block", knobs)
        outer, inner = [block, panel], [tile]
    else:
        outer, inner = [lines[0], *groups, panel], [*lines[1:], tile]
    s.reorder(*outer, *inner, row, column)
    share_out(s, outer, work)
    run_epilogue(s, call.reductions[-1], inner[-1], row, column)
    prefetch_tile(s, inner[-1], (row.extent, width), cpu)
    return inner


def prefetch_panels(s: Schedule, panels: Tensor, tiles: list[Loop], steps: list[Loop], per_step: int) -> None:
    """While `tiles` read a panel, prefetches the next at an even pace. Each of `steps` reads `per_step` elements."""
    itemsize, size = dtypes.itemsize(panels.dtype), steps_in(steps) * per_step
    pace = ceil_div(per_step, max(steps_in(tiles), 1))
    if pace == per_step:
        prefetch_stream(s, panels, steps[-1], per_step)
        return
    step, turn = (ravel([x.var for x in loops], [x.extent for x in loops]) for loops in (steps, [*tiles, *steps]))
    for line in range(0, pace, CACHE_LINE // itemsize):
        s.prefetch(panels, steps[-1], size - step * per_step + turn * pace + line)
