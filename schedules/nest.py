"""The scheduled form of one stage: its loops, and how its axes follow from them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from cinn_py.ir import indices
from cinn_py.ir.expr import Expr, Extent, Load, Var
from cinn_py.ir.rewriting import Rewrite, accesses, rewrite_body, substitution
from cinn_py.ir.shapes import as_extent
from cinn_py.ir.stmt import AUTOMATIC, Body, If, Mode, Vectors
from cinn_py.ir.tensor import Role, Stage, Tensor
from cinn_py.support.immutable import immutable


@dataclass(frozen=True, eq=False)
class Loop:
    """A handle on one loop of one stage."""

    var: Var
    role: Role
    stage: Stage

    @property
    def extent(self) -> Extent:
        return as_extent(self.var.extent)

    def __repr__(self) -> str:
        return f"{self.stage.name}.{self.var.name}"


@immutable
class Binding:
    """Gives variables that were loops their values in terms of newer ones. Steps outside `guard` are skipped."""

    values: Mapping[Var, Expr]
    role: Role
    guard: Expr = indices.TRUE


@immutable
class PrefetchHint:
    """At each step of `loop`, prefetches `offset` elements past the first access to `tensor` `steps` steps later."""

    loop: Loop
    tensor: Tensor
    offset: Extent
    steps: int


@immutable
class Span:
    """A run of positions on one axis. It may overhang the tensor at either end."""

    start: Expr
    extent: Extent
    is_folded: bool = False
    """The span is a ring buffer, which keeps each position at its remainder by `extent`."""

    def offset(self, position: Expr) -> Expr:
        return position % self.extent if self.is_folded else position - self.start


@immutable
class Nest:
    """One stage's loop nest. Splitting, fusing and reordering change its loops and bindings, never its statements."""

    stage: Stage
    axes: tuple[Var, ...]
    loops: tuple[Loop, ...]
    body: Body
    init: Body
    where: Expr
    bindings: tuple[Binding, ...] = ()
    """The bindings, oldest first. Each is in terms of loops, or of the variables of later bindings."""
    modes: Mapping[Loop, Mode] = field(default_factory=dict)
    vectors: Vectors = AUTOMATIC
    jammed: frozenset[Loop] = frozenset()
    peeled: Mapping[Var, bool] = field(default_factory=dict)
    """The peeled variables: True after `peel`, which takes borders too, and False for the ragged tile of a split."""
    tensorized: Loop | None = None
    prefetches: tuple[PrefetchHint, ...] = ()
    site: Loop | None = None
    """The loop of another stage inside which this one runs."""
    follows: bool = False
    """The stage runs at the end of each step of `site`, as a consumer or a sibling. A producer runs at the start."""
    window: tuple[Loop, ...] = ()
    """After `store_at`, the loops down to `site` that its storage outlives. It slides along the first."""
    cache_site: Loop | None = None
    """The loop of `cache_write`: each of its steps gathers its results in a tile, and then writes them out."""
    is_untouched: bool = True
    """No primitive has changed the nest, so its loops are still its axes, in order."""

    @classmethod
    def of(cls, stage: Stage) -> Nest:
        """The unscheduled nest of a stage. It gets fresh variables, since stages may share axes."""
        fresh = {axis: Var(axis.name, axis.extent) for axis in stage.axes}
        rename = substitution(fresh)
        loops = tuple([Loop(fresh[axis], role, stage) for axis, role in stage.axes.items()])
        body, init = rewrite_body(stage.body, rename), rewrite_body(stage.init, rename)
        return cls(stage, tuple(fresh.values()), loops, body, init, rename(stage.where))

    def scheduled(self, **changes: Any) -> Nest:
        return replace(self, **changes, is_untouched=False)

    def reading(self, rewrite: Rewrite) -> Nest:
        """The same nest with `rewrite` applied to its expressions."""
        return replace(self, body=rewrite_body(self.body, rewrite), where=rewrite(self.where))

    @cached_property
    def accesses(self) -> list[Load]:
        return accesses((If(self.where, self.body),))

    @cached_property
    def reads(self) -> set[Tensor]:
        return {access.tensor for access in self.accesses} - set(self.stage.outputs)

    def mode(self, loop: Loop) -> Mode:
        return self.modes.get(loop, Mode.SERIAL)

    def depth(self, loop: Loop) -> int:
        return self.loops.index(loop)

    def loops_behind(self, var: Var) -> set[Var]:
        """The variables, bound by none of the bindings, on which `var` depends."""
        behind = {var}
        for binding in self.bindings:
            for bound in behind & binding.values.keys():
                behind = behind - {bound} | {source for source in binding.values[bound].free if isinstance(source, Var)}
        return behind
