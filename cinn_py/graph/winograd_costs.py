"""Decides whether a convolution is faster by Winograd's method, and with which tile and block."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cinn_py.ir import Extent, estimate
from cinn_py.ir.bounds import high_estimate
from cinn_py.ir.shapes import ceil_div, size_of
from cinn_py.ops.winograd import POINTS
from cinn_py.target import Target
from cinn_py.tiles import product_cycles, register_tile

_INPUT_CYCLES, _OUTPUT_CYCLES = {1: 2, 4: 6.25, 6: 12.5, 8: 24}, {1: 2, 4: 7.5, 6: 14, 8: 25}
"""To transform one line of a tile, for one vector of channels."""
_STACKING_CYCLES = 4
"""For each vector, or part of one, that `stack_taps` copies."""
_STEPS_TO_STORE = 3
"""Starting and storing a register tile takes as long as this many steps of its sum."""
_MEMORY_BYTES_PER_CYCLE, _SHARED_CACHE_BYTES_PER_CYCLE = 3.5, 20
_USABLE_CACHE = 0.75
"""The share of the second cache that a block can fill before it drives out the weights."""
_LEAST_GAIN = 1.15
_LEAST_CYCLES = 50_000
"""A smaller convolution is not worth the longer compile and the larger rounding error."""
_SMALL_BLOCK, _LARGEST_BLOCK = 5, 36
_FEWEST_BLOCKS_TO_SHARE = 8
_MOST_TAPS = 5


@dataclass(frozen=True)
class Axis:
    """One axis of a convolution. Its window is cut by the `phases` of its stride, and then into short `chunks`."""

    outputs: Extent
    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def phases(self) -> int:
        return min(self.stride, self.size)

    @property
    def chunks(self) -> int:
        return -(-self.size // (self.phases * _MOST_TAPS))

    @property
    def copies(self) -> int:
        return self.phases * self.chunks

    @property
    def taps(self) -> int:
        return -(-self.size // self.copies)

    @property
    def tiles(self) -> list[int]:
        """The numbers of outputs that a tile can have."""
        # A side of 8 errs four times as much as one of 6. Only long windows gain enough from it.
        longest = 8 if self.taps > 3 and self.stride == 1 else 6
        return [1] if self.taps == 1 else [side - self.taps + 1 for side in POINTS if self.taps < side <= longest]

    def tile_count(self, tile: int) -> Extent:
        return ceil_div(self.outputs, tile * self.dilation) * self.dilation


@dataclass(frozen=True)
class Plan:
    tile: tuple[int, ...]
    block: int
    width: int
    cycles: float


def plan_winograd(images: Extent, axes: Sequence[Axis], inputs: int, outputs: int, cpu: Target) -> Plan | None:
    """None if the direct method is about as fast.

    An image of free size may be far larger than its hint, so its plan must also suit a large one.
    """
    lanes, copies = cpu.lanes(4), axes[0].copies * axes[1].copies
    is_free = not all(isinstance(axis.outputs, int) for axis in axes)
    guesses = (estimate, high_estimate) if is_free else (estimate,)
    directs = [_direct_cycles(guess, images, axes, inputs, outputs, cpu) for guess in guesses]
    if directs[-1] is None or copies * inputs < lanes // 2:
        return None
    pixels = images * size_of(axis.outputs + axis.taps - 1 for axis in axes)
    stacking = (copies > 1) * copies * (inputs // lanes + inputs % lanes) * _STACKING_CYCLES
    cases = [
        (guess, direct, guess(pixels) * stacking) for guess, direct in zip(guesses, directs, strict=True) if direct
    ]
    best, least_share = None, 1 / _LEAST_GAIN
    for tile in itertools.product(axes[0].tiles, axes[1].tiles):
        count = images * size_of(axis.tile_count(n) for axis, n in zip(axes, tile, strict=True))
        counts = [guess(count) for guess, _, _ in cases]
        for block in range(1, min(counts[-1], _LARGEST_BLOCK) + 1):
            plans = [_plan(tile, axes, block, n, copies * inputs, outputs, cpu) for n in counts]
            share = statistics.fmean(
                (plan.cycles + extra) / direct for plan, (_, direct, extra) in zip(plans, cases, strict=True)
            )
            if share < least_share:
                best, least_share = plans[0], share
    return best


def _direct_cycles(
    guess: Callable[[Extent], int], images: Extent, axes: Sequence[Axis], inputs: int, outputs: int, cpu: Target
) -> float | None:
    """None if the convolution is too small to matter."""
    down, across = axes
    depth, lines, length = down.size * across.size * inputs, guess(images * down.outputs), guess(across.outputs)
    cycles = depth * lines * product_cycles(length, outputs, 4, cpu)
    if cycles <= _LEAST_CYCLES:
        return None
    for axis in axes:
        if axis.dilation > 1:  # many taps then fall on the padding, and are skipped
            cycles *= 1 - min(axis.size * axis.dilation / 4 / max(guess(axis.outputs), 1), 0.5)
    weight_bytes = depth * outputs * 4
    if depth * register_tile(length, outputs, 4, cpu).columns * 4 > _USABLE_CACHE * cpu.l2_bytes:
        cycles += _refetching(weight_bytes, lines)  # one panel is too large to stay from row to row
    return cycles + weight_bytes / _MEMORY_BYTES_PER_CYCLE  # the direct method does not prefetch them


def _plan(
    tile: tuple[int, ...], axes: Sequence[Axis], block: int, count: int, inputs: int, outputs: int, cpu: Target
) -> Plan:
    height, side = (m + axis.taps - 1 for m, axis in zip(tile, axes, strict=True))
    points, blocks, lanes = height * side, -(-count // block), cpu.lanes(4)
    weight_bytes, block_bytes = points * inputs * outputs * 4, points * block * inputs * 4
    transforms = -(-inputs // lanes) * (side * _INPUT_CYCLES[height] + height * _INPUT_CYCLES[side])
    transforms += -(-outputs // lanes) * (side * _OUTPUT_CYCLES[height] + tile[0] * _OUTPUT_CYCLES[side])
    per_block = points * (inputs + _STEPS_TO_STORE) * product_cycles(block, outputs, 4, cpu) + block * transforms
    width = register_tile(block, outputs, 4, cpu).columns
    working_set = weight_bytes + block_bytes + points * block * width * 4
    # A small block uses each weight so few times that it is not worth choosing just to squeeze them in.
    if working_set > (_USABLE_CACHE if block > _SMALL_BLOCK else 0.5) * cpu.l2_bytes:
        per_block += _refetching(weight_bytes, blocks) / blocks
    if block_bytes > cpu.l2_bytes // 2:
        per_block *= 1.05
    if 1 < blocks < _FEWEST_BLOCKS_TO_SHARE:
        per_block *= 1.02
    return Plan(tile, block, width, _with_weights(blocks * per_block, weight_bytes))


def _refetching(weight_bytes: int, passes: int) -> float:
    """Weights that do not stay in the core's cache come again for each later pass, which is partly hidden."""
    return 0.3 * (passes - 1) * weight_bytes / _SHARED_CACHE_BYTES_PER_CYCLE


def _with_weights(cycles: float, weight_bytes: int) -> float:
    """Weights come from memory on every run. Prefetching hides most of the shorter of the two times."""
    fetching = weight_bytes / _MEMORY_BYTES_PER_CYCLE
    return max(cycles, fetching) + 0.4 * min(cycles, fetching)
