"""Stages written as statements, for algorithms that have no formula per element: scan, scatter, sort.

    total = ir.buffer(x.shape, x.dtype, "total")
    with ir.stage(x.shape, ordered=[1]) as (row, i):
        total[row, i] = x[row, i] + ir.select(i > 0, total[row, i - 1], 0)

The axes of a stage are scheduled like any others. Several stages may write one buffer, in turn.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace

from cinn_py.errors import ArgumentError, DTypeError
from cinn_py.ir.dtypes import BOOL, INDEX
from cinn_py.ir.expr import Const, Expr, Extent, Load, Operand, Var
from cinn_py.ir.ranges import most_steps, run_between
from cinn_py.ir.reductions import Reducer, Values
from cinn_py.ir.rewriting import expressions, statements, written
from cinn_py.ir.shapes import as_shape
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, If, Let, Mode, Prefetch, Stmt, Store, Vectors, While
from cinn_py.ir.tables import tables_advised
from cinn_py.ir.tensor import Role, Stage, Tensor
from cinn_py.ir.values import as_expr

_open_body: ContextVar[list[Stmt] | None] = ContextVar("open_body", default=None)


class Buffer(Tensor):
    """A tensor that statements may assign to."""


class Cursor(Buffer):
    """Positions that a built-in routine keeps inside their tensors by an invariant, so that they need no checks."""


def buffer(shape: Iterable[Extent], dtype: str, name: str = "buffer") -> Tensor:
    """A tensor for the stages that follow to fill."""
    return Buffer(shape, dtype, name)


@contextmanager
def stage(shape: Iterable[Extent], ordered: Collection[int] = (), name: str = "stage") -> Iterator[tuple[Var, ...]]:
    """Run the body at each position of `shape`: in order along the `ordered` axes, and independently along the rest."""
    if _open_body.get() is not None:
        raise ArgumentError(f"the stage {name} is inside another stage; use ir.loop there")
    axes = tuple([Var(f"i{axis}", extent) for axis, extent in enumerate(as_shape(shape))])
    if not set(ordered) <= set(range(len(axes))):
        raise ArgumentError(f"in the stage {name}, `ordered` takes positions among its {len(axes)} axes, not {ordered}")
    with _collecting() as collected, tables_advised():
        yield axes
    body = _scoped(collected)
    if any(e.has_reduction for e in expressions(body)):
        raise ArgumentError(f"the stage {name} holds a reduction; give that an ir.compute of its own")
    roles = {var: Role.ORDERED if axis in ordered else Role.SPATIAL for axis, var in enumerate(axes)}
    made = Stage(name, roles, body, is_routine=True)
    own = {stmt.tensor for stmt in statements(body) if isinstance(stmt, Allocate)}
    for tensor in written(body):
        if tensor not in own:
            tensor.stages.append(made)


def local(shape: Iterable[Extent], dtype: str, name: str = "local") -> Tensor:
    """Uninitialised scratch for the rest of the enclosing block. With shape `()` it is a variable."""
    tensor = Buffer(shape, dtype, name)
    _append(Allocate(tensor, ()))
    return tensor


def cursor(shape: Iterable[Extent], name: str, dtype: str = INDEX) -> Tensor:
    """A `local` of trusted indices."""
    tensor = Cursor(shape, dtype, name)
    _append(Allocate(tensor, ()))
    return tensor


def let(value: Operand, name: str = "value") -> Expr:
    """Evaluate `value` once, here. A bare expression is evaluated anew wherever it is used."""
    e = as_expr(value)
    if isinstance(e, Const):
        return e
    var = Var(name, dtype=e.dtype)
    _append(Let(var, e))
    return var


def store(target: Load, value: Operand) -> None:
    if not isinstance(target.tensor, Buffer):
        raise ArgumentError(f"cannot assign to {target.tensor.name}; only ir.buffer and ir.local tensors can change")
    e = as_expr(value, target.dtype)
    if e.dtype != target.dtype:
        raise DTypeError(f"cannot store {e.dtype} in {target.tensor}; cast it")
    _append(Store(target, e))


def accumulate(reducer: Reducer, targets: Sequence[Load], count: Extent, terms: Callable[[Expr], Values]) -> None:
    """Combine `terms(i)` into the locals `targets` for each `i` below `count`, one vector at a time."""
    var = Var("i", count if isinstance(count, int) else Const(2**62))
    step = Accumulate(tuple(targets), tuple(terms(var)), reducer)
    _append(For(var, Const(0), as_expr(count), Mode.VECTOR, (step,), Vectors(interleave=1)))


def prefetch(element: Load) -> None:
    """Start bringing `element` into the cache."""
    _append(Prefetch(element))


@contextmanager
def loop(begin: Extent, end: Extent, mode: Mode = Mode.SERIAL, name: str = "k") -> Iterator[Expr]:
    """Run the body for each index in [begin, end). The steps of a `Mode.VECTOR` loop must be independent."""
    first, count, dtype = run_between(begin, end)
    if any(isinstance(source, Tensor) for source in first.free):
        first = let(first, "begin")
    var = Var(name, most_steps(count))
    with _collecting() as body:
        yield (first + var).astype(dtype)
    _append(For(var, Const(0), count, mode, _scoped(body)))


@contextmanager
def when(condition: Expr | bool) -> Iterator[None]:
    """Run the body if `condition` holds."""
    with _collecting() as body:
        yield
    _append(If(_condition(condition), _scoped(body)))


@contextmanager
def otherwise() -> Iterator[None]:
    """Run the body if the `when` just before did not run its own."""
    outer = _open_body.get()
    if not outer or not isinstance(test := outer[-1], If) or test.otherwise:
        raise ArgumentError("ir.otherwise must come straight after an ir.when block")
    with _collecting() as body:
        yield
    outer[-1] = replace(test, otherwise=_scoped(body))


@contextmanager
def repeat_while(condition: Expr) -> Iterator[None]:
    """Run the body for as long as `condition` holds."""
    with _collecting() as body:
        yield
    _append(While(_condition(condition), _scoped(body)))


def _condition(condition: Expr | bool) -> Expr:
    e = as_expr(condition)
    if e.dtype != BOOL:
        raise DTypeError(f"a condition must be bool, not {e.dtype}; compare it with 0")
    return e


def _append(stmt: Stmt) -> None:
    body = _open_body.get()
    if body is None:
        raise ArgumentError("statements belong inside `with ir.stage(...)`")
    body.append(stmt)


@contextmanager
def _collecting() -> Iterator[list[Stmt]]:
    body: list[Stmt] = []
    token = _open_body.set(body)
    try:
        yield body
    finally:
        _open_body.reset(token)


def _scoped(collected: list[Stmt]) -> Body:
    """Give each `local` the statements after it as its body."""
    body: Body = ()
    for stmt in reversed(collected):
        body = (Allocate(stmt.tensor, body),) if isinstance(stmt, Allocate) else (stmt, *body)
    return body
