"""The primitives for pipelines: outputs that share their loops, and producers that slide along a loop."""

from collections import Counter

import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.ir import interpreter
from cinn_py.ir.stmt import Store
from cinn_py.schedules import GUARD, Schedule
from tests.schedules.kernels import assert_same_results, kernel, several_outputs, stored
from tests.schedules.random_schedules import replayed

static_and_free = pytest.mark.parametrize("free", [(), (0, 1)], ids=["static", "free"])


def blurs(h, w, _):
    x = ir.placeholder((h, w), name="x")

    def blur(source, name):
        def element(i, j):
            return source[ir.maximum(i - 1, 0), j] * 2 + source[ir.minimum(i + 1, h - 1), ir.minimum(j + 1, w - 1)]

        return ir.compute((h, w), element, name)

    return [x], [blur(blur(ir.compute((h, w), lambda i, j: x[i, j] + 1, "a"), "b"), "c")]


def upsampled(h, w, _):
    x = ir.placeholder((h + 1, w), name="x")
    a = ir.compute(x.shape, lambda i, j: x[i, j] + 1, "a")
    return [x], [ir.compute((2 * h, w), lambda i, j: a[i // 2, j] - a[i // 2 + 1, j] * i, "c")]


@pytest.fixture
def elements_computed(monkeypatch):
    """Gives how many elements of each tensor a schedule stores, in the interpreter."""
    counts, run = Counter(), interpreter._Machine.run

    def counting(machine, body):
        counts.update(stmt.target.tensor.name for stmt in body if isinstance(stmt, Store))
        run(machine, body)

    def count(s, case):
        with monkeypatch.context() as patch:
            patch.setattr(interpreter._Machine, "run", counting)
            ir.interpret(s.lower(case.inputs), *case.arrays())
        return counts

    return count


def test_outputs_of_different_shapes_share_a_producer_tile_by_tile():
    case = kernel(several_outputs, (11, 9, 2))
    s = Schedule(case.outputs)
    s.compute_inline("down")
    strip = s.split(s.loops("edges")[0], 4)[0]
    s.compute_with(s.split(s.loops("sharp")[0], 4)[0], strip)
    s.compute_with(s.split(s.loops("half")[0], 2)[0], strip)
    s.compute_at("across", strip), s.compute_at("gray", strip)
    s.parallel(strip), s.vectorize(s.loops("sharp")[-1])
    assert stored(s)["gray"][0] == 6
    assert_same_results(replayed(s, case.sizes), case)


def test_two_stages_share_a_loop_inside_a_third():
    case = kernel(several_outputs, (7, 9, 1))
    del case.outputs[1:]
    s = Schedule(case.outputs)
    strip = s.split(s.loops("edges")[0], 4)[0]
    s.compute_at("across", strip), s.compute_at("down", strip)
    s.compute_with(s.loops("across")[0], row := s.loops("down")[0])
    s.compute_at("gray", row)
    assert stored(s) == {"across": (4, 9), "down": (4, 9), "gray": (3, 10)}
    assert_same_results(s, case)


def test_compute_with_names_what_stands_in_its_way():
    s = Schedule(kernel(several_outputs, (8, 6, 2)).outputs)
    edges, half, sharp, gray, across = map(s.loops, ("edges", "half", "sharp", "gray", "across"))
    for loop, site, message in [
        (edges[0], half[0], "8 steps, and half.i only 4; swap"),
        (edges[1], sharp[0], "do not pair up"),
        (edges[0], gray[0], "needs what the other writes"),
        (across[2], half[2], "across.r is not spatial"),
        (edges[0], edges[1], "use fuse"),
    ]:
        with pytest.raises(cinn.ScheduleError, match=message):
            s.compute_with(loop, site)
    with pytest.raises(cinn.ScheduleError, match="sharp skips the steps"):  # both have two tiles, but gray's are longer
        s.compute_with(s.split(gray[0], 5)[1], s.split(sharp[0], 5)[1])


@static_and_free
@pytest.mark.parametrize("fold", [True, False])
def test_a_window_computes_each_row_of_a_strip_once(fold, free, elements_computed):
    case = kernel(blurs, (13, 5, 1), free)
    s = Schedule(case.outputs)
    strip, row = s.split(s.loops("c")[0], 8)
    s.parallel(strip)
    for stage in "ba":
        s.compute_at(stage, row), s.store_at(stage, strip, fold=fold), s.vectorize(s.loops(stage)[-1])
    assert [stored(s)[stage][0] for stage in "ba"] == ([3, 5] if fold else [10, 12])
    assert elements_computed(s, case) == {"c": 13 * 5, "b": (13 + 2) * 5, "a": (13 + 4) * 5}
    assert_same_results(replayed(s, case.sizes), case)


@pytest.mark.parametrize("define", [blurs, upsampled])
def test_a_window_at_the_root_computes_each_element_once(define, elements_computed):
    case = kernel(define, (6, 5, 1))
    s = Schedule(case.outputs)
    producer = s.stages[-2]
    s.compute_at(producer, row := s.loops("c")[0]), s.store_at(producer, None), s.peel(row)
    assert elements_computed(s, case)[producer.name] == producer.outputs[0].size
    assert_same_results(s, case)


@static_and_free
def test_a_window_slides_over_inner_loops_and_in_a_tile_that_overhangs(free):
    case = kernel(blurs, (9, 11, 1), free)
    s = Schedule(case.outputs)
    s.compute_at("b", strip := s.split(s.loops("c")[0], 4)[0])
    s.compute_at("a", s.split(s.loops("b")[1], 4, tail=GUARD)[0])
    s.store_at("a", None)
    s.parallel(strip)
    assert stored(s)["a"][0] == 3
    assert_same_results(s, case)


def test_the_loops_of_a_window_keep_their_order():
    s = Schedule(kernel(blurs, (16, 8, 1)).outputs)
    (strip, row), column = s.split(s.loops("c")[0], 8), s.loops("c")[-1]
    with pytest.raises(cinn.ScheduleError, match="use compute_at first"):
        s.store_at("b", strip)
    s.compute_at("b", row), s.parallel(strip)
    with pytest.raises(cinn.ScheduleError, match="pick a loop around"):
        s.store_at("b", column)
    with pytest.raises(cinn.ScheduleError, match="io do not run one after another"):
        s.store_at("b", None)
    s.store_at("b", strip)
    for step in (s.parallel, s.vectorize, lambda x: s.split(x, 2), lambda x: s.reorder(column, x)):
        with pytest.raises(cinn.ScheduleError, match="b slides along it"):
            step(row)


def test_a_window_does_not_slide_backwards_or_aslant():
    x = ir.placeholder((9, 9), name="x")
    a = ir.compute(x.shape, lambda i, j: x[i, j] + 1, "a")
    for element, message in [(lambda i: a[8 - i, 0] + a[7 - i, 0], "backwards"), (lambda i: a[i, i], "along 2 of")]:
        s = Schedule([y := ir.compute([8], element)])
        s.compute_at(a, *s.loops(y))
        with pytest.raises(cinn.ScheduleError, match=message):
            s.store_at(a, None)
