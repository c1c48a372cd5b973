"""Reductions over one value or a tuple of values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, overload

from cinn_py.errors import ArgumentError, DTypeError
from cinn_py.ir import dtypes, indices, values
from cinn_py.ir.dtypes import BOOL, FLOATS, INDEX
from cinn_py.ir.expr import Affine, Expr, Extent, Operand, Prim, Reduce, Var, is_size
from cinn_py.ir.ranges import RaggedVar
from cinn_py.ir.shapes import as_extent, as_shape

Values = Sequence[Expr]
Axes = Expr | Sequence[Expr]


@dataclass(frozen=True)
class Reducer:
    """An associative and commutative way to combine tuples."""

    name: str
    identity: Callable[..., Sequence[Operand]]
    """Maps the dtypes of a tuple to the reduction's identity."""
    combine: Callable[[Values, Values], Values]

    def merged(self, steps: Sequence[Values]) -> Values:
        """Combines several steps into one, pairwise, which keeps the chain of dependent operations short."""
        half = len(steps) // 2
        return self.combine(self.merged(steps[:half]), self.merged(steps[half:])) if half else steps[0]

    def start(self, like: Values) -> tuple[Expr, ...]:
        neutral = self.identity(*(value.dtype for value in like))
        return tuple([values.as_expr(number, value.dtype) for number, value in zip(neutral, like, strict=True)])


def _add(accumulators: Values, terms: Values) -> Values:
    """Adds terms to accumulators. This is the only place where a multiply and an add contract to an FMA."""
    return [
        values.fma(term.args[0], term.args[1], accumulator)
        if isinstance(term, Prim) and term.op == "mul" and term.dtype in FLOATS
        else accumulator + term
        for accumulator, term in zip(accumulators, terms, strict=True)
    ]


def _add_widened(accumulators: Values, terms: Values) -> Values:
    """Like `_add`, but two widened terms are added in their narrow dtype before they reach the accumulator."""
    match accumulators, terms:
        case [Prim("cast", [a]) as wide], [Prim("cast", [b])] if a.dtype == b.dtype:
            return [_add([a], [b])[0].astype(wide.dtype)]
    return _add(accumulators, terms)


def _candidates(position: Expr) -> list[Expr]:
    """The indices that `position` may be, as far as its form tells."""
    match position:
        case Prim("select", [_, a, b]):
            return _candidates(a) + _candidates(b)
        case Prim("cast", [index]) if index.dtype == INDEX and position.dtype in ("int32", "int64"):
            return [index]
    return [position]


def _is_known_later(a: Expr, b: Expr) -> bool:
    return all(x.dtype == y.dtype == INDEX and (x - y).lo > 0 for x in _candidates(a) for y in _candidates(b))


def _first(name: str, is_no_worse: Callable[[Expr, Expr], Expr], worst: int) -> Reducer:
    """An argmax or argmin reducer. Ties go to the lower index, which makes the result the same in any order."""

    def combine(a: Values, b: Values) -> Values:
        (a_value, a_index), (b_value, b_index) = a, b
        a_is_nan, b_is_nan = values.is_nan(a_value), values.is_nan(b_value)
        keeps_a = is_no_worse(a_value, b_value) | a_is_nan
        if not _is_known_later(b_index, a_index):
            keeps_a &= ~((is_no_worse(b_value, a_value) | b_is_nan) & (b_index < a_index))
        return values.select(keeps_a, a_value, b_value), values.select(keeps_a, a_index, b_index)

    return Reducer(name, lambda value, index: (dtypes.limits(value)[worst], dtypes.limits(index)[1]), combine)


SUM = Reducer("sum", lambda *kinds: [0] * len(kinds), _add)
WIDENED_SUM = Reducer("sum", lambda _: [0], _add_widened)
"""A sum whose terms are cast to a wider dtype only so that the errors of a long sum do not pile up."""
PRODUCT = Reducer("prod", lambda _: [1], lambda a, b: [a[0] * b[0]])
MAX = Reducer("max", lambda dtype: [dtypes.limits(dtype)[0]], lambda a, b: [values.maximum(a[0], b[0])])
MIN = Reducer("min", lambda dtype: [dtypes.limits(dtype)[1]], lambda a, b: [values.minimum(a[0], b[0])])
FIRST_MAX = _first("first_max", lambda x, y: x >= y, worst=0)
FIRST_MIN = _first("first_min", lambda x, y: x <= y, worst=1)


@overload
def reduce_axis(extent: Extent, name: str = "r") -> Var: ...
@overload
def reduce_axis(extent: tuple[Extent, Extent], name: str = "r") -> Expr: ...
def reduce_axis(extent: Extent | tuple[Extent, Extent], name: str = "r") -> Expr:
    """A position that runs over [0, extent) inside a reduction, or given a pair, over [begin, end).

    The ends may depend on other axes, as in a triangular sum, or be integer data, as those of a CSR row are.
    """
    ends = extent if isinstance(extent, tuple) and len(extent) == 2 else (0, extent)
    if any(isinstance(end, Expr) and not is_size(end) for end in ends):
        return RaggedVar.between(*ends, name).position
    begin, end = map(as_extent, ends)
    var = Var(name, as_shape([end - begin])[0])
    terms, constant = indices.terms_of(values.as_expr(begin))
    return indices.from_terms({**terms, var: 1}, constant)  # `begin + var` would drop a variable of one step


def _counter_of(axis: object) -> object:
    """The variable, counting from 0, behind an axis that begins elsewhere."""
    for source in axis.free if isinstance(axis, Expr) else ():
        if isinstance(source, RaggedVar) and source.position is axis:
            return source
    if isinstance(axis, Affine):
        varying = [(atom, n) for atom, n in indices.terms_of(axis)[0].items() if not is_size(atom)]
        if len(varying) == 1 and varying[0][1] == 1:
            return varying[0][0]
    return axis


def reduce(reducer: Reducer, items: Sequence[Operand], axis: Axes, where: Expr | bool = True) -> tuple[Expr, ...]:
    """Combine the tuple `items` over `axis`, leaving out the steps at which `where` is false."""
    given = axis if isinstance(axis, Sequence) else (axis,)
    axes = tuple([var for var in map(_counter_of, given) if isinstance(var, Var) and var.extent is not None])
    if len({*axes}) < len(given):
        raise ArgumentError(f"{reducer.name} runs over distinct axes made by ir.reduce_axis, not over {axis}")
    condition = values.as_expr(where)
    if condition.dtype != BOOL:
        raise DTypeError(f"`where` must be a condition, not {condition.dtype}")
    if ragged := sorted((var for var in axes if isinstance(var, RaggedVar)), key=lambda var: var.serial):
        condition = values.all_of([*(var < var.count for var in ragged), condition])
    parts = [part.astype("int64") if part.dtype == INDEX else part for part in map(values.as_expr, items)]
    reducer.combine(parts, parts)  # raises here, at the user's call, if the dtypes do not suit
    return tuple([Reduce(reducer, axes, (condition, *parts), position) for position in range(len(parts))])


def sum(value: Operand, axis: Axes, where: Expr | bool = True) -> Expr:
    """The sum in the dtype of `value`, in any order. A sum of products uses FMA."""
    return reduce(SUM, [value], axis, where)[0]


def prod(value: Operand, axis: Axes, where: Expr | bool = True) -> Expr:
    return reduce(PRODUCT, [value], axis, where)[0]


def max(value: Operand, axis: Axes, where: Expr | bool = True) -> Expr:
    """The largest value, or NaN if there is one. On bools: any."""
    return reduce(MAX, [value], axis, where)[0]


def min(value: Operand, axis: Axes, where: Expr | bool = True) -> Expr:
    """The smallest value, or NaN if there is one. On bools: all."""
    return reduce(MIN, [value], axis, where)[0]


class Extreme(NamedTuple):
    value: Expr
    position: Expr


def first_max(value: Expr, position: Expr, axis: Axes, where: Expr | bool = True) -> Extreme:
    """The first NaN, or else the first largest value, with its `position`."""
    return Extreme(*reduce(FIRST_MAX, [value, position], axis, where))


def first_min(value: Expr, position: Expr, axis: Axes, where: Expr | bool = True) -> Extreme:
    """The first NaN, or else the first smallest value, with its `position`."""
    return Extreme(*reduce(FIRST_MIN, [value, position], axis, where))
