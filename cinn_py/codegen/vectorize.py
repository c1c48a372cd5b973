"""Expands unrolled and vector loops, and spells out accumulations.

Afterwards a vector loop runs from 0 to a constant, and stands for one vector operation of that many lanes.
"""

from __future__ import annotations

import functools

from cinn_py.codegen.transposing import with_rows_loaded
from cinn_py.ir import dtypes, indices
from cinn_py.ir.bounds import estimate, extreme
from cinn_py.ir.expr import Const, Dim, Expr, Load, Prim, Var, is_size
from cinn_py.ir.lanes import obstacle_to_lanes
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.recursion import below
from cinn_py.ir.rewriting import (
    accesses,
    expressions,
    guarded,
    map_bodies,
    rewrite_body,
    rewriter,
    statements,
    subexpressions,
    substitute,
    written,
)
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, If, Let, Mode, Prefetch, Stmt, Store, Vectors
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.tightening import LONGEST_STRAIGHT_VECTOR_LOOP, tighten
from cinn_py.ir.values import TRANSCENDENTALS, is_lazy, tests_indices
from cinn_py.target import Target

_STEPS_AT_ONCE = 8
"""The most vectors of a reduction that are combined for one update of the accumulator: enough to hide its latency."""
_CHAINS = 4


class Unroller:
    def __init__(self, target: Target, ranges: Ranges) -> None:
        self._target, self._ranges = target, ranges
        self.choices: list[tuple[Var, Vectors]] = []
        """The lanes and interleaving of each vector loop whose schedule left them open, for `inspect`."""

    def __call__(self, body: Body) -> Body:
        return tuple([new for stmt in body for new in self._expand(stmt)])

    def _expand(self, stmt: Stmt) -> Body:
        if isinstance(stmt, Accumulate):
            return _spelled_out(stmt)
        if not isinstance(stmt, For) or stmt.mode in (Mode.SERIAL, Mode.PARALLEL):
            return (map_bodies(stmt, self),)
        if stmt.mode is Mode.UNROLLED and isinstance(stmt.begin, Const) and isinstance(stmt.end, Const):
            steps = range(stmt.begin.value, stmt.end.value)
            if rows := with_rows_loaded(stmt):
                return self(rows)
            if _expands_alike(stmt.body):  # expand it once, and copy the result
                body = self(stmt.body)
                return tuple([new for i in steps for new in substitute(body, {stmt.var: Const(i)})])
            return self(_unrolled(stmt, steps))
        match tighten(stmt):  # unrolling the loops around it may have made its guards constant
            case [For() as loop] if loop.mode is Mode.VECTOR and not obstacle_to_lanes(loop):
                return self._vectorised(loop)
            case [For() as loop]:
                return (For(loop.var, loop.begin, loop.end, Mode.SERIAL, self(loop.body)),)
            case other:
                return self(other)

    def _lanes(self, loop: For) -> int:
        """The default lane count: the floats in a register, or more where only narrow integers are moved."""
        changing = {loop.var, *written(loop.body), *(x.var for x in statements(loop.body) if isinstance(x, Let))}
        kinds = {access.dtype for access in accesses(loop.body) if not access.free.isdisjoint(changing)}
        sizes = [4 if dtype in dtypes.FLOATS else dtypes.itemsize(dtype) for dtype in kinds]
        return self._target.lanes(min(max(sizes, default=4), 4))

    def _vectorised(self, loop: For) -> Body:
        count, lanes = loop.end - loop.begin, loop.vectors.lanes or self._lanes(loop)
        steps = [stmt for stmt in statements(loop.body) if isinstance(stmt, Accumulate)]
        reduces = bool(steps) and loop.var not in steps[0].targets[0].free
        if reduces and count.hi < lanes:
            return self._expand(For(loop.var, loop.begin, loop.end, Mode.UNROLLED, loop.body))
        interleave = loop.vectors.interleave or _default_interleave(loop, lanes, reduces)
        if None in loop.vectors:
            self.choices.append((loop.var, Vectors(lanes, interleave)))
        if reduces:
            return self(_with_accumulator_per_lane(loop, steps[0], lanes, interleave))
        lanes *= interleave
        if count.hi <= LONGEST_STRAIGHT_VECTOR_LOOP:
            starts = range(0, int(count.hi), lanes)
            pieces = [(loop.begin + start, min(lanes, int(count.hi) - start)) for start in starts]
            return tuple([stmt for start, width in pieces for stmt in self._piece(loop, start, width, loop.end)])
        lets, loop = _with_invariants_hoisted(loop, self._ranges)
        whole, rest = indices.divide(count, Const(lanes))
        step = Var(loop.var.name, whole if is_size(whole) else Const(2**48))
        main = For(step, indices.ZERO, whole, Mode.SERIAL, self._piece(loop, loop.begin + step * lanes, lanes))
        tail = self._piece(loop, loop.begin + whole * lanes, int(rest.hi), loop.end, may_fill=False) if rest.hi else ()
        return guarded(count > 0, (*lets, main, *guarded(rest > 0, tail)))

    def _piece(self, loop: For, start: Expr, width: int, end: Expr | None = None, may_fill: bool = True) -> Body:
        """`width` steps of `loop` from `start` as one vector, leaving out those from `end` on."""
        lane = _lane(width)
        body = substitute(loop.body, {loop.var: start + lane})
        if end is not None and start.hi + width > end.lo:
            body = guarded(start + lane < end, body)

        def vector(body: Body) -> Body:
            if width == 1:
                return self(substitute(body, {lane: indices.ZERO}))
            return (For(lane, indices.ZERO, Const(width), Mode.VECTOR, self(body)),) if body else ()

        match body:
            case [If(Prim("nonnegative", [margin]), inner, [])] if may_fill and not self._target.has_masks:
                # Masked stores are slow without mask registers, and most vectors are full or empty.
                least, most = extreme(margin, {lane}, upper=False), extreme(margin, {lane}, upper=True)
                if least is not None and most is not None and not any(isinstance(x, Tensor) for x in margin.free):
                    return guarded(least >= 0, vector(inner), guarded(most >= 0, vector(body)))
        return vector(body)


@functools.cache
def _lane(width: int) -> Var:
    """All vectors of a width share their variable, so that equal loads in them are one expression."""
    return Var("lane", width)


def _expands_alike(body: Body) -> bool:
    """Whether `body` is one nest of short, fixed loops, whose expansion no outer position can change."""
    match body:
        case [If(_, inner, [])]:
            return _expands_alike(inner)
        case [For(_, Const(), Const(end), Mode.UNROLLED | Mode.VECTOR as mode, inner)]:
            is_plain = all(isinstance(stmt, Store | Accumulate) for stmt in inner)
            return end <= LONGEST_STRAIGHT_VECTOR_LOOP and (is_plain if mode is Mode.VECTOR else _expands_alike(inner))
    return False


def _unrolled(loop: For, steps: range) -> Body:
    """Unrolls `loop`. Steps that only add to one accumulator are merged first, so that it is updated once."""
    body = tuple([new for i in steps for new in substitute(loop.body, {loop.var: Const(i)})])
    match loop.body:
        case [Accumulate(targets, _, reducer)] if body and loop.var not in targets[0].free:
            terms = [stmt.values for stmt in body if isinstance(stmt, Accumulate)]
            return (Accumulate(targets, tuple(reducer.merged(terms)), reducer),)
    return body


def _spelled_out(step: Accumulate) -> Body:
    results = step.reducer.combine(step.targets, step.values)
    if len(results) == 1:
        return (Store(step.targets[0], results[0]),)
    names = [Var("next", dtype=result.dtype) for result in results]
    return (*map(Let, names, results), *map(Store, step.targets, names))


def _with_accumulator_per_lane(loop: For, step: Accumulate, lanes: int, interleave: int) -> Body:
    """Vectorises a reduction loop with an accumulator per lane, and then folds the lanes in halves."""
    partials = [Tensor((lanes,), target.dtype, "partial") for target in step.targets]
    lane, width = Var("lane", lanes), lanes

    def accumulators(at: Expr) -> tuple[Load, ...]:
        return tuple([Load(partial, (at,)) for partial in partials])

    def across(count: Expr, body: Body) -> For:
        return For(lane, indices.ZERO, count, Mode.VECTOR, body, Vectors(lanes, 1))

    redirected = dict(zip(step.targets, accumulators(lane), strict=True))
    body = rewrite_body(loop.body, rewriter(lambda e: redirected.get(e, e) if isinstance(e, Load) else e))
    result: Body = (across(Const(lanes), tuple(map(Store, accumulators(lane), step.reducer.start(step.values)))),)
    start, rest = loop.begin, indices.maximum(loop.end - loop.begin, indices.ZERO)
    for vectors in dict.fromkeys([interleave, 1]):
        whole, rest = indices.divide(rest, Const(vectors * lanes))
        block, vector = Var(loop.var.name, whole if is_size(whole) else Const(2**48)), Var("vector", vectors)
        steps = substitute(body, {loop.var: start + (block * vectors + vector) * lanes + lane})
        merged = across(Const(lanes), (For(vector, indices.ZERO, Const(vectors), Mode.UNROLLED, steps),))
        result += guarded(whole > 0, (For(block, indices.ZERO, whole, Mode.SERIAL, (merged,)),))
        start += whole * vectors * lanes
    result += (across(rest, substitute(body, {loop.var: start + lane})),)
    while width := width // 2:
        result += (across(Const(width), (Accumulate(accumulators(lane), accumulators(lane + width), step.reducer),)),)
    result += (Accumulate(step.targets, accumulators(indices.ZERO), step.reducer),)
    for partial in partials:
        result = (Allocate(partial, result),)
    return result


def _default_interleave(loop: For, lanes: int, reduces: bool) -> int:
    count = loop.end - loop.begin
    vectors = int(estimate(count) if is_size(count) else min(count.hi, 2**20)) // lanes
    chains = [e for e in subexpressions(expressions(loop.body)) if isinstance(e, Prim) and e.op in TRANSCENDENTALS]
    if reduces:  # fewer in a short loop, or where a long step hides the accumulator's latency anyway
        return min(1 << (max(vectors, 1).bit_length() - 1), 2 if chains else _STEPS_AT_ONCE)
    # A lone polynomial is a dependency chain too long for the CPU to overlap itself.
    needs_no_mask = isinstance(count, Const) and all(isinstance(stmt, Store | Prefetch) for stmt in loop.body)
    return _CHAINS if (vectors >= 8 * _CHAINS or needs_no_mask) and [e.dtype for e in chains] == ["float32"] else 1


def _with_invariants_hoisted(loop: For, ranges: Ranges) -> tuple[Body, For]:
    """Evaluate before the loop whatever every step would load, check or compute alike."""
    steps = [stmt for stmt in loop.body if not isinstance(stmt, Prefetch)]
    if not all(isinstance(stmt, Store | Accumulate) for stmt in steps):
        return (), loop
    changing = {loop.var, *written(loop.body)}
    names: dict[Expr, Expr] = {}
    seen: set[Expr] = set()

    def visit(e: Expr) -> None:
        if e in seen or all(isinstance(source, Var | Dim) for source in e.free):
            return
        seen.add(e)
        may_guard = e.dtype == dtypes.BOOL and tests_indices(e)  # a select on a mere variable would load both sides
        if e.free.isdisjoint(changing) and ranges.fits(e) and not may_guard:
            names[e] = Var("invariant", dtype=e.dtype)
        else:
            for arg in e.args[:1] if isinstance(e, Prim) and e.op == "select" and is_lazy(e) else e.args:
                below(e, visit)(arg)

    for stmt in steps:
        assert isinstance(stmt, Store | Accumulate)
        for e in (stmt.target, stmt.value) if isinstance(stmt, Store) else (*stmt.targets, *stmt.values):
            visit(e)
    lets = tuple([Let(name, e) for e, name in names.items() if isinstance(name, Var)])
    return lets, For(loop.var, loop.begin, loop.end, loop.mode, rewrite_body(loop.body, rewriter(None, None, names)))
