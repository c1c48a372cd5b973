"""Gives a kernel free dimensions of its own in place of long formulas of sizes.

A chain of slices or concats on a free axis makes each extent a formula of the last. If every kernel worked its own
out, the code would grow with the square of the chain. The entry function computes each once, and passes it.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from cinn_py import ir
from cinn_py.graph.nodes import Input, Node, Value, dims_in
from cinn_py.graph.passes.buffers import View
from cinn_py.graph.passes.fusion import Group
from cinn_py.ir import indices
from cinn_py.ir.expr import Affine, Dim, Expr
from cinn_py.ir.rewriting import rewriter, substitution
from cinn_py.ir.shapes import as_extent

_DEEPEST, _MOST_TERMS, _MOST_SUMS = 12, 12, 4


class ShortGroup(NamedTuple):
    group: Group
    views: Mapping[Value, View]
    sizes: Mapping[Dim, Expr] = {}
    """The group's own dimensions, each with its value in terms of the program's. Empty if it uses the program's."""


def is_long(size: ir.Extent) -> bool:
    return isinstance(size, Expr) and (size.depth > _DEEPEST or len(size.free) > _MOST_TERMS)


def with_short_sizes(group: Group, views: Mapping[Value, View], renames_all: bool = False) -> ShortGroup:
    """The same group with new dimensions in place of its long formulas, on stand-ins for its inputs.

    With `renames_all`, plain dimensions are replaced too, so that groups which differ only in those become equal.
    """
    ends = (*group.inputs, *group.outputs)
    shapes, strides = tuple([x.shape for x in group.inputs]), tuple([views[x].strides for x in ends])
    settings = (shapes, tuple([node.args for node in group.nodes]), strides)
    sizes: dict[Dim, Expr] = {}
    is_short = next(_long_parts(settings, lambda _: True), None) is None
    if is_short and not renames_all:
        return ShortGroup(group, views)

    def named(part: Expr) -> Expr:
        excess = substitution(sizes)(part - int(part.lo)) if part.free & sizes.keys() else part - int(part.lo)
        sizes[dim := Dim(f"#{len(sizes)}", max(ir.estimate(excess), 1))] = excess
        return dim + int(part.lo)

    if is_short:
        settings = _replaced(settings, {dim: named(dim) for dim in _dims_in_order(settings)})
    if atoms := {atom: named(atom) for atom in _long_parts(settings, _is_atom)}:
        settings = _replaced(settings, atoms)
    # A long sum is replaced through one of its terms, so that its multiples and the sums around it get short too.
    for _ in range(_MOST_SUMS):
        if (total := next(_long_parts(settings, _is_long_sum), None)) is None:
            break
        term = next(atom for atom, n in indices.terms_of(total)[0].items() if n == 1)
        settings = _replaced(settings, {term: named(total) - (total - term)})
    if not sizes:
        return ShortGroup(group, views)
    shapes, arguments, strides = settings
    new: dict[Value, Value] = {x: Input("", shape, x.dtype) for x, shape in zip(group.inputs, shapes, strict=True)}
    nodes = []
    for node, args in zip(group.nodes, arguments, strict=True):
        nodes.append(Node(node.op, _mapped(args, Value, new.__getitem__), node.layer))
        new.update(zip(node.results, nodes[-1].results, strict=True))
    short_views = {new[x]: replace(views[x], strides=its) for x, its in zip(ends, strides, strict=True)}
    return ShortGroup(
        replace(group, nodes=tuple(nodes)), short_views, {dim: sizes.get(dim, dim) for dim in dims_in(settings)}
    )


def _dims_in_order(settings: Any) -> list[Dim]:
    """The dimensions in the order of their first appearance, which does not depend on their names."""
    parts = settings if isinstance(settings, tuple) else ()
    return list(dict.fromkeys(dim for part in parts for dim in _dims_in_order(part))) if parts else dims_in([settings])


def _is_atom(e: Expr) -> bool:
    return not isinstance(e, Affine) and len(indices.factors_of(e)) == 1


def _is_long_sum(e: Expr) -> bool:
    return isinstance(e, Affine) and len(e.args) > _MOST_TERMS and 1 in e.coefficients


def _long_parts(settings: Any, is_wanted: Callable[[Expr], bool]) -> Iterator[Expr]:
    """The outermost long subexpressions that are wanted and bounded below, as a free dimension is."""
    pending, seen = [settings], set()
    while pending:
        e = pending.pop()
        if isinstance(e, tuple):
            pending += reversed(e)
        elif type(e) is not int and is_long(e) and e not in seen:
            seen.add(e)
            if math.isfinite(e.lo) and is_wanted(e):
                yield e
            else:
                pending.append(e.args)


def _replaced(settings: Any, parts: Mapping[Expr, Expr]) -> Any:
    rewrite = rewriter(None, None, parts)
    return _mapped(settings, Expr, lambda size: as_extent(rewrite(size)))


def _mapped(settings: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(settings, tuple):
        return tuple([_mapped(each, kind, change) for each in settings])
    return change(settings) if isinstance(settings, kind) else settings
