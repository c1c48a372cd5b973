"""Long chains of ops and deep expressions compile, to the right values and to code of a size in proportion."""

import functools

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.request import request_for
from cinn_py.frontend.builder import Builder
from cinn_py.ir.rewriting import expressions
from cinn_py.schedules import Schedule
from cinn_py.schedules.autoscheduler import schedule_automatically
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import host

n = ir.Dim("n")


def workloads_of(program):
    return kernels_of(optimise(request_for(program, None, None, 1, False, None)))[1]


def bodies_of(program):
    return [workload.function(Knobs(), host()).body for workload in workloads_of(program)]


def test_shifted_sums_are_stored_before_their_loads_multiply():
    b = Builder()
    y, expected = b.input("x", [64], "int32"), (x := np.arange(64, dtype="int32") ** 2)
    for k in range(12):
        y, expected = y + b.roll(y, [2**k + 1], [0]), expected + np.roll(expected, 2**k + 1)
    program = b.build([("y", y)])
    scheduled = [workload.schedule(Knobs(), host())[0] for workload in workloads_of(program)]
    assert max(sum(len(s.nest(stage).accesses) for stage in s.stages) for s in scheduled) <= 20
    np.testing.assert_array_equal(cinn.compile(program)(x)[0], expected)


def test_a_chain_of_stencils_in_one_kernel_is_not_inlined_whole():
    y = ir.placeholder([4099], name="x")
    for k in range(12):
        y = ir.compute(y.shape, lambda i, y=y, k=k: y[i] + y[(i + 2**k) % 4099])
    schedule_automatically(s := Schedule([y]), Knobs(), host())
    assert max(len(s.nest(stage).accesses) for stage in s.stages) <= 70


def sliding_window(steps):
    b = Builder()
    cache, rows = b.input("cache", [n, 2], "int32"), b.input("rows", [ir.Dim("m"), 2], "int32")
    for _ in range(steps):
        cache = b.slice(b.concat([cache, rows]), 0, [-100], [None]) + 1
    return b.build([("y", cache)])


def test_the_kernels_of_a_sliding_window_are_given_its_extents(tmp_path):
    program = sliding_window(16)
    assert len(str(program.outputs[0])) < 1100
    assert max(e.depth for body in bodies_of(program)[-3:] for e in expressions(body)) < 12
    cinn.compile(program).save(tmp_path / "window.cinn")
    window = cinn.load(tmp_path / "window.cinn")
    for old, new in ((0, 0), (3, 1), (0, 5), (140, 2), (1, 120)):
        cache, rows = (np.arange(2 * count, dtype="int32").reshape(-1, 2) for count in (old, new))
        expected = functools.reduce(lambda x, _, rows=rows: np.concatenate([x, rows])[-100:] + 1, range(16), cache)
        np.testing.assert_array_equal(window(cache, rows)[0], expected)


def test_a_deep_extent_is_estimated_and_fixed():
    extent = functools.reduce(lambda size, k: ir.maximum(size - 1, k % 3), range(1000), ir.Dim("n", 1500))
    x = ir.placeholder([ir.Dim("n", 1500)], name="x")
    ones = cinn.build(Schedule([ir.compute([], lambda: extent.astype("int32"))]), [x])
    assert ir.estimate(extent) == ones(np.zeros(1500, "float32"))[0] == 500


def test_many_free_dimensions_add_up():
    b = Builder()
    parts = [b.input(f"x{k}", [ir.Dim(f"n{k}")], "int32") for k in range(20)]
    arrays = [np.arange(k % 4, dtype="int32") + k for k in range(20)]
    (got,) = cinn.compile(b.build([("y", b.cumsum(b.flip(b.concat(parts)), 0))]))(*arrays)
    np.testing.assert_array_equal(got, np.concatenate(arrays)[::-1].cumsum())
    assert ir.estimate(sum(ir.Dim(f"n{k}", 2) for k in range(600))) == 1200


@pytest.mark.parametrize(
    ("step", "on_arrays"),
    [
        (lambda x, i, total, k: total + x[i + k], lambda x, i, total, k: total + x[i + k]),
        (lambda x, i, v, k: ir.select(i == k % 9, x[k], v), lambda x, i, v, k: np.where(i == k % 9, x[k], v)),
        (lambda x, i, v, k: x[v % 7 + k % 3], lambda x, i, v, k: x[v % 7 + k % 3]),
        (
            lambda x, i, v, k: ir.select(i > k % 7, v + x[i - k % 7], v),
            lambda x, i, v, k: np.where(i > k % 7, v + x[i - k % 7], v),
        ),
    ],
    ids=["sum", "choices", "lookups", "shared by both sides"],
)
def test_a_formula_may_be_deeper_than_pythons_stack(step, on_arrays):
    x, data = ir.placeholder([408], "int32", "x"), np.random.default_rng(0).integers(0, 99, 408, "int32")
    y = ir.compute([8], lambda i: functools.reduce(functools.partial(step, x, i), range(260), x[i]))
    expected = functools.reduce(functools.partial(on_arrays, data, np.arange(8)), range(260), data[:8])
    s = Schedule([y])
    np.testing.assert_array_equal(cinn.build(s, [x])(data)[0], expected)
    np.testing.assert_array_equal(ir.interpret(s.lower(), data)[0], expected)
    assert "x[" in str(s.lower())


def test_the_many_stages_of_a_kernel_overflow_no_stack():
    x = y = ir.placeholder([4096], "int32", "x")
    for _ in range(600):
        y = ir.compute(y.shape, lambda i, y=y: y[4095 - i] + 1)
    data = np.arange(4096, dtype="int32")
    np.testing.assert_array_equal(cinn.build(Schedule([y]), [x])(data)[0], data + 600)
