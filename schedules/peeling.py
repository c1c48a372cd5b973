"""Loop peeling: separate versions of a body for the borders and for the interior, where every bounds test passes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence, Set

from cinn_py.ir import indices
from cinn_py.ir.bounds import extreme
from cinn_py.ir.expr import Const, Dim, Expr, Prim, Var, is_size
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
from cinn_py.ir.stmt import Accumulate, Allocate, Body, BorderStep, For, If, Let, Mode, Stmt, Vectors
from cinn_py.ir.tightening import solve
from cinn_py.ir.values import all_of
from cinn_py.schedules.borders import Case, interior_case, is_border
from cinn_py.support.immutable import immutable

_LARGEST_ROLLED_SHARE = 1 / 4
"""A border with more of a loop's steps than this is unrolled like the interior."""


@immutable
class Version:
    """The body for [begin, end), in terms of `step`, which counts from `begin`. Its range lets the tests fold."""

    begin: Expr
    end: Expr
    step: Var
    body: Body

    @classmethod
    def of(cls, var: Var, begin: Expr, end: Expr, body: Body) -> Version:
        step = Var(var.name, end - begin)
        return cls(begin, end, step, substitute(body, {var: begin + step}))


@immutable
class Interior:
    """A range of a variable, and the simpler body that serves there."""

    begin: Expr
    end: Expr
    body: Body


@immutable
class Peeling:
    """The peeling of one variable."""

    var: Var
    host_vars: Set[Var]
    """The variables of the enclosing stages."""
    takes_borders: bool
    """It removes clamps, reflections and any test of a border. Otherwise it only looks for bounds tests that pass."""

    def loop(self, mode: Mode, vectors: Vectors, body: Body) -> Body:
        """The loop over `var`: one loop per version where that is possible."""
        in_lanes = mode is Mode.VECTOR and self.takes_borders
        if not in_lanes and not isinstance(self._extent, Const):
            return plain_loop(self.var, mode, vectors, self.branches(body))
        inside = self._interior(body, self.host_vars if in_lanes else frozenset())
        versions = None if mode is Mode.PARALLEL else self._static_versions(inside, body)
        if versions is not None:
            return tuple([stmt for each in versions for stmt in plain_loop(each.step, mode, vectors, each.body)])
        if not in_lanes:
            return plain_loop(self.var, mode, vectors, self.branches(body, inside))
        # A branch on the lane would run both versions under masks.
        before, after = indices.minimum(inside.begin, self._extent), indices.maximum(inside.begin, inside.end)
        parts = [(indices.ZERO, before, body), (inside.begin, inside.end, inside.body), (after, self._extent, body)]
        return tuple([For(self.var, a, b, mode, part, vectors) for a, b, part in parts if part and a is not b])

    def branches(self, body: Body, inside: Interior | None = None) -> Body:
        """Branches on `var` to the matching version of `body`."""
        if isinstance(self._extent, Const):
            inside = inside or self._interior(body)
        is_fixed = inside is not None and isinstance(inside.end, Const) and isinstance(self._extent, Const)
        if not is_fixed and _holds_micro_kernel(body):
            return self._branches_around_sum(body)
        return self._branches(inside or self._interior(body), body)

    @property
    def _extent(self) -> Expr:
        assert self.var.extent is not None
        return self.var.extent

    def _interior(self, body: Body, known: Set[Var] = frozenset()) -> Interior:
        """The steps that are no border, whatever the stage's other variables are. It may depend on the `known`."""
        begin: Expr = indices.ZERO
        end = self._extent
        unknown = self.host_vars - known

        def narrows_to(case: Case) -> bool:
            nonlocal begin, end
            later, sooner = begin, end
            for margin in case.margins:
                worst = _least(margin, {self.var, *known}) if margin.free.isdisjoint(unknown) else None
                first, stop = (None, None) if worst is None else self._solve(worst >= 0)
                if first is None and stop is None and (worst is None or (worst >= 0) is not indices.TRUE):
                    return False
                later = later if first is None else indices.maximum(later, first)
                sooner = sooner if stop is None else indices.minimum(sooner, stop)
            if is_possible := (sooner - later).hi > 0:
                begin, end = later, sooner
            return is_possible

        simpler = self._decided(self.var, body, narrows_to)
        return Interior(begin, end, simpler)

    def _solve(self, condition: Expr) -> tuple[Expr | None, Expr | None]:
        return solve(_without_quotient(condition, self.var) if self.takes_borders else condition, self.var)

    def _decided(self, var: Var, body: Body, accepts: Callable[[Case], bool]) -> Body:
        """`body` with each operation on `var` replaced by its value in a case that `accepts` agrees to."""

        def decide(e: Expr) -> Expr:
            if not isinstance(e, Prim) or var not in e.free:
                return e
            if self.takes_borders and (case := interior_case(e)) and _is_monotonic(case) and accepts(case):
                return case.value
            return indices.TRUE if e.op == "nonnegative" and accepts(Case(e.args, indices.TRUE)) else e

        return rewrite_body(body, rewriter(decide, {var}))

    def _branch_on_host(self, var: Var, body: Body) -> Body:
        """Adds a run-time test for the interior, where that depends on the loops of the enclosing stage."""
        conditions: list[Expr] = []

        def tests_for(case: Case) -> bool:
            margins = [_least(margin, {var, *self.host_vars}) for margin in case.margins]
            holds = all_of(margin is not None and margin >= 0 for margin in margins)
            if holds is indices.FALSE or all(margin.free.isdisjoint(self.host_vars) for margin in case.margins):
                return False
            conditions.append(holds)
            return True

        untested = self._decided(var, body, tests_for) if self.host_vars else body
        return guarded(all_of(conditions), untested, body)

    def _inner_version(self, inside: Interior) -> Version:
        version = Version.of(self.var, inside.begin, inside.end, inside.body)
        return Version(version.begin, version.end, version.step, self._branch_on_host(version.step, version.body))

    def _static_versions(self, inside: Interior, body: Body) -> Sequence[Version] | None:
        cuts = [indices.ZERO, inside.begin, inside.end, self._extent]
        if not all(isinstance(cut, Const) for cut in cuts):
            return None
        pieces = [(a, b) for a, b in itertools.pairwise(cuts) if a is not b]
        if len(pieces) > 1 and inside.end.lo - inside.begin.lo >= (1 - _LARGEST_ROLLED_SHARE) * self._extent.lo:
            body = _with_sums_rolled(body)
        return [
            self._inner_version(inside) if a is inside.begin else Version.of(self.var, a, b, body) for a, b in pieces
        ]

    def _branches_around_sum(self, body: Body) -> Body:
        """At a symbolic border, a micro-kernel's versions share the code around its sum, which tests each row once."""
        result: Body = ()
        for stmt in body:
            if _holds_micro_kernel((stmt,)):
                result += (map_bodies(stmt, self._branches_around_sum),)
            elif isinstance(stmt, Let) or not self._repeats_tests((stmt,)):
                result += (stmt,)
            else:
                result += self._branches(self._interior((stmt,)), (stmt,))
        return result

    def _repeats_tests(self, body: Body, loops: Sequence[For] = ()) -> bool:
        """Whether `body` has a test of `var` that is more than one branch for each row of a tile."""
        for stmt in body:
            match stmt:
                case For():
                    repeats = self._repeats_tests(stmt.body, (*loops, stmt))
                case If(condition) if self.var in condition.free:
                    repeats = any(x.mode is Mode.VECTOR or x.var not in condition.free for x in loops)
                    repeats = repeats or self._repeats_tests(stmt.body + stmt.otherwise, loops)
                case If():
                    repeats = self._repeats_tests(stmt.body + stmt.otherwise, loops)
                case _:
                    parts = subexpressions(expressions((stmt,)), lambda e: self.var in e.free)
                    repeats = any(self._is_test(e) for e in parts if self.var in e.free)
            if repeats:
                return True
        return False

    def _is_test(self, e: Expr) -> bool:
        return isinstance(e, Prim) and (e.op == "nonnegative" or (self.takes_borders and is_border(e)))

    def _branches(self, inside: Interior, body: Body) -> Body:
        var = self.var
        if inside.begin is indices.ZERO and inside.end is var.extent:
            return self._branch_on_host(var, inside.body)

        def resolved(version: Version) -> Body:
            return substitute(version.body, {version.step: var - version.begin})

        versions = self._static_versions(inside, body)
        if versions is None:
            is_inside = (var >= inside.begin) & (var < inside.end)
            return guarded(is_inside, resolved(self._inner_version(inside)), _with_sums_rolled(body))
        result = resolved(versions[-1])
        for version in reversed(versions[:-1]):
            result = guarded(var < version.end, resolved(version), result)
        return result


def _holds_micro_kernel(body: Body) -> bool:
    """Whether `body` allocates a tile and sums into it in unrolled loops."""
    loops = (x for tile in statements(body) if isinstance(tile, Allocate) for x in statements(tile.body))
    unrolled = (x for x in loops if isinstance(x, For) and x.mode is Mode.UNROLLED)
    return any(isinstance(stmt, Accumulate) for loop in unrolled for stmt in statements(loop.body))


def _with_sums_rolled(border: Body) -> Body:
    """Leaves the reduction loop of a micro-kernel rolled, as a border runs too seldom to repay compiling its copies."""
    own = set(written(border))

    def is_sum_of_tiles(loop: For) -> bool:
        inner = list(statements(loop.body))
        return (
            any(isinstance(stmt, For) and stmt.mode is Mode.UNROLLED for stmt in inner)
            and all(isinstance(stmt, For | If | Accumulate) for stmt in inner)
            and not any(isinstance(stmt, If) and loop.var in stmt.condition.free for stmt in inner)
            and not any(loop.var in x.free and x.tensor in own for x in accesses(loop.body))  # that needs registers
        )

    def rolled(stmt: Stmt) -> Stmt:
        if isinstance(stmt, For) and stmt.mode is Mode.UNROLLED and is_sum_of_tiles(stmt):
            step = BorderStep(stmt.var.name, stmt.var.extent)
            stmt = For(step, stmt.begin, stmt.end, Mode.SERIAL, substitute(stmt.body, {stmt.var: step}))
        return map_bodies(stmt, lambda body: tuple(map(rolled, body)))

    return tuple(map(rolled, border))


def _least(margin: Expr, fixed: Set[Var]) -> Expr | None:
    """The least value of `margin`, while all but the `fixed` variables run."""
    return extreme(margin, {x for x in margin.free if x not in fixed and not isinstance(x, Dim)}, upper=False)


def _is_monotonic(case: Case) -> bool:
    """Whether a case holds on one side of a border. That of a parity comes and goes."""
    atoms = [atom for margin in case.margins for atom in indices.terms_of(margin)[0]]
    return not any(isinstance(atom, Prim) and atom.op == "mod" and not is_size(atom) for atom in atoms)


def _without_quotient(condition: Expr, var: Var) -> Expr:
    """An inequality in a quotient of `var`, as in upsampling, restated in the dividend."""
    if isinstance(condition, Prim) and condition.op == "nonnegative":
        terms, constant = indices.terms_of(condition.args[0])
        match [atom for atom in terms if var in atom.free]:
            case [Prim("floordiv", [x, Const(divisor)]) as quotient]:
                slope = terms.pop(quotient)
                limit = indices.from_terms(terms, constant) // abs(slope)
                return _without_quotient(x >= -limit * divisor if slope > 0 else x < (limit + 1) * divisor, var)
    return condition


def plain_loop(var: Var, mode: Mode, vectors: Vectors, body: Body) -> Body:
    assert var.extent is not None
    if var.extent is indices.ONE:
        return substitute(body, {var: indices.ZERO})
    return (For(var, indices.ZERO, var.extent, mode, body, vectors),) if body and var.extent.hi > 0 else ()
