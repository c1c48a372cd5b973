"""The shape of the block of a matrix product that is held in vector registers.

The graph needs it to pack weights, and the strategies need it to tile the loops that read them.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from cinn_py.target import Target

_MOST_VECTORS, _MOST_ROWS = 8, 12
_PORTS = 2
"""Multiply-adds, and also loads, per cycle."""
_LATENCY = 4
_FETCH = 1.15
"""The cycles in which the second cache delivers a vector of the right operand, which binds tiles of one or two rows."""
_LOAD = 0.1
"""The cycles that a load takes from the multiply-adds, mostly when another thread competes for the core."""
_FEWEST_ROWS_PER_LANE = 5
"""A block of fewer rows than this for each lane of a vector needs over 1.6 bytes of weights a cycle."""
_TAIL_PENALTY = 1.015
"""A tile that does not divide the product needs a second copy of its code, which takes time to compile."""


class RegisterTile(NamedTuple):
    rows: int
    columns: int


@functools.lru_cache(maxsize=1024)
def register_tile(rows: int, columns: int, itemsize: int, cpu: Target) -> RegisterTile:
    """The tile that covers a product of this size in the fewest cycles."""
    lanes = cpu.lanes(itemsize)
    vectors = max(-(-columns // lanes), 1)
    options = [
        (height, width)
        for width in range(1, min(vectors, _MOST_VECTORS) + 1)
        for height in range(_tallest(width, cpu), 0, -1)
    ]
    height, width = min(options, key=lambda tile: _cycles(max(rows, 1), vectors, tile[0], tile[1], cpu))
    return RegisterTile(min(height, max(rows, 1)), width * lanes)


def product_cycles(rows: int, columns: int, itemsize: int, cpu: Target) -> float:
    """About how long one step of the sum takes over the whole product, with the best tile."""
    height, panel = register_tile(rows, columns, itemsize, cpu)
    lanes = cpu.lanes(itemsize)
    return _cycles(rows, -(-columns // lanes), height, panel // lanes, cpu)


def rows_for(rows: int, panel: int, itemsize: int, cpu: Target) -> int:
    """The best height for tiles that are `panel` columns wide."""
    width = -(-panel // cpu.lanes(itemsize))
    heights = range(min(_tallest(width, cpu), max(rows, 1)), 0, -1)
    return min(heights, key=lambda height: _cycles(rows, width, height, width, cpu))


def is_deep(rows: int, depth: int, itemsize: int, cpu: Target) -> bool:
    """Whether to block a GEMM along its sum: so few whole rows fit in L2 that memory cannot feed them weights."""
    rows_that_fit = cpu.l2_bytes // 2 // max(depth * itemsize, 1)
    return rows > 2 * _MOST_ROWS and rows_that_fit < _FEWEST_ROWS_PER_LANE * cpu.lanes(itemsize)


def _tallest(width: int, cpu: Target) -> int:
    """A row of the right operand and one element of the left need registers too."""
    # With one vector, rows beyond those that hide the latency save next to no loads, and crowd the cache's sets.
    return min(max((cpu.registers - width - 1) // width, 1), _MOST_ROWS if width > 1 else _PORTS * _LATENCY)


def _cycles(rows: int, vectors: int, height: int, width: int, cpu: Target) -> float:
    def step(h: int, w: int) -> float:
        traffic = _LOAD * (h + w * max(cpu.vector_bytes / 32, 1))  # the right operand comes from farther away
        return max(h * w / _PORTS, (h + w) / _PORTS, w * _FETCH, _LATENCY) + traffic if h and w else 0

    heights, widths = ([(size, total // size), (total % size, 1)] for total, size in ((rows, height), (vectors, width)))
    cycles = sum(step(h, w) * m * n for h, m in heights for w, n in widths)
    return cycles * _TAIL_PENALTY ** (bool(rows % height) + bool(vectors % width))
