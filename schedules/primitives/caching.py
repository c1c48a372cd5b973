"""The primitives that add storage: copies of what is read, tiles of what is written, and partial results."""

from dataclasses import replace

from cinn_py.errors import ScheduleError
from cinn_py.ir.computes import compute
from cinn_py.ir.expr import Load, Var
from cinn_py.ir.rewriting import load_rewriter, rewrite_body
from cinn_py.ir.stmt import Accumulate
from cinn_py.ir.tensor import Role, Stage, Tensor
from cinn_py.ir.values import all_of
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.primitives.compute_at import compute_at
from cinn_py.schedules.primitives.layout import Layout
from cinn_py.schedules.regions import resolution
from cinn_py.schedules.state import ScheduleState


def cache_read(state: ScheduleState, tensor: Tensor, site: Loop | None) -> tuple[ScheduleState, Tensor]:
    readers, writers = state.readers([tensor]), state.writers([tensor])
    if site is not None:
        state.nest_of("cache at", site)
        readers = [reader for reader in readers if state.runs_inside(reader.stage, site)]
    reason = None
    if not readers:
        reason = "no stage reads it there; pick a tensor that is read, and a loop of a reader"
    elif not all(state.is_done_before(writer.stage, reader.stage) for writer in writers for reader in readers):
        reason = "it is not complete before its readers start; cache it before placing it or them"
    if reason:
        raise ScheduleError(f"cannot cache {tensor.name}{f' at {site}' if site else ''}: {reason}")
    cache = compute(tensor.shape, lambda *at: tensor[at], f"{tensor.name}_cache")
    copy = Nest.of(cache.stages[0])
    if copy.reads and tensor.dtype != cache.dtype:
        raise ScheduleError(f"cannot cache {tensor.name}: it holds indices; cast them to int64 in a stage of their own")
    redirect = load_rewriter({tensor}, lambda access: Load(cache, access.args))
    state = state.with_nests(*(reader.reading(redirect) for reader in readers))
    state = state.with_nest_at(_position_after(state, writers), copy)
    return state if site is None else compute_at(state, copy, site), cache


def _position_after(state: ScheduleState, nests: list[Nest]) -> int:
    return max((state.position(nest.stage) + 1 for nest in nests), default=0)


def cache_write(state: ScheduleState, nest: Nest, site: Loop) -> ScheduleState:
    reason = None
    if state.nest_of("cache at", site) is not nest:
        reason = f"that is a loop of another stage; pick one of {list(nest.loops)}"
    elif nest.stage.is_routine:
        reason = "it is written as statements; give it an ir.local of its own"
    elif nest.cache_site is not None:
        reason = f"it is cached at {nest.cache_site} already; a stage has one cache"
    elif early := [x for x in state.attached(*nest.loops[nest.depth(site) + 1 :]) if x.reads & {*nest.stage.outputs}]:
        reason = f"{early[0].stage.name} needs its results sooner, at {early[0].site}; pick that loop, or one inside it"
    if reason:
        raise ScheduleError(f"cannot cache {nest.stage.name} at {site}: {reason}")
    return state.with_nests(nest.scheduled(cache_site=site))


def rfactor(state: ScheduleState, loop: Loop) -> tuple[ScheduleState, Tensor]:
    nest = state.nest_of("factor out", loop)
    if reason := obstacle_to_factoring(state, nest, loop):
        raise ScheduleError(f"cannot factor out {loop}: {reason}")
    (step,) = nest.body
    assert isinstance(step, Accumulate)
    spatial = nest.axes[: len(nest.stage.axes_with(Role.SPATIAL))]
    rest = [other for other in nest.loops if other.role is Role.REDUCTION and other is not loop]
    shape = (*nest.stage.outputs[0].shape, loop.extent)
    partials = {tensor: Tensor(shape, tensor.dtype, f"{tensor.name}_partial") for tensor in nest.stage.outputs}

    # The stage of partial results takes over the reduction's body, in terms of the current reduction loops.
    to_partial = load_rewriter(partials.keys(), lambda total: Load(partials[total.tensor], (*total.args, loop.var)))
    body, where = rewrite_body(nest.body, to_partial), nest.where
    for binding in nest.bindings:
        if binding.role is Role.REDUCTION:
            resolve = resolution(binding.values)
            body, where = rewrite_body(body, resolve), all_of([binding.guard, resolve(where)])
    axes: dict[Var, Role] = dict.fromkeys((*spatial, loop.var), Role.SPATIAL) | {x.var: x.role for x in rest}
    stage = Stage(f"{nest.stage.name}_partial", axes, body, rewrite_body(nest.init, to_partial), where)
    for partial in partials.values():
        partial.stages.append(stage)

    total = nest.scheduled(
        loops=tuple([other for other in nest.loops if other not in rest]),
        body=(replace(step, values=tuple(map(to_partial, step.targets))),),
        where=all_of([]),
        bindings=tuple([binding for binding in nest.bindings if binding.role is not Role.REDUCTION]),
        modes={other: mode for other, mode in nest.modes.items() if other not in rest},
        prefetches=(),
    )
    return state.with_nests(total).with_nest_at(state.position(nest.stage), Nest.of(stage)), stage.outputs[0]


def obstacle_to_factoring(state: ScheduleState, nest: Nest, loop: Loop) -> str | None:
    if loop.role is not Role.REDUCTION:
        return "it is not a reduction loop; pick one that is"
    if nest.follows or nest.cache_site is not None:
        return f"{nest.stage.name} follows another stage, or is cached; use rfactor first"
    for writer in state.writers(nest.reads):
        if writer.stage.outputs[0] in state.regions:
            return f"{writer.stage.name}, which it reads, is placed already; use rfactor first"
    return None


def transform_layout(state: ScheduleState, tensor: Tensor, layout: Layout) -> ScheduleState:
    if tensor in state.outputs or not state.writers([tensor]):
        raise ScheduleError(
            f"cannot lay out {tensor.name}: it is an input or an output, which the caller lays out, or is not stored; "
            "lay out a copy from cache_read"
        )
    return replace(state, layouts={**state.layouts, tensor: layout})


def stream(state: ScheduleState, tensor: Tensor) -> ScheduleState:
    if tensor not in state.outputs:
        raise ScheduleError(
            f"cannot stream {tensor.name}: it is no output, so it is better kept in the cache; pick one"
        )
    return replace(state, streamed=state.streamed | {tensor})
