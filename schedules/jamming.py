"""Unroll-and-jam: sinks a loop of independent steps into its own body, so that the steps share its inner loops."""

from dataclasses import replace
from itertools import groupby

from cinn_py.ir import indices
from cinn_py.ir.bounds import extreme
from cinn_py.ir.expr import Const, Expr, Load, Prim, Var
from cinn_py.ir.rewriting import guarded, load_rewriter, map_bodies, rewrite_body
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, If, Let, Mode, Stmt, Store
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.tightening import LONGEST_STRAIGHT_VECTOR_LOOP


def jammed(var: Var, body: Body, guard: Expr = indices.TRUE, is_full: Expr = indices.TRUE) -> Body:
    """The loop over `var` around each statement of `body` that its steps cannot share.

    Only the steps that meet `guard` run, and `is_full` says whether all of them do.
    """
    for position, stmt in enumerate(body):
        if isinstance(stmt, Let):  # each step has its own value, so the rest of the body stays together
            return (*jammed(var, body[:position], guard, is_full), *_steps(var, Mode.SERIAL, body[position:], guard))
    result: Body = ()
    for is_hot, group in groupby(body, lambda stmt: not isinstance(is_full, Const) and _is_micro_kernel(stmt)):
        run = tuple(group)
        if is_hot:  # a full tile gets a copy that tests nothing
            result += guarded(is_full, jammed(var, run), jammed(var, run, guard, indices.FALSE))
        else:
            result += tuple([new for stmt in run for new in _jammed(var, stmt, guard, is_full)])
    return result


def with_locals_per_lane(loop: For) -> Body:
    """Moves the locals of a vector loop outside it, with one more axis for its steps."""
    found: dict[Tensor, Tensor] = {}

    def without_locals(body: Body) -> Body:
        for stmt in body:
            if isinstance(stmt, Allocate):
                old = stmt.tensor
                found[old] = type(old)((*old.shape, _extent(loop.var)), old.dtype, old.name)
        parts = (without_locals(x.body) if isinstance(x, Allocate) else (map_bodies(x, without_locals),) for x in body)
        return tuple([stmt for part in parts for stmt in part])

    body: Body = (replace(loop, body=without_locals(loop.body)),)
    body = rewrite_body(body, load_rewriter(found.keys(), lambda x: Load(found[x.tensor], (*x.args, loop.var))))
    for tensor in found.values():
        body = (Allocate(tensor, body),)
    return body


def _jammed(var: Var, stmt: Stmt, guard: Expr, is_full: Expr) -> Body:
    match stmt:
        case Allocate(tensor, body):
            copies = type(tensor)((_extent(var), *tensor.shape), tensor.dtype, tensor.name)
            body = rewrite_body(body, load_rewriter({tensor}, lambda access: Load(copies, (var, *access.args))))
            return (Allocate(copies, jammed(var, body, guard, is_full)),)
        case If(test, body, []) if var not in test.free and not test.reads_data:
            return guarded(test, jammed(var, body, guard, is_full))
        case If(Prim("nonnegative", [margin]) as test, body, []) if not test.reads_data:
            least, most = extreme(margin, {var}, upper=False), extreme(margin, {var}, upper=True)
            if least is not None and most is not None:
                return guarded(most >= 0, jammed(var, body, guard & test, is_full & (least >= 0)))
        case For(_, begin, end, Mode.SERIAL, body) if not any(var in e.free or e.reads_data for e in (begin, end)):
            return (replace(stmt, body=jammed(var, body, guard, is_full)),)
    return _steps(var, Mode.UNROLLED if _is_update(stmt) else Mode.SERIAL, (stmt,), guard)


def _is_micro_kernel(stmt: Stmt) -> bool:
    match stmt:
        case Allocate(_, body) | For(_, _, _, Mode.SERIAL, body):
            return all(map(_is_micro_kernel, body))
    return _is_update(stmt)


def _is_update(stmt: Stmt) -> bool:
    """One store, or a few vectors of one. Unrolled, its target can stay in registers; more is slow to compile."""
    match stmt:
        case For(_, _, Const(end), Mode.VECTOR, [inner]):
            return end <= LONGEST_STRAIGHT_VECTOR_LOOP and _is_update(inner)
    return isinstance(stmt, Store | Accumulate)


def _steps(var: Var, mode: Mode, body: Body, guard: Expr) -> Body:
    return (For(var, indices.ZERO, _extent(var), mode, guarded(guard, body)),)


def _extent(var: Var) -> Expr:
    assert var.extent is not None
    return var.extent
