"""Sizes from data, branches and loops, built directly."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.graph.composite import control_flow
from cinn_py.graph.composite.control_flow import NO_ITEMS
from cinn_py.target import host
from tests.runtime.allocations import allocated_bytes

X = np.arange(6, dtype="float32")


def program_of(function):
    """`function` takes a builder, a float32 vector of any length, and an int64."""
    b = Builder()
    outputs = function(b, b.input("x", [ir.Dim("length")], "float32"), b.input("n", [], "int64"))
    return b.build([(f"y{i}", y) for i, y in enumerate(outputs)])


def compiled(function, **options):
    return cinn.compile(program_of(function), threads=1, **options)


def count_to(b, n, initial, body):
    """`body` takes the number of the trip and the values."""

    def trip(i, *values):
        return b.less(i + 1, n), [i + 1, *body(i, *values)]

    return b.while_loop(b.greater(n, 0), [b.full((), 0, "int64"), *initial], trip)[1:]


def doubling(b, x, n):
    return count_to(b, n, [x], lambda _, y: [b.concat([y, y + 1])])


def doubled(x, n):
    return doubled(np.concatenate([x, x + 1]), n - 1) if n else x


def test_a_size_comes_from_data():
    exe = compiled(lambda b, x, n: [head := b.strided_slice(x, 0, 0, b.size_from(n), 1), b.reduce_sum(head), x + 1])
    assert [y.shape for y in exe.outputs] == [("?1",), (), ("length",)]
    for n in (0, 1, 6):
        for got, want in zip(exe(X, n), [X[:n], X[:n].sum(), X + 1], strict=True):
            assert_array_equal(got, want, strict=True)
    with pytest.raises(cinn.ShapeError, match=r"\?1 is -2, and cannot be negative"):
        exe(X, -2)
    with pytest.raises(cinn.ShapeError, match=r"leaves axis 0.*\?1 = 7"):
        exe(X, 7)


def test_an_offset_may_be_negative():
    exe = compiled(lambda b, x, n: [b.slice(x, 0, [b.offset_from(n)], [None])])
    for n in (-(2**63), -7, -2, 0, 4, 2**63 - 1):
        assert_array_equal(exe(X, n)[0], X[n:], strict=True)


@pytest.mark.parametrize("n", [2**50, 2**62])
def test_a_size_beyond_memory_is_an_error(n):
    with pytest.raises(cinn.AllocationError):
        compiled(lambda b, x, n: [b.full([b.size_from(n)], 1.0)])(X, n)


def test_bad_counts_are_errors():
    exe = compiled(lambda b, x, n: [b.repeat_each(x, b.cast(x, "int64") + n, 0)])
    assert_array_equal(exe(X, 0)[0], X.repeat(X.astype(int)), strict=True)
    for n in (-1, 2**62):
        with pytest.raises(cinn.ShapeError, match="count of repeats"):
            exe(X, n)


def test_only_the_chosen_branch_runs():
    def function(b, x, n):
        return b.cond(b.less(n, 100), lambda: [b.take(x, b.reshape(n, [1]))], lambda: [b.reshape(x, [4])])

    exe = compiled(function)
    assert_array_equal(exe(X, 2)[0], X[2:3], strict=True)  # the reshape would fail
    assert_array_equal(exe(X[:4], 100)[0], X[:4], strict=True)  # and so would the index
    with pytest.raises(IndexError, match="index 50"):
        exe(X, 50)
    with pytest.raises(cinn.ShapeError, match="reshape"):
        exe(X, 100)


def test_branches_must_agree_in_rank():
    with pytest.raises(cinn.UnsupportedError, match="rank and dtype"):
        program_of(lambda b, x, n: b.cond(n, lambda: [x], lambda: [b.reduce_sum(x)]))


def test_loop_values_change_shape():
    exe = compiled(doubling)
    for x, n in [(X, 0), (X, 1), (X[:1], 12), (X[:0], 3)]:
        assert_array_equal(exe(x, n)[0], doubled(x, n), strict=True)


def test_loop_values_change_all_at_once():
    exe = compiled(lambda b, x, n: count_to(b, n, [x, b.full([2], 7.0)], lambda _, p, q: [q, p]))
    assert [y.tolist() for y in exe(X, 3)] == [[7, 7], X.tolist()]
    assert [y.tolist() for y in exe(X, 4)] == [X.tolist(), [7, 7]]


def test_loops_branches_and_sizes_nest():
    def function(b, x, n):
        def inner(j, total):
            head = b.strided_slice(x, 0, 0, b.size_from(j), 1)
            return b.cond(b.remainder(j, 2), lambda: [total + b.reduce_sum(head)], lambda: [total * 2])

        def outer(i, totals):
            row = b.reshape(count_to(b, i, [b.full((), 1.0)], inner)[0], [1, 1])
            return [row if totals is NO_ITEMS else b.concat([totals, row])]

        return count_to(b, n, [NO_ITEMS], outer)

    exe = compiled(function)
    assert exe(X + 1, 6)[0].tolist() == [[1], [2], [3], [6], [12], [24]]
    assert exe(X, 0)[0].shape == (0, 1)


def test_loops_whose_shapes_take_too_long_to_settle_are_refused(monkeypatch):
    def nested(b, x, n, depth):
        return b.while_loop(n, [None], lambda _: (n, nested(b, x, n, depth - 1))) if depth else [x]

    monkeypatch.setattr(control_flow, "_MOST_TRACES", 100)
    with pytest.raises(cinn.UnsupportedError, match="more than 100 passes"):
        program_of(lambda b, x, n: nested(b, x, n, 30))


def test_what_a_loop_reads_from_outside_is_computed_once():
    def function(b, x, n):
        outside = b.softmax(x, 0)
        return count_to(b, n, [x], lambda _, y: [y + outside])

    pieces = cinn.inspect(program_of(function)).graph.split("\n\n")
    assert ["softmax" in piece for piece in pieces] == [True, False, False, False]


def test_fixed_shapes_reach_into_loops():
    exe = compiled(lambda b, x, n: count_to(b, n, [x], lambda _, y: [y + x]), shapes={"x": (6,)})
    assert exe.outputs[0].shape == (6,)
    assert_array_equal(exe(X, 3)[0], 4 * X)


def test_steps_that_do_not_run_take_no_time():
    exe = compiled(lambda b, x, n: b.cond(n, lambda: [b.exp(x)], lambda: [b.tanh(x)]))
    seconds = {step.kernel: time for step, time in zip(exe.steps, exe.time_steps(X, 1), strict=True)}
    assert seconds["tanh"] == 0 <= seconds["exp"]


def test_verify_compares_the_outputs():
    assert cinn.verify(program_of(doubling), X, np.array(2))


def test_threads_do_not_share_sizes():
    exe = compiled(doubling)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda n: np.array_equal(exe(X, n % 13)[0], doubled(X, n % 13)), range(300)))


def test_a_saved_program_keeps_its_control_flow(tmp_path):
    def function(b, x, n):
        return b.cond(b.less(n, 0), lambda: [b.slice(x, 0, [b.offset_from(n)], [None])], lambda: doubling(b, x, n))

    # Code for another processor cannot be used, so the program is rebuilt.
    compiled(function, target="aarch64" if host().is_x86 else "x86-64").save(tmp_path / "foreign.cinn")
    compiled(function).save(tmp_path / "native.cinn")
    for exe in (cinn.load(tmp_path / "foreign.cinn"), cinn.load(tmp_path / "native.cinn")):
        assert_array_equal(exe(X, -2)[0], X[-2:], strict=True)
        assert_array_equal(exe(X, 2)[0], doubled(X, 2), strict=True)


def test_a_signal_ends_an_endless_loop():
    exe = compiled(lambda b, x, n: b.while_loop(n, [x], lambda y: (n, [y + 1])))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            exe(X, 1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert_array_equal(exe(X, 0)[0], X)


def test_memory_is_freed_after_results_and_after_errors():
    def function(b, x, n):
        (y,) = doubling(b, x, b.full((), 16, "int64"))
        return [y, b.take(y, n)]

    exe = compiled(function)
    kept = exe(X, 0)[0][-3:]
    before = allocated_bytes()
    for _ in range(10):
        exe(X, 0)
        with pytest.raises(IndexError):
            exe(X, 2**40)
    assert allocated_bytes() - before < 2**20  # one result is 1.5 MB
    assert_array_equal(kept, doubled(X, 16)[-3:])
