"""Turns a condition that guards a whole loop body into the loop's bounds."""

from collections.abc import Set
from functools import partial

from cinn_py.ir import indices
from cinn_py.ir.expr import Const, Dim, Expr, Prim, Var
from cinn_py.ir.rewriting import guarded, map_bodies
from cinn_py.ir.stmt import Body, For, If, Mode
from cinn_py.ir.values import all_of, conjuncts

LONGEST_STRAIGHT_VECTOR_LOOP = 128
"""A vector loop of up to this many steps becomes straight code, so its bounds must stay constant."""


def solve(condition: Expr, var: Var) -> tuple[Expr | None, Expr | None]:
    """The begin or the end of the range of `var` in which a linear condition holds."""
    if isinstance(condition, Prim) and condition.op == "nonnegative":
        slope, rest = indices.collect(condition.args[0], var)
        if isinstance(slope, Const) and slope.value and var not in rest.free:
            return (-(rest // slope), None) if slope.value > 0 else (None, rest // -slope + 1)
    return None, None


def tighten(loop: For, lanes: Set[Var] = frozenset()) -> Body:
    """`loop` with its guards as bounds. `lanes` are the vector loops around it, on which no bound may depend."""
    begin, end, body = loop.begin, loop.end, loop.body
    is_straight = loop.mode is Mode.UNROLLED or (loop.mode is Mode.VECTOR and end.hi <= LONGEST_STRAIGHT_VECTOR_LOOP)
    kept = []
    while len(body) == 1 and isinstance(test := body[0], If) and not test.otherwise:
        if not all(isinstance(source, Var | Dim) for source in test.condition.free):
            break
        for condition in conjuncts(test.condition):
            first, stop = solve(condition, loop.var) if condition.free.isdisjoint(lanes) else (None, None)
            bound = stop if first is None else first
            if bound is None or (is_straight and not isinstance(bound, Const)):
                kept.append(condition)
            elif first is None:
                end = indices.minimum(end, bound)
            else:
                begin = indices.maximum(begin, bound)
        body = test.body
    if end.hi <= begin.lo:
        return ()
    inside = guarded(all_of(condition for condition in kept if loop.var in condition.free), body)
    invariant = all_of(condition for condition in kept if loop.var not in condition.free)
    return guarded(invariant, (For(loop.var, begin, end, loop.mode, inside, loop.vectors),))


def tighten_all(body: Body, lanes: frozenset[Var] = frozenset()) -> Body:
    result: Body = ()
    for stmt in body:
        inner = lanes | {stmt.var} if isinstance(stmt, For) and stmt.mode is Mode.VECTOR else lanes
        stmt = map_bodies(stmt, partial(tighten_all, lanes=inner))
        result += tighten(stmt, lanes) if isinstance(stmt, For) else (stmt,)
    return result
