"""Chooses the register tile of a GEMM micro-kernel: how many rows and vectors of accumulators it holds.

The selection rules need it to pack weights, and the strategies need it to tile the loops that read them.
"""

import functools
from typing import NamedTuple

from cinn_py.ir.shapes import ceil_div
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.target import Target

_MOST_VECTORS, _MOST_ROWS = 8, 12


class RegisterTile(NamedTuple):
    rows: int
    columns: int


def register_tile(rows: int, columns: int, itemsize: int, cpu: Target) -> RegisterTile:
    """The register tile that covers a GEMM of this size in the fewest cycles."""
    return _ranked_tiles(rows, columns, itemsize, cpu)[0]


def panel_widths(rows: int, columns: int, itemsize: int, cpu: Target) -> list[int]:
    """The widths that a GEMM's panels can have, the fastest first."""
    return [tile.columns for tile in _ranked_tiles(rows, columns, itemsize, cpu)]


@functools.lru_cache(maxsize=1024)
def _ranked_tiles(rows: int, columns: int, itemsize: int, cpu: Target) -> list[RegisterTile]:
    """The best tile of each width, the fastest first."""
    rows, lanes = max(rows, 1), cpu.lanes(itemsize)
    vectors = max(ceil_div(columns, lanes), 1)

    def cycles(tile: tuple[int, int]) -> float:
        return _cycles(rows, vectors, *tile, cpu)

    widths = range(1, min(vectors, _MOST_VECTORS, cpu.registers // 2) + 1)
    tiles = [min(((height, width) for height in range(_tallest(width, cpu), 0, -1)), key=cycles) for width in widths]
    return [RegisterTile(min(height, rows), width * lanes) for height, width in sorted(tiles, key=cycles)]


@functools.lru_cache(maxsize=1024)
def gemm_step_cycles(rows: int, columns: int, itemsize: int, cpu: Target) -> float:
    """The estimated cycles of one reduction step over the whole GEMM, with the best register tile."""
    height, panel = register_tile(rows, columns, itemsize, cpu)
    lanes = cpu.lanes(itemsize)
    return _cycles(rows, ceil_div(columns, lanes), height, panel // lanes, cpu)


@functools.lru_cache(maxsize=1024)
def rows_for(rows: int, panel: int, itemsize: int, cpu: Target) -> int:
    """The best height for tiles that are `panel` columns wide."""
    width = ceil_div(panel, cpu.lanes(itemsize))
    heights = range(min(_tallest(width, cpu), max(rows, 1)), 0, -1)
    return min(heights, key=lambda height: _cycles(rows, width, height, width, cpu))


def is_deep(rows: int, depth: int, itemsize: int, cpu: Target) -> bool:
    """Whether to block a GEMM's reduction, because too few whole rows fit in L2 to hide loading the weights."""
    rows_that_fit = cpu.l2_bytes // 2 // max(depth * itemsize, 1)
    return rows > 2 * _MOST_ROWS and rows_that_fit < MODEL.fewest_rows_per_lane * cpu.lanes(itemsize)


def _tallest(width: int, cpu: Target) -> int:
    """The most rows of accumulators that leave registers for a row of the right operand and one left element."""
    # With one vector, more rows than hide the FMA latency save almost no loads, and cause L1 set conflicts.
    return min(
        max((cpu.registers - width - 1) // width, 1), _MOST_ROWS if width > 1 else MODEL.fma_ports * MODEL.fma_latency
    )


def _cycles(rows: int, vectors: int, height: int, width: int, cpu: Target) -> float:
    heights, widths = ([(size, total // size), (total % size, 1)] for total, size in ((rows, height), (vectors, width)))
    cycles = sum([_step_cycles(h, w, cpu.vector_bytes) * m * n for h, m in heights if h for w, n in widths if w])
    return cycles * MODEL.tail_penalty ** (bool(rows % height) + bool(vectors % width))


@functools.cache
def _step_cycles(height: int, width: int, vector_bytes: int) -> float:
    """One reduction step of one tile. The right operand comes from L2 or beyond."""
    traffic = MODEL.cycles_per_load * (height + width * max(vector_bytes / 32, 1))
    issue = max(height * width, height + width) / MODEL.fma_ports
    return max(issue, width * MODEL.l2_cycles_per_vector, MODEL.fma_latency) + traffic
