"""The primitive that runs two independent stages in the same loops."""

from collections.abc import Sequence
from dataclasses import replace

from cinn_py.errors import ScheduleError
from cinn_py.ir import indices
from cinn_py.ir.expr import Expr, Prim
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.tensor import Role, Stage
from cinn_py.ir.values import as_expr, conjuncts
from cinn_py.schedules.nest import Binding, Loop, Nest
from cinn_py.schedules.primitives.compute_at import PlacementError
from cinn_py.schedules.regions import guards_around
from cinn_py.schedules.state import ScheduleState


def compute_with(state: ScheduleState, loop: Loop, site: Loop) -> ScheduleState:
    """The stage of `loop` gives up its loops down to that one, and binds their variables to those down to `site`."""
    nest, host = state.nest_of("merge", loop), state.nest_of("merge", site)
    own, shared = nest.loops[: nest.depth(loop) + 1], host.loops[: host.depth(site) + 1]
    refusal = f"cannot compute {loop} with {site}"
    if reason := _obstacle(state, nest, host, own, shared) or _mismatch(nest, host, own, shared):
        raise ScheduleError(f"{refusal}: {reason}")
    if (order := _order_together(state, nest, host)) is None:
        raise PlacementError(f"{refusal}: one needs what the other writes", (nest, site), (host, loop))
    pairs = zip(own, shared, strict=True)
    bindings = [Binding({mine.var: theirs.var}, Role.SPATIAL, theirs.var < mine.extent) for mine, theirs in pairs]
    follower = nest.scheduled(
        loops=nest.loops[len(own) :],
        bindings=(*nest.bindings, *bindings),
        modes={other: mode for other, mode in nest.modes.items() if other not in own},
        site=site,
        follows=True,
    )
    return replace(state, nests={stage: state.nests[stage] for stage in order}).with_nests(follower)


def _obstacle(state: ScheduleState, nest: Nest, host: Nest, own: Sequence[Loop], shared: Sequence[Loop]) -> str | None:
    name = nest.stage.name
    if nest is host:
        return "they are loops of one stage; use fuse"
    for each in (nest, host):
        if each.stage.is_routine:
            return f"{each.stage.name} is written as statements; only the results of ir.compute can share loops"
        if each.follows or each.window:
            return f"{each.stage.name} follows another stage, or slides; use compute_with on the one that it follows"
    if nest.site is not host.site:
        return "they run at different loops; compute both at the same one first"
    if attached := state.attached(*nest.loops):
        return f"{attached[0].stage.name} is placed in {name} already; use compute_with first"
    if nest.cache_site in own or any(hint.loop in own for hint in nest.prefetches):
        return f"{name} has a cache or a prefetch at a loop that it would give up; put that at a loop further in"
    if others := [loop for loop in (*own, *shared) if loop.role is not Role.SPATIAL]:
        return f"{others[0]} is not spatial; pick a loop outside it, or reorder first"
    return None


def _mismatch(nest: Nest, host: Nest, own: Sequence[Loop], shared: Sequence[Loop]) -> str | None:
    """Why the host's loops may lack a step that the stage needs, if they may."""
    if len(own) != len(shared):
        return f"{list(own)} do not pair up with {list(shared)}; split or reorder until they are as many"
    advice = "swap the two arguments, so that the larger stage keeps its loops, or pick loops further out"
    for mine, theirs in zip(own, shared, strict=True):
        if not indices.is_nonnegative(as_expr(theirs.extent - mine.extent)):
            return f"{mine} has {mine.extent} steps, and {theirs} only {theirs.extent}; {advice}"
    rename = substitution({mine.var: theirs.var for mine, theirs in zip(own, shared, strict=True)})
    given = [rename(guard) for guard in guards_around(nest, own[-1])]
    given += [theirs.var < mine.extent for mine, theirs in zip(own, shared, strict=True)]
    for guard in guards_around(host, shared[-1]):
        if not all(any(_implies(known, part) for known in given) for part in conjuncts(guard)):
            return f"{host.stage.name} skips the steps where `{~guard}`, which {nest.stage.name} may need; {advice}"
    return None


def _implies(known: Expr, wanted: Expr) -> bool:
    for part in conjuncts(known):
        match part, wanted:
            case Prim("nonnegative", [least]), Prim("nonnegative", [margin]) if indices.is_nonnegative(margin - least):
                return True
    return False


def _order_together(state: ScheduleState, nest: Nest, host: Nest) -> list[Stage] | None:
    """An order of the stages with `nest` straight after `host`, unless a chain of dependences leads between them.

    A stage moves together with those inside it. The stages between the two go after them if they need the first.
    """
    families: dict[Nest, list[Nest]] = {}
    for member in state.nests.values():
        head = next((outer for outer in state.enclosing(member.stage) if outer.site is host.site), member)
        families.setdefault(head, []).append(member)
    heads = sorted(families, key=lambda head: state.position(head.stage))
    first, second = sorted(map(heads.index, (nest, host)))
    later = [heads[first]]
    for head in heads[first + 1 : second + 1]:
        if any(_conflict(a, b) for earlier in later for a in families[earlier] for b in families[head]):
            later.append(head)
    if later[-1] is heads[second]:
        return None
    delayed = {member.stage for head in later[1:] for member in families[head]}
    delayed |= {member.stage for member in families[host][families[host].index(host) + 1 :]}
    stages, end = list(state.nests), state.position(heads[second].stage)
    before = [stage for stage in stages[:end] if stage not in (*delayed, host.stage, nest.stage)]
    return list(dict.fromkeys([*before, host.stage, nest.stage, *stages]))


def _conflict(a: Nest, b: Nest) -> bool:
    return any(not {*x.stage.outputs}.isdisjoint({*y.reads, *y.stage.outputs}) for x, y in ((a, b), (b, a)))
