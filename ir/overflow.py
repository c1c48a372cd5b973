"""Fits indices, which are unbounded integers, into the 64 bits of native code.

Sums and products may wrap on the way, since their low bits are right all the same. Any other operation needs its
operands whole. An index made of positions and sizes is shown to fit by a requirement on the free dimensions. One that
holds data or a huge constant is *wide* wherever its range exceeds 64 bits, and gets as many bits as that takes.
"""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cinn_py.ir import dtypes, indices, values
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Affine, Checked, Const, Expr, Extent, Load, Prim, Shape, Var, is_size
from cinn_py.ir.recursion import below
from cinn_py.ir.rewriting import expressions, statements, subexpressions
from cinn_py.ir.stmt import Body, For, Let

LEAST, GREATEST = -(2**63), 2**63 - 1
_LARGEST_POSITION = 2**60
"""The largest position that the requirement allows. Twice this leaves room for the overhang of a schedule's tiles."""
_HUGE = 2**32


class Range(NamedTuple):
    lo: int
    hi: int

    @property
    def bits(self) -> int:
        """The width of a signed integer that holds the range."""
        return max(self.hi, ~self.lo, 0).bit_length() + 1


_INT64, _POSITIONS = Range(LEAST, GREATEST), Range(-2 * _LARGEST_POSITION, 2 * _LARGEST_POSITION)


class Ranges:
    """The ranges of the indices in `body`. With no body, every index is trusted to fit, as in built-in kernels."""

    def __init__(self, body: Body | None = None) -> None:
        self._is_trusting = body is None
        self._variables: dict[Var, Range] = {}
        self._known: dict[Expr, Range | None] = {}
        for var, ends in _variables_of(body or ()):
            if any(map(self.beyond_positions, ends)):
                self._widen(var, _hull(map(self.of, ends)))

    def fits(self, e: Expr) -> bool:
        return self._is_trusting or e.dtype != INDEX or self.of(e).bits <= 64

    def saturated(self, e: Expr) -> Expr:
        """`e` clamped to 64 bits, as a variable or an element stores it."""
        return e if self.fits(e) else values.clamp(e, LEAST, GREATEST)

    def of(self, e: Expr) -> Range:
        return self.beyond_positions(e) or _narrowed(_POSITIONS, e)

    def beyond_positions(self, e: Expr) -> Range | None:
        """The range of an index that holds data or a huge constant, and None for any other."""
        if isinstance(e, Var):
            return self._variables.get(e)
        if e not in self._known:
            found = below(e, self._derived)(e)
            self._known[e] = found and _narrowed(found, e)
        return self._known[e]

    def _widen(self, var: Var, new: Range) -> None:
        """Extends the range of `var`, which the copies of an unrolled body share."""
        old = self._variables.get(var)
        self._variables[var] = _narrowed(_hull(Range(*map(_clipped, x)) for x in (old or new, new)), var)
        if old and old != self._variables[var]:
            self._known.clear()

    def _derived(self, e: Expr) -> Range | None:
        match e:
            case Const(value):
                return Range(value, value) if abs(value) >= _HUGE else None
            case Prim("cast", [x]) if not is_size(e):
                is_narrow = x.dtype not in dtypes.FLOATS and dtypes.itemsize(x.dtype) < 8
                return Range(*map(int, dtypes.limits(x.dtype))) if is_narrow else _INT64
            case Load():
                return _INT64
            case Checked():
                return None
        operands = [arg for arg in e.args if arg.dtype == INDEX]
        is_huge = isinstance(e, Affine) and max(map(abs, (e.constant, *e.coefficients))) >= _HUGE
        is_huge |= _LARGEST_POSITION < max(e.hi, -e.lo) < math.inf
        if not is_huge and not any(map(self.beyond_positions, operands)):
            return None
        if isinstance(e, Affine):
            return self._of_sum(e)
        assert isinstance(e, Prim)
        ranges = [self.of(operand) for operand in operands]
        match e.op, ranges:
            case "mul", _:
                return functools.reduce(_product, ranges)
            case "min" | "max", _:
                return Range(*map(min if e.op == "min" else max, *ranges))
            case "floordiv", [dividend, divisor]:
                return _hull([Range(0, 0), Range(*(end // max(divisor.lo, 1) for end in dividend))])
            case "mod", [_, divisor]:
                return Range(0, max(divisor.hi - 1, 0))
        return _hull(ranges)

    def _of_sum(self, e: Affine) -> Range:
        terms, constant = indices.terms_of(e)
        apart = {atom: n for atom, n in terms.items() if abs(n) >= _HUGE or self.beyond_positions(atom)}
        rest = indices.from_terms({atom: n for atom, n in terms.items() if atom not in apart})
        if rest is e:  # its bounds are what is huge
            apart, rest = terms, indices.ZERO
        parts = [self.of(rest), *(_product(self.of(atom), Range(n, n)) for atom, n in apart.items())]
        return Range(constant + sum(part.lo for part in parts), constant + sum(part.hi for part in parts))


def _variables_of(body: Body) -> Iterator[tuple[Var, tuple[Expr, ...]]]:
    """Each index variable, with the value that it is given or the two that it runs between."""
    for stmt in statements(body):
        if isinstance(stmt, Let | For) and stmt.var.dtype == INDEX:
            yield stmt.var, (stmt.value,) if isinstance(stmt, Let) else (stmt.begin, stmt.end)


def _clipped(number: int) -> int:
    return min(max(number, LEAST), GREATEST)


def _narrowed(wide: Range, e: Expr) -> Range:
    return Range(int(max(wide.lo, e.lo)), int(min(wide.hi, e.hi)))


def _hull(ranges: Iterable[Range]) -> Range:
    ends = [end for each in ranges for end in each]
    return Range(min(ends), max(ends))


def _product(a: Range, b: Range) -> Range:
    return _hull(Range(x * b.lo, x * b.hi) for x in a)


def in_floats(size: Extent) -> Expr:
    """A size in float64, in which its sums and products cannot wrap around to something small."""
    terms, constant = indices.terms_of(values.as_expr(size))
    parts = [values.const(constant, "float64")] if constant or not terms else []
    for atom, n in terms.items():
        product = functools.reduce(operator.mul, [factor.astype("float64") for factor in indices.factors_of(atom)])
        parts.append(product if n == 1 else product * float(n))
    return functools.reduce(operator.add, parts)


@functools.lru_cache(maxsize=256)
def bytes_in_floats(shape: Shape, dtype: str) -> Expr:
    return math.prod(map(in_floats, shape), start=values.const(dtypes.itemsize(dtype), "float64"))


def positions_fit(body: Body, sizes: Sequence[Expr]) -> Expr:
    """The condition on free dimensions under which `sizes`, and the indices of `body` that are not wide, fit."""
    ranges, reach = Ranges(body), dict[Expr, Expr]()
    sources: dict[Expr, tuple[Expr, ...]] = dict(_variables_of(body))

    def magnitude(e: Expr) -> Expr:
        """An upper bound on the absolute value, without the terms that `Ranges` follows by itself."""
        if max(e.hi, -e.lo) < _HUGE:
            return values.const(max(e.hi, -e.lo), "float64")
        if isinstance(e, Affine):
            terms = [(x, abs(n)) for x, n in zip(e.args, e.coefficients, strict=True) if abs(n) < _HUGE]
            parts = [reach[x] * n if n > 1 else reach[x] for x, n in terms if not ranges.beyond_positions(x)]
            return functools.reduce(operator.add, parts or [values.const(0, "float64")])
        if isinstance(e, Prim) and e.op == "mul":
            return functools.reduce(operator.mul, [reach[factor] for factor in e.args])
        if is_size(e):
            return abs(e.astype("float64"))
        follows_first = isinstance(e, Prim) and e.op in ("min", "max", "floordiv")
        operands = sources.get(e) or (e.args if follows_first else e.args[1:])
        return functools.reduce(values.maximum, [reach[operand] for operand in operands])

    for root in (*sizes, *expressions(body)):
        for e in sorted((e for e in subexpressions([root]) if e.dtype == INDEX), key=lambda e: e.serial):
            if e not in reach and (isinstance(e, Affine) or not ranges.beyond_positions(e)):
                reach[e] = magnitude(e)
    wide = [in_floats(size) for size in sizes if size.dtype == INDEX and ranges.beyond_positions(size)]
    return values.all_of(x <= _LARGEST_POSITION for x in dict.fromkeys([*reach.values(), *wide]) if x.free)
