"""Lowering: turns the scheduled nests into one tree of loops.

Each nest is built from the inside out. At the innermost loop that a binding depends on, its variables are replaced by
their values and its guard is put around everything inside.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from cinn_py.ir import indices
from cinn_py.ir.expr import Expr, Load
from cinn_py.ir.rewriting import guarded, load_rewriter, rewrite_body
from cinn_py.ir.sharing import with_shared_values_named
from cinn_py.ir.stmt import AUTOMATIC, Accumulate, Allocate, Body, For, Mode, Store
from cinn_py.ir.tensor import Role, Tensor
from cinn_py.ir.tightening import LONGEST_STRAIGHT_VECTOR_LOOP, tighten_all
from cinn_py.ir.values import all_of, conjuncts
from cinn_py.schedules.jamming import jammed, with_locals_per_lane
from cinn_py.schedules.nest import Binding, Loop, Nest
from cinn_py.schedules.peeling import Peeling, plain_loop
from cinn_py.schedules.primitives.prefetch import prefetches
from cinn_py.schedules.regions import resolution
from cinn_py.schedules.state import ScheduleState
from cinn_py.schedules.tensorizing import as_dot_product
from cinn_py.support.immutable import immutable

_OUTSIDE = -1
"""The depth of what does not depend on a nest's own loops."""


def lower(state: ScheduleState) -> Body:
    return with_shared_values_named(tighten_all(_Lowering(state).at(None, ())))


class _Lowering:
    def __init__(self, state: ScheduleState) -> None:
        self._state = state
        self._storage = {tensor: _storage(state, tensor) for tensor in (*state.regions, *state.layouts)}
        self._relocate = load_rewriter(self._storage.keys(), self._stored)

    def _stored(self, access: Load) -> Expr:
        tensor, at = access.tensor, access.args
        if spans := self._state.regions.get(tensor):
            at = tuple([span.offset(i) for i, span in zip(at, spans, strict=True)])
        return Load(self._storage[tensor], layout.position(at) if (layout := self._state.layouts.get(tensor)) else at)

    def at(self, site: Loop | None, rest: Body) -> Body:
        """Wraps `rest` in the producers and consumers attached at `site`, and in their allocations."""
        nests = self._state.nests.values()
        attached = [nest for nest in nests if nest.site is site]
        before = [stmt for nest in attached if not nest.follows for stmt in self._nest(nest)]
        body = (*before, *rest, *(stmt for nest in attached if nest.follows for stmt in self._nest(nest)))
        return self._allocated([nest for nest in nests if not nest.window and self._home(nest) is site], body)

    def _home(self, nest: Nest) -> Loop | None:
        """The loop at which a nest's results are stored. A follower's are stored beside those of its host."""
        return self._home(self._state.nests[nest.site.stage]) if nest.site and nest.follows else nest.site

    def _allocated(self, nests: Sequence[Nest], body: Body) -> Body:
        for tensor in reversed(dict.fromkeys(tensor for nest in nests for tensor in nest.stage.outputs)):
            if tensor not in self._state.outputs:
                body = (Allocate(self._storage.get(tensor, tensor), body),)
        return body

    def _nest(self, nest: Nest) -> Body:
        depths = _Depths(nest, self._state.enclosing(nest.stage)[1:])
        conditions = conjuncts(self._relocate(nest.where))
        tests = [(c, max(depths.of(c), depths.reducing)) for c in conditions if not c.reads_data]
        body, init = rewrite_body(nest.body, self._relocate), rewrite_body(nest.init, self._relocate)
        cache = _Cache.of(nest, depths, body, init)
        if cache:
            body, init = cache.step, cache.init
        for condition in reversed([c for c in conditions if c.reads_data]):  # each may keep the next in bounds
            body = guarded(condition, body)
        if depths.reducing == len(nest.loops):  # no reduction, or one over no axes
            body = init + guarded(all_of(c for c, _ in tests), body)

        for depth, loop in reversed(list(enumerate(nest.loops))):
            body = cache.around(body) if cache and loop is nest.cache_site else body
            body = guarded(all_of(c for c, its_depth in tests if its_depth == depth), body)
            body = _apply_bindings(nest, depths, depths.bindings_at(depth), self.at(loop, body))
            body = self._prefetches_at(nest, loop, body) + body
            body = _loop(nest, depths, loop, body)
            body = self._allocated([x for x in self._state.nests.values() if loop in x.window[:1]], body)
            body = _initialised(nest, depths, init) + body if depth == depths.reducing else body
        return _apply_bindings(nest, depths, depths.bindings_at(_OUTSIDE), body)

    def _prefetches_at(self, nest: Nest, loop: Loop, body: Body) -> Body:
        wanted = [x for x in nest.prefetches if x.loop is loop and x.tensor not in self._state.regions]  # those are hot
        computes = [other for other in self._state.nests.values() if wanted and not other.stage.is_routine]
        inputs = {tensor for other in computes for tensor in other.reads if not tensor.stages}
        result: Body = ()
        for (tensor, _), hints in itertools.groupby(wanted, lambda hint: (hint.tensor, hint.steps)):
            result += prefetches(list(hints), self._storage.get(tensor, tensor), body, inputs)
        return result


def _storage(state: ScheduleState, tensor: Tensor) -> Tensor:
    shape = tuple([span.extent for span in state.regions[tensor]]) if tensor in state.regions else tensor.shape
    return Tensor(state.layouts[tensor].shape(shape) if tensor in state.layouts else shape, tensor.dtype, tensor.name)


class _Depths:
    """For each variable and binding of a nest, the depth of the innermost loop that it depends on."""

    def __init__(self, nest: Nest, hosts: Sequence[Nest]) -> None:
        self.host_vars = {loop.var for host in hosts for loop in host.loops}
        self.host_vars |= {var for host in hosts for binding in host.bindings for var in binding.values}
        self._bindings = nest.bindings
        self._depths: dict[object, int] = {loop.var: depth for depth, loop in enumerate(nest.loops)}
        self.reducing = next((i for i, loop in enumerate(nest.loops) if loop.role is Role.REDUCTION), len(nest.loops))
        """The depth of the outermost reduction loop."""
        for binding in reversed(nest.bindings):
            # A reduction's guard must not skip its initialisation, so it stays inside the reduction.
            least = self.reducing if binding.role is Role.REDUCTION else _OUTSIDE
            depth = max(least, *map(self.of, binding.values.values()))
            self._depths |= dict.fromkeys([binding, *binding.values], depth)

    def of(self, e: Expr) -> int:
        return max((self._depths.get(source, _OUTSIDE) for source in e.free), default=_OUTSIDE)

    def bindings_at(self, depth: int) -> list[Binding]:
        return [binding for binding in self._bindings if self._depths[binding] == depth]


@immutable
class _Cache:
    """The lowered `cache_write`: a tile of a stage's results, indexed by the spatial loops inside the cache's loop."""

    tiles: Sequence[Tensor]
    step: Body
    init: Body
    """`step` and `init` replace the stage's own body and initialisation."""
    before: Body
    after: Body

    @classmethod
    def of(cls, nest: Nest, depths: _Depths, body: Body, init: Body) -> _Cache | None:
        if nest.cache_site is None:
            return None
        inside = nest.depth(nest.cache_site) + 1
        loops = [loop for loop in nest.loops[inside:] if loop.role is Role.SPATIAL]
        shape, at = [loop.extent for loop in loops], tuple([indices.ZERO + loop.var for loop in loops])
        targets = [stmt.target for stmt in init or body if isinstance(stmt, Store)]
        slots = {target: Load(Tensor(shape, target.dtype, f"{target.tensor.name}_tile"), at) for target in targets}
        to_tile = load_rewriter({target.tensor for target in targets}, slots.__getitem__)
        tiles, step, start = [x.tensor for x in slots.values()], *(rewrite_body(x, to_tile) for x in (body, init))
        if depths.reducing >= inside:
            return cls(
                tiles,
                step,
                start,
                (),
                _in_spatial_loops(nest, depths, inside, tuple(map(Store, targets, slots.values()))),
            )
        # Each step of the cache's loop covers only part of the reduction, which it adds to the result.
        assert isinstance(body[0], Accumulate)
        share = replace(body[0], values=tuple(slots.values()))
        return cls(
            tiles,
            step,
            init,
            _in_spatial_loops(nest, depths, inside, start),
            _in_spatial_loops(nest, depths, inside, (share,)),
        )

    def around(self, body: Body) -> Body:
        body = (*self.before, *body, *self.after)
        for tile in self.tiles:
            body = (Allocate(tile, body),)
        return body


def _initialised(nest: Nest, depths: _Depths, init: Body) -> Body:
    """The loops that start a reduction. They fill all of a stored box, even where it overhangs the tensor.

    That needs no tests, and leaves no register of a tile undefined, which LLVM would carry around the outer loops.
    """
    is_boxed = nest.site is not None and not nest.follows and not nest.window
    if not is_boxed or any(stmt.value.free for stmt in init if isinstance(stmt, Store)):
        return _in_spatial_loops(nest, depths, depths.reducing, init)
    placing = nest.bindings[: nest.stage.outputs[0].rank]  # those that `compute_at` made
    return _in_spatial_loops(nest, depths, depths.reducing, init, unguarded=placing)


def _in_spatial_loops(
    nest: Nest, depths: _Depths, outermost: int, body: Body, unguarded: Sequence[Binding] = ()
) -> Body:
    """Wraps `body` in the spatial loops from the depth `outermost` inwards."""
    for depth in reversed(range(outermost, len(nest.loops))):
        if nest.loops[depth].role is not Role.REDUCTION:
            bindings = [binding for binding in depths.bindings_at(depth) if binding.role is not Role.REDUCTION]
            bindings = [replace(x, guard=indices.TRUE) if x in unguarded else x for x in bindings]
            body = _loop(nest, depths, nest.loops[depth], _apply_bindings(nest, depths, bindings, body))
    return body


def _loop(nest: Nest, depths: _Depths, loop: Loop, body: Body) -> Body:
    mode = nest.mode(loop)
    if mode is Mode.UNROLLED and loop in nest.jammed and loop.extent != 1:
        return jammed(loop.var, body)
    if mode is Mode.UNROLLED and loop is nest.tensorized and (dot := as_dot_product(loop.var, body)):
        return dot
    vectors = nest.vectors if mode is Mode.VECTOR else AUTOMATIC
    if loop.var in nest.peeled:
        return Peeling(loop.var, depths.host_vars, nest.peeled[loop.var]).loop(mode, vectors, body)
    match plain_loop(loop.var, mode, vectors, body):
        case [For(var, mode=Mode.VECTOR) as lanes] if var is loop.var and nest.stage.is_routine and _is_short(loop):
            return with_locals_per_lane(lanes)
        case plain:
            return plain


def _is_short(loop: Loop) -> bool:
    return isinstance(loop.extent, int) and loop.extent <= LONGEST_STRAIGHT_VECTOR_LOOP


def _apply_bindings(nest: Nest, depths: _Depths, bindings: Sequence[Binding], body: Body) -> Body:
    for binding in bindings:
        for var in binding.values:
            body = Peeling(var, depths.host_vars, nest.peeled[var]).branches(body) if var in nest.peeled else body
        body = guarded(binding.guard, rewrite_body(body, resolution(binding.values)))
    return body
