"""The roofline of this machine: peak arithmetic rate and bandwidths, measured with kernels that do nothing else."""

import functools
import time
from dataclasses import dataclass

import numpy as np

from cinn_py import ir
from cinn_py.compiler.api import build
from cinn_py.compiler.samples import Array
from cinn_py.runtime import memory
from cinn_py.schedules import Schedule
from cinn_py.target import host

_MEMORY_BYTES = 128 << 20
_STREAMED_BYTES = 16 << 20
"""The bytes that each thread reads in each run: enough that starting the threads does not count."""
_SECONDS_PER_PROBE = 0.1
"""Each probe repeats for this long, since a limit taken in one busy moment would be beaten by real kernels."""


@dataclass(frozen=True)
class Limits:
    flops: float
    """The peak float32 operations per second."""
    bandwidths: tuple[tuple[int, float], ...]
    """For ever larger working sets, their bytes and the bytes per second at which they can be read."""

    def bandwidth(self, size: int) -> float:
        """The bandwidth limit for data of this size: that of the largest measured working set that is no larger."""
        return [self.bandwidths[0][1], *(rate for measured, rate in self.bandwidths if measured <= size)][-1]


@functools.cache
def limits(threads: int) -> Limits:
    cpu = host()
    sizes = {threads * size for size in (cpu.l1_bytes // 2, 2 * cpu.l1_bytes, 2 * cpu.l2_bytes)}
    sizes = {min(size, _MEMORY_BYTES) for size in (*sizes, 2 * cpu.l3_bytes)}
    return Limits(_peak_flops(threads), tuple([(size, _read_rate(size, threads)) for size in sorted(sizes)]))


def _peak_flops(threads: int) -> float:
    """Measures FMAs into a tile of accumulators, from operands that stay in L1."""
    rows, columns, depth, repeats = 6, 2 * host().lanes(4), 64, 1000
    a, b = ir.placeholder((depth, rows)), ir.placeholder((depth, columns))
    again, k = ir.reduce_axis(repeats), ir.reduce_axis(depth)
    tile = ir.compute((threads, rows, columns), lambda _, i, j: ir.sum(a[k, i] * b[k, j], [again, k]))
    return 2 * threads * rows * columns * depth * repeats / _seconds(tile, [a, b], threads)


def _read_rate(size: int, threads: int) -> float:
    rows, lanes = 8, host().lanes(4)
    depth = max(size // (4 * threads * rows * lanes), 1)
    repeats = max(threads * _STREAMED_BYTES // size, 1)
    x = ir.placeholder((threads, depth, rows, lanes))
    again, k = ir.reduce_axis(repeats), ir.reduce_axis(depth)
    tile = ir.compute((threads, rows, lanes), lambda task, i, j: ir.sum(x[task, k, i, j], [again, k]))
    return 4 * ir.estimate(x.size) * repeats / _seconds(tile, [x], threads)


def _seconds(tile: ir.Tensor, inputs: list[ir.Tensor], threads: int) -> float:
    """The time for each thread to sum its own [rows, lanes] of `tile` in registers."""
    result = ir.compute(tile.shape, lambda *at: tile[at])
    s = Schedule([result])
    task, row, lane = s.loops(result)
    s.unroll(row)  # an accumulator stays in a register only if all its indices are constant
    s.vectorize(lane)
    s.parallel(task)
    s.compute_at(tile, task)
    _, rows, lanes, *steps = s.loops(tile)
    s.reorder(*steps, rows, lanes)
    s.unroll(rows)
    s.vectorize(lanes)
    probe, arrays = build(s, inputs, threads=threads), [_ones(tensor) for tensor in inputs]
    times: list[float] = []
    end = time.perf_counter() + _SECONDS_PER_PROBE
    while not times or time.perf_counter() < end:
        times += probe.time_steps(*arrays, repeats=5)
    return min(times)


def _ones(tensor: ir.Tensor) -> Array:
    array = memory.aligned_bytes(4 * ir.estimate(tensor.size)).view(np.float32)
    array[:] = 1
    return array.reshape([ir.estimate(extent) for extent in tensor.shape])
