"""`build` refuses a kernel that could go wrong, with an example, and accepts its corrected twin."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir, ops
from cinn_py.ir.rewriting import expressions, map_bodies
from cinn_py.ir.stmt import For
from cinn_py.schedules import Schedule
from cinn_py.schedules.verification import verify_function
from tests.schedules.kernels import kernel, matmul

m, n = ir.Dim("m"), ir.Dim("n")


def refusal(output, *inputs):
    with pytest.raises(cinn.ScheduleError) as raised:
        cinn.build(output if isinstance(output, Schedule) else Schedule([output]), inputs)
    return str(raised.value)


def run(output, inputs, *arrays):
    return cinn.build(output if isinstance(output, Schedule) else Schedule([output]), inputs)(*arrays)[0]


def test_a_read_past_the_end_shows_the_index():
    x = ir.placeholder((8,), name="x")
    message = refusal(ir.compute((8,), lambda i: x[i + 1]), x)
    assert message.startswith("`x[i + 1]` can reach [8], outside x: float32[8], when i = 7; guard it")


def test_a_fault_is_told_in_the_axes_that_the_user_wrote():
    x = ir.placeholder((n,), name="x")
    s = Schedule([y := ir.compute((n,), lambda i: x[i - 1])])
    s.split(*s.loops(y), 4)
    assert "`x[i - 1]` can reach [-1]" in refusal(s, x)


def test_a_select_on_indices_guards_only_its_own_side():
    x = ir.placeholder((n,), name="x")
    shifted = ir.compute((n,), lambda i: ir.select(i > 0, x[i - 1], 0))
    assert run(shifted, [x], np.float32([1, 2, 3])).tolist() == [0, 1, 2]
    assert "can reach [-1]" in refusal(ir.compute((n,), lambda i: ir.select(i > 0, 0, x[i - 1])), x)


def test_a_select_on_data_guards_nothing():
    x = ir.placeholder((4,), name="x")
    assert "can reach [4]" in refusal(ir.compute((4,), lambda i: ir.select(x[i] > 0, x[i + 1], 0)), x)


def test_data_as_an_index_must_be_checked_or_clamped():
    x, ids = ir.placeholder((5,), name="x"), ir.placeholder((2,), "int32", "ids")
    assert "ir.clamp" in refusal(ir.compute((2,), lambda i: x[ids[i].astype(ir.INDEX)]), x, ids)
    assert "outside x" in refusal(ir.compute((2,), lambda i: x[ir.clamp(ids[i].astype(ir.INDEX), 0, 5)]), x, ids)
    clamped = ir.compute((2,), lambda i: x[ir.clamp(ids[i].astype(ir.INDEX), 0, 4)] + x[ids[0]])
    assert run(clamped, [x, ids], np.float32([1, 2, 3, 4, 5]), np.int32([1, 99])).tolist() == [4, 7]


def test_a_fault_at_some_sizes_is_ruled_out_by_a_requirement():
    x = ir.placeholder((m, n), name="x")
    s = Schedule([ir.compute((m,), lambda i: x[i, 2])])
    assert "Schedule.require" in refusal(s, x)
    s.require(n >= 3, "x needs three columns")
    assert run(s, [x], np.float32([[1, 2, 3]])).tolist() == [3]
    with pytest.raises(cinn.ShapeError, match="x needs three columns"):
        run(s, [x], np.float32([[1, 2]]))


def test_the_requirements_of_the_ops_in_a_kernel_are_checked_at_each_call():
    a, b = ir.placeholder((2, m), name="a"), ir.placeholder((n, 2), name="b")
    product = cinn.build(Schedule([ops.relu(ops.matmul(a, b))]), [a, b])
    assert product(np.ones((2, 3), "float32"), np.ones((3, 2), "float32"))[0].tolist() == [[3, 3], [3, 3]]
    with pytest.raises(cinn.ShapeError):
        product(np.ones((2, 3), "float32"), np.ones((1, 2), "float32"))


def test_a_requirement_that_nothing_would_check_is_an_error():
    with pytest.raises(cinn.ArgumentError, match=r"Schedule\.require"):
        ir.require(n >= 3, "too short")


def test_sizes_that_make_an_extent_negative_are_refused_at_the_call():
    x = ir.placeholder((n,), name="x")
    inner = ir.compute((n - 2,), lambda i: x[i + 2] - x[i], "inner")
    assert run(inner, [x], np.float32([1, 2, 4])).tolist() == [3]
    with pytest.raises(cinn.ShapeError, match="inner would have a negative extent"):
        run(inner, [x], np.float32([1]))


def test_indices_that_are_not_affine_in_the_sizes_are_checked_at_samples():
    x = ir.placeholder((m, n), name="x")
    flat = ir.compute((m * n,), lambda i: x[i // n, i % n])
    assert run(flat, [x], np.float32([[1, 2, 3], [4, 5, 6]])).tolist() == [1, 2, 3, 4, 5, 6]
    assert "outside x: float32[m, n], when m = " in refusal(ir.compute((m * n,), lambda i: x[i // m, i % m]), x)


def test_a_quotient_of_sizes_is_checked_where_its_divisor_is_zero():
    x = ir.placeholder((m, n), name="x")
    ones = ir.compute((m // n,), lambda i: ir.const(1, "float32"))
    assert run(ones, [x], np.zeros((5, 2), "float32")).tolist() == [1, 1]


def test_a_product_of_positions_is_known_only_by_its_range():
    x = ir.placeholder((n * n,), name="x")
    Schedule([ir.compute((n, n), lambda i, j: x[i * j])]).verify()
    assert "is not linear" in refusal(ir.compute((n, n + 3), lambda i, j: x[i * j]), x)


def test_where_isl_gives_up_there_is_a_warning_and_no_hang():
    x = ir.placeholder((1001, 999, 17), name="x")
    s = Schedule([y := ir.compute(x.shape[::-1], lambda i, j, k: x[k, j, i], "y")])
    i, j, k = s.loops(y)
    jo, ji = s.split(j, 13)
    run_of, in_run = s.split(s.fuse(ji, k), 37)
    group, in_group = s.split(s.fuse(i, jo, run_of), 11)
    s.reorder(in_run, in_group)
    s.parallel(s.fuse(group, in_run))
    with pytest.warns(RuntimeWarning, match="the loops that write y are too intricate"):
        s.verify()


def test_every_output_element_must_be_written():
    x, y = ir.placeholder((n,), name="x"), ir.buffer((n,), "float32", "y")
    with ir.stage(((n + 1) // 2,)) as (i,):
        y[2 * i] = x[i]
    assert "the output y[1] may never be written" in refusal(y, x)
    with ir.stage((n // 2,)) as (i,):
        y[2 * i + 1] = -x[i]
    assert run(y, [x], np.float32([1, 2, 3])).tolist() == [1, -1, 2]


@pytest.mark.parametrize("has_otherwise", [False, True])
def test_a_write_that_depends_on_data_needs_its_otherwise(has_otherwise):
    x, y = ir.placeholder((2,), name="x"), ir.buffer((2,), "float32", "y")
    with ir.stage((2,)) as (i,):
        with ir.when(x[i] > 0):
            y[i] = 1.0
        if has_otherwise:
            with ir.otherwise():
                y[i] = 2.0
    if has_otherwise:
        assert run(y, [x], np.float32([1, -1])).tolist() == [1, 2]
    else:
        assert "may never be written" in refusal(y, x)


def test_a_read_must_come_after_its_write():
    x, y = ir.placeholder((6,), name="x"), ir.buffer((6,), "float32", "y")
    with ir.stage((6,), ordered=[0]) as (i,):
        y[i] = x[i] + ir.select(i < 5, y[i + 1], 0)
    assert "before it is written" in refusal(y, x)


def test_a_local_starts_unwritten_at_each_step():
    x, y = ir.placeholder((6,), name="x"), ir.buffer((6,), "float32", "y")
    with ir.stage((6,), ordered=[0]) as (i,):
        total = ir.local((), "float32", "total")
        total[()] = ir.select(i > 0, total[()], 0) + x[i]
        y[i] = total[()]
    assert "can read total[] before it is written" in refusal(y, x)


def test_a_scan_whose_axis_is_declared_independent_is_refused():
    x, y = ir.placeholder((n,), name="x"), ir.buffer((n,), "float32", "y")
    with ir.stage((n,), name="scan") as (i,):
        y[i] = x[i] + ir.select(i > 0, y[i - 1], 0)
    message = refusal(y, x)
    assert message.startswith("the steps of i0 in the stage scan are not independent: step 0 of i0 can write y[0]")
    assert message.endswith("name it in the stage's `ordered`")


@pytest.mark.parametrize("ordered", [[], [0]])
def test_a_histogram_must_be_ordered(ordered):
    ids, counts = ir.placeholder((3,), "int32", "ids"), ir.buffer((2,), "int32", "counts")
    with ir.stage((2,)) as (i,):
        counts[i] = 0
    with ir.stage((3,), ordered) as (i,):
        counts[ids[i]] = counts[ids[i]] + 1
    if ordered:
        assert run(counts, [ids], np.int32([1, 0, 1])).tolist() == [1, 2]
    else:
        assert "not independent" in refusal(counts, ids)


def test_a_vector_loop_in_a_routine_must_be_independent():
    x, y = ir.placeholder((9,), name="x"), ir.buffer((9,), "float32", "y")
    with ir.stage(()), ir.loop(0, 9, ir.Mode.VECTOR) as k:
        y[k] = x[k] + ir.select(k > 0, y[k - 1], 0)
    assert "make it a serial loop" in refusal(y, x)


def test_steps_in_time_may_be_vectorised_across_but_not_overtaken():
    x, u = ir.placeholder((9,), name="x"), ir.buffer((3, 9), "float32", "u")
    with ir.stage(u.shape, ordered=[0], name="shift") as (t, i):
        u[t, i] = ir.select(t > 0, u[t - 1, (i + 1) % 9], x[i])
    s = Schedule([u])
    time, space = s.loops(u)
    strip, lane = s.split(space, 4)
    s.vectorize(lane)
    values = np.arange(9, dtype="float32")
    np.testing.assert_array_equal(run(s, [x], values), [np.roll(values, -t) for t in range(3)])
    s.reorder(strip, time)
    assert refusal(s, x).endswith("keep its loops inside those of the ordered axes")


def with_loops_changed(function, name, change):
    def body(stmts):
        inner = [map_bodies(stmt, body) for stmt in stmts]
        return tuple(change(stmt) if isinstance(stmt, For) and stmt.var.name == name else stmt for stmt in inner)

    return replace(function, body=body(function.body))


@pytest.mark.parametrize("free", [(), (0, 1, 2)])
@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        ("r", lambda loop: replace(loop, mode=ir.Mode.PARALLEL), "can write C"),
        ("r", lambda loop: replace(loop, end=loop.end + 1), "outside"),
        ("jo", lambda loop: replace(loop, begin=loop.begin + 1), "before it is written"),
        ("j", lambda loop: replace(loop, end=loop.end - 1), "may never be written"),
    ],
)
def test_a_damaged_loop_tree_is_caught(name, damage, complaint, free):
    case = kernel(matmul, (5, 11, 3), free)
    s = Schedule(case.outputs)
    s.split(s.loops("C")[1], 4)
    function = s.verify()
    with pytest.raises(cinn.ScheduleError, match=complaint):
        verify_function(with_loops_changed(function, name, damage))


def test_compiling_a_model_does_not_import_isl():
    script = """
import sys, cinn_py as cinn
b = cinn.NetBuilder("net")
x = b.create_input("float32", [5, 5], "x")
y = b.relu(b.matmul(x, x))
cinn.compile(b.build(), outputs=[y])
assert "cinn_py.schedules.schedule" in sys.modules and "islpy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_sizes_that_are_tried_meet_the_requirements():
    x = ir.placeholder((m, n), name="x")
    s = Schedule([ir.compute((m * n,), lambda i: x[i % m + 1, i // m])])
    s.require((m >= 300) & (n > 2 * m), "too small")
    assert "when m = 300, n = 601" in refusal(s, x)


def test_a_flattening_index_leaves_the_other_accesses_proved_for_all_sizes():
    x, gains = ir.placeholder((m, n), name="x"), ir.placeholder((900,), name="gains")
    scaled = ir.compute((m, n), lambda i, j: x[i, j] * gains[i])
    assert "can reach [900], outside gains" in refusal(ops.reshape(scaled, [-1]), x, gains)


def test_what_is_proved_has_no_check():
    x = ir.placeholder((m, n), name="x")
    turned = ops.reshape(ops.tile(ops.roll(x, [3], [1]), [2, 1]), [n, 2 * m])
    s = Schedule([y := ir.compute((m * n,), lambda i: turned[i // m, i % m] + x[i // n, i % n])])
    s.split(*s.loops(y), 4)
    assert not any(e.has_check for e in expressions(s.verify().body))


@pytest.mark.parametrize("placement", ["stored", "inline", "at a loop", "cached"])
def test_an_access_that_is_neither_proved_nor_refuted_is_checked_as_it_runs(placement):
    x = ir.placeholder((n,), name="x")
    doubled = ir.compute((n,), lambda i: x[i] * 2, "doubled")
    s = Schedule([y := ir.compute((n,), lambda i: doubled[i + ir.select(n * n == 1369, 1, 0)])])
    tile, lane = s.split(*s.loops(y), 8)
    s.vectorize(lane)
    if placement == "inline":
        s.compute_inline(doubled)
    elif placement != "stored":
        s.cache_read(doubled, at=tile) if placement == "cached" else s.compute_at(doubled, tile)
    kernel = cinn.build(s, [x])
    assert kernel(np.arange(36, dtype="float32"))[0].tolist() == list(range(0, 72, 2))
    with pytest.raises(cinn.OutOfRangeError, match="index 37 is out of range for an axis of 37"):
        kernel(np.zeros(37, "float32"))


@pytest.mark.parametrize(("step", "bad"), [(1, 3), (-1, -1), (2**62, 2**62)])
def test_an_index_that_a_routine_keeps_is_checked(step, bad):
    x, kept = ir.placeholder((n,), name="x"), ir.buffer((3,), "float32", "kept")
    with ir.stage(()):
        count = ir.local((), ir.INDEX, "count")
        count[()] = 0
        with ir.loop(0, n) as i, ir.when(x[i] > 0):
            ir.prefetch(kept[count[()] + 64])
            kept[count[()]] = x[i]
            count[()] += step
    assert run(kept, [x], np.float32([0, 5, 0]))[0] == 5
    with pytest.raises(cinn.OutOfRangeError, match=f"kept: index {bad} is out"):
        run(kept, [x], np.ones(9, "float32"))


def test_the_position_of_a_prefetch_is_read_within_bounds():
    x, ids, y = ir.placeholder((n,), name="x"), ir.placeholder((n,), "int32", "ids"), ir.buffer((n,), "float32", "y")
    with ir.stage((n,)) as (i,):
        ir.prefetch(x[ids[i + 8].astype(ir.INDEX)])
        y[i] = x[ids[i]]
    assert "`ids[i0 + 8]` can reach" in refusal(y, x, ids)


def test_writes_that_are_not_linear_in_the_sizes_get_a_warning():
    x, y = ir.placeholder((m, n), name="x"), ir.buffer((m * n,), "float32", "y")
    with ir.stage(x.shape) as (i, j):
        y[i * n + j] = x[i, j]
    with pytest.warns(RuntimeWarning, match="the writes to y are not linear"):
        assert run(y, [x], np.float32([[1, 2], [3, 4]])).tolist() == [1, 2, 3, 4]


def test_a_check_that_is_switched_off_leads_to_no_read():
    x, ids = ir.placeholder((4,), name="x"), ir.placeholder((2,), "int64", "ids")
    table = ir.compute((4,), lambda i: x[i] + 1, "table")
    y = ir.compute((2,), lambda i: ir.select(ids[i] > 0, table[ids[i] - 2**44], 0))
    assert run(y, [x, ids], np.float32([1, 2, 3, 4]), np.array([0, 2**44 + 2])).tolist() == [0, 4]
