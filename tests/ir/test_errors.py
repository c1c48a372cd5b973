"""Each mistake raises an error that says what is wrong and what would work."""

import re

import pytest

from cinn_py import ArgumentError, DTypeError, ShapeError, ir
from cinn_py.ir.tracing import tracing

X, COUNTS = ir.placeholder((2, 3), name="x"), ir.placeholder([3], "int8", "counts")
Y = ir.buffer([3], "float32", "y")
K = ir.reduce_axis(3, "k")


def in_stage(statement):
    with ir.stage([3], name="fill") as (i,):
        statement(i)


MISTAKES = [
    (lambda: ir.placeholder([2], "float"), DTypeError, "'float' is not a dtype; use one of bool, int8"),
    (lambda: ir.placeholder([-1, 2]), ShapeError, "negative extent; use ir.Dim"),
    (lambda: ir.placeholder([2.5]), ShapeError, "2.5 is not a size"),
    (lambda: ir.placeholder([K]), ShapeError, "k is not a size"),
    (lambda: ir.Dim("n", hint=0), ArgumentError, "a name and a positive hint"),
    (lambda: X[0], ShapeError, "x: float32[2, 3] takes 2 indices, not 1"),
    (lambda: X[0, 1.0], DTypeError, "an index must be an integer, not float32"),
    (lambda: X[0, :], ArgumentError, "expected a number or an expression, not slice"),
    (lambda: X[0, 0] + COUNTS[0], DTypeError, "add got float32 and int8; cast one side"),
    (lambda: COUNTS[0] + 300, DTypeError, "int8 cannot hold 300"),
    (lambda: COUNTS[0] * 0.5, DTypeError, "int8 cannot hold 0.5"),
    (lambda: ir.exp(COUNTS[0]), DTypeError, "exp is not defined on int8; cast to one of float16"),
    (lambda: ir.bitcast(X[0, 0], "int64"), DTypeError, "cannot bitcast float32 to int64"),
    (lambda: ir.select(X[0, 0], 1, 2), DTypeError, "must be bool, not float32; compare it with 0"),
    (lambda: max(X[0, 0], 0), ArgumentError, "Python cannot branch on it; use ir.select"),
    (lambda: K // 0, ArgumentError, "the index `k` is divided by zero"),
    (lambda: ir.compute([2, 3], lambda i: 0, "z"), ArgumentError, "z has 2 axes, but its function takes 1"),
    (lambda: ir.compute([2], lambda i: X[i, K], "z"), ArgumentError, "z uses the axis `k` outside a reduction"),
    (lambda: ir.compute([3], lambda i: ir.sum(Y[i], i), "z"), ArgumentError, "z reduces over one of its own axes"),
    (lambda: ir.sum(Y[K], 0), ArgumentError, "axes made by ir.reduce_axis, not over 0"),
    (lambda: ir.sum(Y[K], [K, K]), ArgumentError, "sum runs over distinct axes"),
    (lambda: ir.sum(Y[K], K, where=Y[K]), DTypeError, "`where` must be a condition"),
    (lambda: ir.sum(Y[K] > 0, K), DTypeError, "add is not defined on bool"),
    (lambda: Y.__setitem__(0, 1), ArgumentError, "statements belong inside `with ir.stage(...)`"),
    (lambda: in_stage(lambda i: X.__setitem__((0, i), 1)), ArgumentError, "cannot assign to x; only ir.buffer"),
    (lambda: in_stage(lambda i: Y.__setitem__(i, COUNTS[i])), DTypeError, "cannot store int8 in y"),
    (lambda: in_stage(lambda i: Y.__setitem__(i, ir.sum(X[0, K], K))), ArgumentError, "fill holds a reduction"),
    (lambda: in_stage(lambda i: in_stage(print)), ArgumentError, "inside another stage; use ir.loop"),
    (lambda: in_stage(lambda i: ir.otherwise().__enter__()), ArgumentError, "straight after an ir.when"),
    (lambda: in_stage(lambda i: ir.loop(0, Y[i]).__enter__()), DTypeError, "are indices or integers, not float32"),
    (lambda: ir.stage([3], ordered=[1]).__enter__(), ArgumentError, "`ordered` takes positions among its 1 axes"),
    (lambda: ir.require(ir.Dim("n") < 0, "n is too large"), ShapeError, "n is too large"),
]


@pytest.mark.parametrize(("mistake", "error", "message"), MISTAKES, ids=[message for *_, message in MISTAKES])
def test_message(mistake, error, message):
    with pytest.raises(error, match=re.escape(message)):
        mistake()


def test_a_requirement_on_free_dimensions_waits_for_the_call():
    n = ir.Dim("n")
    with tracing("pool") as trace:
        ir.require(n >= 0, "always true")
        ir.require(n >= 3, "too narrow")
    assert [(str(each.condition), each.message) for each in trace.requirements] == [("n >= 3", "too narrow")]
