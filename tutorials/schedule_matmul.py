"""Schedule a matrix product by hand, from three plain loops to the speed of NumPy's BLAS.

python tutorials/schedule_matmul.py [size]

Each version computes the same thing, and `cinn.build` verifies each before it runs.
"""

import sys
import timeit

import numpy as np

import cinn_py as cinn
from cinn_py import ir, schedules

SIZE = int(sys.argv[1]) if len(sys.argv) > 1 else 256

# What to compute. Nothing below changes these lines.
A, B = ir.placeholder((SIZE, SIZE), name="A"), ir.placeholder((SIZE, SIZE), name="B")
r = ir.reduce_axis(SIZE, name="r")
C = ir.compute((SIZE, SIZE), lambda i, j: ir.sum(A[i, r] * B[r, j], axis=r), name="C")

# A tile of 6 rows by 2 vectors has 12 accumulators, and leaves enough registers for the operands.
ROWS, COLUMNS = 6, 2 * cinn.host().lanes(4)


def naive() -> schedules.Schedule:
    """One dot product per element. It walks down a column of B, one cache line per step."""
    return schedules.Schedule([C])


def vectorised() -> schedules.Schedule:
    """With j innermost, B and C are walked along their rows, a vector at a time."""
    s = schedules.Schedule([C])
    _, j, k = s.loops(C)
    s.reorder(k, j)
    s.vectorize(j)
    return s


def in_registers() -> schedules.Schedule:
    """The micro-kernel: a tile of C stays in registers for the whole sum, so each load feeds several FMAs."""
    s = schedules.Schedule([C])
    i, j, k = s.loops(C)
    tile, panel, row, column = s.tile(i, j, ROWS, COLUMNS)
    s.reorder(panel, tile, k, row, column)
    s.cache_write(C, at=tile)
    s.unroll(row)
    s.vectorize(column)
    return s


def packed() -> schedules.Schedule:
    """Every tile in a panel reads the same columns of B. Packed contiguously, they stay in the cache."""
    s = in_registers()
    copy = s.cache_read(B, at=s.loops(C)[0])
    s.vectorize(s.loops(copy)[-1])
    return s


def fast() -> schedules.Schedule:
    """All of it, on every core. B is packed once, and a block of rows of A stays in the cache while B streams by."""
    s = schedules.Schedule([C])
    i, j, k = s.loops(C)
    block, tile, row = s.split(i, 4, ROWS)
    panel, column = s.split(j, COLUMNS)
    k, term = s.split(k, 4)
    s.reorder(block, panel, tile, k, term, row, column)
    s.cache_write(C, at=tile)
    s.unroll(term, row)
    s.vectorize(column)
    s.parallel(block)

    panels = s.cache_read(B)
    s.transform_layout(panels, lambda k, j: (j // COLUMNS, k, j % COLUMNS))
    strip, _, _, along = s.tile(*s.loops(panels), 16, COLUMNS)
    s.vectorize(along)
    s.parallel(strip)
    return s


def report(name: str, run) -> None:
    first = timeit.timeit(run, number=1)
    seconds = min(first, *timeit.repeat(run, number=1, repeat=min(int(0.5 / first) + 1, 50)))
    print(f"{name:14}{seconds * 1e3:10.2f} ms{2 * SIZE**3 / seconds / 1e9:8.1f} GFLOP/s")


a, b = np.random.default_rng(0).integers(-4, 5, (2, SIZE, SIZE)).astype("float32")  # so that every sum is exact
for version in (naive, vectorised, in_registers, packed, fast):
    kernel = cinn.build(version(), [A, B])
    report(version.__name__, lambda kernel=kernel: kernel(a, b))
    np.testing.assert_array_equal(kernel(a, b)[0], a @ b)
report("NumPy", lambda: a @ b)

print(f"\nThe schedule that uses registers, as it replays:\n{in_registers()}\n\nIts loops:\n{in_registers().lower()}")
