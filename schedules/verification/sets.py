"""Indices and conditions as isl's piecewise affine functions and sets.

Every loop position and free dimension is an isl parameter. So is whatever isl cannot express, such as data: an
unknown, of which only its range is known.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import islpy as isl

from cinn_py.ir import dtypes
from cinn_py.ir.bounds import extreme
from cinn_py.ir.dtypes import BOOL, INDEX, itemsize
from cinn_py.ir.expr import Affine, Checked, Const, Dim, Expr, Prim, Var, is_size
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.recursion import below
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.tensor import Tensor
from cinn_py.support.immutable import immutable

Set: TypeAlias = Any
Piecewise: TypeAlias = Any

ALWAYS: Set = isl.Set("{ : }")
_MOST_OPERATIONS = 100_000
"""A limit on isl's work, of about half a second."""
_MOST_PIECES_OF_DATA = 4
"""Enough to follow a clamp. Each further comparison, as in a sorting network, would multiply the cases."""
_WHOLE_NUMBERS = (INDEX, *dtypes.SIGNED)
_RELATIONS = {"eq": "eq_set", "ne": "ne_set", "lt": "lt_set", "le": "le_set"}


@immutable
class Unknown:
    name: str
    depth: int
    """The depth of the innermost loop in whose steps the value may differ."""
    range: Set
    is_size: bool


class Translator:
    """Translates expressions to isl during a walk of a loop tree, as variables come into scope and tensors change."""

    def __init__(self, sizes: Mapping[Dim, int], ranges: Ranges | None = None) -> None:
        self.ranges = ranges or Ranges()
        self.names: dict[Expr, str] = {}
        """The parameter of each loop and of each free dimension that is not fixed by `sizes`."""
        self.unknowns: list[Unknown] = []
        self.depth = 0
        self._at_sizes = substitution({dim: Const(size) for dim, size in sizes.items()})
        self._known: dict[Expr, Any] = {}
        self._depths: dict[object, int] = {}
        self._serials = itertools.count()

    @contextmanager
    def loop(self, var: Var | None, changing: Iterable[Tensor]) -> Iterator[None]:
        """Enters a loop that writes the tensors `changing`."""
        outer = dict(self._depths)
        self.depth += 1
        for tensor in changing:
            self.forget(tensor)
            self._depths[tensor] = self.depth
        if var is not None:
            self.names[var] = f"step{self.depth}"
            self.let(var, _parameter(self.names[var]), self.depth)
        yield
        self._known = {e: value for e, value in self._known.items() if self.depth_of(e) < self.depth}
        self.unknowns = [unknown for unknown in self.unknowns if unknown.depth < self.depth]
        self.names = {e: name for e, name in self.names.items() if e is not var}
        self.depth, self._depths = self.depth - 1, outer

    def let(self, var: Var, meaning: Any, depth: int) -> None:
        self.forget(var)
        self._known[var], self._depths[var] = meaning, depth

    def forget(self, changed: Var | Tensor) -> None:
        self._known = {e: value for e, value in self._known.items() if changed not in e.free}

    def depth_of(self, e: Expr) -> int:
        return max((self._depths.get(source, 0) for source in e.free), default=0)

    def allowed(self, dims: Iterable[Dim], assumptions: Iterable[Expr]) -> Set:
        """The sizes that meet the assumptions."""
        conditions = [*(self.number(dim).nonneg_set() for dim in dims), *map(self.condition, assumptions)]
        return functools.reduce(isl.Set.intersect, conditions, ALWAYS)

    def meaning(self, e: Expr) -> Any:
        """A set for a condition, a function for a whole number, and None for the rest."""
        return self.condition(e) if e.dtype == BOOL else self.number(e) if e.dtype in _WHOLE_NUMBERS else None

    def condition(self, e: Expr) -> Set:
        if e not in self._known:
            self._known[e] = below(e, self._condition)(e)
        return self._known[e]

    def number(self, e: Expr) -> Piecewise:
        if e not in self._known:
            self._known[e] = below(e, self._number)(self._at_sizes(e) if is_size(e) else e)
        return self._known[e]

    def _condition(self, e: Expr) -> Set:
        match e:
            case Const(value):
                return ALWAYS if value else ALWAYS.complement()
            case Prim("nonnegative", [index]):
                return self.number(index).nonneg_set()
            case Prim("and", [a, b]):
                return self.condition(a).intersect(self.condition(b))
            case Prim("or", [a, b]):
                return self.condition(a).union(self.condition(b))
            case Prim("not", [a]):
                return self.condition(a).complement()
            case Prim(op, [a, b]) if op in _RELATIONS and a.dtype in _WHOLE_NUMBERS:
                return getattr(self.number(a), _RELATIONS[op])(self.number(b))
        return self._unknown(e).nonneg_set()

    def _number(self, e: Expr) -> Piecewise:
        match e:
            case Const(value):
                return _constant(value)
            case Dim():
                return _parameter(self.names.setdefault(e, f"size{next(self._serials)}"))
            case Affine():
                terms = [self.number(x).scale_val(_value(n)) for x, n in zip(e.args, e.coefficients, strict=True)]
                return functools.reduce(isl.PwAff.add, terms, _constant(e.constant))
            case Prim("min" | "max" as op, [a, b]):
                if e.dtype == INDEX or self.number(a).n_piece() * self.number(b).n_piece() <= _MOST_PIECES_OF_DATA:
                    return getattr(self.number(a), op)(self.number(b))
            case Prim("cast", [x]) if x.dtype in _WHOLE_NUMBERS and itemsize(x.dtype) <= itemsize(e.dtype):
                if self.ranges.fits(x):
                    return self.number(x)
            case Prim("select", [test, a, b]) if e.dtype == INDEX:
                chosen = self.condition(test)
                return self.number(a).intersect_params(chosen).union_add(self.number(b).subtract_domain(chosen))
            case Prim("mul", factors) if e.dtype == INDEX:
                if sum(not isinstance(self._at_sizes(factor), Const) for factor in factors) <= 1:
                    return functools.reduce(isl.PwAff.mul, map(self.number, factors))
            case Prim("floordiv" | "mod" as op, [x, by]) if e.dtype == INDEX:
                if isinstance(divisor := self._at_sizes(by), Const):
                    step = _value(max(divisor.value, 1))
                    return self.number(x).mod_val(step) if op == "mod" else self.number(x).scale_down_val(step).floor()
        return self._unknown(e)

    def _unknown(self, e: Expr) -> Piecewise:
        name = f"unknown{next(self._serials)}"
        value, inside = _parameter(name), ALWAYS
        lo, hi = dtypes.limits(e.dtype) if e.dtype in dtypes.SIGNED else (e.lo, e.hi)
        if math.isfinite(lo):
            inside = inside.intersect(value.ge_set(_constant(int(lo))))
        if math.isfinite(hi):
            inside = inside.intersect(value.le_set(_constant(int(hi))))
        match e:
            case Checked((_, limit)) | Prim("mod", (_, limit)) if e.dtype == INDEX:
                inside = inside.intersect(value.lt_set(self.number(limit).max(_constant(1))))
            case Prim() if e.dtype == INDEX and not is_size(e):
                running = {source for source in e.free if not isinstance(source, Dim)}
                for is_upper, relation in ((False, value.ge_set), (True, value.le_set)):
                    if (bound := extreme(e, running, upper=is_upper)) is not None:
                        inside = inside.intersect(relation(self.number(bound)))
        self.unknowns.append(Unknown(name, self.depth_of(e), inside, is_size(e)))
        return value


@functools.lru_cache(maxsize=1024)
def _parameter(name: str) -> Piecewise:
    return isl.PwAff(f"[{name}] -> {{ [({name})] }}")


@functools.lru_cache(maxsize=1024)
def _constant(number: int) -> Piecewise:
    return isl.PwAff(f"{{ [({number})] }}")


def _value(number: int) -> Any:
    return isl.Val(str(number))


def elements_at(position: Iterable[Piecewise], where: Set) -> Set:
    """The set of the one element at `position`, wherever `where` holds."""
    return functools.reduce(isl.Set.flat_product, map(isl.Set.from_pw_aff, position), isl.Set.from_params(where))


def box(extents: Iterable[Piecewise]) -> Set:
    """All the elements of a tensor."""
    axes = [isl.Set("{ [i] : i >= 0 }").intersect(isl.Set.from_pw_aff(n).apply(_BELOW)) for n in extents]
    return functools.reduce(isl.Set.flat_product, axes, isl.Set.from_params(ALWAYS))


_BELOW = isl.Map("{ [n] -> [i] : i < n }")


def difference(elements: Set, others: Set) -> Set | None:
    """The set difference, or None if isl gives up. Repeatedly fused and split loops could take it hours."""
    context = elements.get_ctx()
    context.reset_operations()
    context.set_max_operations(_MOST_OPERATIONS)
    try:
        return elements.intersect(others.complement())  # `subtract` would first solve for the quotients in `elements`
    except isl.Error:
        return None
    finally:
        context.set_max_operations(0)


def mentions(elements: Set, name: str) -> bool:
    position = elements.find_dim_by_name(isl.dim_type.param, name)
    return bool(position >= 0 and elements.involves_dims(isl.dim_type.param, position, 1))


def within_range(unknown: Unknown, points: Set) -> Set:
    return points.intersect_params(unknown.range) if mentions(points, unknown.name) else points


def for_some(name: str, elements: Set) -> Set:
    """The union over all values of a parameter."""
    position = elements.find_dim_by_name(isl.dim_type.param, name)
    return elements if position < 0 else elements.project_out(isl.dim_type.param, position, 1)


def for_all(unknown: Unknown, elements: Set) -> Set:
    """The intersection over all values of an unknown."""
    if not mentions(elements, unknown.name):
        return for_some(unknown.name, elements)
    ever = for_some(unknown.name, elements)
    return ever.subtract(for_some(unknown.name, ever.intersect_params(unknown.range).subtract(elements)))


def by_step(name: str, elements: Set) -> Any:
    """The relation from the values of a parameter to the elements for each."""
    relation = isl.Map.from_range(elements.intersect_params(isl.Set(f"[{name}] -> {{ : }}")))
    position = relation.find_dim_by_name(isl.dim_type.param, name)
    return relation.move_dims(isl.dim_type.in_, 0, isl.dim_type.param, position, 1)


def in_earlier_steps(name: str, elements: Set) -> Set:
    return by_step(name, elements).intersect_domain(isl.Set(f"[{name}] -> {{ [step] : step < {name} }}")).range()


def clashes(name: str, first: Set, second: Set) -> Set:
    """The points [*element, a, b] of the elements that are in `first` at step a and in `second` at another step b."""
    steps = by_step(name, first).reverse().flat_range_product(by_step(name, second).reverse())
    return steps.intersect_range(isl.Set("{ [a, b] : a != b }")).wrap().flatten()


def nearest(value: Piecewise, where: Set, wanted: int) -> int:
    """The least possible `value` that is at least `wanted`, or else the greatest, or else `wanted` itself."""
    possible = elements_at([value], where).project_out_all_params()
    above = possible.intersect(isl.Set(f"{{ [n] : n >= {wanted} }}"))
    best = possible.lexmax() if above.is_empty() else above.lexmin()
    return wanted if best.is_empty() else example(best, {})[0][0]


def example(points: Set, names: Mapping[Expr, str]) -> tuple[list[int], dict[Expr, int]]:
    """One point of a set that is not empty, and the values of the named parameters there."""
    point = points.sample_point()

    def coordinate(kind: Any, position: int) -> int:
        return int(point.get_coordinate_val(kind, position).to_python())

    positions = {e: points.find_dim_by_name(isl.dim_type.param, name) for e, name in names.items()}
    values = {e: coordinate(isl.dim_type.param, position) for e, position in positions.items() if position >= 0}
    return [coordinate(isl.dim_type.set, i) for i in range(points.dim(isl.dim_type.set))], values
