"""Convolution by Winograd's method F(m, r): m outputs of r taps take m + r - 1 multiplications on each axis.

Tiles of the input and the filters are transformed, multiplied in one GEMM per point of a tile, and transformed back.
Each transform evaluates or interpolates a polynomial at 0, at pairs of opposite points, and at infinity.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir, ops
from cinn_py.cpu.gemm import pack_matrix
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Constant, Node, Value, apply
from cinn_py.graph.rewriting import Context, LayerKnobs, Rules
from cinn_py.ir import Expr, Extent, Shape, Tensor, estimate
from cinn_py.ir.bounds import high_estimate
from cinn_py.ir.shapes import as_extent, at_least, at_most, ceil_div, ravel, size_of, unravel
from cinn_py.ops import parameters
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Ints, Paddings
from cinn_py.ops.windows import WindowAxis, per_axis, under_window, window_axes
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategies.common import (
    hold_in_registers,
    inline_all_but,
    unroll_sum,
)
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategies.prefetching import exceeds_l2, prefetch_next, prefetch_tile
from cinn_py.schedules.strategies.register_tiles import gemm_step_cycles, panel_widths, register_tile, rows_for
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

RULES = Rules()
POINTS = {1: (), 4: (1.0,), 6: (0.625, 1.5), 8: (0.5625, 1.0, 1.75)}
"""The positive interpolation points by tile side. Those for 6 round several times less than the usual 1 and 2."""
_STAGES = ("half_in", "factors", "sums", "products", "half_out")
"""The tensors of `_winograd_stages` that the strategy places."""
_LEAST_GAIN = 1.15
_LEAST_CYCLES = 50_000
"""A smaller convolution is not worth the longer compile and the larger rounding error."""
_SMALL_BLOCK, _LARGEST_BLOCK = 5, 36
_FEWEST_BLOCKS_TO_SHARE = 8
_MOST_TAPS = 5
_TILES_AHEAD = 2
_VECTORS_AT_ONCE = 8
"""The vectors of channels that pass between the two halves of the input transform: few enough to stay in L1."""


# ---- Selection ----


@RULES.at(ops.conv)
def select_winograd(node: Node, context: Context) -> Value | None:
    """A 2-D float32 convolution becomes Winograd's here, if `plan_winograd` finds that faster than the direct one."""
    if context.is_exact or not _applies(node):
        return None
    x, w, strides, paddings, dilations, _ = node.args
    released: dict[str, bool | str] = {"long_tiles": False, "any_size": False}
    knobs = context.knobs_for(node, {"winograd": False} if max(dilations) > 1 else released)
    if (plan := _plan_for(node, context.cpu, knobs)) is None:
        return None
    result, strides, dilations = node.results[0], per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    (_, rows, columns, _), outputs, sizes = result.shape, w.shape[-1], _conv_axes(node)
    window = [axis.taps for axis in sizes]
    axes = window_axes(x.shape, w.shape[:2], strides, paddings, dilations)
    cropped, cropped_paddings = _without_unread_pixels(x, axes, (rows, columns))
    if cropped is not x:  # otherwise the paddings stay as they were spelled, since tuning records hash them
        x, paddings = cropped, cropped_paddings
    if _is_stacked(sizes):
        extents = [count + taps - 1 for count, taps in zip(result.shape[1:3], window, strict=True)]
        layout = [axis.phases for axis in sizes], [axis.chunks for axis in sizes], window
        x = apply(stack_taps, x, extents, strides, paddings, *layout)
        x, w, paddings = apply(ops.reshape, x, (*x.shape[:3], size_of(x.shape[3:]))), _stack_filters(w, sizes), 0
    sides = [m + taps - 1 for m, taps in zip(plan.tile, window, strict=True)]
    transform = Constant(filter_transform(sides, window).astype("float32"))
    factors = transform @ apply(ops.reshape, w, (transform.shape[1], -1))
    panels = apply(pack_matrix, apply(ops.reshape, factors, (-1, outputs)), plan.width)
    arguments = (x, panels, outputs, context.cpu.lanes(4), paddings, window, plan.tile, plan.block)
    if max(dilations) > 1:
        return apply(dilated_winograd_conv, *arguments, dilations)
    return apply(winograd_conv, *arguments)


def _applies(conv: Node) -> bool:
    x, w, _, _, dilations, groups = conv.args
    is_plain = x.rank == 4 and groups == 1 and all(isinstance(n, int) for n in w.shape)
    if not is_plain or x.dtype != "float32" or 0 in (x.size, w.size):
        return False
    return max(dilations) == 1 or not _is_stacked(_conv_axes(conv))


def share_of_direct_time(conv: Node, cpu: Target) -> float:
    """About how long a float32 convolution takes by default, over the time of the direct method."""
    plan = _plan_for(conv, cpu, Knobs()) if _applies(conv) else None
    return plan.share if plan else 1.0


def _plan_for(conv: Node, cpu: Target, knobs: LayerKnobs) -> Tiling | None:
    inputs, outputs = map(estimate, conv.operands[1].shape[-2:])
    return plan_winograd(conv.results[0].shape[0], _conv_axes(conv), inputs, outputs, cpu, knobs)


def _conv_axes(conv: Node) -> list[ConvAxis]:
    _, w, strides, _, dilations, _ = conv.args
    steps = per_axis("strides", strides, 2), per_axis("dilations", dilations, 2)
    return [ConvAxis(*each) for each in zip(conv.results[0].shape[1:3], w.shape[:2], *steps, strict=True)]


def _is_stacked(sizes: Sequence[ConvAxis]) -> bool:
    return any(axis.copies > 1 or axis.stride > 1 for axis in sizes)


def _without_unread_pixels(
    x: Value, axes: Sequence[WindowAxis], counts: Shape
) -> tuple[Value, list[tuple[Extent, Extent]]]:
    """Crops `x` and its paddings after the last window. A tile reaches further, and would spread a NaN from there."""
    paddings = [(window_axis.before, window_axis.after) for window_axis in axes]
    for axis, window_axis in enumerate(axes):
        if not (isinstance(window_axis.after, int) and window_axis.after >= window_axis.stride - 1):
            end = (counts[axis] - 1) * window_axis.stride + window_axis.span - window_axis.before
            kept = at_most(at_least(end, 0), window_axis.extent)
            if kept != window_axis.extent:
                x = apply(ops.strided_slice, x, [axis + 1], [0], [kept], [1])
                paddings[axis] = (window_axis.before, as_extent(end - kept))
    return x, paddings


def _stack_filters(w: Value, sizes: Sequence[ConvAxis]) -> Value:
    """Rearranges the filters to match `stack_taps`, padding the last chunk with zeros."""
    w = apply(ops.pad, w, (0, 1), [(0, axis.copies * axis.taps - axis.size) for axis in sizes])
    w = apply(ops.reshape, w, [*(n for axis in sizes for n in (axis.chunks, axis.taps, axis.phases)), *w.shape[2:]])
    return apply(ops.transpose, w, [1, 4, 0, 2, 3, 5, 6, 7])


# ---- Cost model ----


@immutable
class ConvAxis:
    """One axis of a convolution. Its window is split into the `phases` of its stride, then into short `chunks`."""

    outputs: Extent
    size: int
    stride: int = 1
    dilation: int = 1

    @property
    def phases(self) -> int:
        return min(self.stride, self.size)

    @property
    def chunks(self) -> int:
        return ceil_div(self.size, self.phases * _MOST_TAPS)

    @property
    def copies(self) -> int:
        return self.phases * self.chunks

    @property
    def taps(self) -> int:
        return ceil_div(self.size, self.copies)

    @property
    def wants_long_tiles(self) -> bool:
        """A side of 8 has four times the rounding error of 6. Only long windows surely gain enough speed from it."""
        return self.taps > 3 and self.stride == 1

    def tiles(self, are_long: bool) -> list[int]:
        """The numbers of outputs that a tile can have."""
        longest = 8 if are_long else 6
        return [1] if self.taps == 1 else [side - self.taps + 1 for side in POINTS if self.taps < side <= longest]

    def tile_count(self, tile: int) -> Extent:
        return ceil_div(self.outputs, tile * self.dilation) * self.dilation


@immutable
class Tiling:
    tile: tuple[int, ...]
    block: int
    width: int
    share: float = 1.0
    """Its estimated time over the direct convolution's."""


def plan_winograd(
    images: Extent, axes: Sequence[ConvAxis], inputs: int, outputs: int, cpu: Target, knobs: LayerKnobs
) -> Tiling | None:
    """The tiling, or None for direct convolution. Each knob's options are ranked by the cost model.

    An image of symbolic size may be far larger than its hint, so by default its tiling must also suit a large one.
    """
    lanes, copies = cpu.lanes(4), axes[0].copies * axes[1].copies
    window = tuple([axis.taps for axis in axes])
    is_free = not all(isinstance(axis.outputs, int) for axis in axes)
    guesses = (estimate, high_estimate) if is_free and knobs.flag("any_size", True) else (estimate,)
    directs = [_direct_cycles(guess, images, axes, inputs, outputs, cpu) for guess in guesses]
    if directs[-1] is None or copies * inputs < lanes // 2:
        return None
    pixels = images * size_of(axis.outputs + axis.taps - 1 for axis in axes)
    stacking = (copies > 1) * copies * (inputs // lanes + inputs % lanes) * MODEL.cycles_per_stacked_vector
    cases = [
        (guess, direct, guess(pixels) * stacking) for guess, direct in zip(guesses, directs, strict=True) if direct
    ]

    def best_block(tile: tuple[int, ...]) -> tuple[float, int, int]:
        """Its time over the direct convolution's, its size, and the most tiles that there may be."""
        count = images * size_of(axis.tile_count(n) for axis, n in zip(axes, tile, strict=True))
        counts = [(guess(count), direct, extra) for guess, direct, extra in cases]

        def share(block: int) -> float:
            times = [
                (_cycles(tile, window, block, n, copies * inputs, outputs, cpu) + extra) / direct
                for n, direct, extra in counts
            ]
            return sum(times) / len(times)

        shares = {block: share(block) for block in range(1, min(counts[-1][0], _LARGEST_BLOCK) + 1)}
        return min(shares.values()), min(shares, key=shares.__getitem__), counts[-1][0]

    wants_long_tiles = any(axis.wants_long_tiles for axis in axes)
    are_long = knobs.flag("long_tiles", wants_long_tiles)
    sides = [axis.tiles(are_long and axis.wants_long_tiles == wants_long_tiles) for axis in axes]
    blocks = {tile: best_block(tile) for tile in itertools.product(*sides)}
    ranked = sorted(blocks, key=lambda tile: blocks[tile][0])
    if not knobs.flag("winograd", blocks[ranked[0]][0] < 1 / _LEAST_GAIN):
        return None
    share, block, count = blocks[tile := knobs.choose("tile", ranked)]
    block = min(knobs.size("block", block), count)
    return Tiling(tile, block, knobs.choose("width", panel_widths(block, outputs, 4, cpu)), share)


def _direct_cycles(
    guess: Callable[[Extent], int], images: Extent, axes: Sequence[ConvAxis], inputs: int, outputs: int, cpu: Target
) -> float | None:
    """The estimated cycles of direct convolution, or None if it is too small to matter."""
    down, across = axes
    depth, lines, length = down.size * across.size * inputs, guess(images * down.outputs), guess(across.outputs)
    cycles = depth * lines * gemm_step_cycles(length, outputs, 4, cpu)
    if cycles <= _LEAST_CYCLES:
        return None
    for axis in axes:
        if axis.dilation > 1:  # many taps then fall on the padding, and are skipped
            cycles *= 1 - min(axis.size * axis.dilation / 4 / max(guess(axis.outputs), 1), 0.5)
    weight_bytes = depth * outputs * 4
    if depth * register_tile(length, outputs, 4, cpu).columns * 4 > MODEL.usable_l2 * cpu.l2_bytes:
        cycles += _refetch_cycles(weight_bytes, lines)  # one panel is too large to stay in L2 from row to row
    return cycles + weight_bytes / MODEL.memory_bytes_per_cycle  # the direct method does not prefetch them


@functools.lru_cache(maxsize=4096)
def _cycles(
    tile: tuple[int, ...], window: tuple[int, ...], block: int, count: int, inputs: int, outputs: int, cpu: Target
) -> float:
    height, side = (m + taps - 1 for m, taps in zip(tile, window, strict=True))
    points, blocks, lanes = height * side, ceil_div(count, block), cpu.lanes(4)
    weight_bytes, block_bytes = points * inputs * outputs * 4, points * block * inputs * 4
    transforms = ceil_div(inputs, lanes) * (
        side * MODEL.input_transform_cycles[height] + height * MODEL.input_transform_cycles[side]
    )
    transforms += ceil_div(outputs, lanes) * (
        side * MODEL.output_transform_cycles[height] + tile[0] * MODEL.output_transform_cycles[side]
    )
    per_block = (
        points * (inputs + MODEL.steps_per_tile_store) * gemm_step_cycles(block, outputs, 4, cpu) + block * transforms
    )
    width = register_tile(block, outputs, 4, cpu).columns
    working_set = weight_bytes + block_bytes + points * block * width * 4
    # A small block reuses each weight so little that it is not worth choosing just to fit them in L2.
    if working_set > (MODEL.usable_l2 if block > _SMALL_BLOCK else 0.5) * cpu.l2_bytes:
        per_block += _refetch_cycles(weight_bytes, blocks) / blocks
    if block_bytes > cpu.l2_bytes // 2:
        per_block *= MODEL.l2_overflow_penalty
    if 1 < blocks < _FEWEST_BLOCKS_TO_SHARE:
        per_block *= MODEL.few_blocks_penalty
    return _with_weights(blocks * per_block, weight_bytes)


def _refetch_cycles(weight_bytes: int, passes: int) -> float:
    """The exposed cycles of fetching weights from L3 again in each later pass, when they do not fit in L2."""
    return MODEL.exposed_l3_share * (passes - 1) * weight_bytes / MODEL.l3_bytes_per_cycle


def _with_weights(cycles: float, weight_bytes: int) -> float:
    """Adds the time to load the weights from memory. Prefetching hides most of the shorter of the two times."""
    fetching = weight_bytes / MODEL.memory_bytes_per_cycle
    return max(cycles, fetching) + MODEL.exposed_prefetch_share * min(cycles, fetching)


# ---- Ops ----


def filter_transform(sides: Sequence[int], window: Sequence[int]) -> NDArray[np.float64]:
    """Winograd's filter transform G for both axes, as one matrix from a filter's taps to a tile's points."""

    def along_one_axis(side: int, taps: int) -> NDArray[np.float64]:
        points = [0.0, *(sign * point for point in POINTS[side] for sign in (1, -1))] if side > 1 else []
        rows = [p ** np.arange(taps) / math.prod(p - q for q in points if q != p) for p in points]
        return np.array([*rows, np.eye(taps)[-1]])

    return np.kron(*map(along_one_axis, sides, window)).astype(np.float64)


def _transform_input(d: Sequence[Expr]) -> list[Expr]:
    """The input transform. A point's weights are the coefficients of the polynomial with the other points as roots."""
    if len(d) == 1:
        return list(d)
    points, pairs = POINTS[len(d)], []
    for p in points:
        others = [q for q in points if q != p]
        even, odd = _weighted_sum(d[2:-1:2], others), _weighted_sum(d[1:-1:2], others)
        pairs += [_plus(even, odd, p), _plus(even, odd, -p)]
    return [_weighted_sum(d[0::2], points), *pairs, _weighted_sum(d[1::2], points)]


def _weighted_sum(d: Sequence[Expr], roots: Sequence[float]) -> Expr:
    """The sum of `d` times the coefficients, lowest first, of the polynomial that is zero at the squares of `roots`."""
    total = d[-1]
    for term, coefficient in zip(d[:-1], np.polynomial.polynomial.polyfromroots(np.square(roots)), strict=False):
        total = _plus(total, term, float(coefficient))
    return total


def _plus(total: Expr, term: Expr, weight: float) -> Expr:
    return total + term if weight == 1 else total - term if weight == -1 else ir.fma(term, weight, total)


def _transform_output(p: Sequence[Expr], count: int) -> list[Expr]:
    """The output transform. Output i weights each point by its i-th power; infinity counts only in the last."""
    totals: list[Expr | None] = [p[0], *[None] * (count - 2), p[-1]][:count]
    for point, plus, minus in zip(POINTS[len(p)], p[1:-1:2], p[2:-1:2], strict=True):
        for i, total in enumerate(totals):
            term, weight = plus - minus if i % 2 else plus + minus, point**i
            if total is None:
                totals[i] = term if weight == 1 else term * weight
            else:
                totals[i] = _plus(total, term, weight)
    return [total for total in totals if total is not None]


@op(internal=True)
def stack_taps(
    x: Floats, extents: parameters.Shape, strides: Ints, paddings: Paddings, phases: Ints, chunks: Ints, window: Ints
) -> Tensor:
    """Rearranges `x` so that a strided or long convolution becomes one with stride 1 and a small `window`.

    Tap `(chunk * window + k) * stride + phase` becomes tap `k` of other channels. The result has a chunk and a phase
    axis for each spatial one, just before the channels.
    """
    axes = window_axes(x.shape, (1,), strides, paddings, (1,))

    def element(*at: Expr) -> Expr:
        taps = [at[3 + 2 * axis] * window[axis] * strides[axis] + at[4 + 2 * axis] for axis in (0, 1)]
        value, inside = under_window(x, axes, at[:3], taps, at[-1])
        return ir.select(inside, value, 0)

    return ir.compute((x.shape[0], *extents, chunks[0], phases[0], chunks[1], phases[1], x.shape[-1]), element, "taps")


@op(internal=True)
def winograd_conv(
    x: Floats, panels: Floats, outputs: int, lanes: int, paddings: Paddings, window: Ints, tile: Ints, block: int
) -> Tensor:
    """`conv` with stride 1, given the transformed filters as a packed matrix, with a row per point and input.

    The output is computed in tiles of shape `tile`. The tiles of all images are numbered consecutively, and each GEMM
    takes `block` of them.
    """
    return _winograd_stages(x, panels, outputs, lanes, paddings, window, tile, block, (1, 1))


@op(internal=True)
def dilated_winograd_conv(
    x: Floats,
    panels: Floats,
    outputs: int,
    lanes: int,
    paddings: Paddings,
    window: Ints,
    tile: Ints,
    block: int,
    dilations: Ints,
) -> Tensor:
    """`winograd_conv` with dilations. The pixels of a tile are as far apart as the taps, so tiles interleave."""
    return _winograd_stages(x, panels, outputs, lanes, paddings, window, tile, block, dilations)


def _winograd_stages(
    x: Tensor,
    panels: Tensor,
    outputs: int,
    lanes: int,
    paddings: Paddings,
    window: Ints,
    tile: Ints,
    block: int,
    dilations: Ints,
) -> Tensor:
    inputs, width = x.shape[-1], panels.shape[-1]
    (tall, wide), (height, side) = tile, [m + taps - 1 for m, taps in zip(tile, window, strict=True)]
    down, across = window_axes(x.shape, window, (1,), paddings, dilations)
    dy, dx = dilations
    grid = (x.shape[0], ceil_div(down.count(), tall * dy), dy, ceil_div(across.count(), wide * dx), dx)
    blocks, padded_outputs = ceil_div(size_of(grid), block), as_extent(ceil_div(outputs, lanes) * lanes)

    def down_columns(b: Expr, t: Expr, i: Expr, j: Expr, c: Expr) -> Expr:
        image, tile_row, y, tile_column, z = unravel(ir.minimum(b * block + t, size_of(grid) - 1), grid)
        rows = [down.source(tile_row * tall * dy + y, k) for k in range(height)]
        column = across.source(tile_column * wide * dx + z, j)
        pixels = [ir.select(down.holds(row) & across.holds(column), x[image, row, column, c], 0) for row in rows]
        return ir.choose(i, _transform_input(pixels))

    half_in = ir.compute((blocks, block, height, side, inputs), down_columns, "half_in")
    factors = ir.compute(
        (blocks, height, side, block, inputs),
        lambda b, i, j, t, c: ir.choose(j, _transform_input([half_in[b, t, i, k, c] for k in range(side)])),
        "factors",
    )
    r = ir.reduce_axis(inputs, "c")

    def multiplied(b: Expr, i: Expr, j: Expr, t: Expr, o: Expr) -> Expr:
        return ir.sum(factors[b, i, j, t, r] * panels[o // width, (i * side + j) * inputs + r, o % width], r)

    sums = ir.compute((blocks, height, side, block, padded_outputs), multiplied, "sums")
    products = ir.compute(sums.shape, lambda b, i, j, t, o: sums[b, i, j, t, o], "products")
    half_out = ir.compute(
        (blocks, block, tall, side, padded_outputs),
        lambda b, t, i, j, o: ir.choose(i, _transform_output([products[b, k, j, t, o] for k in range(height)], tall)),
        "half_out",
    )

    def along_rows(image: Expr, row: Expr, column: Expr, o: Expr) -> Expr:
        at = ravel((image, row // (tall * dy), row % dy, column // (wide * dx), column % dx), grid)
        line = [half_out[at // block, at % block, row // dy % tall, k, o] for k in range(side)]
        return ir.choose(column // dx % wide, _transform_output(line, wide))

    return ir.compute((x.shape[0], down.count(), across.count(), outputs), along_rows, "conv")


# ---- Strategy ----


def blocked(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """Runs the input transform on a block of tiles, then the GEMMs and output transform one panel at a time."""
    stages = [call.tensor(name) for name in _STAGES]
    half_in, factors, sums, products, half_out = stages
    inline_all_but(s, [tensor.stages[0] for tensor in stages])
    panels, box, size, lanes = (call.arguments[name] for name in ("panels", "tile", "block", "lanes"))
    width = panels.shape[-1]

    images, rows, columns, channels = s.loops(s.outputs[0])
    dilations = call.arguments.get("dilations", (1, 1))
    tile_row, row, row_phase = s.split(rows, box[0], dilations[0], tail=Tail.GUARD)
    tile_column, column, column_phase = s.split(columns, box[1], dilations[1], tail=Tail.GUARD)
    tiles_of_image = (tile_row, row_phase, tile_column, column_phase)
    s.reorder(*tiles_of_image, row, column)
    block, tile = s.split(s.fuse(images, *tiles_of_image), size, tail=Tail.GUARD)
    panel, in_panel = s.split(channels, width)
    vector, lane = s.split(in_panel, lanes)
    s.reorder(block, panel, tile, row, vector, column, lane)
    s.unroll(column)
    s.vectorize(lane)
    # With few blocks the threads share out the panels instead, once the whole input is transformed.
    by_blocks = knobs.flag("by_blocks", estimate(block.extent) >= _FEWEST_BLOCKS_TO_SHARE)
    if not by_blocks:
        s.reorder(panel, block)
    task = block if by_blocks else s.fuse(panel, block)
    s.parallel(task)
    if by_blocks and max(dilations) == 1:
        prefetch_tile(s, tile, (*box, width), cpu, ahead=size)

    s.compute_at(half_out, tile)
    _, _, i, j, channel = s.loops(half_out)
    _schedule_transform(s, j, i, channel, lanes)

    s.compute_at(products, panel if by_blocks else task)
    *_, tiles, channel = s.loops(products)
    register_tile, tile = s.split(tiles, knobs.size("rows", rows_for(size, width, 4, cpu)))
    s.unroll(tile)
    s.vectorize(channel)
    s.compute_at(sums, register_tile)
    hold_in_registers(s, sums)
    steps = unroll_sum(s, s.loops(sums)[0], knobs)
    if estimate(panels.size) * 4 > cpu.l2_bytes or estimate(block.extent) == 1:  # the weights are not in L2
        prefetch_next(s, panels, factors.shape[-1] * width, width, steps, register_tile)

    if by_blocks:
        s.compute_at(factors, block)
    _schedule_input_transform(s, half_in, factors, lanes, is_parallel=not by_blocks)
    if exceeds_l2(x := call.arguments["x"], cpu) and not x.stages and max(dilations) == 1:
        *_, vector, _, _ = s.loops(half_in)
        for line in range(estimate(half_in.shape[2])):
            s.prefetch(x, vector, line * x.strides[1] + _TILES_AHEAD * box[1] * x.strides[2])


def _schedule_input_transform(s: Schedule, half_in: Tensor, factors: Tensor, lanes: int, is_parallel: bool) -> None:
    block, i, j, tile, channels = s.loops(factors)
    vectors = ceil_div(estimate(channels.extent), lanes)
    at_once = next(n for n in range(min(_VECTORS_AT_ONCE, vectors), 0, -1) if vectors % n == 0)
    run, channel = s.split(channels, at_once * lanes, tail=Tail.GUARD)
    s.reorder(block, tile, run, i, j, channel)
    if is_parallel:
        s.parallel(s.fuse(block, tile))
    _schedule_transform(s, i, j, channel, lanes)
    s.compute_at(half_in, run)
    _, _, i, j, channel = s.loops(half_in)
    _schedule_transform(s, j, i, channel, lanes)


def _schedule_transform(s: Schedule, line: Loop, point: Loop, channel: Loop, lanes: int) -> None:
    """The points of one line are unrolled, so that they share their loads and their partial sums."""
    vector, lane = s.split(channel, lanes)
    s.reorder(line, vector, point, lane)
    s.unroll(point)
    s.vectorize(lane)


WINOGRAD = Implementation(RULES, (winograd_conv, dilated_winograd_conv), blocked, conflict_stride=MODEL.conflict_stride)
