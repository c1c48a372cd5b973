"""Values that persist from call to call."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cinn_py as cinn
from tests.deployment.record import log_program


@pytest.fixture
def log():
    return cinn.compile(log_program())


def totals(executable, *rows):
    return [executable(np.array(row, "float32"))[0].tolist() for row in rows]


def test_state_persists_until_it_is_reset(log):
    assert [spec.name for spec in log.inputs] == ["row"] == [spec.name for spec in log_program().inputs]
    assert totals(log, [1, 2], [3, 4]) == [[101, 2], [104, 6]]
    assert log.state["count"] == 3 and log.state["rows"].tolist() == [[100, 0], [1, 2], [3, 4], [0, 0]]
    log.reset_state()
    assert totals(log, [5, 5]) == [[105, 5]]
    log.state["rows"][0] = 0
    assert totals(log, [1, 1]) == [[6, 6]]


def test_clones_and_pickles_go_their_own_ways_and_a_saved_file_starts_afresh(log, tmp_path):
    totals(log, [1, 2])
    log.save(tmp_path / "log.cinn")
    others = log.clone(), pickle.loads(pickle.dumps(log)), cinn.load(tmp_path / "log.cinn")
    assert [totals(each, [3, 4]) for each in (log, *others)] == [[[104, 6]]] * 3 + [[[103, 4]]]


def test_a_call_that_fails_leaves_the_state_as_it_was(log):
    totals(log, [1, 1], [1, 1], [1, 1])
    with pytest.raises(cinn.OutOfRangeError, match="index 4 is out of range"):
        totals(log, [9, 9])
    with pytest.raises(cinn.ShapeError, match="row"):
        totals(log, [9, 9, 9])
    with pytest.raises(cinn.ArgumentError, match="too many inputs"):
        log(np.ones(2, "float32"), *log.state.values())
    assert log.state["count"] == 4 and log.state["rows"].sum() == 106


def test_the_tools_leave_the_state_alone(log):
    log.time_steps(np.ones(2, "float32"), repeats=9)
    assert cinn.verify(log)
    assert log.state["count"] == 1 and log.state["rows"].sum() == 100


def test_calls_from_many_threads_take_turns():
    b = cinn.Builder()
    counts = b.state("counts", np.zeros(50_000, "complex64"))
    counter = cinn.compile(b.build([], updates={counts: counts.map(lambda part: part + 1)}), threads=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: counter(), range(200)))
    assert (counter.state["counts"] == 200 + 200j).all()


def test_the_initial_value_is_part_of_the_cache_key():
    def first_result(initial):
        b = cinn.Builder()
        return cinn.compile(b.build([("y", b.state("s", np.int32(initial)) + 1)]))()[0]

    assert [first_result(4), first_result(0), first_result(256)] == [5, 1, 257]


@pytest.mark.parametrize("is_state", [True, False])
def test_a_check_on_written_rows_costs_a_copy_only_for_the_callers_arrays(is_state):
    b, start = cinn.Builder(), np.zeros((4, 1), "int64")
    rows = b.state("rows", start) if is_state else b.input("rows", start.shape, "int64")
    written = b.scatter_slices(rows, b.input("at", [1], "int64"), b.input("row", [1], "int64"))
    looked_up = b.take(b.constant(np.arange(3) * 10), b.reduce_sum(written, 0), 0)
    executable, given = cinn.compile(b.build([("y", looked_up)], updates={rows: written})), [] if is_state else [start]
    assert executable(*given, [1], [2])[0] == 20
    with pytest.raises(cinn.OutOfRangeError, match="take"):
        executable(*given, [3], [5])
    assert executable.state.get("rows", start).ravel().tolist() == [0, 2, 0, 5 if is_state else 0]
