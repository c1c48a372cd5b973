"""The strategy for any kernel: element-wise chains, data movement, reductions, softmax, norms and routines.

Cheap stages are inlined. The others are computed a row, or a strip of columns, at a time where that repeats no work.
`vector_loops.py` then arranges the inner loops of each stage.
"""

from collections.abc import Collection, Sequence

from cinn_py.ir import Var, estimate
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tensor import Role, Stage, stages_of
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies import analysis, prefetching
from cinn_py.schedules.strategies.common import ENOUGH_TASKS, share_out, steps_in, with_role
from cinn_py.schedules.strategies.vector_loops import consecutive_reduction, nontrivial, tile_and_vectorise, vectorise
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import Target

_CHEAP = 4
"""The most instructions that are worth repeating to save a store and a load."""
_MOST_LOADS = 64
"""The most loads that inlining may produce. Along a chain of stencils they would grow exponentially."""
_WIDEST_STRIP = 2048
_FEW_TASKS = 8
_SMALLEST_PART, _FEWEST_STEPS = 2**15, 128
"""The least that one part of a parallel reduction reads: elements in all, and elements for each result."""


def by_structure(
    s: Schedule, knobs: Knobs, cpu: Target, stored: Collection[Stage] = (), scheduled: Collection[Stage] = ()
) -> None:
    for stage in reversed(s.stages):
        if stage not in stored and _is_worth_inlining(s, stage):
            s.compute_inline(stage)
    placed = {stage for stage in s.stages if stage.init and _reduce_in_parts(s, stage, knobs, cpu)}
    for stage in reversed(s.stages):
        if stage not in placed and stage not in scheduled:
            attached, shared = _attachable_to(s, stage)
            if attached and _has_short_rows(s, stage, shared, cpu):
                attached = []
            placed.update(attached)
            if attached:
                _schedule_together(s, stage, attached, shared, knobs, cpu)
            else:
                _schedule_alone(s, stage, knobs, cpu)


def _is_worth_inlining(s: Schedule, stage: Stage) -> bool:
    if stage.init or s.obstacle_to_moving(stage):
        return False
    nest = s.nest(stage)
    reads = [(reader, a) for reader in s.readers(stage) for a in reader.accesses if a.tensor in stage.outputs]
    evaluations = sum(steps_in(reader.loops) * (8 if analysis.has_inner_loops(reader) else 1) for reader, _ in reads)
    loads = sum(access.tensor in nest.reads for access in nest.accesses)
    if len(reads) > 1 and loads > 1 and len(reads) * loads > _MOST_LOADS:
        return False
    return analysis.step_cost(nest) <= _CHEAP or evaluations <= steps_in(nest.loops)


def _reduce_in_parts(s: Schedule, stage: Stage, knobs: Knobs, cpu: Target) -> bool:
    """Parallelises a long reduction with few results by `rfactor`. Returns whether the stage is one.

    The parts depend on the shapes alone, and are combined in order, so the bits do not depend on the threads.
    """
    nest = s.nest(stage)
    spatial, reducing = (nontrivial(with_role(nest.loops, role)) for role in (Role.SPATIAL, Role.REDUCTION))
    by_rows, steps = consecutive_reduction(nest) is not None, steps_in(nest.loops)
    if not reducing or not steps or steps_in(spatial) >= _FEW_TASKS * (1 if by_rows else _WIDEST_STRIP):
        return False
    loop = max(reducing, key=lambda loop: estimate(loop.extent))
    extent = estimate(loop.extent)
    least = max(_SMALLEST_PART * extent // steps, _FEWEST_STEPS * extent // steps_in(reducing), 1)
    size = 1 << (max(least, extent // ENOUGH_TASKS) - 1).bit_length()
    if extent < 4 * size and (spatial or isinstance(loop.extent, int)):
        return False
    parts = s.split(loop, knobs.size("part", size))[0]
    partial = s.rfactor(parts).stages[0]
    *results, part = with_role(s.loops(partial), Role.SPATIAL)
    s.reorder(part, *results)
    if by_rows:
        s.vectorize(parts)
    else:
        for tensor in partial.outputs:
            s.transform_layout(tensor, lambda *at: (at[-1], *at[:-1]))
        s.reorder(parts, *spatial)
        s.vectorize(spatial[-1])
    return True


def _attachable_to(s: Schedule, consumer: Stage) -> tuple[list[Stage], list[Loop]]:
    """The producers that can be computed inside `consumer`, last first, and the loops of it that all share."""
    shared = nontrivial(with_role(s.loops(consumer), Role.SPATIAL))
    follows: dict[Stage, dict[Loop, Var]] = {consumer: {loop: loop.var for loop in shared}}
    for stage in reversed(s.stages[: s.stages.index(consumer)]):
        readers = s.readers(stage)
        if s.obstacle_to_moving(stage) or not readers or not all(reader.stage in follows for reader in readers):
            continue
        axes = {}
        for loop in shared:
            found = {analysis.aligned_axis(reader, s.nest(stage), follows[reader.stage][loop]) for reader in readers}
            if len(found) == 1 and (axis := found.pop()) is not None:
                axes[loop] = axis
        # Giving up a shared loop makes the consumer's rows longer, which only a reduction is worth.
        if axes and (len(axes) == len(shared) or any(earlier.init for earlier in stages_of(stage.outputs))):
            follows[stage], shared = axes, list(axes)
    return list(follows)[1:], shared


def _has_short_rows(s: Schedule, consumer: Stage, shared: Sequence[Loop], cpu: Target) -> bool:
    """Whether a row fills few lanes, as in a two-class softmax. Separate stages can put several in a vector."""
    row = [loop for loop in nontrivial(s.loops(consumer)) if loop not in shared]
    is_innermost = row == nontrivial(s.loops(consumer))[len(shared) :]
    return is_innermost and all(isinstance(loop.extent, int) for loop in row) and 1 < steps_in(row) <= cpu.lanes(4) // 2


def _work(s: Schedule, stages: Sequence[Stage], cpu: Target) -> float:
    nests = [s.nest(stage) for stage in stages]
    return sum(steps_in(n.loops) * (analysis.step_cost(n) + 4) for n in nests) / cpu.lanes(4)


def _schedule_together(
    s: Schedule, consumer: Stage, attached: Sequence[Stage], shared: list[Loop], knobs: Knobs, cpu: Target
) -> None:
    work = _work(s, [consumer, *attached], cpu)
    by_rows = any(consecutive_reduction(s.nest(producer)) for producer in attached)
    own = [loop for loop in s.loops(consumer) if loop not in shared]
    if by_rows or shared[-1] is not nontrivial(with_role(s.loops(consumer), Role.SPATIAL))[-1]:
        s.reorder(*shared, *own)
        site = _share_out(s, shared, work, knobs)
        vectorise(s, consumer, own, knobs)
    else:
        *outer, columns = shared
        rows = max(steps_in(s.loops(producer)) for producer in attached) // max(steps_in(shared), 1)
        strip, column = s.split(columns, knobs.size("strip", _strip_width(columns, steps_in(outer), rows, cpu)))
        s.reorder(*outer, strip, *own, column)
        site = _share_out(s, [*outer, strip], work, knobs)
        s.vectorize(column)
    for producer in attached:
        s.compute_at(producer, site)
    for producer in attached:
        vectorise(s, producer, s.loops(producer), knobs)
    if by_rows:
        _overlap_next_row(s, [consumer, *attached], cpu)


def _overlap_next_row(s: Schedule, stages: Sequence[Stage], cpu: Target) -> None:
    """Prefetches the next row during the pass with most arithmetic, or the first pass would wait for memory."""
    passes = [(s.nest(stage), read) for stage in stages if not stage.init for read in s.nest(stage).accesses]
    far = [(nest, read) for nest, read in passes if prefetching.exceeds_l2(read.tensor, cpu) and not read.tensor.stages]
    if far:
        nest, read = max(far, key=lambda pair: analysis.step_cost(pair[0]))
        prefetching.prefetch_next_row(s, read.tensor, nest.loops[-1])


def _strip_width(columns: Loop, other_tasks: int, rows: int, cpu: Target) -> int:
    """The columns in a strip: a few vectors, which stay in registers, unless the matrix is too large for L2."""
    extent, narrow = max(estimate(columns.extent), 1), 4 * cpu.lanes(4)
    if rows * extent * 4 <= cpu.l2_bytes // 2:
        return min(narrow, extent) if isinstance(columns.extent, int) else narrow
    strips = max(ceil_div(extent, _WIDEST_STRIP), 1 if other_tasks > 1 else 2)
    return ceil_div(extent, strips * cpu.lanes(4)) * cpu.lanes(4)


def _schedule_alone(s: Schedule, stage: Stage, knobs: Knobs, cpu: Target) -> None:
    work, own_tasks = _work(s, [stage], cpu), analysis.parallel_steps(s.nest(stage))
    outer = tile_and_vectorise(s, stage, work, knobs, cpu)
    # A routine's own parallel loops would run serially inside another.
    if outer and (not own_tasks or knobs.flag("share_rows", steps_in(outer) >= own_tasks)):
        _share_out(s, outer, work, knobs)


def _share_out(s: Schedule, loops: Sequence[Loop], work: float, knobs: Knobs) -> Loop:
    """`share_out`, with a knob for its threshold: near that, only a measurement can tell whether threads pay."""
    return share_out(s, loops, work * knobs.choose("eagerness", (1, 8, 1 / 8)))
