"""Walking and rebuilding expressions and statements. Whatever is rebuilt is simplified again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cinn_py.ir import indices, values
from cinn_py.ir.dtypes import FLOATS, INDEX
from cinn_py.ir.expr import Affine, Checked, Const, Expr, Load, Prim, Reduce
from cinn_py.ir.recursion import SHALLOW, below, with_room
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, If, Let, Prefetch, Stmt, Store, While

if TYPE_CHECKING:
    from cinn_py.ir.tensor import Tensor

Rewrite = Callable[[Expr], Expr]

_dtype_of = operator.attrgetter("dtype")
_FLOAT_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "fma", "min", "max"})


def rebuild(e: Expr, args: tuple[Expr, ...]) -> Expr:
    """`e` with other operands."""
    if all(map(operator.is_, args, e.args)):
        return e
    if type(e) is Load:
        return Load(e.tensor, args)
    if type(e) is Affine:
        return indices.with_atoms(e, args)
    if type(e) is Prim and e.op in _FLOAT_ARITHMETIC and e.dtype in FLOATS and {*map(_dtype_of, args)} == {e.dtype}:
        return Prim(e.op, args, e.dtype)  # most of what is unrolled, with nothing to check or simplify
    match e:
        case Prim("select"):
            return values.select(*args)
        case Prim("cast"):
            return values.cast(args[0], e.dtype)
        case Prim("bitcast"):
            return values.bitcast(args[0], e.dtype)
        case Prim("floordiv" | "mod" as op) if e.dtype == INDEX:  # only a positive divisor matters
            return indices.divide(args[0], args[1] if args[1].hi >= 1 else indices.ONE)[op == "mod"]
        case Prim(op):
            return values.apply(op, *args)
        case Checked():
            return Checked(args[0], args[1], e.op_name)
    assert isinstance(e, Reduce)
    return Reduce(e.reducer, e.axes, args, e.position)


def rewriter(
    rule: Rewrite | None, touching: Set[Any] | None = None, replacing: Mapping[Any, Expr] | None = None
) -> Rewrite:
    """Apply `rule` from the leaves up, once to each node that depends on something in `touching`."""
    return _Rewriter(rule, touching, dict(replacing or {})).rewrite


@dataclass(slots=True)
class _Rewriter:
    """The state of a rewrite. A recursive closure would keep all its nodes until the cycle collector ran."""

    rule: Rewrite | None
    touching: Set[Any] | None
    done: dict[Expr, Expr]

    def rewrite(self, e: Expr) -> Expr:
        touching, done = self.touching, self.done
        if touching is not None and e.free.isdisjoint(touching):
            return e
        if (result := done.get(e)) is not None:
            return result
        rewrite = self.rewrite if e.depth <= SHALLOW else below(e, self.rewrite)
        if type(e) is Prim and e.op == "select" and isinstance(known := rewrite(e.args[0]), Const):
            result = rewrite(e.args[1 if known.value else 2])
        else:
            result = rebuild(e, tuple(map(rewrite, e.args))) if e.args else e
            result = self.rule(result) if self.rule else result
        done[e] = result
        return result


def substitution(mapping: Mapping[Any, Expr]) -> Rewrite:
    """Replace variables or free dimensions, all at once."""
    return rewriter(None, frozenset(mapping), mapping)


def load_rewriter(tensors: Set[Tensor], rule: Callable[[Load], Expr]) -> Rewrite:
    """Replace the accesses to `tensors`."""
    return rewriter(lambda e: rule(e) if isinstance(e, Load) and e.tensor in tensors else e, tensors)


def subexpressions(roots: Iterable[Expr], opens: Callable[[Expr], bool] | None = None) -> Iterator[Expr]:
    """Yields each distinct node, in a deterministic order. It does not descend into a node that `opens` rejects."""
    seen: set[Expr] = set()
    pending = list(roots)[::-1]
    while pending:
        e = pending.pop()
        if e not in seen:
            seen.add(e)
            yield e
            if opens is None or opens(e):
                pending += e.args[::-1]


def statements(body: Body) -> list[Stmt]:
    """Every statement, outer ones first."""
    found, pending = [], [*body[::-1]]
    while pending:
        found.append(stmt := pending.pop())
        if type(stmt) is If:
            pending += stmt.otherwise[::-1] + stmt.body[::-1]
        elif type(stmt) is For or type(stmt) is Allocate or type(stmt) is While:
            pending += stmt.body[::-1]
    return found


def expressions(body: Body) -> list[Expr]:
    """The expressions that statements hold directly, the elements they write included."""
    found: list[Expr] = []
    for stmt in statements(body):
        if type(stmt) is Store:  # the commonest once loops are unrolled, and far quicker than a pattern
            found += stmt.target, stmt.value
        elif type(stmt) is For:
            found += stmt.begin, stmt.end
        else:
            match stmt:
                case Accumulate(targets, contributions):
                    found += (*targets, *contributions)
                case Let(_, e) | Prefetch(e) | If(e) | While(e):
                    found.append(e)
    return found


def accesses(body: Body) -> list[Load]:
    """Every element that `body` reads or writes."""
    return [e for e in subexpressions(expressions(body), operator.attrgetter("reads_data")) if isinstance(e, Load)]


def written(body: Body) -> list[Tensor]:
    """The tensors that `body` writes, in order."""
    targets: list[Load] = []
    for stmt in statements(body):
        if type(stmt) is Store:
            targets.append(stmt.target)
        elif type(stmt) is Accumulate:
            targets += stmt.targets
    return list(dict.fromkeys([target.tensor for target in targets]))


def guarded(condition: Expr, body: Body, otherwise: Body = ()) -> Body:
    """An `If`, unless the outcome is known or there is nothing to choose."""
    if isinstance(condition, Const):
        return body if condition.value else otherwise
    return (If(condition, body, otherwise),) if body or otherwise else ()


def rewrite_body(body: Body, rewrite: Rewrite) -> Body:
    """Rewrite every expression, and drop the branches and loops that can no longer run."""
    return tuple([new for stmt in body for new in _rewrite_stmt(stmt, rewrite)])


def _rewrite_stmt(stmt: Stmt, rewrite: Rewrite) -> Body:
    match stmt:
        case Store():  # attributes are several times quicker than a positional pattern
            return (Store(_element(rewrite(stmt.target)), rewrite(stmt.value)),)
        case For():
            begin, end = rewrite(stmt.begin), rewrite(stmt.end)
            body = rewrite_body(stmt.body, rewrite) if end.hi > begin.lo else ()
            return (For(stmt.var, begin, end, stmt.mode, body, stmt.vectors),) if body else ()
        case Accumulate(targets, contributions, reducer):
            elements = tuple([_element(rewrite(target)) for target in targets])
            return (Accumulate(elements, tuple(map(rewrite, contributions)), reducer),)
        case Let(var, value):
            return (Let(var, rewrite(value)),)
        case Prefetch(target):
            return (Prefetch(_element(rewrite(target))),)
        case If(condition, body, otherwise):
            condition = rewrite(condition)
            if isinstance(condition, Const):
                return rewrite_body(body if condition.value else otherwise, rewrite)
            return guarded(condition, rewrite_body(body, rewrite), rewrite_body(otherwise, rewrite))
        case While(condition, body):
            return (While(rewrite(condition), rewrite_body(body, rewrite)),)
        case Allocate(tensor, body):
            return (Allocate(tensor, with_room(rewrite_body, body, rewrite)),)


def _element(e: Expr) -> Load:
    assert isinstance(e, Load)
    return e


def substitute(body: Body, mapping: Mapping[Any, Expr]) -> Body:
    return rewrite_body(body, substitution(mapping))


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """`stmt` with each body directly inside it changed."""
    match stmt:
        case If(condition, body, otherwise):
            return If(condition, change(body), change(otherwise))
        case For(var, begin, end, mode, body):
            return For(var, begin, end, mode, change(body), stmt.vectors)
        case While(condition, body):
            return While(condition, change(body))
        case Allocate(tensor, body):
            return Allocate(tensor, with_room(change, body))
    return stmt
