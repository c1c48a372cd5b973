"""Walking and rebuilding expressions and statements. Whatever is rebuilt is simplified again."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any

from cinn_py.ir import indices, values
from cinn_py.ir.dtypes import FLOATS, INDEX
from cinn_py.ir.expr import Affine, Checked, Const, Expr, Load, Prim, Reduce
from cinn_py.ir.recursion import SHALLOW, below, with_room
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, If, Let, Prefetch, Stmt, Store, While
from cinn_py.support.immutable import immutable

if TYPE_CHECKING:
    from cinn_py.ir.tensor import Tensor

Rewrite = Callable[[Expr], Expr]

_COMPOUND = frozenset({For, If, Allocate, While})
_dtype_of = operator.attrgetter("dtype")
FLOAT_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "fma", "min", "max"})


def rebuild(e: Expr, args: tuple[Expr, ...]) -> Expr:
    """`e` with other operands."""
    return e if all(map(operator.is_, args, e.args)) else _rebuilt(e, args)


def _rebuilt(e: Expr, args: tuple[Expr, ...]) -> Expr:
    if type(e) is Affine:
        return indices.with_atoms(e, args)
    if type(e) is Load:
        return Load(e.tensor, args)
    if type(e) is Prim and e.op in FLOAT_ARITHMETIC and e.dtype in FLOATS and {*map(_dtype_of, args)} == {e.dtype}:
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


@immutable
class _Rewriter:
    """The state of a rewrite. A recursive closure would keep all its nodes until the cycle collector ran."""

    rule: Rewrite | None
    touching: Set[Any] | None
    done: dict[Expr, Expr]

    def rewrite(self, e: Expr) -> Expr:
        if self.touching is not None and e.free.isdisjoint(self.touching):
            return e
        return self._first_visit(e) if (result := self.done.get(e)) is None else result

    def _first_visit(self, e: Expr) -> Expr:
        touching, done = self.touching, self.done
        visit = self._first_visit if e.depth <= SHALLOW else below(e, self._first_visit)
        args, has_changed, is_select = list[Expr](), False, type(e) is Prim and e.op == "select"
        for arg in e.args:  # `rewrite` is spelled out, since most operands are untouched or done, and calls are slow
            if touching is not None and arg.free.isdisjoint(touching):
                new = arg
            elif (new := done.get(arg)) is None:  # type: ignore[assignment]
                new = visit(arg)
            if is_select and not args and type(new) is Const:
                done[e] = result = below(e, self.rewrite)(e.args[1 if new.value else 2])
                return result
            args.append(new)
            has_changed |= new is not arg
        result = _rebuilt(e, tuple(args)) if has_changed else e
        done[e] = result = self.rule(result) if self.rule else result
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
    found, unfinished = list[Stmt](), [iter(body)]
    while unfinished:
        for stmt in unfinished[-1]:
            found.append(stmt)
            if type(stmt) in _COMPOUND:
                unfinished.append(iter(stmt.body + stmt.otherwise if type(stmt) is If else stmt.body))  # type: ignore[union-attr]
                break
        else:
            unfinished.pop()
    return found


def expressions(body: Body) -> list[Expr]:
    """The expressions that statements hold directly, the elements they write included."""
    found: list[Expr] = []
    for stmt in statements(body):
        if type(stmt) is Store:  # the commonest once loops are unrolled, and far quicker than a pattern
            found += stmt.target, stmt.value
        elif type(stmt) is For:
            found += stmt.begin, stmt.end
        elif type(stmt) is If or type(stmt) is While:
            found.append(stmt.condition)
        elif type(stmt) is Accumulate:
            found += stmt.targets + stmt.values
        elif type(stmt) is Prefetch:
            found.append(stmt.target)
        elif type(stmt) is Let:
            found.append(stmt.value)
    return found


def accesses(body: Body) -> list[Load]:
    """Every element that `body` reads or writes."""
    found, seen, pending = [], set[Expr](), expressions(body)[::-1]
    while pending:
        if (e := pending.pop()).reads_data and e not in seen:
            seen.add(e)
            pending += e.args[::-1]
            if type(e) is Load:
                found.append(e)
    return found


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
    result: list[Stmt] = []
    for stmt in body:
        if type(stmt) is Store:  # the commonest by far
            result.append(Store(rewrite(stmt.target), rewrite(stmt.value)))  # type: ignore[arg-type]
        else:
            result += _rewrite_stmt(stmt, rewrite)  # type: ignore[arg-type]
    return tuple(result)


def _rewrite_stmt(stmt: Accumulate | Let | Prefetch | If | For | While | Allocate, rewrite: Rewrite) -> Body:
    match stmt:  # attributes are several times quicker than positional patterns
        case For():
            begin, end = rewrite(stmt.begin), rewrite(stmt.end)
            body = rewrite_body(stmt.body, rewrite) if end.hi > begin.lo else ()
            return (For(stmt.var, begin, end, stmt.mode, body, stmt.vectors),) if body else ()
        case If():
            condition = rewrite(stmt.condition)
            if isinstance(condition, Const):
                return rewrite_body(stmt.body if condition.value else stmt.otherwise, rewrite)
            otherwise = stmt.otherwise
            return guarded(condition, rewrite_body(stmt.body, rewrite), otherwise and rewrite_body(otherwise, rewrite))
        case Prefetch():
            return (Prefetch(_element(rewrite(stmt.target))),)
        case Accumulate():
            elements = tuple([_element(rewrite(target)) for target in stmt.targets])
            return (Accumulate(elements, tuple(map(rewrite, stmt.values)), stmt.reducer),)
        case Let():
            return (Let(stmt.var, rewrite(stmt.value)),)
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
    if type(stmt) not in _COMPOUND:
        return stmt
    if isinstance(stmt, For):
        return For(stmt.var, stmt.begin, stmt.end, stmt.mode, change(stmt.body), stmt.vectors)
    if isinstance(stmt, If):
        return If(stmt.condition, change(stmt.body), change(stmt.otherwise))
    if isinstance(stmt, Allocate):
        return Allocate(stmt.tensor, with_room(change, stmt.body))
    assert isinstance(stmt, While)
    return While(stmt.condition, change(stmt.body))
