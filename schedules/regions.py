"""Bounds inference: which region of a tensor is read during one step of a loop."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from cinn_py.ir import indices
from cinn_py.ir.bounds import ceiling, extreme
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Dim, Expr, Extent, Var, is_size
from cinn_py.ir.rewriting import Rewrite, rewriter
from cinn_py.ir.shapes import as_extent
from cinn_py.ir.tensor import Stage
from cinn_py.schedules.nest import Loop, Nest, Span
from cinn_py.schedules.state import ScheduleState

_LONGEST_TILE = 16
"""A symbolic width that is never more than this is rounded up to a constant."""


def resolution(values: Mapping[Var, Expr]) -> Rewrite:
    """Substitutes a binding's values, and recombines the quotients and remainders of a fused loop."""
    rule = (lambda e: indices.recombine(e) if e.dtype == INDEX else e) if len(values) > 1 else None
    return rewriter(rule, frozenset(values), values)


def region_read(state: ScheduleState, producer: Stage, readers: Sequence[Nest], site: Loop) -> list[Span]:
    """A box around everything that `readers` take from `producer` during one step of `site`."""
    owner, *outer = state.enclosing(site.stage)
    fixed = {loop.var for loop in owner.loops[: owner.depth(site) + 1]}
    fixed |= {loop.var for nest in outer for loop in nest.loops}
    ranges: list[list[tuple[Expr | None, Expr | None]]] = []
    for reader in readers:
        chain = state.enclosing(reader.stage)
        for access in reader.accesses:
            if access.tensor in producer.outputs:
                ranges.append([_range_of(index, chain, owner, fixed) for index in access.args])
    return [_span(on_axis, extent) for extent, *on_axis in zip(producer.outputs[0].shape, *ranges, strict=True)]


def _range_of(index: Expr, chain: Sequence[Nest], owner: Nest, fixed: set[Var]) -> tuple[Expr | None, Expr | None]:
    values = {var: value for nest in chain for binding in nest.bindings for var, value in binding.values.items()}

    @functools.cache
    def loops_behind(var: Var) -> frozenset[Var]:
        if var not in values:
            return frozenset([var])
        return frozenset().union(*(loops_behind(source) for source in values[var].free if isinstance(source, Var)))

    # A variable that runs freely has an exact range already, and a fixed one of the owner is known at the site.
    for nest in chain[: chain.index(owner) + 1]:
        for binding in nest.bindings:
            behind = frozenset().union(*map(loops_behind, binding.values))
            if (behind and not behind & fixed) or (nest is owner and behind <= fixed):
                continue
            index = resolution(binding.values)(index)
    running = {x for x in index.free if not (isinstance(x, Dim) or (isinstance(x, Var) and loops_behind(x) <= fixed))}
    return extreme(index, running, upper=False), extreme(index, running, upper=True)


def _span(ranges: Sequence[tuple[Expr | None, Expr | None]], whole: Extent) -> Span:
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
