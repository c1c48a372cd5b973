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
from cinn_py.ir.stmt import Body, If, Mode
from cinn_py.ir.tensor import Role, Stage, Tensor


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


@dataclass(frozen=True, eq=False)
class Binding:
    """Gives variables that were loops their values in terms of newer ones. Steps outside `guard` are skipped."""

    values: Mapping[Var, Expr]
    role: Role
    guard: Expr = indices.TRUE


@dataclass(frozen=True, eq=False)
class PrefetchHint:
    """At each step of `loop`, prefetch what lies `offset` past the first element of `tensor` read `steps` later."""

    loop: Loop
    tensor: Tensor
    offset: Extent
    steps: int


@dataclass(frozen=True, eq=False)
class Span:
    """A run of positions on one axis. It may overhang the tensor at either end."""

    start: Expr
    extent: Extent


@dataclass(frozen=True, eq=False)
class Nest:
    """Splitting, fusing and reordering change the loops and bindings, and leave the statements alone."""

    stage: Stage
    axes: tuple[Var, ...]
    loops: tuple[Loop, ...]
    body: Body
    init: Body
    where: Expr
    bindings: tuple[Binding, ...] = ()
    """Oldest first: each is in terms of loops, or of the variables of later bindings."""
    modes: Mapping[Loop, Mode] = field(default_factory=dict)
    peeled: frozenset[Var] = frozenset()
    prefetches: tuple[PrefetchHint, ...] = ()
    site: Loop | None = None
    """The loop of another stage inside which this one runs."""
    follows: bool = False
    """It runs at the end of each step of `site`, on what that has finished, and not at the start."""
    cache_site: Loop | None = None
    """Each step of this loop gathers its results in a tile of its own, and then writes them out."""
    is_untouched: bool = True
    """Its loops are still its axes, in order."""

    @classmethod
    def of(cls, stage: Stage) -> Nest:
        """Stages may share axes, so each nest gets variables of its own."""
        fresh = {axis: Var(axis.name, axis.extent) for axis in stage.axes}
        rename = substitution(fresh)
        loops = tuple([Loop(fresh[axis], role, stage) for axis, role in stage.axes.items()])
        body, init = rewrite_body(stage.body, rename), rewrite_body(stage.init, rename)
        return cls(stage, tuple(fresh.values()), loops, body, init, rename(stage.where))

    def scheduled(self, **changes: Any) -> Nest:
        return replace(self, **changes, is_untouched=False)

    def reading(self, rewrite: Rewrite) -> Nest:
        """With other expressions for what it reads."""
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
