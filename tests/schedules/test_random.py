"""The first of the seeded random schedules, and the hard cases that must be among them."""

from collections import Counter

import pytest

from cinn_py.schedules import GUARD, PEEL, Schedule
from tests.schedules.kernels import assert_same_results, kernel, matmul, padded_convolution, strided_convolution
from tests.schedules.random_schedules import PRIMITIVES, check

COUNT = 100
ragged = pytest.mark.parametrize("tail", [PEEL, GUARD])
static_and_free = pytest.mark.parametrize("free", [(), (0, 1, 2)], ids=["static", "free"])


def test_random_schedules_equal_the_unscheduled_kernel():
    counts = sum(map(check, range(COUNT)), Counter())
    assert counts["accepted whole"] >= COUNT / 2
    assert {*PRIMITIVES, "native", "required", "bad"} <= set(counts)


@ragged
@static_and_free
def test_an_inner_split_larger_than_its_outer_one(tail, free):
    case = kernel(matmul, (3, 11, 7), free)
    s = Schedule(case.outputs)
    i, j, r = s.loops("C")
    (jo, ji), (ro, ri) = s.split(j, 3, tail=tail), s.split(r, 2, tail=tail)
    (jio, jii), (rio, rii) = s.split(ji, 8, tail=tail), s.split(ri, 5, tail=tail)
    s.reorder(rii, jio, i, ro, jo, rio, jii)
    s.vectorize(jii)
    assert_same_results(s, case)


@ragged
@static_and_free
@pytest.mark.parametrize("part", [0, 1], ids=["outer", "inner"])
@pytest.mark.parametrize("define", [padded_convolution, strided_convolution])
def test_rfactor_after_a_split_of_an_axis_with_a_negative_minimum(define, part, tail, free):
    case = kernel(define, (3, 5, 2), free)
    s = Schedule(case.outputs)
    partial = s.rfactor(s.split(s.loops("conv")[-2], 2, tail=tail)[part])
    s.parallel(s.loops(partial)[partial.rank - 1])
    assert_same_results(s, case)


@ragged
@static_and_free
def test_a_consumer_attached_under_a_ragged_tile(tail, free):
    case = kernel(matmul, (7, 19, 3), free)
    s = Schedule(case.outputs)
    i, j, r = s.loops("C")
    io, jo, ii, ji = s.tile(i, j, 3, 8, tail=tail)
    s.reorder(r, ii, ji)
    s.cache_write("C", at=jo)
    s.reverse_compute_at("D", jo)
    s.vectorize(ji)
    s.vectorize(s.loops("D")[-1])
    s.parallel(io)
    assert len(s.lower().body[0].body) == 1  # one nest, inside the memory of C
    assert_same_results(s, case)
