"""Steps that several strategies share."""

import math
from collections.abc import Collection, Sequence

from cinn_py.ir import Extent, Tensor, dtypes, estimate
from cinn_py.ir.shapes import at_least, ceil_div, without
from cinn_py.ir.tensor import Role, Stage
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategies.analysis import step_cost
from cinn_py.schedules.strategy import Knobs

LEAST_PARALLEL_WORK = 2**14
"""The vector operations below which waking a second thread costs more than it saves."""
ENOUGH_TASKS = 64
"""With this many tasks, the pool can balance any likely number of threads."""
_LONGEST_UNROLLED_EPILOGUE = 12
_SMALLEST_ROLLED_TILE_BYTES, _FEWEST_ROLLED_STEPS = 14 * 64, 24


def steps_in(loops: Sequence[Loop]) -> int:
    return math.prod(estimate(loop.extent) for loop in loops)


def with_role(loops: Sequence[Loop], role: Role) -> list[Loop]:
    return [loop for loop in loops if loop.role is role]


def inline_all_but(s: Schedule, kept: Collection[Stage]) -> None:
    for stage in reversed(s.stages):
        if stage not in kept and not stage.init and s.obstacle_to_moving(stage) is None:
            s.compute_inline(stage)


def share_out(s: Schedule, loops: Sequence[Loop], work: float) -> Loop:
    """Fuses enough of the outer `loops` into one parallel loop, and returns the innermost loop that results.

    A symbolic extent may be far larger than its hint, so with one the loop is parallel however small `work` seems.
    """
    if work < LEAST_PARALLEL_WORK and all(isinstance(loop.extent, int) for loop in loops):
        return loops[-1]
    count = next((n for n in range(1, len(loops)) if steps_in(loops[:n]) >= ENOUGH_TASKS), len(loops))
    tasks = s.fuse(*loops[:count])
    s.parallel(tasks)
    return tasks if count == len(loops) else loops[-1]


def in_parts(s: Schedule, loop: Loop, count: Extent, knob: str, knobs: Knobs) -> tuple[Loop, ...]:
    """Splits `loop` into `count` equal blocks. A symbolic block size is worked out at each call."""
    return s.split(loop, knobs.size(knob, ceil_div(loop.extent, at_least(count, 1))), tail=Tail.GUARD)


def move_axis_last(s: Schedule, tensor: Tensor, axis: int) -> None:
    if axis != tensor.rank - 1:
        s.transform_layout(tensor, lambda *at: (*without(at, axis), at[axis]))


def hold_in_registers(s: Schedule, stage: Stage | Tensor, axis: int = -1) -> None:
    """Keeps a stage's results in registers: its spatial loops go innermost and are unrolled, with `axis` in lanes."""
    rows = with_role(s.loops(stage), Role.SPATIAL)
    axis %= len(rows)
    lanes = rows.pop(axis)
    if any(loop.extent != 1 for loop in rows[axis:]):
        for tensor in s.nest(stage).stage.outputs:
            move_axis_last(s, tensor, axis)
    s.reorder(*with_role(s.loops(stage), Role.REDUCTION), *rows, lanes)
    if rows:
        s.unroll(*rows)
    s.vectorize(lanes)


def unroll_sum(s: Schedule, steps: Loop, knobs: Knobs) -> Loop:
    """Unrolls the reduction loop `steps` of a micro-kernel a few times, and returns the outer loop.

    A long sum into a large tile stays rolled: each step hides the loop's overhead, and copies are slow to compile.
    """
    loops = s.loops(steps.stage)
    tile = steps_in(with_role(loops[loops.index(steps) :], Role.SPATIAL)) * dtypes.itemsize(
        steps.stage.outputs[0].dtype
    )
    is_large = tile >= _SMALLEST_ROLLED_TILE_BYTES and estimate(steps.extent) >= _FEWEST_ROLLED_STEPS
    count = knobs.size("steps_at_once", 1 if is_large else 4)
    if count == 1 or estimate(steps.extent) < 2 * count:
        return steps
    steps, step = s.split(steps, count)
    s.unroll(step)
    return steps


def has_short_epilogue(nest: Nest) -> bool:
    return step_cost(nest) <= _LONGEST_UNROLLED_EPILOGUE


def run_epilogue(s: Schedule, accumulator: Stage, tile: Loop, row: Loop, lanes: Loop) -> None:
    """Schedules the two innermost loops of the epilogue, which reads a tile of accumulators.

    Unrolled, a long epilogue would be slow to compile and short of registers, so it reads a copy on the stack.
    """
    s.vectorize(lanes)
    if has_short_epilogue(s.nest(tile.stage)):
        s.unroll(row)
        return
    hold_in_registers(s, s.cache_read(accumulator.outputs[0], at=tile))
