"""The primitives that change the loops of one stage."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral

from cinn_py.errors import ScheduleError
from cinn_py.ir import indices
from cinn_py.ir.dots import narrow_factors
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Dim, Expr, Extent, Var, is_size
from cinn_py.ir.reductions import SUM
from cinn_py.ir.shapes import as_extent, ceil_div, size_of, unravel
from cinn_py.ir.stmt import Accumulate, Mode, Vectors
from cinn_py.ir.tensor import Role, Tensor
from cinn_py.schedules.nest import Binding, Loop, Nest, PrefetchHint
from cinn_py.schedules.primitives.caching import obstacle_to_factoring
from cinn_py.schedules.primitives.store_at import check_keeps_windows
from cinn_py.schedules.state import ScheduleState

LONGEST_UNROLL = 1024
_LONGEST_DOT = 64
_LANES, _INTERLEAVES = (1, 2, 4, 8, 16, 32, 64), range(1, 9)
_LARGEST_TILE = 2**48
"""A limit on split factors, so that positions cannot wrap around in 64 bits."""


def split(
    state: ScheduleState, loop: Loop, factors: Sequence[Extent], peels: bool
) -> tuple[ScheduleState, tuple[Loop, ...]]:
    nest = state.nest_of("split", loop)
    check_keeps_windows(state, "split", [loop])
    if not factors or not all(map(_is_positive_size, factors)):
        raise ScheduleError(
            f"cannot split {loop} by {list(factors)}: give one or more positive whole factors, "
            "or sizes that are always positive, such as ir.maximum(n // 4, 1)"
        )
    factors = [as_extent(factor) if isinstance(factor, Expr) else int(factor) for factor in factors]
    if math.prod(factor for factor in factors if isinstance(factor, int)) > _LARGEST_TILE:
        raise ScheduleError(f"cannot split {loop} by {factors}: no tensor is that large; use smaller factors")
    extents = (ceil_div(loop.extent, size_of(factors)), *factors)
    suffixes = "oi" if len(factors) == 1 else [f"_{i}" for i in range(len(extents))]
    names = [loop.var.name + suffix for suffix in suffixes]
    parts = tuple([Loop(Var(*part), loop.role, nest.stage) for part in zip(names, extents, strict=True)])
    value = indices.weighted_sum((part.var * size_of(factors[i:]), 1) for i, part in enumerate(parts))
    guard = value < loop.extent
    if peels and guard is not indices.TRUE:
        nest = replace(nest, peeled={**nest.peeled, parts[0].var: False})
    if loop in nest.modes:
        mode = nest.modes[loop]
        heirs = {Mode.PARALLEL: parts[:1], Mode.VECTOR: parts[-1:]}.get(mode) or filter(_can_unroll, parts)
        nest = replace(nest, modes={**_without(nest, loop), **dict.fromkeys(heirs, mode)})
    return _rebind(state, nest, [loop], parts, Binding({loop.var: value}, loop.role, guard)), parts


def _is_positive_size(factor: object) -> bool:
    if isinstance(factor, Expr):
        return factor.dtype == INDEX and is_size(factor) and factor.lo >= 1
    return isinstance(factor, Integral) and int(factor) > 0


def fuse(state: ScheduleState, loops: tuple[Loop, ...]) -> tuple[ScheduleState, Loop]:
    nest = state.nest_of("fuse", *loops)
    if len(loops) == 1:
        return state, loops[0]
    check_keeps_windows(state, "fuse", loops)
    reason = None
    if nest.loops[nest.depth(loops[0]) :][: len(loops)] != loops:
        reason = f"they are not neighbours, in this order, in {list(nest.loops)}; reorder first"
    elif len({loop.role for loop in loops}) > 1:
        reason = "spatial, reduction and ordered loops do not mix; fuse loops of one kind"
    elif marked := [loop for loop in loops if loop in nest.modes]:
        reason = f"{marked[0]} is {nest.modes[marked[0]].name.lower()} already; fuse first, and mark the fused loop"
    elif attached := state.attached(*loops[:-1]):
        reason = f"{attached[0].stage.name} is computed between them; fuse first, and compute it at the fused loop"
    elif nest.cache_site in loops[:-1]:
        reason = "the results are cached between them; fuse first, and cache them at the fused loop"
    if reason:
        raise ScheduleError(f"cannot fuse {list(loops)}: {reason}")
    extents = [loop.extent for loop in loops]
    fused = Loop(Var("_".join(loop.var.name for loop in loops), size_of(extents)), loops[0].role, nest.stage)
    values = dict(zip((loop.var for loop in loops), unravel(fused.var, extents), strict=True))
    return _rebind(state, nest, loops, (fused,), Binding(values, fused.role)), fused


def _rebind(
    state: ScheduleState, nest: Nest, old: Sequence[Loop], new: tuple[Loop, ...], binding: Binding
) -> ScheduleState:
    """Replaces the loops `old` by `new`. Whatever was attached to an old loop moves to the last new one."""
    depth = nest.depth(old[0])
    changed = nest.scheduled(
        loops=nest.loops[:depth] + new + nest.loops[depth + len(old) :],
        bindings=(*nest.bindings, binding),
        prefetches=tuple([replace(x, loop=new[-1]) if x.loop in old else x for x in nest.prefetches]),
        cache_site=new[-1] if nest.cache_site in old else nest.cache_site,
    )
    return state.with_nests(changed, *(replace(child, site=new[-1]) for child in state.attached(*old)))


def reorder(state: ScheduleState, loops: Sequence[Loop]) -> ScheduleState:
    nest = state.nest_of("reorder", *loops)
    arriving = iter(loops)
    order = tuple([next(arriving) if loop in loops else loop for loop in nest.loops])
    before, after = (
        [loop for loop in side if loop.role is Role.ORDERED and loop.extent != 1] for side in (nest.loops, order)
    )
    if before != after:
        raise ScheduleError(
            f"cannot reorder to {list(order)}: later steps depend on earlier ones; keep {before} in this order"
        )

    # A loop in the same place, with the same loops around it, has the same steps in the same order.
    displaced = [x for i, x in enumerate(nest.loops) if order[i] is not x or {*order[:i]} != {*nest.loops[:i]}]
    check_keeps_windows(state, "move a loop across", displaced)

    def moved(site: Loop) -> Loop:
        """The new loop for what was attached at `site`. It stays inside all the loops that were around it."""
        return max(nest.loops[: nest.depth(site) + 1], key=order.index)

    attached = state.attached(*nest.loops)
    for child in attached:
        if child.follows and child.site and order.index(moved(child.site)) != nest.depth(child.site):
            raise ScheduleError(
                f"cannot reorder to {list(order)}: {child.stage.name} runs at the end of {child.site}, "
                "so no loop may cross that one; reorder before reverse_compute_at or compute_with"
            )
    prefetches = [replace(x, loop=moved(x.loop)) if isinstance(x.offset, Expr) else x for x in nest.prefetches]
    changed = nest.scheduled(
        loops=order, cache_site=nest.cache_site and moved(nest.cache_site), prefetches=tuple(prefetches)
    )
    return state.with_nests(changed, *(replace(child, site=moved(child.site)) for child in attached if child.site))


def parallel(state: ScheduleState, loop: Loop) -> ScheduleState:
    nest = state.nest_of("parallelise", loop)
    check_keeps_windows(state, "parallelise", [loop])
    if loop.role is Role.REDUCTION:
        advice = "" if obstacle_to_factoring(state, nest, loop) else ", or rfactor this one"
        raise ScheduleError(
            f"cannot parallelise {loop}: its steps add to the same elements; pick a spatial loop{advice}"
        )
    if loop.role is Role.ORDERED:
        raise ScheduleError(f"cannot parallelise {loop}: each step depends on the last; pick a spatial loop")
    return state.with_nests(nest.scheduled(modes={**nest.modes, loop: Mode.PARALLEL}))


def vectorize(state: ScheduleState, loop: Loop, vectors: Vectors) -> ScheduleState:
    nest = state.nest_of("vectorise", loop)
    check_keeps_windows(state, "vectorise", [loop])
    if loop.role is Role.ORDERED:
        raise ScheduleError(f"cannot vectorise {loop}: each step depends on the last; pick a spatial loop")
    for (name, count), options in zip(vectors._asdict().items(), (_LANES, _INTERLEAVES), strict=True):
        if count is not None and (type(count) is not int or count not in options):
            raise ScheduleError(f"cannot vectorise {loop} with {name}={count!r}: give one of {list(options)}, or None")
    others = {other: mode for other, mode in nest.modes.items() if mode is not Mode.VECTOR}
    return state.with_nests(nest.scheduled(modes={**others, loop: Mode.VECTOR}, vectors=vectors))


def unroll(state: ScheduleState, loops: Sequence[Loop], jam: bool) -> ScheduleState:
    nest = state.nest_of("unroll", *loops)
    check_keeps_windows(state, "jam", loops if jam else ())
    for loop in loops:
        if not _can_unroll(loop):
            raise ScheduleError(
                f"cannot unroll {loop}: it has {loop.extent} steps, not a constant of up to {LONGEST_UNROLL}; "
                "split it and unroll the inner loop"
            )
        if jam and loop.role is not Role.SPATIAL:
            raise ScheduleError(f"cannot jam {loop}: its steps are not independent; pick a spatial loop")
    jammed = nest.jammed.union(loops) if jam else nest.jammed.difference(loops)
    return state.with_nests(nest.scheduled(modes={**nest.modes, **dict.fromkeys(loops, Mode.UNROLLED)}, jammed=jammed))


def tensorize(state: ScheduleState, loop: Loop) -> ScheduleState:
    nest = state.nest_of("tensorize", loop)
    step, reason = nest.body[0], None
    if loop.role is not Role.REDUCTION or not isinstance(step, Accumulate) or step.reducer is not SUM:
        reason = "it is not a loop of an ir.sum; pick one that is"
    elif len(step.values) > 1 or not narrow_factors(step.values[0]):
        reason = (
            f"the term `{step.values[0]}` is not an int32 product of two values that fit in int16; "
            'write it as a.astype("int32") * b.astype("int32") of int8, uint8 or int16, and inline those casts'
        )
    elif not isinstance(loop.extent, int) or loop.extent > _LONGEST_DOT:
        reason = (
            f"it has {loop.extent} steps, not a constant of up to {_LONGEST_DOT}; "
            "split it by 4, or by 2 for int16, and tensorize the inner loop"
        )
    if reason:
        raise ScheduleError(f"cannot tensorize {loop}: {reason}")
    return state.with_nests(nest.scheduled(modes={**nest.modes, loop: Mode.UNROLLED}, tensorized=loop))


def _can_unroll(loop: Loop) -> bool:
    return isinstance(loop.extent, int) and loop.extent <= LONGEST_UNROLL


def _without(nest: Nest, loop: Loop) -> dict[Loop, Mode]:
    return {other: mode for other, mode in nest.modes.items() if other is not loop}


def peel(state: ScheduleState, loop: Loop) -> ScheduleState:
    nest = state.nest_of("peel", loop)
    return state.with_nests(nest.scheduled(peeled={**nest.peeled, loop.var: True}))


def prefetch(state: ScheduleState, tensor: Tensor, loop: Loop, offset: Extent, steps: int) -> ScheduleState:
    nest = state.nest_of("prefetch at", loop)
    reason = None
    if not isinstance(steps, int) or not _is_known_at(state, loop, offset):
        reason = f"{offset!r} elements and {steps!r} steps are no distance; use whole numbers, sizes and outer loops"
    elif not any(state.runs_inside(user.stage, loop) for user in (*state.readers([tensor]), *state.writers([tensor]))):
        reason = "nothing reads or writes it there; pick a loop of a stage that does"
    elif tensor in state.regions:
        reason = "it is computed piece by piece, as it is needed; prefetch what it is computed from"
    if reason:
        raise ScheduleError(f"cannot prefetch {tensor.name} at {loop}: {reason}")
    return state.with_nests(nest.scheduled(prefetches=(*nest.prefetches, PrefetchHint(loop, tensor, offset, steps))))


def _is_known_at(state: ScheduleState, loop: Loop, index: Extent) -> bool:
    if not isinstance(index, Expr):
        return isinstance(index, int)
    known: set[Var] = set()
    for nest in state.enclosing(loop.stage):
        known |= {outer.var for outer in nest.loops[: nest.depth(loop) + 1]}
        loop = nest.site or loop
    return index.dtype == INDEX and all(isinstance(source, Dim) or source in known for source in index.free)
