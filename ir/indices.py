"""Arithmetic on indices, which keeps them in one canonical form.

An index is a polynomial with integer coefficients. Its atoms are variables, free dimensions, products,
quotients, remainders, minima, maxima and data. Because equal polynomials are the same node and every
node knows its bounds, the few rules here are all the simplification the compiler needs.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterable

from cinn_py.errors import ArgumentError
from cinn_py.ir.dtypes import BOOL, INDEX
from cinn_py.ir.expr import Affine, Checked, Const, Dim, Expr, Prim, Var, is_size

Terms = dict[Expr, int]

ZERO, ONE = Const(0), Const(1)
TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)
_PROOF_DEPTH = 10
_SAMPLE_SIZE = 1009
_DEEPEST_SIZE, _DEEPEST_INDEX = 10, 32
_LARGEST_MERGED_DIVISOR = 2**31
"""A long chain of halvings must not multiply its divisors out beyond 64 bits."""
_memoised = functools.lru_cache(maxsize=4096)  # the layers of a model ask the same questions over and over
_age = operator.attrgetter("serial")


def terms_of(e: Expr) -> tuple[Terms, int]:
    """The coefficient of each atom, and the constant."""
    if isinstance(e, Affine):
        return dict(zip(e.args, e.coefficients)), e.constant  # noqa: B905  (a keyword slows the call)
    return ({}, e.value) if isinstance(e, Const) else ({e: 1}, 0)


def from_terms(terms: Terms, constant: int = 0) -> Expr:
    atoms = [atom for atom in terms if terms[atom]] if 0 in terms.values() else [*terms]
    if len(atoms) > 1:
        atoms.sort(key=_age)
    elif not atoms:
        return Const(constant)
    elif constant == 0 and terms[atoms[0]] == 1:
        return atoms[0]
    return Affine(tuple(atoms), tuple(map(terms.__getitem__, atoms)), constant)


def scaled(e: Expr, factor: int, constant: int = 0) -> Expr:
    """`e * factor + constant`: the commonest case of `weighted_sum`, whose terms need no sorting again."""
    if type(e) is Affine and factor:
        coefficients = e.coefficients if factor == 1 else tuple([n * factor for n in e.coefficients])
        constant += e.constant * factor
        return e.args[0] if constant == 0 and coefficients == (1,) else Affine(e.args, coefficients, constant)
    if not factor or (e.lo == e.hi and not e.has_check):
        return Const(constant + (factor and factor * int(e.lo)))
    return e if factor == 1 and constant == 0 else Affine((e,), (factor,), constant)


def plus(a: Expr, b: Expr, weight: int) -> Expr:
    """`a + b * weight`."""
    return scaled(a, 1, b.value * weight) if type(b) is Const else weighted_sum(((a, 1), (b, weight)))


def with_atoms(e: Affine, values: tuple[Expr, ...]) -> Expr:
    """`e` with these values for its atoms. If those that change become numbers, the others need no sorting again."""
    atoms, coefficients, constant = [], [], e.constant
    for position, atom in enumerate(e.args):
        value, coefficient = values[position], e.coefficients[position]
        if type(value) is Const:
            constant += coefficient * value.value
        elif value is atom and atom.lo != atom.hi:
            atoms.append(atom)
            coefficients.append(coefficient)
        else:
            return weighted_sum(zip(values, e.coefficients, strict=True), e.constant)
    if not atoms:
        return Const(constant)
    return atoms[0] if constant == 0 and coefficients == [1] else Affine(tuple(atoms), tuple(coefficients), constant)


def weighted_sum(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    terms: Terms = {}
    for part, weight in parts:
        if type(part) is Affine:
            constant += weight * part.constant
            for position, atom in enumerate(part.args):
                terms[atom] = terms.get(atom, 0) + weight * part.coefficients[position]
        elif part.lo == part.hi and not part.has_check:
            constant += weight * int(part.lo)
        else:
            terms[part] = terms.get(part, 0) + weight
    return from_terms(terms, constant)


@_memoised
def multiply(a: Expr, b: Expr) -> Expr:
    if isinstance(b, Const):
        return scaled(a, b.value)
    if isinstance(a, Const):
        return scaled(b, a.value)
    (a_terms, a_constant), (b_terms, b_constant) = terms_of(a), terms_of(b)
    products = [
        (product_of(factors_of(x) + factors_of(y)), m * n) for x, m in a_terms.items() for y, n in b_terms.items()
    ]
    return weighted_sum([*products, (a, b_constant), (b, a_constant)], -a_constant * b_constant)


def factors_of(atom: Expr) -> tuple[Expr, ...]:
    return atom.args if isinstance(atom, Prim) and atom.op == "mul" else (atom,)


def product_of(factors: Iterable[Expr]) -> Expr:
    ordered = tuple(sorted(factors, key=_age))
    if len(ordered) < 2:
        return ordered[0] if ordered else ONE
    lo: float = 1
    hi: float = 1
    for factor in ordered:
        corners = [x * y if x and y else 0 for x in (lo, hi) for y in (factor.lo, factor.hi)]
        lo, hi = min(corners), max(corners)
    return Prim("mul", ordered, INDEX, lo, hi)


def collect(e: Expr, factor: Expr) -> tuple[Expr, Expr]:
    """`slope` and `rest` such that `e` is `factor * slope + rest`."""
    terms, constant = terms_of(e)
    quotients = {atom: _cancel(atom, factor) for atom in terms if factor.free <= atom.free}
    slope = [(quotient, terms.pop(atom)) for atom, quotient in quotients.items() if quotient is not None]
    return weighted_sum(slope), from_terms(terms, constant)


@_memoised
def divide(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Quotient and remainder, rounding down. A divisor that is not a constant must be positive wherever they matter."""
    if not isinstance(divisor, Const):
        return _divide_by_symbol(x, divisor)
    if divisor.value == 0:
        raise ArgumentError(f"the index `{x}` is divided by zero")
    if divisor.value < 0:
        quotient, remainder = divide(-x, -divisor)
        return quotient, -remainder
    whole, rest = _take_multiples(x, divisor.value)
    quotient, remainder = _divide_rest(rest, divisor.value)
    return whole + quotient, remainder


def _divide_by_any(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Implements `//` and `%`: a divisor may be negative, and both give 0 where it is zero."""
    if isinstance(divisor, Const) or _is_positive_beside(x, divisor):
        return divide(x, divisor)
    if is_size(x) and is_size(divisor) and (exact := divide(x, divisor))[1] is ZERO:
        return exact  # so that `n * 6 // n` is the fixed extent 6
    downwards, upwards = divide(-x, -divisor), divide(x, divisor)
    quotient, remainder = (
        values.select(divisor > 0, positive, values.select(divisor < 0, negative, 0))
        for positive, negative in zip(upwards, (downwards[0], -downwards[1]), strict=True)
    )
    return quotient, remainder


def _is_positive_beside(x: Expr, divisor: Expr) -> bool:
    """Whether `divisor` is positive wherever `x` is evaluated: a loop over a multiple of it would have no step."""
    if is_nonnegative(divisor - 1):
        return True
    terms, constant = terms_of(divisor)
    unit, _ = _take_multiples(divisor, math.gcd(constant, *terms.values()))
    extents = [source.extent for source in x.free if isinstance(source, Var) and source.extent is not None]
    return any(rest is ZERO and times.lo >= 0 for times, rest in (divide(extent, unit) for extent in extents))


def _take_multiples(x: Expr, step: int) -> tuple[Expr, Expr]:
    terms, constant = terms_of(x)
    whole = {atom: n // step for atom, n in terms.items() if n % step == 0}
    rest = {atom: n for atom, n in terms.items() if n % step}
    return from_terms(whole, constant // step), from_terms(rest, constant % step)


def _divide_rest(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    lo, hi = (bound // divisor if math.isfinite(bound) else bound for bound in (x.lo, x.hi))
    if lo == hi:
        return Const(int(lo)), x - int(lo) * divisor
    for step in sorted({math.gcd(n, divisor) for n in terms_of(x)[0].values()} - {1}, reverse=True):
        coarse, fine = _take_multiples(x, step)
        if fine.lo >= 0 and fine.hi < step:  # the fine part never carries
            quotient, remainder = divide(coarse, Const(divisor // step))
            return quotient, remainder * step + fine
    return _quotient(x, Const(divisor), lo, hi), Prim("mod", (x, Const(divisor)), INDEX, 0, divisor - 1)


def _divide_by_symbol(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    lead, scale = max(terms_of(divisor)[0].items(), key=lambda term: (len(factors_of(term[0])), term[0].serial))
    multiples = [(_cancel(atom, lead), n) for atom, n in terms_of(x)[0].items() if n % scale == 0]
    whole = weighted_sum((cofactor, n // scale) for cofactor, n in multiples if cofactor is not None)
    rest = x - whole * divisor
    if rest is ZERO or (is_nonnegative(rest) and is_nonnegative(divisor - 1 - rest)):
        return whole, rest
    if rest.lo < 0:
        whole, rest = ZERO, x
    quotient = _quotient(rest, divisor, min(rest.lo, 0), max(rest.hi, 0))
    return whole + quotient, Prim("mod", (rest, divisor), INDEX, 0, max(divisor.hi - 1, 0))


def _quotient(x: Expr, divisor: Expr, lo: float, hi: float) -> Expr:
    """`x // divisor`. Nested quotients become one, so that the positions of fused loops can cancel again."""
    inner = _inner_quotient(x)
    is_merged = inner is not None and (isinstance(inner.args[1], Const) or inner is x)
    if inner is not None and is_merged and inner.args[1].lo * max(divisor.lo, 1) <= _LARGEST_MERGED_DIVISOR:
        return _as_one_quotient(x, inner, divisor)
    return Prim("floordiv", (x, divisor), INDEX, lo, hi)


def _inner_quotient(x: Expr) -> Prim | None:
    quotients = (atom for atom, n in terms_of(x)[0].items() if n == 1 and isinstance(atom, Prim))
    return min(
        (q for q in quotients if q.op == "floordiv"), key=lambda q: not isinstance(q.args[1], Const), default=None
    )


def _as_one_quotient(x: Expr, inner: Prim, divisor: Expr) -> Expr:
    dividend, inner_divisor = inner.args
    return divide(dividend + (x - inner) * inner_divisor, inner_divisor * divisor)[0]


def _cancel(atom: Expr, divisor: Expr) -> Expr | None:
    """`atom / divisor`, if every factor of the divisor is among the atom's."""
    left = list(factors_of(atom))
    for factor in factors_of(divisor):
        position = next((i for i, other in enumerate(left) if other is factor), None)
        if position is None:
            return None
        del left[position]
    return product_of(left)


@_memoised
def recombine(e: Expr) -> Expr:
    """Turn `(x // n) * n + x % n` back into `x`, wherever that leaves fewer divisions.

    The remainder may be inside another division, as in `(x // 8) * 2 + x % 8 // 4`, which is `x // 4`.
    """
    if isinstance(e, Affine) and e.constant:  # the accesses of a tile differ only in their constants
        return recombine(e - e.constant) + e.constant
    divisions = _divisions(e) if _is_worth_searching(e) else frozenset()
    if len(divisions) > 1:
        for remainder in sorted((division for division in divisions if division.op == "mod"), key=_age):
            candidate = _with_remainder_expanded(e, remainder)
            if len(_divisions(candidate)) < len(divisions):
                return recombine(candidate)
    return e


def _with_remainder_expanded(e: Expr, remainder: Prim) -> Expr:
    """`e` with `x - x // n * n` in place of the remainder `x % n`."""
    if remainder not in _divisions(e):
        return e
    if e is remainder:
        x, divisor = remainder.args
        inner = _inner_quotient(x)  # the other parts of a position were divided by the product of the two
        return x - (divide(x, divisor)[0] if inner is None else _as_one_quotient(x, inner, divisor)) * divisor
    args = tuple([_with_remainder_expanded(arg, remainder) for arg in e.args])
    if isinstance(e, Affine):
        return weighted_sum(zip(args, e.coefficients, strict=True), e.constant)
    assert isinstance(e, Prim)
    return functools.reduce(multiply, args) if e.op == "mul" else divide(*args)[e.op == "mod"]


@_memoised
def _divisions(e: Expr) -> frozenset[Prim]:
    """The quotients and remainders in a polynomial, and in the dividends of those."""
    match e:
        case Prim("floordiv" | "mod", (x, _)):
            return _divisions(x) | {e}
        case Affine() | Prim("mul"):
            return frozenset().union(*map(_divisions, e.args))
    return frozenset()


def minimum(a: Expr, b: Expr) -> Expr:
    if is_nonnegative(b - a):
        return a
    if is_nonnegative(a - b):
        return b
    return Prim("min", tuple(sorted((a, b), key=_age)), INDEX, min(a.lo, b.lo), min(a.hi, b.hi))


def maximum(a: Expr, b: Expr) -> Expr:
    if is_nonnegative(a - b):
        return a
    if is_nonnegative(b - a):
        return b
    return Prim("max", tuple(sorted((a, b), key=_age)), INDEX, max(a.lo, b.lo), max(a.hi, b.hi))


@_memoised
def nonnegative(e: Expr) -> Expr:
    """The condition `e >= 0`: the one form of every inequality between indices."""
    if is_nonnegative(e):
        return TRUE
    return FALSE if is_nonnegative(scaled(e, -1, -1)) else Prim("nonnegative", (_in_whole_tiles(e),), BOOL)


def _in_whole_tiles(e: Expr) -> Expr:
    """A simpler index with the sign of `e`: positions inside a tile drop out if whole tiles pass or fail."""
    if isinstance(e, Affine) and (step := math.gcd(*(n for n in e.coefficients if abs(n) > 1))) > 1:
        tiles, rest = _take_multiples(e, step)
        if not e.has_check and math.isfinite(rest.lo + rest.hi) and rest.lo // step == rest.hi // step:
            return tiles + int(rest.lo // step)
    return e


@_memoised
def equal(a: Expr, b: Expr) -> Expr:
    difference = a - b
    if difference is ZERO:
        return TRUE
    if is_nonnegative(difference - 1) or is_nonnegative(-difference - 1):
        return FALSE
    return Prim("eq", (difference, ZERO), BOOL)


@_memoised
def is_nonnegative(e: Expr, depth: int = _PROOF_DEPTH) -> bool:
    """Try to prove `e >= 0` by replacing atoms, youngest first, with their worst values."""
    if e.lo >= 0 or e.hi < 0 or depth == 0:
        return e.lo >= 0
    if len(e.args) == 1 and isinstance(e.args[0], Var):
        return False  # the numeric bounds have said all there is
    if _is_worth_searching(e) and any(_sample(e, at_end) < 0 for at_end in (False, True)):
        return False  # most proofs fail, and a counterexample is far quicker to find
    left = depth - 1 if _is_worth_searching(e) else min(depth - 1, 1)
    return any(is_nonnegative(bound, left) for bound in lower_bounds(e))


def _sample(e: Expr, at_end: bool) -> float:
    """The value of `e` for large sizes, with every loop at its first or its last step. It is NaN if that is unknown."""
    if type(e) is Affine:
        return sum(map(operator.mul, e.coefficients, map(_atom_sample, e.args, itertools.repeat(at_end))), e.constant)
    return _atom_sample(e, at_end)


@_memoised
def _atom_sample(atom: Expr, at_end: bool) -> float:
    match atom:
        case Const(value):
            return int(value)
        case Dim():
            return _SAMPLE_SIZE
        case Var(_, Expr() as extent) if (count := _sample(extent, at_end)) > 0:
            return count - 1 if at_end else 0
        case Prim("mul", factors):
            return math.prod([_sample(factor, at_end) for factor in factors])
        case Prim("floordiv" | "mod" as op, (x, y)) if (divisor := _sample(y, at_end)) > 0:
            return divmod(_sample(x, at_end), divisor)[op == "mod"]
    return math.nan


def _is_worth_searching(e: Expr) -> bool:
    """Whether `e` is shallow enough to search. Long chains of ops make deep formulas, where it rarely pays."""
    return e.depth <= _DEEPEST_SIZE or (e.depth <= _DEEPEST_INDEX and not is_size(e))


def lower_bounds(e: Expr) -> list[Expr]:
    """Eliminates the youngest bounded atom of `e`. If any of the results is nonnegative, so is `e`."""
    factors = {factor for atom in terms_of(e)[0] for factor in factors_of(atom)}
    return next(filter(None, (_without(factor, e) for factor in sorted(factors, key=_age, reverse=True))), [])


def _without(factor: Expr, e: Expr) -> list[Expr]:
    if not isinstance(factor, (Var, Prim, Checked)):
        return []
    slope, rest = collect(e, factor)
    if slope.lo < 0 < slope.hi:
        return []
    rising = slope.lo >= 0
    match factor:
        case Var(_, Expr() as extent) | Prim("mod", (_, extent)) | Checked((_, extent)):
            return [rest if rising else rest + slope * (extent - 1)]
        case Prim("min" | "max" as op, operands) if rising == (op == "max"):
            return [rest + slope * operand for operand in operands]
        case Prim("floordiv", (x, Const(divisor))):
            worst = x - (divisor - 1) if rising else x
            by_bound = [rest + slope * int(factor.lo)] if rising and math.isfinite(factor.lo) else []
            return [rest * divisor + slope * worst + (divisor - 1), *by_bound]
        case Prim("floordiv", (x, divisor)) if slope is Const(-1) and divisor.lo >= 0:
            return [(rest + 1) * divisor - 1 - x]
    bound = factor.lo if rising else factor.hi
    return [rest + slope * int(bound)] if math.isfinite(bound) else []


def operate(op: str, args: tuple[Expr, ...]) -> Expr | None:
    """The operation called `op`, or None if indices have no such operation."""
    match op, args:
        case "add" | "sub", [a, b]:
            return plus(a, b, 1 if op == "add" else -1)
        case "mul", _:
            return functools.reduce(multiply, args)
        case "floordiv" | "mod", [a, b]:
            return _divide_by_any(a, b)[op == "mod"]
        case "lt" | "le", [a, b]:
            return nonnegative(weighted_sum([(b, 1), (a, -1)], -(op == "lt")))
        case "eq" | "ne", [a, b]:
            return equal(a, b) if op == "eq" else ~equal(a, b)
        case "min" | "max", [a, b]:
            return minimum(a, b) if op == "min" else maximum(a, b)
        case "nonnegative", [a]:
            return nonnegative(a)
        case "neg", [a]:
            return scaled(a, -1)
        case "abs", [a]:
            return maximum(a, -a)
    return None


from cinn_py.ir import values  # noqa: E402  (division needs `select`, and `values` needs the rest)
