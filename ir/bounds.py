"""The least and greatest values that an index takes while some of its variables run."""

import bisect
import functools
import math
from collections.abc import Set
from typing import Any

from cinn_py.ir import indices
from cinn_py.ir.expr import Checked, Const, Dim, Expr, Extent, Prim, Var
from cinn_py.ir.recursion import below
from cinn_py.ir.rewriting import rebuild

_LARGEST_CEILING = 2**20
_HIGH_SCALE = 3


def extreme(e: Expr, running: Set[Any], *, upper: bool) -> Expr | None:
    """A bound on `e` that does not depend on anything in `running`, or None if none is known."""
    terms, constant = indices.terms_of(e)
    parts = []
    for atom, coefficient in terms.items():
        bound = below(atom, _extreme_of_atom)(atom, frozenset(atom.free & running), upper == (coefficient > 0))
        if bound is None:
            return None
        parts.append((bound, coefficient))
    return indices.weighted_sum(parts, constant)


@functools.lru_cache(maxsize=4096)
def _extreme_of_atom(atom: Expr, running: frozenset[Any], upper: bool) -> Expr | None:
    if atom.free.isdisjoint(running):
        return atom
    match atom:
        case Var(_, Expr() as extent) | Prim("mod", (_, extent)) | Checked((_, extent)):
            return extreme(extent - 1, running, upper=True) if upper else indices.ZERO
        case Prim("floordiv", (x, divisor)) if divisor.free.isdisjoint(running):
            if (bound := extreme(x, running, upper=upper)) is not None:
                return indices.divide(bound, divisor)[0]
        case Prim("mul", factors) if all(factor.lo >= 0 for factor in factors):
            bounds = [_extreme_of_atom(factor, running, upper) for factor in factors]
            if len(known := [bound for bound in bounds if bound is not None]) == len(factors):
                return math.prod(known, start=indices.ONE)
        case Prim("min" | "max" as op, operands):
            known = [bound for x in operands if (bound := extreme(x, running, upper=upper)) is not None]
            if len(known) == 2 or (known and upper == (op == "min")):
                return (indices.minimum if op == "min" else indices.maximum)(known[0], known[-1])
    limit = atom.hi if upper else atom.lo
    return Const(int(limit)) if math.isfinite(limit) else None


def ceiling(e: Expr) -> int | None:
    """The least constant, from 0 up, that `e` is proved never to exceed."""
    if e.lo == e.hi and not e.has_check:
        return max(int(e.lo), 0) if e.lo <= _LARGEST_CEILING else None
    if not indices.is_nonnegative(_LARGEST_CEILING - e):
        return None
    candidates = range(int(min(e.hi, _LARGEST_CEILING)))
    return bisect.bisect_left(candidates, True, key=lambda n: indices.is_nonnegative(n - e))


def estimate(extent: Extent) -> int:
    """The value of a size when every free dimension equals its hint."""
    return extent if type(extent) is int else _at_scaled_hints(extent, 1)


def high_estimate(extent: Extent) -> int:
    """The value of a size at a few times the hints. A hint of 1, as for a batch, stays 1.

    It serves the choices that cost a small input little, and save a large one much.
    """
    return _at_scaled_hints(extent, _HIGH_SCALE)


def _at_scaled_hints(extent: Extent, scale: int) -> int:
    if isinstance(extent, int):
        return extent
    value = _with_hints(extent, scale)
    assert isinstance(value, Const), f"{extent} is not a size"
    return max(int(value.value), 0)


@functools.lru_cache(maxsize=4096)  # each extent of a chain is a formula of the last
def _with_hints(e: Expr, scale: int) -> Expr:
    if isinstance(e, Dim):
        return Const(e.hint * scale if e.hint > 1 else 1)
    return rebuild(e, tuple([below(e, _with_hints)(arg, scale) for arg in e.args]))
