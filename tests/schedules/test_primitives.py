"""What each primitive makes of the loop tree, what it refuses, and how a schedule prints."""

import functools
import textwrap

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import For
from cinn_py.schedules import Schedule
from tests.schedules.kernels import Kernel, assert_same_results, kernel, matmul, scan, stencil_chain, stored
from tests.schedules.random_schedules import replayed


def scheduled(define=matmul, sizes=(6, 19, 5), free=()):
    case = kernel(define, sizes, free)
    return Schedule(case.outputs), case


def modes(s):
    return {stmt.var.name: stmt.mode for stmt in statements(s.lower().body) if isinstance(stmt, For)}


@pytest.mark.parametrize("extent", [19, ir.Dim("n")], ids=["static", "free"])
def test_a_ragged_split_keeps_a_vector_body_without_tests(extent):
    x = ir.placeholder((extent,), name="x")
    s = Schedule([y := ir.compute((extent,), lambda i: x[i] + 1, "y")])
    s.vectorize(s.split(*s.loops(y), 8)[1])
    lines = [line.strip() for line in str(s.lower()).splitlines()]
    assert lines[lines.index("for ii in vector(8):") + 1] == "y[io * 8 + ii] = x[io * 8 + ii] + 1.0"


def test_a_requirement_on_a_dimension_that_no_stage_has_replays():
    s, _ = scheduled()
    s.require(ir.Dim("extra", 7) >= 2, "it is too small")
    assert str(replayed(s, ())) == str(s)


def test_a_split_hands_on_the_mode_of_its_loop():
    s, case = scheduled()
    i, j, r = s.loops("C")
    s.parallel(i), s.vectorize(j), s.unroll(r)
    s.split(i, 2), s.split(j, 8), s.split(r, 2)
    expected = {"io": "parallel", "ii": "range", "jo": "range", "ji": "vector", "ro": "unrolled", "ri": "unrolled"}
    assert {name: modes(s)[name].value for name in expected} == expected
    assert_same_results(s, case)


@pytest.mark.parametrize(("lanes", "interleave"), [(1, 1), (2, 3), (64, 8)])
@pytest.mark.parametrize("reduces", [False, True])
def test_vectorize_takes_the_lanes_and_the_interleaving(lanes, interleave, reduces):
    x, r = ir.placeholder([n := ir.Dim("n")], name="x"), ir.reduce_axis(n, "r")
    y = ir.compute((), lambda: ir.sum(x[r], r), "y") if reduces else ir.compute([n], lambda i: x[i] * 2, "y")
    s = Schedule([y])
    s.vectorize(*s.loops(y), lanes, interleave)
    options = f"lanes={lanes}, interleave={interleave})"
    assert str(s).endswith(options) and f"in vector(n, {options}" in str(s.lower())
    width = lanes if reduces else lanes * interleave
    loads = cinn.inspect(s).kernels[0].llvm.count(f"load <{width} x float>" if width > 1 else "load float")
    assert loads >= (interleave if reduces else 1)
    run = cinn.build(s, [x])
    for size in (0, 5, 1111):
        data = np.arange(size, dtype="float32")
        np.testing.assert_array_equal(run(data)[0], data.sum() if reduces else data * 2)


def test_a_second_vectorize_takes_the_lanes():
    s, _ = scheduled()
    i, _, r = s.loops("C")
    s.vectorize(r)
    s.vectorize(i)
    assert [s.nest("C").mode(loop) for loop in (i, r)] == [ir.Mode.VECTOR, ir.Mode.SERIAL]


def test_a_stage_stays_inside_the_loops_that_were_around_it():
    s, case = scheduled()
    i, j = s.loops("D")
    s.compute_at("C", i)
    s.reorder(j, i)
    assert s.nest("C").site is i
    assert_same_results(s, case)


def test_cache_read_copies_the_box_of_one_step():
    s, case = scheduled()
    i, j, _ = s.loops("C")
    jo, ji = s.split(j, 8)
    s.reorder(jo, i, ji)
    s.cache_read("B", at=jo)
    assert stored(s)["B_cache"] == (5, 8)
    assert_same_results(s, case)


@pytest.mark.parametrize("free", [(), (1,)], ids=["static", "free"])
def test_a_layout_pads_an_axis_that_its_digits_do_not_divide(free):
    s, case = scheduled(free=free)
    s.transform_layout(s.cache_read("B"), lambda k, j: (j // 8, k, j % 8))
    assert list(map(ir.estimate, stored(s)["B_cache"])) == [1 if free else 3, 5, 8]
    assert_same_results(s, case)


def test_cache_write_inside_a_reduction_adds_each_share_to_the_totals():
    s, case = scheduled()
    i, j, r = s.loops("C")
    ro, ri = s.split(r, 2)
    s.reorder(ro, i, ri, j)
    s.cache_write("C", at=i)
    assert "C[i, j] += C_tile[j]" in str(s.lower())
    assert_same_results(s, case)


def test_rfactor_makes_a_sum_parallel():
    x = ir.placeholder((100,), name="x")
    r = ir.reduce_axis(100)
    s = Schedule([total := ir.compute((), lambda: ir.sum(x[r], r), "total")])
    chunk, _ = s.split(*s.loops(total), 32)
    partial = s.rfactor(chunk)
    s.parallel(s.loops(partial)[0])
    assert stored(s) == {"total_partial": (4,)} and s.loops(total) == (chunk,)
    assert_same_results(s, Kernel([x], [total], {}))


@pytest.mark.parametrize(
    ("distance", "target"), [({"ahead": 4}, "B[r + 4, 0]"), ({"offset": 32}, "B[r, 32]")], ids=["steps", "elements"]
)
def test_prefetch(distance, target):
    s, case = scheduled()
    _, j, r = s.loops("C")
    s.reorder(r, j)
    s.prefetch("B", r, **distance)
    assert f"prefetch({target})" in str(s.lower())
    assert_same_results(s, case)


def test_prefetches_at_one_loop_do_not_move_each_other():
    s, _ = scheduled(matmul)
    for offset in (16, 32):
        s.prefetch("C", s.loops("C")[0], offset)
    assert all(f"prefetch(C[i, {offset}])" in str(s.lower()) for offset in (16, 32))


@pytest.mark.parametrize("count", [0, 1, 5])
def test_a_gathered_row_is_prefetched_without_reading_past_its_indices(count):
    x, at = ir.placeholder((6, 4), name="x"), ir.placeholder((ir.Dim("n"),), "int64", name="at")
    s = Schedule([ir.compute((3, 4), lambda i, j: ir.select(i < at.shape[0], x[at[i], j], 0.0), name="y")])
    s.prefetch(x, s.loops("y")[0], ahead=2)
    assert "prefetch(x[" in str(s.lower())
    table, positions = np.arange(24, dtype="float32").reshape(6, 4), np.array([5, -1, 0, 99, 99][:count], "int64")
    expected = np.pad(table[positions[:3]], [(0, 3 - min(count, 3)), (0, 0)])
    for run in (cinn.build(s, [x, at]), functools.partial(ir.interpret, s.lower([x, at]))):
        np.testing.assert_array_equal(run(table, positions)[0], expected)


def test_a_prefetch_stays_inside_the_loops_that_its_offset_uses():
    s, case = scheduled()
    i, j, r = s.loops("C")
    s.prefetch("B", j, offset=i.var * 16)
    s.reorder(j, r, i)
    assert_same_results(s, case)


def test_a_tensor_that_moves_inside_a_loop_is_no_longer_prefetched_there():
    s, case = scheduled()
    i, j = s.loops("D")
    s.prefetch("C", i, ahead=1)
    s.compute_at("C", j)
    assert_same_results(s, case)


@pytest.mark.parametrize(("begin", "end"), [(-2, 3), (-1, 0), (2, 2), (1, 4)])
def test_a_reduction_may_begin_anywhere(begin, end):
    r = ir.reduce_axis((begin, end))
    total = ir.compute((), lambda: ir.sum(r * r + 10, r))
    assert cinn.build(Schedule([total]), [])()[0] == sum(k * k + 10 for k in range(begin, end))


def test_a_condition_on_indices_keeps_one_on_data_in_bounds():
    x, r = ir.placeholder((4,), name="x"), ir.reduce_axis(4)
    rises = ir.compute((), lambda: ir.sum(x[r], r, where=(r > 0) & (x[r - 1] < x[r])))
    assert cinn.build(Schedule([rises]), [x])(np.float32([1, 5, 2, 3]))[0] == 8


def test_why_a_loop_is_not_vectorised():
    s, _ = scheduled()
    _, j = s.loops("D")
    s.vectorize(j)
    assert s.why_not_vectorized() == []
    s.compute_at("C", j)
    (line,) = s.why_not_vectorized()
    assert line.startswith("j is not vectorised: each step has a C of its own")


def test_a_reduction_into_several_elements_is_not_given_one_total_per_lane():
    s, case = scheduled(sizes=(1, 3, 17))
    _, j, r = s.loops("C")
    jo, ji = s.split(j, 2)
    s.reorder(ji, r, jo)
    s.vectorize(r)
    assert "reduces into several elements of C" in s.why_not_vectorized()[0]
    assert_same_results(s, case)


def test_a_schedule_prints_as_the_python_that_replays_it():
    script = """\
        s = schedules.Schedule([D])
        i, j, r = s.loops("C")
        io, jo, ii, ji = s.tile(i, j, 4, 8, tail=schedules.GUARD)
        s.reorder(r, ii, ji)
        io_jo = s.fuse(io, jo)
        s.cache_read("B")
        s.transform_layout("B_cache", lambda k, j: (j // 8, k, j % 8))
        s.prefetch("A", r, offset=r.var * 2 + 1)
        s.cache_write("C", at=io_jo)
        s.reverse_compute_at(D, io_jo)
        ii_2, ji_2 = s.loops(D)
        s.vectorize(ji_2)"""
    namespace = {"schedules": schedules, "D": scheduled()[1].outputs[0]}
    exec(textwrap.dedent(script), namespace)
    assert str(namespace["s"]) == textwrap.dedent(script)


def test_a_replay_tells_apart_stages_and_loops_that_share_a_name():
    x = ir.placeholder((9,))
    first = ir.compute((9,), lambda s: x[s] + 1)
    second = ir.compute((9,), lambda s: first[s] * 2)
    s = Schedule([ir.compute((9,), lambda s: second[s] - first[s], "out")])
    s.split(*s.loops(first), 2)
    s.split(*s.loops(second), 3)
    assert str(replayed(s, ()).lower()) == str(s.lower())


def follow(s, depth):
    s.reverse_compute_at("D", s.loops("C")[depth])


# The kernel, the steps before, the refused step, and the advice that it must give.
REFUSALS = [
    (matmul, None, lambda s: s.split(s.loops("C")[0], 0), "positive whole factors"),
    (matmul, None, lambda s: s.split(s.loops("C")[0], 2, tail="peel"), "use schedules.PEEL"),
    (matmul, None, lambda s: s.split("i", 2), "give distinct loops"),
    (matmul, None, lambda s: s.tile(*s.loops("C")[:2], 2, -1), "positive whole factors"),
    (matmul, None, lambda s: s.fuse(*s.loops("C")[::2]), "reorder first"),
    (matmul, None, lambda s: s.fuse(*s.loops("C")[1:]), "fuse loops of one kind"),
    (matmul, None, lambda s: s.reorder(s.loops("C")[0], s.loops("D")[0]), "use one of [C.i, C.j, C.r]"),
    (matmul, None, lambda s: s.parallel(s.loops("C")[2]), "or rfactor this one"),
    (matmul, None, lambda s: s.unroll(*s.loops("C")[::-1]), "split it and unroll the inner loop"),
    (matmul, None, lambda s: s.loops("E"), "use one of A, B, C, bias, D"),
    (lambda m, n, k: matmul(m, n, k + 32), None, lambda s: s.compute_inline("C"), "32 steps; use compute_at"),
    (matmul, None, lambda s: s.compute_at("D", s.loops("C")[0]), "use reverse_compute_at"),
    (matmul, None, lambda s: follow(s, 2), "C is not finished inside C.r; pick a loop outside"),
    (matmul, None, lambda s: s.rfactor(s.loops("C")[0]), "not a reduction loop"),
    (matmul, None, lambda s: s.cache_read("bias", at=s.loops("C")[0]), "a loop of a reader"),
    (matmul, None, lambda s: s.cache_write("C", at=s.loops("D")[0]), "a loop of another stage"),
    (matmul, None, lambda s: s.stream("C"), "no output"),
    (matmul, None, lambda s: s.prefetch("bias", s.loops("C")[0], 8), "a stage that does"),
    (matmul, None, lambda s: s.cache_read(ir.placeholder((1,))), "that a stage here takes or gives"),
    (matmul, None, lambda s: s.prefetch("A", s.loops("C")[0], s.loops("C")[1].var), "outer loops"),
    (matmul, None, lambda s: s.transform_layout("B", lambda k, j: (j, k)), "a copy from cache_read"),
    (matmul, None, lambda s: s.transform_layout("C", lambda i, j: (i, j // 4, j % 2)), "use every axis once"),
    (matmul, None, lambda s: s.transform_layout("C", lambda i, j: (i + j,)), "use every axis once"),
    (matmul, lambda s: follow(s, 0), lambda s: s.reorder(*s.loops("C")[::-1]), "reorder before reverse_compute_at"),
    (matmul, lambda s: follow(s, 1), lambda s: s.cache_write("C", at=s.loops("C")[0]), "or one inside it"),
    (matmul, lambda s: s.cache_write("C", at=s.loops("C")[0]), lambda s: follow(s, 1), "or one outside it"),
    (matmul, lambda s: s.compute_at("C", s.loops("D")[0]), lambda s: s.fuse(*s.loops("D")), "fuse first"),
    (
        stencil_chain,
        None,
        lambda s: s.compute_at("doubled", s.loops("down")[0]),
        "use compute_inline(across) or compute_at(across, down.i)",
    ),
    (
        stencil_chain,
        None,
        lambda s: s.reverse_compute_at("down", s.loops("across")[0]),
        "or compute_at(across, down.i)",
    ),
    (matmul, None, lambda s: s.vectorize(s.loops("D")[1], lanes=6), "lanes=6: give one of"),
    (matmul, None, lambda s: s.vectorize(s.loops("D")[1], interleave=0), "interleave=0: give one of"),
    (matmul, None, lambda s: s.unroll(s.loops("C")[2], jam=True), "cannot jam C.r: its steps are not independent"),
    (scan, None, lambda s: s.vectorize(s.loops("totals")[1]), "pick a spatial loop"),
]


@pytest.mark.parametrize(("define", "prepare", "step", "advice"), REFUSALS, ids=[row[-1] for row in REFUSALS])
def test_a_refusal_gives_advice_and_changes_nothing(define, prepare, step, advice):
    s, _ = scheduled(define, free=[0])
    if prepare:
        prepare(s)
    before = str(s), str(s.lower())
    with pytest.raises(cinn.ScheduleError) as raised:
        step(s)
    assert advice in str(raised.value)
    assert (str(s), str(s.lower())) == before


def test_a_split_by_a_symbolic_factor_makes_equal_blocks_at_every_size():
    n = ir.Dim("n")
    x = ir.placeholder((n,), "float32", name="x")
    doubled = ir.compute((n,), lambda i: x[i] * 2, "doubled")
    y = ir.compute((n,), lambda i: doubled[i] + doubled[ir.maximum(i - 1, 0)], "y")
    s = Schedule([y])
    with pytest.raises(cinn.ScheduleError, match="always positive"):
        s.split(s.loops(y)[0], n // 4)
    block, _ = s.split(s.loops(y)[0], ir.maximum((n + 3) // 4, 1))
    s.compute_at(doubled, block)
    s.parallel(block)
    exe = cinn.build(s, [x])
    for size in (0, 1, 5, 1000):
        values = np.arange(size, dtype="float32")
        np.testing.assert_array_equal(exe(values)[0], 2 * values + 2 * np.maximum(values - 1, 0))


def test_an_invariant_test_of_an_index_from_data_still_guards_its_load():
    x, picks = ir.placeholder([m := ir.Dim("m"), 2], "uint8"), ir.placeholder([3], "int64")

    def element(j, i):
        column = picks[j].astype(ir.INDEX)
        return ir.select((column >= 0) & (column < 2), x[i, column], 7)

    s = schedules.Schedule([y := ir.compute([3, m], element)])
    s.vectorize(s.loops(y)[-1])
    data = np.arange(400).astype("uint8").reshape(200, 2)
    (result,) = cinn.build(s, [x, picks])(data, [2**46, 1, -(2**46)])
    np.testing.assert_array_equal(result, [[7] * 200, data[:, 1], [7] * 200])


def test_a_mirrored_index_that_is_hoisted_out_of_a_select():
    x = ir.placeholder([ir.Dim("m"), 3])
    mirrored = ir.padded(x, "reflect")
    y = ir.compute(x.shape, lambda i, j: ir.select((i == 0) | (j >= 2), mirrored[i // 2 - 2, j], mirrored[i + 3, j]))
    data, (i, j) = np.arange(12, dtype="float32").reshape(4, 3), np.indices((4, 3))
    wide = np.pad(data, [(2, 3), (0, 0)], "reflect")
    (result,) = cinn.build(schedules.Schedule([y]), [x])(data)
    np.testing.assert_array_equal(result, np.where((i == 0) | (j >= 2), wide[i // 2, j], wide[i + 5, j]))
