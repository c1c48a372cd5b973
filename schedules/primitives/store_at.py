"""The primitive that keeps a producer's results from one step of a loop to the next: a sliding window."""

from collections.abc import Sequence
from dataclasses import replace

from cinn_py.errors import ScheduleError
from cinn_py.ir import indices
from cinn_py.ir.bounds import extreme
from cinn_py.ir.expr import Affine, Expr, Prim, Var
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.stmt import Mode
from cinn_py.ir.tensor import Role
from cinn_py.ir.values import all_of, select
from cinn_py.schedules.nest import Loop, Nest, Span
from cinn_py.schedules.regions import guards_around, in_loops, span_of
from cinn_py.schedules.state import ScheduleState


def store_at(state: ScheduleState, nest: Nest, storage: Loop | None, folds: bool) -> ScheduleState:
    """The window slides along the loop just inside `storage`. Each step skips the rows that the last one held."""

    def refusal(reason: str) -> ScheduleError:
        return ScheduleError(f"cannot store {nest.stage.name} at {storage or 'the root'}: {reason}")

    if nest.site is None or nest.follows:
        raise refusal("it is not computed at a loop of a reader; use compute_at first")
    host = state.nests[nest.site.stage]
    outer = host.loops[: host.depth(nest.site)]
    if storage is not None and storage not in outer:
        raise refusal(f"pick a loop around {nest.site}, where it is computed: one of {[*outer, None]}")
    loops = host.loops[0 if storage is None else host.depth(storage) + 1 : len(outer) + 1]
    if reason := _obstacle(state, nest, host, loops):
        raise refusal(reason)

    step, spans = loops[0].var, state.regions[nest.stage.outputs[0]]
    starts = [in_loops(host, span.start) for span in spans]
    moving = [axis for axis, start in enumerate(starts) if step in start.free]
    if len(moving) != 1:
        raise refusal(
            f"the box that it computes moves along {len(moving)} of its axes at each step of {loops[0]}, and a window "
            "slides along one; pick another loop, or reorder"
        )
    (axis,), at_last_step = moving, substitution({step: step - 1})
    if not _never_falls(starts[axis], step):
        raise refusal(f"its box starts at `{starts[axis]}`, which may move backwards; leave it stored at {nest.site}")

    # A guard of the host may have skipped the last step, as at the start of a tile that overhangs its tensor.
    ran = all_of([step > 0, *(at_last_step(guard) for guard in guards_around(host, nest.site) if step in guard.free)])
    held = select(ran, at_last_step(starts[axis]) + spans[axis].extent - starts[axis], 0)
    bindings = list(nest.bindings)
    position = bindings[axis].values[nest.axes[axis]] - spans[axis].start
    bindings[axis] = replace(bindings[axis], guard=bindings[axis].guard & (position >= held))

    def swept(axis: int, running: Sequence[Loop]) -> Span:
        steps = {loop.var for loop in running}
        least, most = (extreme(starts[axis], steps, upper=upper) for upper in (False, True))
        return span_of([(least, None if most is None else most + spans[axis].extent - 1)], shape[axis])

    shape = nest.stage.outputs[0].shape
    stored = [swept(each, loops) for each in range(len(spans))]
    if folds and isinstance(rows := swept(axis, loops[1:]).extent, int) and 0 < rows != stored[axis].extent:
        stored[axis] = Span(indices.ZERO, rows, is_folded=True)
    state = state.with_nests(nest.scheduled(bindings=tuple(bindings), window=loops))
    return replace(state, regions={**state.regions, **dict.fromkeys(nest.stage.outputs, stored)})


def _obstacle(state: ScheduleState, nest: Nest, host: Nest, loops: Sequence[Loop]) -> str | None:
    if nest.window:
        return f"it slides along {nest.window[0]} already; a stage is stored once"
    if attached := state.attached(*nest.loops):
        return f"{attached[0].stage.name} runs inside it; use store_at first"
    for loop in loops:
        if host.mode(loop) in (Mode.PARALLEL, Mode.VECTOR) or (
            host.mode(loop) is Mode.UNROLLED and loop in host.jammed
        ):
            return f"the steps of {loop} do not run one after another; split it, and store at the outer part"
    if host.where is not indices.TRUE and any(x.role is Role.REDUCTION for x in host.loops[: host.depth(loops[-1])]):
        return f"the `where` of {host.stage.name} may skip steps; compute it at a loop further out"
    return None


def _never_falls(e: Expr, step: Var) -> bool:
    """Whether `e` grows or stays as `step` grows, to judge by its form."""
    if e is step or step not in e.free:
        return True
    match e:
        case Affine():
            terms = zip(e.args, e.coefficients, strict=True)
            return all(n > 0 and _never_falls(atom, step) for atom, n in terms if step in atom.free)
        case Prim("min" | "max", operands):
            return all(_never_falls(operand, step) for operand in operands)
        case Prim("floordiv", [x, divisor]):
            return step not in divisor.free and _never_falls(x, step)
        case Prim("mul", factors):
            return all(factor.lo >= 0 and _never_falls(factor, step) for factor in factors)
    return False


def check_keeps_windows(state: ScheduleState, action: str, loops: Sequence[Loop]) -> None:
    """Refuses a step that would change the order of the steps of `loops`, if a window relies on it."""
    for nest in state.nests.values():
        if relied_on := [loop for loop in loops if loop in nest.window]:
            raise ScheduleError(
                f"cannot {action} {relied_on[0]}: {nest.stage.name} slides along it, so its steps must stay in order; "
                f"do this before store_at, or to a loop outside {nest.window[0]}"
            )
