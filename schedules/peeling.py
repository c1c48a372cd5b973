"""Loop peeling: separate versions of a body for the borders and for the interior, where every bounds test passes."""

from __future__ import annotations

import itertools
from collections.abc import Set
from dataclasses import dataclass

from cinn_py.ir import indices
from cinn_py.ir.bounds import extreme
from cinn_py.ir.expr import Const, Dim, Expr, Prim, Var
from cinn_py.ir.rewriting import expressions, guarded, rewrite_body, rewriter, subexpressions, substitute
from cinn_py.ir.stmt import Body, For, Mode, Vectors
from cinn_py.ir.tightening import solve
from cinn_py.ir.values import all_of


@dataclass(frozen=True, eq=False)
class Version:
    """The body for [begin, end), in terms of `step`, which counts from `begin`. Its range lets the tests fold."""

    begin: Expr
    end: Expr
    step: Var
    body: Body

    @classmethod
    def of(cls, var: Var, begin: Expr, end: Expr, body: Body, host_vars: Set[Var]) -> Version:
        step = Var(var.name, end - begin)
        return cls(begin, end, step, _branch_on_host(step, substitute(body, {var: begin + step}), host_vars))


def _tests_of(var: Var, body: Body) -> list[Prim]:
    nodes = subexpressions(expressions(body))
    return [e for e in nodes if isinstance(e, Prim) and e.op == "nonnegative" and var in e.free]


def _least_margin(test: Prim, fixed: Set[Var]) -> Expr | None:
    """The least value of what `test` compares with zero, while all but the `fixed` variables run."""
    return extreme(test.args[0], {x for x in test.free if x not in fixed and not isinstance(x, Dim)}, upper=False)


def interior(var: Var, body: Body, host_vars: Set[Var]) -> tuple[Expr, Expr]:
    """The range of `var` in which its inequalities in `body` hold, whatever the stage's other variables are."""
    assert var.extent is not None
    begin: Expr = indices.ZERO
    end = var.extent
    for test in _tests_of(var, body):
        if test.free.isdisjoint(host_vars) and (worst := _least_margin(test, {var})) is not None:
            first, stop = solve(worst >= 0, var)
            later = begin if first is None else indices.maximum(begin, first)
            sooner = end if stop is None else indices.minimum(end, stop)
            if (sooner - later).hi > 0:
                begin, end = later, sooner
    return begin, end


def _branch_on_host(var: Var, body: Body, host_vars: Set[Var]) -> Body:
    """Adds a run-time test for the interior, where that depends on the loops of the enclosing stage."""
    tests = [test for test in _tests_of(var, body) if not test.free.isdisjoint(host_vars)]
    margins = {test: _least_margin(test, {var, *host_vars}) for test in tests}
    conditions = {test: margin >= 0 for test, margin in margins.items() if margin is not None}
    conditions = {test: condition for test, condition in conditions.items() if condition is not indices.FALSE}
    if not conditions:
        return body
    untested = rewrite_body(body, rewriter(None, {var}, dict.fromkeys(conditions, indices.TRUE)))
    return guarded(all_of(conditions.values()), untested, body)


def _static_versions(var: Var, begin: Expr, end: Expr, body: Body, host_vars: Set[Var]) -> list[Version] | None:
    assert var.extent is not None
    cuts = [indices.ZERO, begin, end, var.extent]
    if not all(isinstance(cut, Const) for cut in cuts):
        return None
    pieces = [(a, b) for a, b in itertools.pairwise(cuts) if a is not b]
    return [Version.of(var, a, b, body, host_vars if a is begin else frozenset()) for a, b in pieces]


def branch_on(var: Var, body: Body, host_vars: Set[Var]) -> Body:
    """Branches on `var` to the matching version of `body`. `host_vars` belong to the enclosing stages."""
    begin, end = interior(var, body, host_vars)
    if begin is indices.ZERO and end is var.extent:
        return _branch_on_host(var, body, host_vars)

    def resolved(version: Version) -> Body:
        return substitute(version.body, {version.step: var - version.begin})

    versions = _static_versions(var, begin, end, body, host_vars)
    if versions is None:
        return guarded((var >= begin) & (var < end), resolved(Version.of(var, begin, end, body, host_vars)), body)
    result = resolved(versions[-1])
    for version in reversed(versions[:-1]):
        result = guarded(var < version.end, resolved(version), result)
    return result


def peeled_loop(var: Var, mode: Mode, vectors: Vectors, body: Body, host_vars: Set[Var]) -> Body:
    """The loop over `var`: one loop per version where that is possible."""
    assert var.extent is not None
    versions = (
        None if mode is Mode.PARALLEL else _static_versions(var, *interior(var, body, host_vars), body, host_vars)
    )
    if versions is None:
        return plain_loop(var, mode, vectors, branch_on(var, body, host_vars))
    return tuple([stmt for version in versions for stmt in plain_loop(version.step, mode, vectors, version.body)])


def plain_loop(var: Var, mode: Mode, vectors: Vectors, body: Body) -> Body:
    assert var.extent is not None
    if var.extent is indices.ONE:
        return substitute(body, {var: indices.ZERO})
    return (For(var, indices.ZERO, var.extent, mode, body, vectors),) if body and var.extent.hi > 0 else ()
