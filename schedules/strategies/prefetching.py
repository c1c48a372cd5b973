"""Software prefetches, for the accesses that the hardware prefetcher would not predict in time."""

import itertools
from collections.abc import Sequence

from cinn_py.ir import Extent, Shape, Tensor, dtypes, estimate
from cinn_py.ir.bounds import high_estimate
from cinn_py.ir.expr import Const, Load
from cinn_py.ir.rewriting import accesses
from cinn_py.ir.shapes import as_extent, at_least, at_most, ceil_div, offset_of
from cinn_py.ir.tensor import Role
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import steps_in
from cinn_py.target import CACHE_LINE, Target

_ROWS_AHEAD, _MOST_LINES_PER_ROW, _BYTES_AHEAD = 8, 16, 1024
_STREAM_BYTES_AHEAD = 6144
"""About what memory delivers to one core within its latency, with a margin."""


def exceeds_l2(tensor: Tensor, cpu: Target) -> bool:
    """Whether `tensor` is too large for much of it to be in L2."""
    return high_estimate(tensor.size) * dtypes.itemsize(tensor.dtype) > 2 * cpu.l2_bytes


def _lines(tensor: Tensor, elements: Extent) -> range:
    return range(0, estimate(elements), CACHE_LINE // dtypes.itemsize(tensor.dtype))


def prefetch_odd_rows(s: Schedule, read: Load, rows: Loop, run: Sequence[Loop], cpu: Target) -> None:
    """Prefetches the rows of a large tensor if they are read backwards, or gathered by index."""
    step = analysis.stride(read, run[-1].var) if exceeds_l2(read.tensor, cpu) else None
    if step is Const(-1):
        prefetch_next_row(s, read.tensor, run[-1])
    elif step is Const(1) and analysis.gathers(s.nest(rows.stage), rows.var):
        lines = [*_lines(read.tensor, steps_in(run)), steps_in(run) - 1]  # an unaligned row reaches into one more
        for line in list(dict.fromkeys(lines))[:_MOST_LINES_PER_ROW]:  # hardware prefetches the rest
            s.prefetch(read.tensor, rows, line, ahead=_ROWS_AHEAD)


def prefetch_runs(s: Schedule, lanes: Loop) -> None:
    """Prefetches ahead of `lanes` in each input that it reads contiguously, even across page boundaries."""
    reads = accesses(s.nest(lanes.stage).body)
    for tensor in dict.fromkeys(read.tensor for read in reads if analysis.stride(read, lanes.var) is Const(1)):
        if not tensor.stages:
            s.prefetch(tensor, lanes, _BYTES_AHEAD // dtypes.itemsize(tensor.dtype))


def prefetch_stream(s: Schedule, tensor: Tensor, steps: Loop, per_step: int) -> None:
    """Prefetches weights that are read once, in order and from memory. Each of `steps` reads `per_step` elements."""
    for line in _lines(tensor, per_step):
        s.prefetch(tensor, steps, _STREAM_BYTES_AHEAD // dtypes.itemsize(tensor.dtype) + line)


def prefetch_next_row(s: Schedule, tensor: Tensor, lanes: Loop) -> None:
    """While `lanes` walks along a row of `tensor`, prefetches the same part of the next row."""
    if tensor.rank > 1 and not tensor.stages:
        s.prefetch(tensor, lanes, tensor.strides[-2])


def prefetch_next(s: Schedule, tensor: Tensor, piece: Extent, stride: int, steps: Loop, tiles: Loop) -> None:
    """While all `tiles` read `piece` elements of `tensor`, prefetches the next `piece`, at an even pace.

    Each reduction step moves on by `stride` elements, and each step of `steps` takes one or more of them.
    """
    if tensor.stages:  # it is computed in this kernel, so it is in the cache
        return
    terms = s.loops(steps.stage)[s.loops(steps.stage).index(steps) + 1]
    stride *= estimate(terms.extent) if terms.role is Role.REDUCTION else 1
    pace: Extent = ceil_div(estimate(piece), max(steps_in([tiles, steps]), 1))
    lines = _lines(tensor, pace)
    if isinstance(piece, int) and isinstance(steps.extent, int) and not isinstance(tiles.extent, int):
        # Fewer tiles than the hint must go faster. The hardware fills in every other line.
        needed = ceil_div(ceil_div(piece, max(steps.extent, 1)), at_least(tiles.extent, 1))
        pace = at_most(needed, 2 * len(lines) * lines.step)
    position = (tiles.var * steps.extent + steps.var) * pace
    for line in lines:
        s.prefetch(tensor, steps, piece - steps.var * stride + position + line)


def prefetch_next_rows(s: Schedule, tensor: Tensor, rows: int, length: int, panels: Loop) -> None:
    """While all `panels` read `length` elements of some `rows`, prefetches the same part of the next rows."""
    pace = ceil_div(length, max(estimate(panels.extent), 1))
    for row, line in itertools.product(range(rows), _lines(tensor, pace)):
        s.prefetch(tensor, panels, (rows + row) * tensor.strides[-2] + panels.var * pace + line)


def prefetch_tile(s: Schedule, tile: Loop, box: Shape, cpu: Target, ahead: int = 0) -> None:
    """Prefetches the `box` of a large output that a step of `tile` writes, and of any operand of that shape."""
    (output,) = tile.stage.outputs
    if high_estimate(output.size) * dtypes.itemsize(output.dtype) <= cpu.l2_bytes // 2:
        return
    operands = [x.tensor for x in s.nest(tile.stage).accesses if x.tensor.shape == output.shape and not x.tensor.stages]
    for tensor in dict.fromkeys([*operands, output]):
        for at in itertools.product(*(range(estimate(n)) for n in box[:-1]), _lines(tensor, box[-1])):
            s.prefetch(tensor, tile, as_extent(offset_of(at, tensor.strides[-len(at) :])), ahead=ahead)
