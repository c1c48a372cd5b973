"""Borders: the tests, clamps, reflections and wraps of positions, and what they come to in the interior."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from cinn_py.ir import indices
from cinn_py.ir.bounds import extreme
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Const, Dim, Expr, Prim, Var, is_size
from cinn_py.ir.rewriting import rewriter, subexpressions

_LARGE = 1024
"""Free dimensions are taken at this many times their hints, where a border is thin beside the interior."""


class Case(NamedTuple):
    """An expression equals `value` wherever all the `margins` are nonnegative."""

    margins: tuple[Expr, ...]
    value: Expr


def is_piecewise(e: Expr) -> bool:
    """Whether the operation `e` has cases that positions alone decide."""
    choices = ("nonnegative", "eq", "ne", "min", "max", "mod")
    return isinstance(e, Prim) and e.op in choices and e.args[0].dtype == INDEX and not (e.reads_data or is_size(e))


def has_pieces(index: Expr) -> bool:
    return any(map(is_piecewise, subexpressions([index])))


def interior_case(e: Expr) -> Case | None:
    """The case of `e` that holds with every loop half-way, which is the one for the interior."""
    cases = _cases(e) if is_piecewise(e) else ()
    return next((case for case in cases if all(_half_way(margin).lo >= 0 for margin in case.margins)), None)


def is_border(e: Expr) -> bool:
    """Whether the operation `e` has one case for the whole interior. That of a parity comes and goes."""
    inner = [x for x in subexpressions(e.args) if isinstance(x, Prim) and x.op == "mod"] if is_piecewise(e) else []
    return interior_case(e) is not None and all(is_size(x) or interior_case(x) is not None for x in inner)


def in_interior(e: Expr) -> Expr:
    """A rewrite rule that drops the handling of borders. It changes the values there."""
    case = interior_case(e)
    return e if case is None else case.value


def _cases(e: Expr) -> Iterator[Case]:
    match e:
        case Prim("nonnegative", [margin]):
            yield from (Case((margin,), indices.TRUE), Case((-margin - 1,), indices.FALSE))
        case Prim("eq" | "ne" as op, [difference, _]):
            outcome = indices.TRUE if op == "ne" else indices.FALSE
            yield from (Case((difference - 1,), outcome), Case((-difference - 1,), outcome))
        case Prim("min", [a, b]):
            yield from (Case((b - a,), a), Case((a - b,), b))
        case Prim("max", [a, b]):
            yield from (Case((a - b,), a), Case((b - a,), b))
        case Prim("mod", [x, period]) if _wraps_once(x, period):
            for turns in (0, 1, -1):
                position = x - turns * period
                yield Case((position, period - 1 - position), position)


def _wraps_once(x: Expr, period: Expr) -> bool:
    """Whether `x % period` is a periodic border, as opposed to a pattern such as a parity."""
    running = {source for source in x.free if isinstance(source, Var)}
    least, most = extreme(x, running, upper=False), extreme(x, running, upper=True)
    return least is not None and most is not None and _half_way(2 * (most - least) - 3 * period).hi < 0


@functools.lru_cache(maxsize=1024)
def _half_way(e: Expr) -> Expr:
    """`e` with each loop at its middle step. It is a constant, unless it holds a variable that has no extent."""
    sizes: dict[Expr, Expr] = {x: Const(x.hint * _LARGE) for x in e.free if isinstance(x, Dim)}
    steps = {x: (_half_way(x.extent) - 1) // 2 for x in e.free if isinstance(x, Var) and x.extent is not None}
    return rewriter(None, e.free, sizes | steps)(e)
