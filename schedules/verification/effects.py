"""Effect analysis: one walk through a loop tree, which sums up what each body reads and writes, and finds faults.

A summary is in terms of the loops around the body. Leaving a loop takes the union over its steps.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cinn_py.errors import ScheduleError
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Checked, Dim, Expr, Load, Prim, Var
from cinn_py.ir.indices import lower_bounds
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.recursion import below, with_room
from cinn_py.ir.rewriting import accesses, statements, written
from cinn_py.ir.routines import Cursor
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, Function, If, Let, Mode, Prefetch, Stmt, Store, While
from cinn_py.ir.tensor import Table, Tensor, stages_of
from cinn_py.ir.values import as_expr, is_lazy
from cinn_py.schedules.verification import sets
from cinn_py.schedules.verification.sets import Set, Translator
from cinn_py.support.immutable import immutable

_PROOF_DEPTH = 8


@immutable
class Touch:
    access: Load
    elements: Set
    is_write: bool = False
    is_accumulation: bool = False


@dataclass
class Effects:
    touches: list[Touch] = field(default_factory=list)
    """Every possible read and write. It is kept only inside parallel and vector loops, for the race check."""
    needs: list[Touch] = field(default_factory=list)
    """The upward-exposed reads: elements that may be read before the body has written them."""
    fills: dict[Tensor, Set] = field(default_factory=dict)
    """The elements that are sure to be written."""

    def append(self, later: Effects) -> None:
        self.touches += later.touches
        self.needs += _unmet(later.needs, self.fills)
        for tensor, elements in later.fills.items():
            earlier = self.fills.get(tensor)
            self.fills[tensor] = elements if earlier is None else earlier.union(elements).coalesce()


def _unmet(needs: Iterable[Touch], fills: Mapping[Tensor, Set]) -> list[Touch]:
    left = []
    for need in needs:
        if (elements := _unfilled(need.access.tensor, need.elements, fills)) is not None:
            left.append(replace(need, elements=elements))
    return left


def _unfilled(tensor: Tensor, elements: Set, fills: Mapping[Tensor, Set]) -> Set | None:
    """The `elements` that are not written, or None if there are none."""
    left = sets.difference(elements, fills[tensor]) if tensor in fills else elements
    if left is None:
        message = f"the loops that write {tensor.name} are too intricate to verify that they leave out no element"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return None if left is None or (tensor in fills and left.is_empty()) else left


@dataclass
class Doubts:
    """What a check could neither prove nor show to be wrong."""

    accessed: set[Tensor] = field(default_factory=set)
    """The tensors that may be accessed out of bounds."""
    written: set[Tensor] = field(default_factory=set)
    """The tensors that may have a race, or an element that is not written."""
    sizes: list[dict[Expr, int]] = field(default_factory=list)
    """The sizes at which such a fault may show."""


class Checker:
    """Checks a function for all sizes of the free dimensions, but those that `sizes` fixes.

    Unless `is_exact`, some products or quotients of sizes are unknowns, so what looks like a fault is only a doubt.
    """

    def __init__(self, function: Function, sizes: Mapping[Dim, int], doubts: Doubts, is_exact: bool = True) -> None:
        self._function, self._sizes, self._doubts, self._is_exact = function, sizes, doubts, is_exact
        self._isl = Translator(sizes, Ranges(function.body))
        self._changing = set(written(function.body))
        self._trusted = _derived_from(function.body, [x for x in self._changing if isinstance(x, Cursor)])
        stored_indices = [x for x in self._changing if x.dtype == INDEX]
        self._state_dependent = self._trusted | _derived_from(function.body, stored_indices)
        self._unfollowed = {
            a.tensor for a in accesses(function.body) if any(i.free & self._state_dependent for i in a.args)
        }
        routines = [stmt for stage in stages_of(function.outputs) for stmt in statements(stage.body)]
        self._loops_of_routines = {stmt.var for stmt in routines if isinstance(stmt, For)}
        self._concurrent_loops = 0
        built_in = _statements_beside_cursors(function.outputs)
        self._small = {stmt.var for stmt in built_in if isinstance(stmt, Let)}
        self._skipped = {stmt.tensor for stmt in built_in if isinstance(stmt, Allocate) and not is_exact}
        self._unfollowed |= self._skipped

    def check(self, dims: Iterable[Dim], assumptions: Iterable[Expr]) -> None:
        where = self._isl.allowed(dims, assumptions)
        effects = self._body(self._function.body, where)
        self._leave(effects, None)
        self._check_needs(effects.needs)
        for output in self._function.outputs:
            missing = _unfilled(output, self._box(output).intersect_params(where), effects.fills)
            if output not in self._unfollowed and missing is not None and self._is_fault(missing, output):
                at, when = self._example(missing)
                raise ScheduleError(f"the output {output.name}{at} may never be written{when}; fill all of it first")

    def _body(self, body: Body, where: Set) -> Effects:
        effects = Effects()
        for stmt in body:
            effects.append(self._stmt(stmt, where))
        return effects

    def _stmt(self, stmt: Stmt, where: Set) -> Effects:
        match stmt:
            case Store(target, value):
                return self._writes([target], where, self._reads([*target.args, value], where))
            case Accumulate(targets, values):
                effects = self._reads([*(i for target in targets for i in target.args), *values], where)
                return self._writes(targets, where, effects, is_accumulation=True)
            case Let(var, value):
                effects = self._reads([value], where)
                kept = value if var in self._small else self._isl.ranges.saturated(value)
                self._isl.let(var, self._isl.meaning(kept), self._isl.depth_of(value))
                return effects
            case If(condition, body, otherwise):
                effects, holds = self._reads([condition], where), self._isl.condition(condition)
                effects.append(self._body(body, where.intersect(holds)))
                effects.append(self._body(otherwise, where.subtract(holds)) if otherwise else Effects())
                return effects
            case For():
                return self._for(stmt, where)
            case While(condition, body):
                with self._isl.loop(None, written(body)):
                    effects = self._stmt(If(condition, body), where)
                    self._leave(effects, None)
                return effects
            case Allocate(tensor, body):
                effects = with_room(self._body, body, where)
                self._check_needs([need for need in effects.needs if need.access.tensor is tensor])
                effects.fills.pop(tensor, None)
                return replace(effects, touches=[t for t in effects.touches if t.access.tensor is not tensor])
            case Prefetch(target):  # it accesses nothing, but its index may be loaded
                return self._reads(target.args, where)

    def _for(self, loop: For, where: Set) -> Effects:
        effects = self._reads([loop.begin, loop.end], where)
        begin, end = self._isl.number(loop.begin), self._isl.number(loop.end)
        is_concurrent = loop.mode in (Mode.PARALLEL, Mode.VECTOR)
        self._concurrent_loops += is_concurrent
        with self._isl.loop(loop.var, written(loop.body)):
            step = self._isl.number(loop.var)
            inside = self._body(loop.body, where.intersect(step.ge_set(begin)).intersect(step.lt_set(end)))
            self._concurrent_loops -= is_concurrent
            self._leave(inside, loop)
        effects.append(inside)
        return effects

    def _leave(self, effects: Effects, loop: For | None) -> None:
        """Turn the effects of one step into those of the whole loop."""
        for unknown in reversed(self._isl.unknowns):
            if unknown.depth == self._isl.depth and not unknown.is_size:
                for touches in (effects.touches, effects.needs):
                    touches[:] = [
                        replace(t, elements=sets.for_some(unknown.name, sets.within_range(unknown, t.elements)))
                        for t in touches
                    ]
                effects.fills = {tensor: sets.for_all(unknown, fill) for tensor, fill in effects.fills.items()}
        if loop is None:
            return
        step = self._isl.names[loop.var]
        if loop.mode in (Mode.PARALLEL, Mode.VECTOR):
            self._check_races(loop, effects.touches)
        wanted = {need.access.tensor for need in effects.needs}
        earlier = {t: sets.in_earlier_steps(step, fill) for t, fill in effects.fills.items() if t in wanted}
        effects.needs, effects.touches = (
            [replace(touch, elements=sets.for_some(step, touch.elements)) for touch in touches]
            for touches in (_unmet(effects.needs, earlier), effects.touches if self._concurrent_loops else [])
        )
        effects.fills = {tensor: sets.for_some(step, fill).coalesce() for tensor, fill in effects.fills.items()}

    def _reads(self, roots: Iterable[Expr], where: Set) -> Effects:
        effects, seen, pending = Effects(), set(), list(roots)[::-1]
        while pending:
            e = pending.pop()
            if e in seen or not e.reads_data:
                continue
            seen.add(e)
            if isinstance(e, Prim) and e.op == "select" and is_lazy(e):
                holds = self._isl.condition(e.args[0])
                effects.append(below(e, self._reads)(e.args[1:2], where.intersect(holds)))
                effects.append(below(e, self._reads)(e.args[2:], where.subtract(holds)))
                pending.append(e.args[0])
                continue
            pending += reversed(e.args)
            if isinstance(e, Load):
                touch = Touch(e, self._elements(e, where))
                effects.touches += [touch] if e.tensor in self._changing and self._concurrent_loops else []
                is_given = e.tensor in self._function.inputs or isinstance(e.tensor, Table)
                effects.needs += [] if is_given or e.tensor in self._unfollowed else [touch]
        return effects

    def _writes(self, targets: Sequence[Load], where: Set, effects: Effects, is_accumulation: bool = False) -> Effects:
        for target in targets:
            touch = Touch(target, self._elements(target, where), True, is_accumulation)
            effects.touches += [touch] if self._concurrent_loops else []
            if is_accumulation:
                effects.needs.append(touch)
            elif target.tensor not in self._unfollowed:
                effects.fills[target.tensor] = touch.elements
        for target in targets:
            self._isl.forget(target.tensor)
        return effects

    def _possible(self, points: Set) -> Set:
        for unknown in reversed(self._isl.unknowns):
            points = sets.within_range(unknown, points)
        return points

    def _box(self, tensor: Tensor) -> Set:
        return sets.box(self._isl.number(as_expr(extent)) for extent in tensor.shape)

    def _elements(self, access: Load, where: Set) -> Set:
        """The element of `access`, once it is shown to lie inside its tensor."""
        position, is_plain = [self._isl.number(index) for index in access.args], True
        for index, value, extent in zip(access.args, position, access.tensor.shape, strict=True):
            is_checked = isinstance(index, Checked) and index.args[1] is as_expr(extent)
            if is_checked or index.free & self._trusted or access.tensor in self._skipped:
                continue
            outside = value.neg().pos_set().union(value.ge_set(self._isl.number(as_expr(extent))))
            if (outside := self._possible(outside.intersect(where))).is_empty():
                continue
            if self._is_exact and not index.free & self._state_dependent:
                raise self._out_of_bounds(access, index, sets.elements_at(position, outside))
            is_plain = False
            if not (self._follows(index, where) and self._follows(extent - 1 - index, where)):
                self._doubts.accessed.add(access.tensor)
                self._suspect(sets.elements_at(position, outside))
        elements = sets.elements_at(position, where)
        return elements if is_plain else elements.intersect(self._box(access.tensor))

    def _follows(self, margin: Expr, where: Set, depth: int = _PROOF_DEPTH) -> bool:
        """Whether `margin >= 0`. The index algebra takes out products and quotients, until isl can finish the proof."""
        if self._possible(self._isl.number(margin).neg().pos_set().intersect(where)).is_empty():
            return True
        return depth > 0 and any(self._follows(bound, where, depth - 1) for bound in lower_bounds(margin))

    def _is_fault(self, points: Set, tensor: Tensor) -> bool:
        """Whether `points`, at which the writing of `tensor` goes wrong, surely exist. If unsure, records a doubt."""
        if (points := self._possible(points)).is_empty():
            return False
        if not self._is_exact:
            self._doubts.written.add(tensor)
            self._suspect(points)
        return self._is_exact

    def _suspect(self, points: Set) -> None:
        if not self._is_exact:
            self._doubts.sizes.append(sets.example(points, self._isl.names)[1])

    def _out_of_bounds(self, access: Load, index: Expr, outside: Set) -> ScheduleError:
        at, when = self._example(outside)
        if index.reads_data:
            advice = "index with the integer value itself, which is checked, or use ir.clamp"
        elif any(sets.mentions(outside, unknown.name) for unknown in self._isl.unknowns):
            return ScheduleError(
                f"`{access}` is not linear, so it cannot be shown to fit {access.tensor}; use ir.clamp"
            )
        else:
            advice = "guard it with ir.select or `where`, or use ir.clamp"
            advice += ", or rule out such sizes with Schedule.require" if self._sizes or self._has_dims() else ""
        return ScheduleError(f"`{access}` can reach {at}, outside {access.tensor}{when}; {advice}")

    def _has_dims(self) -> bool:
        return any(isinstance(e, Dim) for e in self._isl.names)

    def _check_needs(self, needs: Iterable[Touch]) -> None:
        for need in needs:
            if self._is_fault(need.elements, need.access.tensor):
                at, when = self._example(need.elements)
                name = need.access.tensor.name
                raise ScheduleError(f"`{need.access}` can read {name}{at} before it is written{when}; write it first")

    def _check_races(self, loop: For, touches: Sequence[Touch]) -> None:
        if loop.mode is Mode.VECTOR:  # each lane of a reduction has its own accumulator
            touches = [touch for touch in touches if not touch.is_accumulation or loop.var in touch.access.free]
        if loop.var in self._loops_of_routines:  # like their bounds, these are up to the routine's author
            touches = [touch for touch in touches if touch.access.tensor not in self._unfollowed]
        # Cursors alone place these, and a built-in routine keeps them apart by an invariant.
        touches = [t for t in touches if not (t.access.args and all(i.free & self._trusted for i in t.access.args))]
        for position, write in enumerate(touches):
            for i, other in enumerate(touches if write.is_write else ()):
                if other.access.tensor is write.access.tensor and (i >= position or not other.is_write):
                    self._check_race(loop, write, other)

    def _check_race(self, loop: For, write: Touch, other: Touch) -> None:
        clashes = sets.clashes(self._isl.names[loop.var], write.elements, other.elements)
        if self._is_fault(clashes, write.access.tensor):
            (*at, first, second), when = self._example(clashes)
            raise RaceError(
                f"step {first} of {loop.var} can write {write.access.tensor.name}{at}, "
                f"and step {second} {'write' if other.is_write else 'read'} it{when}",
                loop.var,
            )

    def _example(self, points: Set) -> tuple[list[int], str]:
        at, values = sets.example(self._possible(points), self._isl.names)
        settings = ", ".join(f"{e} = {value}" for e, value in (*self._sizes.items(), *values.items()))
        return at, f", when {settings}" if settings else ""


class RaceError(ScheduleError):
    """Two steps of a parallel or vector loop meet at one element."""

    def __init__(self, message: str, var: Var) -> None:
        super().__init__(message)
        self.var = var


def _statements_beside_cursors(outputs: Iterable[Tensor]) -> list[Stmt]:
    """The statements of built-in routines that use cursors. Their variables and scratch are trusted at all sizes."""
    bodies = [stage.body for stage in stages_of(outputs) if any(isinstance(x, Cursor) for x in written(stage.body))]
    return [stmt for body in bodies for stmt in statements(body)]


def _derived_from(body: Body, state: Iterable[Tensor]) -> set[Var | Tensor]:
    """The `state` and every index variable derived from it. Bounding their values would take a loop invariant."""
    derived: set[Var | Tensor] = set(state)
    for stmt in statements(body):
        match stmt:
            case Let(var, value) if value.dtype == INDEX and value.free & derived:
                derived.add(var)
            case For(var, begin, end) if (begin.free | end.free) & derived:
                derived.add(var)
    return derived
