"""Work that a schedule wastes: stages that are computed many times over, and vector loads that are gathers."""

from collections.abc import Iterator, Set

from cinn_py.codegen.memory import WIDEST_SPREAD
from cinn_py.ir import estimate, indices
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Const, Load, Prim, Var, is_size
from cinn_py.ir.rewriting import accesses, expressions, statements, subexpressions, substitution, written
from cinn_py.ir.stmt import Allocate, Body, For, If, Let, Mode, While
from cinn_py.ir.tensor import Stage, Tensor
from cinn_py.schedules import Schedule

_MANY_REPEATS = 3


def recomputation(s: Schedule) -> Iterator[str]:
    """A line for each stage whose arithmetic is done many times over."""
    for stage, repeats in s.repeats().items():
        is_inlined = stage not in s.stages
        if repeats >= _MANY_REPEATS and (_has_arithmetic(stage) if is_inlined else s.nest(stage).site):
            if is_inlined:
                cause = "it is inlined; compute it at a loop of its reader"
            else:
                cause = f"it is computed at {s.nest(stage).site}; pick a loop further out, or use store_at"
            yield f"{stage.name} is computed about {repeats:,.0f} times over: {cause}"


def _has_arithmetic(stage: Stage) -> bool:
    nodes = subexpressions(expressions(stage.body))
    return any(isinstance(e, Prim) and e.dtype != INDEX and e.reads_data for e in nodes)


def gathers(body: Body) -> Iterator[str]:
    """A line for each gather or scatter in `body`, which is flattened and cut into vectors.

    Of the vectors that write a tensor, only those that run most often count, and not those of borders and tails.
    """
    versions: dict[tuple[Tensor, ...], list[tuple[int, list[str]]]] = {}
    for loop, runs in _vectors(body, 1):
        versions.setdefault(tuple(written(loop.body)), []).append((runs, list(_gathers_in(loop))))
    for found in versions.values():
        yield from min(found, key=lambda version: (-version[0], len(version[1])))[1]


def _vectors(body: Body, runs: int) -> Iterator[tuple[For, int]]:
    """Each vector operation, with about how often it runs."""
    for stmt in body:
        match stmt:
            case For(mode=Mode.VECTOR):
                yield stmt, runs
            case For(var, begin, end, _, inner):
                count = end - begin if is_size(end - begin) else var.extent or 1
                yield from _vectors(inner, runs * estimate(count))
            case If(_, inner, otherwise):
                yield from _vectors(inner + otherwise, runs)
            case While(_, inner) | Allocate(_, inner):
                yield from _vectors(inner, runs)


def _gathers_in(loop: For) -> Iterator[str]:
    varying = {loop.var}
    for stmt in statements(loop.body):
        if isinstance(stmt, Let) and stmt.value.free & varying:
            varying.add(stmt.var)
    for access in accesses(loop.body):
        if reason := _why_lane_by_lane(access, loop.var, varying):
            kind = "a store to {} is a scatter" if access.tensor in written(loop.body) else "a load of {} is a gather"
            yield f"{kind.format(access.tensor.name)}: {reason}"


def _why_lane_by_lane(access: Load, lane: Var, varying: Set[Var]) -> str | None:
    terms = {atom: n for atom, n in indices.terms_of(access.args[0])[0].items() if atom.free & varying}
    offset = indices.from_terms(terms)
    if not terms:
        return None
    if offset.reads_data or offset.free & varying != {lane}:
        return "its index is data, or is checked; vectorise a loop along which that is the same"
    if offset.free == {lane}:
        places = [substitution({lane: Const(i)})(offset).lo for i in range(int(lane.hi) + 1)]
        if max(places) - min(places) < WIDEST_SPREAD * len(places):
            return None
    operations = {e.op for e in subexpressions([offset]) if isinstance(e, Prim) and lane in e.free}
    if operations & {"min", "max", "select"}:
        return "its index is clamped or chosen; peel the vector loop, or the one outside it"
    if operations & {"floordiv", "mod"}:
        return "its index has a quotient or a remainder; split the loop by a multiple of the divisor, or peel a wrap"
    return "its lanes lie far apart; vectorise the loop of its last axis, or use cache_read and transform_layout"
