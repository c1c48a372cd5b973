"""A trip of a loop costs what it changes, and writing in place never shows."""

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py.compiler.pipeline import Compilation, link_graph
from cinn_py.compiler.subjects import request_of
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.arrays import TensorArray
from cinn_py.ir.entry import Repeat, actions_in, runs_in

X = np.arange(35, dtype="float32").reshape(7, 5)


def counted(b, trips, values, body):
    """`for i in range(trips)`, where `body` takes `i` and the values."""

    def trip(i, *values):
        return b.less(i + 1, trips), [i + 1, *body(i, *values)]

    return b.while_loop(b.greater(trips, 0), [b.full((), 0, "int64"), *values], trip)[1:]


def with_row(b, x, i, row):
    return b.slice_assign(x, row, [0], [b.size_from(i)], [1], [1])


@pytest.fixture
def compiled():
    """Compiles `make(b, x, n)`, and also gives the kernels inside its loops."""

    def compile_(make):
        b = Builder()
        outputs = make(b, b.input("x", X.shape, "float32"), b.input("n", [], "int64"))
        exe = cinn.compile(b.build([(f"y{i}", y) for i, y in enumerate(outputs)]), threads=1)
        loops = [
            action for action in actions_in(link_graph(Compilation(request_of(exe))).body) if isinstance(action, Repeat)
        ]
        return exe, [call.kernel for run in runs_in(loops) for call in run.calls]

    return compile_


def whole_writes(kernels):
    """The kernels that write all of a matrix with more than one row."""
    large = [k for k in kernels if any(y.rank > 1 and y.shape[0] != 1 for y in k.outputs)]
    return [k.name for k in large if not k.name.startswith("write_")]


def test_items_are_assigned_in_place_through_branches_and_inner_loops(compiled):
    def make(b, x, n):
        def outer(i, y):
            def inner(j, y):
                row = b.take(y, j) + 1
                return b.cond(b.equal(b.remainder(j, 2), 0), lambda: [with_row(b, y, i, row)], lambda: [y])

            return counted(b, i, [y], inner)

        return counted(b, n, [x], outer)

    exe, kernels = compiled(make)
    assert whole_writes(kernels) == []
    for n in (0, 1, 7):
        expected = X.copy()
        for i in range(n):
            for j in range(0, i, 2):
                expected[i] = expected[j] + 1
        np.testing.assert_array_equal(exe(X, n)[0], expected)
    with pytest.raises(cinn.ShapeError, match="the slice leaves axis 0"):
        exe(X, 8)


def test_appending_and_scattering_are_in_place(compiled):
    def make(b, x, n):
        def body(i, items, shapes, totals):
            row, array = b.take(x, b.remainder(i, 7)), TensorArray(items, shapes)
            array = array.write(b, b.size_from(2 * i + 1), row).without_last(b)
            array = array.write(b, array.length, row * 2)
            return array.items, array.shapes, b.scatter_nd(totals, b.reshape(b.remainder(i, 3), [1]), row, "add")

        empty = TensorArray()
        return counted(b, n, [empty.items, empty.shapes, x], body)[::2]

    exe, kernels = compiled(make)
    assert set(whole_writes(kernels)) <= {"full"}  # the rows that an array gains
    rows, totals = X[np.arange(1000) % 7], X.copy()
    np.add.at(totals, np.arange(1000) % 3, rows)
    items, sums = exe(X, 1000)
    np.testing.assert_array_equal(items, np.stack([0 * rows, 2 * rows], 1).reshape(-1, 5))
    np.testing.assert_array_equal(sums, totals)


def test_a_value_that_is_still_read_is_not_overwritten(compiled):
    def make(b, x, n):
        start = x * 2

        def body(i, y, before, z, doubled):
            return with_row(b, y, i, b.take(start, 0)), y, with_row(b, z, i, -1.0) + z, b.concat([doubled, doubled])

        return start, *counted(b, n, [start, start, start, start], body)

    exe, _ = compiled(make)
    y = before = z = doubled = X * 2
    for i in range(4):
        is_row = np.arange(7)[:, None] == i
        y, before, z, doubled = np.where(is_row, X[0] * 2, y), y, np.where(is_row, -1, z) + z, np.tile(doubled, (2, 1))
    for got, expected in zip(exe(X, 4), (X * 2, y, before, z, doubled), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_invariant_work_runs_once_and_only_if_there_is_a_trip(compiled):
    def make(b, x, n):
        def body(_, same, total):
            return same, total + b.take(b.exp(same / 35), n - 8)

        return counted(b, n, [x, b.take(x, 0)], body)[1:]

    exe, kernels = compiled(make)
    assert not [k.name for k in kernels if "exp" in k.name]
    np.testing.assert_allclose(exe(X, 3)[0], X[0] + 3 * np.exp(X[-5] / 35), rtol=1e-6)
    np.testing.assert_array_equal(exe(X, 0)[0], X[0])  # there is no row -8


def test_a_scalar_that_meets_a_vector_of_one_becomes_one(compiled):
    def make(b, x, n):
        one = b.reshape(n, [1])
        return *counted(b, n, [n], lambda _, y: [y + one]), *b.cond(b.greater(n, 0), lambda: [n], lambda: [one - 1])

    exe, _ = compiled(make)
    assert [[y.tolist() for y in exe(X, n)] for n in (0, 3)] == [[[0], [-1]], [[12], [3]]]
