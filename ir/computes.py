"""Tensors defined element by element."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, overload

from cinn_py.errors import ArgumentError
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Expr, Extent, Operand, Prim, Reduce, Var
from cinn_py.ir.indices import ZERO
from cinn_py.ir.ranges import RaggedVar
from cinn_py.ir.recursion import below
from cinn_py.ir.rewriting import guarded, rebuild
from cinn_py.ir.shapes import as_shape
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, Mode, Store
from cinn_py.ir.tables import called_with_tables
from cinn_py.ir.tensor import Role, Stage, Tensor
from cinn_py.ir.values import all_of, as_expr, conjuncts, is_lazy

Hoisted = dict[tuple[Expr, ...], tuple[Expr, ...]]
"""For each reduction that has become a stage, the loads of its results."""


@overload
def compute(shape: Iterable[Extent], element: Callable[..., Operand], name: str = "compute") -> Tensor: ...
@overload
def compute(
    shape: Iterable[Extent], element: Callable[..., tuple[Operand, ...]], name: str = "compute"
) -> tuple[Tensor, ...]: ...
def compute(shape: Iterable[Extent], element: Callable[..., Any], name: str = "compute") -> Any:
    """The tensor whose element at `i, j, ...` is `element(i, j, ...)`, or several if that is a tuple.

    A reduction inside a larger expression becomes a tensor of its own, named after its reducer.
    """
    extents = as_shape(shape)
    axes = [Var(axis, extent) for axis, extent in zip(axis_names(element, len(extents), name), extents, strict=True)]
    result = called_with_tables(element, *axes)
    parts = [as_expr(part) for part in (result if isinstance(result, tuple) else [result])]
    parts = [part.astype("int64") if part.dtype == INDEX else part for part in parts]
    if strays := {source for part in parts for source in part.free if isinstance(source, Var)} - set(axes):
        raise ArgumentError(f"{name} uses the axis `{strays.pop()}` outside a reduction over it")
    tensors = _define(name, axes, parts)
    return tensors if isinstance(result, tuple) else tensors[0]


def axis_names(element: Callable[..., Any], rank: int, name: str) -> list[str]:
    """The names of the parameters of `element`, to call `rank` axes by."""
    code = getattr(element, "__code__", None)
    if code is None or hasattr(element, "__self__"):
        return [f"i{axis}" for axis in range(rank)]
    named = list(code.co_varnames[: code.co_argcount - len(element.__defaults__ or ())])
    takes_more = code.co_flags & 0x04  # it has *args
    if len(named) > rank or (code.co_argcount < rank and not takes_more):
        raise ArgumentError(f"{name} has {rank} axes, but its function takes {len(named)} indices")
    return named + [f"i{axis}" for axis in range(len(named), rank)]


def _define(name: str, axes: Sequence[Var], parts: Sequence[Expr]) -> tuple[Tensor, ...]:
    first = parts[0]
    if isinstance(first, Reduce) and _is_whole(first, parts):
        return _define_reduction(name, axes, first, {})
    hoist = _Hoister(name, axes, {})
    elements = [hoist(part) for part in parts]
    tensors = _results(name, axes, elements)
    stores = tuple([Store(tensor[axes], value) for tensor, value in zip(tensors, elements, strict=True)])
    return _written_by(Stage(name, dict.fromkeys(axes, Role.SPATIAL), stores), tensors)


def _is_whole(reduction: Reduce, parts: Sequence[Expr]) -> bool:
    """Whether `parts` are just the results of `reduction`, in order."""
    results = [Reduce(reduction.reducer, reduction.axes, reduction.args, i) for i in range(len(reduction.args) - 1)]
    return len(results) == len(parts) and all(a is b for a, b in zip(results, parts, strict=True))


def _define_reduction(name: str, axes: Sequence[Var], reduction: Reduce, hoisted: Hoisted) -> tuple[Tensor, ...]:
    if not set(axes).isdisjoint(reduction.axes):
        raise ArgumentError(f"{name} reduces over one of its own axes; make another with ir.reduce_axis")
    hoist = _Hoister(name, [*axes, *reduction.axes], hoisted)
    where = hoist(reduction.args[0])
    terms = [hoist(term, where) for term in reduction.args[1:]]
    tensors = _results(name, axes, terms)
    targets = tuple([tensor[axes] for tensor in tensors])
    counts: dict[Var, Any] = {var: hoist(var.count) for var in reduction.axes if isinstance(var, RaggedVar)}
    if any(count.reads_data for count in counts.values()):
        loops = {var: counts.get(var, var.extent) for var in sorted(reduction.axes, key=lambda var: var.serial)}
        body = _ragged_reduction(Accumulate(targets, tuple(terms), reduction.reducer), loops, where)
        return _written_by(Stage(name, dict.fromkeys(axes, Role.SPATIAL), body, is_routine=True), tensors)
    init = tuple([Store(*pair) for pair in zip(targets, reduction.reducer.start(terms), strict=True)])
    roles = dict.fromkeys(axes, Role.SPATIAL) | dict.fromkeys(reduction.axes, Role.REDUCTION)
    step = Accumulate(targets, tuple(terms), reduction.reducer)
    return _written_by(Stage(name, roles, (step,), init, where), tensors)


def _ragged_reduction(step: Accumulate, counts: dict[Var, Any], where: Expr) -> Body:
    """A reduction whose ranges are data, as statements. Its loops have no extents that a schedule could rely on."""
    results = step.targets
    # Lanes can share the loops only if their ranges agree. Otherwise scalar accumulators are best.
    is_scalar = not results[0].args or any(count.free & results[0].args[-1].free for count in counts.values())
    totals = tuple([Tensor((), x.dtype, "total")[()] for x in results]) if is_scalar else results
    conditions = [part for part in conjuncts(where) if not any(part is (var < n) for var, n in counts.items())]
    body: Body = (replace(step, targets=totals),)
    for var, count in reversed(counts.items()):
        outside = next((i for i, part in enumerate(conditions) if var in part.free), len(conditions))
        while len(conditions) > outside:  # each may keep the next in bounds
            body = guarded(conditions.pop(), body)
        body = (For(var, ZERO, count, Mode.SERIAL, body),)
    for condition in reversed(conditions):
        body = guarded(condition, body)
    body = (*map(Store, totals, step.reducer.start(step.values)), *body)
    if is_scalar:
        body = (*body, *map(Store, results, totals))
        for total in totals:
            body = (Allocate(total.tensor, body),)
    return body


def _results(name: str, axes: Sequence[Var], elements: Sequence[Expr]) -> tuple[Tensor, ...]:
    shape = [axis.extent for axis in axes if axis.extent is not None]
    names = [name] if len(elements) == 1 else [f"{name}_{i}" for i in range(len(elements))]
    return tuple([Tensor(shape, element.dtype, its) for element, its in zip(elements, names, strict=True)])


def _written_by(stage: Stage, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    for tensor in tensors:
        tensor.stages.append(stage)
    return tensors


class _Hoister:
    """Replaces each reduction by a load from a new tensor over the axes that the reduction uses."""

    def __init__(self, name: str, axes: Sequence[Var], hoisted: Hoisted) -> None:
        self._name, self._axes, self._hoisted = name, axes, hoisted
        self._done: dict[tuple[Expr, Expr], Expr] = {}

    def __call__(self, e: Expr, reached: Expr | bool = True) -> Expr:
        if not e.has_reduction:
            return e
        key = (e, as_expr(reached))
        if key not in self._done:
            self._done[key] = below(e, self._hoist)(*key)
        return self._done[key]

    def _hoist(self, e: Expr, reached: Expr) -> Expr:
        """Hoists the reductions in `e`. They must read nothing where `reached`, the path condition of `e`, is false."""
        if isinstance(e, Prim) and e.op == "select" and is_lazy(e):
            test = self(e.args[0], reached)
            return rebuild(e, (test, self(e.args[1], reached & test), self(e.args[2], reached & ~test)))
        if not isinstance(e, Reduce):
            return rebuild(e, tuple([self(arg, reached) for arg in e.args]))
        # An outer reduction may use the same axes, and its conditions on them do not apply to this one.
        # Nor do those on a ragged axis that this one does not use, or it would be repeated at each step of that.
        foreign = {*e.axes, *(var for var in reached.free - e.free if isinstance(var, RaggedVar))}
        guard = all_of(part for part in conjuncts(reached) if part.free.isdisjoint(foreign))
        whole = Reduce(e.reducer, e.axes, (guard & e.args[0], *e.args[1:]), 0)
        # Axes of extent 0 or 1 vanish from indices. They stay, so that a reduction has the same loops at every size.
        used = [axis for axis in self._axes if axis in whole.free or (axis.hi == 0 and axis not in {*e.axes})]
        if ragged := [var.name for var in used if isinstance(var, RaggedVar) and var.count.reads_data]:
            raise ArgumentError(
                f"{self._name} has a {e.reducer.name} for each step of `{ragged[0]}`, whose range is data; "
                "reduce over both axes at once, or write the loops with ir.stage and ir.loop"
            )
        if (key := (whole, *used)) not in self._hoisted:
            tensors = _define_reduction(f"{self._name}_{e.reducer.name}", used, whole, self._hoisted)
            self._hoisted[key] = tuple([tensor[used] for tensor in tensors])
        return self._hoisted[key][e.position]
