"""Bounds inference: which region of a tensor is read during one step of a loop."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from cinn_py.ir import indices
from cinn_py.ir.bounds import ceiling, estimate, extreme
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Dim, Expr, Extent, Load, Prim, Var, is_size
from cinn_py.ir.rewriting import Rewrite, expressions, rewriter, subexpressions
from cinn_py.ir.shapes import as_extent
from cinn_py.ir.tensor import Stage
from cinn_py.ir.values import is_lazy
from cinn_py.schedules.borders import has_pieces, in_interior
from cinn_py.schedules.nest import Loop, Nest, Span
from cinn_py.schedules.state import ScheduleState

Reads = Sequence[tuple[Nest, Load]]

_LONGEST_TILE = 16
"""A symbolic width that is never more than this is rounded up to a constant."""


def resolution(values: Mapping[Var, Expr]) -> Rewrite:
    """Substitutes a binding's values, and recombines the quotients and remainders of a fused loop."""
    rule = (lambda e: indices.recombine(e) if e.dtype == INDEX else e) if len(values) > 1 else None
    return rewriter(rule, frozenset(values), values)


def in_loops(nest: Nest, e: Expr) -> Expr:
    """`e` in terms of the present loops of `nest`."""
    for binding in nest.bindings:
        e = resolution(binding.values)(e)
    return e


def guards_around(nest: Nest, loop: Loop) -> list[Expr]:
    """The conditions, on the loops down to `loop`, without which `nest` skips a step of it and all that is there."""
    inner = {other.var for other in nest.loops[nest.depth(loop) + 1 :]}
    outer = [x for x in nest.bindings if not any(nest.loops_behind(var) & inner for var in x.values)]
    return [in_loops(nest, binding.guard) for binding in outer]


def region_read(state: ScheduleState, producer: Stage, readers: Sequence[Nest], site: Loop) -> list[Span]:
    """A box around everything that `readers` take from `producer` during one step of `site`."""
    step = _Step(state, site)
    reads = [(reader, access) for reader in readers for access in reader.accesses if access.tensor in producer.outputs]
    shape = producer.outputs[0].shape
    spans = [step.span(reads, axis, extent) for axis, extent in enumerate(shape)]
    if len(reads) == 1 and not any(map(has_pieces, reads[0][1].args)):
        return spans
    interiors = [(reader, reader.reading(rewriter(in_interior))) for reader in readers]
    inner = [(reader, x) for reader, plain in interiors for x in plain.accesses if x.tensor in producer.outputs]
    for axis, span in enumerate(spans):
        if inner and {access.args[axis] for _, access in inner} != {access.args[axis] for _, access in reads}:
            spans[axis] = step.tightened(span, step.span(inner, axis, shape[axis]), reads, axis)
    return spans


class _Step:
    """One step of a loop, during which the loops around it stand still."""

    def __init__(self, state: ScheduleState, site: Loop) -> None:
        self._state = state
        self._owner, *outer = state.enclosing(site.stage)
        self._fixed = {loop.var for loop in self._owner.loops[: self._owner.depth(site) + 1]}
        self._fixed |= {loop.var for nest in outer for loop in nest.loops}

    def span(self, reads: Reads, axis: int, whole: Extent) -> Span:
        """The span of `reads` on an axis, by interval arithmetic."""
        distinct = dict.fromkeys([(access.args[axis], reader) for reader, access in reads])
        chains = [(index, self._state.enclosing(reader.stage)) for index, reader in distinct]
        # A stage that shares the owner's loops reads in terms of those, so the owner's reads must be put likewise.
        is_shared = any(nest.follows for _, chain in chains for nest in chain[: chain.index(self._owner)])
        known = None if is_shared else self._owner
        return span_of([_range_of(index, chain, self._owner, known, self._fixed) for index, chain in chains], whole)

    def tightened(self, span: Span, interior: Span, reads: Reads, axis: int) -> Span:
        """The span of the interior, widened by as much as the borders stray from it, if that is no worse than `span`.

        Intervals lose track of a clamped or mirrored index, which stays near the position that it came from.
        """
        if span.extent == 1 or is_size(interior.start) or estimate(interior.extent) > estimate(span.extent):
            return span
        from cinn_py.schedules.verification.reach import greatest  # islpy is slow to import

        margins = [0, 0]
        for reader in dict.fromkeys(reader for reader, _ in reads):
            values, conditions = _values_in(self._state.enclosing(reader.stage)), _path_conditions(reader)
            for index, reached in {(x.args[axis], conditions[x]) for its, x in reads if its is reader}:
                for side, excess in enumerate([interior.start - index, index - interior.start - interior.extent + 1]):
                    if (most := greatest(excess, reached, values)) is None:
                        return span
                    margins[side] = max(margins[side], most)
        widened = Span(interior.start - margins[0], as_extent(interior.extent + sum(margins)))
        spare = estimate(span.extent) - estimate(widened.extent)
        is_bounded = isinstance(widened.extent, int) and not isinstance(span.extent, int)
        return widened if spare > 0 or is_bounded or (spare == 0 and not is_size(span.start)) else span


def _values_in(chain: Sequence[Nest]) -> dict[Var, Expr]:
    return {var: value for nest in chain for binding in nest.bindings for var, value in binding.values.items()}


def _path_conditions(nest: Nest) -> dict[Expr, Expr]:
    """For each expression of `nest` that reads data, a condition outside which no select lets it be evaluated."""
    roots = [nest.where, *expressions(nest.body)]
    conditions: dict[Expr, Expr] = dict.fromkeys(roots, indices.TRUE)
    for e in sorted(subexpressions(roots, lambda e: e.reads_data), key=lambda e: -e.depth):
        paths = [conditions[e]] * len(e.args)
        if isinstance(e, Prim) and e.op == "select" and not e.args[0].reads_data and is_lazy(e):
            paths[1:] = conditions[e] & e.args[0], conditions[e] & ~e.args[0]
        for arg, path in zip(e.args if e.reads_data else (), paths, strict=False):
            conditions[arg] = path if conditions.get(arg, path) is path else conditions[arg] | path
    return conditions


def _range_of(
    index: Expr, chain: Sequence[Nest], owner: Nest, known: Nest | None, fixed: set[Var]
) -> tuple[Expr | None, Expr | None]:
    values = _values_in(chain)

    @functools.cache
    def loops_behind(var: Var) -> frozenset[Var]:
        if var not in values:
            return frozenset([var])
        return frozenset().union(*(loops_behind(source) for source in values[var].free if isinstance(source, Var)))

    # A variable that runs freely has an exact range already, and a fixed one of `known` has its value at the site.
    for nest in chain[: chain.index(owner) + 1]:
        for binding in nest.bindings:
            if index.free.isdisjoint(binding.values):
                continue
            behind = frozenset().union(*map(loops_behind, binding.values))
            if (behind and not behind & fixed) or (nest is known and behind <= fixed):
                continue
            index = resolution(binding.values)(index)
    running = {x for x in index.free if not (isinstance(x, Dim) or (isinstance(x, Var) and loops_behind(x) <= fixed))}
    return extreme(index, running, upper=False), extreme(index, running, upper=True)


def span_of(ranges: Sequence[tuple[Expr | None, Expr | None]], whole: Extent) -> Span:
    """A span that holds all the inclusive `ranges`: the `whole` axis, if no shorter one is known to."""
    lows, highs = ([bound for bound in side if bound is not None] for side in zip(*ranges, strict=True))
    if len(lows) == len(highs) == len(ranges):
        start = functools.reduce(indices.minimum, lows)
        width = functools.reduce(indices.maximum, highs) - start + 1
        # A register tile needs a constant extent, even if the symbolic axis is never as long as the tile.
        is_exact = is_size(width) and width.lo >= 0 and width.hi > _LONGEST_TILE
        extent = as_extent(width) if is_exact else ceiling(width)
        is_unrollable = isinstance(extent, int) and not isinstance(whole, int)
        if extent is not None and (is_unrollable or not indices.is_nonnegative(indices.ZERO + extent - whole)):
            return Span(start, extent)
    return Span(indices.ZERO, whole)
