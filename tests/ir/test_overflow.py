"""Indices are whole numbers: native code agrees with Python's integers at the limits of every type."""

import itertools
import operator
import random

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.schedules import Schedule

LEAST, GREATEST = -(2**63), 2**63 - 1
EDGES = [LEAST, LEAST + 1, -(2**31), -7, -1, 0, 1, 5, 2**31 - 1, 2**62, GREATEST - 1, GREATEST]
n = ir.Dim("n")


def floored(a, b):
    return a // b if isinstance(b, ir.Expr) or b else 0


def remainder(a, b):
    return a % b if isinstance(b, ir.Expr) or b else 0


# Each as it is written in the IR, and on Python's integers.
OPERATIONS = [
    *((f, f) for f in (operator.add, operator.sub, operator.mul, floored, remainder)),
    (ir.minimum, min),
    (ir.maximum, max),
    (lambda a, b: abs(a) + b, lambda a, b: abs(a) + b),
    (lambda a, b: ir.select(a < b, a + 1, -b), lambda a, b: a + 1 if a < b else -b),
    (lambda a, b: ir.select(a + 1 == b, 3, a), lambda a, b: 3 if a + 1 == b else a),
]


def random_formula(rng, depth):
    """A function of which side to take in `OPERATIONS`, and of the leaves."""
    if depth == 0:
        leaf, scale, offset = rng.randrange(4), rng.choice([1, 1, 1, -1, 3, 2**40]), rng.choice([0, 0, 1, -2])
        return lambda side, leaves: leaves[leaf] * scale + offset
    operation, a, b = rng.choice(OPERATIONS), random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    return lambda side, leaves: operation[side](a(side, leaves), b(side, leaves))


def built(output, inputs, is_vector=False):
    s = Schedule(output if isinstance(output, tuple) else [output])
    if is_vector:
        s.vectorize(s.loops(s.outputs[0])[-1])
    return cinn.build(s, inputs)


@pytest.mark.parametrize("seed", range(12))
def test_random_formulas_of_data_are_exact(seed):
    formula = random_formula(random.Random(seed), 2)
    a, b = ir.placeholder((n,), "int64", "a"), ir.placeholder((n,), "int64", "b")

    def element(i):
        index = formula(0, [a[i].astype(ir.INDEX), b[i].astype(ir.INDEX), i, n])
        return ir.clamp(index, -99, 99), index, index.astype("float64")

    pairs = list(itertools.product(EDGES, repeat=2))
    clamped, low_bits, real = built(ir.compute((n,), element), [a, b], seed % 6 == 0)(*np.array(pairs).T)
    exact = [formula(1, [*pair, i, len(pairs)]) for i, pair in enumerate(pairs)]
    assert clamped.tolist() == [min(max(x, -99), 99) for x in exact]
    assert low_bits.tolist() == [(x - LEAST) % 2**64 + LEAST for x in exact]
    assert real.tolist() == list(map(float, exact))


@pytest.mark.parametrize("is_vector", [False, True])
def test_the_neighbour_of_a_position_from_a_float_stays_at_its_edge(is_vector):
    row, where = ir.placeholder((9,), "uint8", "row"), ir.placeholder((n,), name="where")
    right = ir.compute((n,), lambda i: row[ir.clamp(ir.floor(where[i]).astype(ir.INDEX) + 1, 0, 8)])
    (got,) = built(right, [row, where], is_vector)(np.uint8(range(9)), np.float32([np.inf, -np.inf, np.nan, 2.5, 1e30]))
    assert got.tolist() == [8, 0, 1, 3, 8]


def test_a_variable_saturates_and_a_loop_runs_between_its_true_bounds():
    x, y = ir.placeholder((n,), "int64", "x"), ir.buffer((n, 2), "int64", "y")
    with ir.stage((n,)) as (i,):
        index = x[i].astype(ir.INDEX)
        y[i, 0], y[i, 1] = ir.let(index * 2), 0
        with ir.loop(0, ir.minimum(index - 2, 4)):
            y[i, 1] += 1
    arrays, expected = [np.array([LEAST, 5, GREATEST])], [[LEAST, 0], [10, 3], [GREATEST, 4]]
    assert built(y, [x])(*arrays)[0].tolist() == ir.interpret(Schedule([y]).lower(), *arrays)[0].tolist() == expected


def test_a_cast_that_may_wrap_proves_no_bound():
    x, table, y = ir.placeholder((), "int64", "x"), ir.placeholder((4,), name="table"), ir.buffer((), "float32", "y")
    with ir.stage(()):
        y[()], index = 0, ir.maximum(x[()].astype(ir.INDEX), 0) * 2
        with ir.when(index.astype("int64") < 4):
            y[()] = table[index]
    with pytest.raises(cinn.ScheduleError, match="outside table"):
        built(y, [x, table])


@pytest.mark.parametrize("size", [0, 3, 4, 9])
def test_a_divisor_made_of_sizes_and_positions_may_be_zero_or_negative(size):
    x = ir.placeholder((n,), name="x")

    def results(i, n):
        return tuple(f(i * 5 - 7, divisor) for f in (floored, remainder) for divisor in (n, n - 4, i - 2))

    got = built(ir.compute((6,), lambda i: results(i, n)), [x])(np.zeros(size, "float32"))
    assert np.transpose(got).tolist() == [list(results(i, size)) for i in range(6)]


def test_a_hash_of_positions_is_exact():
    x = ir.placeholder((n,), name="x")
    (got,) = built(ir.compute((n,), lambda i: (i * 6364136223846793005 + 11) % n), [x])(np.zeros(50, "float32"))
    assert got.tolist() == [(i * 6364136223846793005 + 11) % 50 for i in range(50)]


def test_sizes_at_which_positions_would_overflow_are_refused():
    x = ir.placeholder((n,), "uint8", "x")
    kernel = built(ir.compute((n,), lambda i: x[ir.minimum(i * i * i * i, n - 1)]), [x])
    assert kernel(np.uint8(range(20)))[0].tolist()[:4] == [0, 1, 16, 19]
    with pytest.raises(cinn.AllocationError, match="too large for 64 bits"):
        kernel(np.zeros(60000, "uint8"))


@pytest.mark.parametrize("shape", [(n, n, n, n), (n * n * n * n,), (n * 2**48,), (2**16, 2**16, 2**16, 2**16)], ids=str)
def test_the_size_of_an_intermediate_tensor_does_not_wrap(shape):
    x = ir.placeholder((n,), name="x")
    huge = ir.compute(shape, lambda *at: ir.const(1, "float32"), "huge")
    axes = [ir.reduce_axis(extent) for extent in shape]
    with pytest.raises(cinn.AllocationError):
        built(ir.compute((), lambda: ir.max(huge[axes], axes)), [x])(np.zeros(2**16, "float32"))


def compiled(define, shape=(n,), dtype="int32"):
    b = Builder()
    return cinn.compile(b.build([("y", define(b, b.input("x", shape, dtype)))]))


def test_the_extent_of_a_result_does_not_wrap():
    with pytest.raises(cinn.AllocationError):
        compiled(lambda b, x: b.tile(x, [2**62]))(np.zeros(4, "int32"))


@pytest.mark.parametrize("bounds", [(2**31 - 1, None), (2**31, None), (None, -(2**31)), (2**31 - 3, 2**31)])
def test_a_bound_near_the_limit_of_int32_is_a_position_like_any_other(bounds):
    x = np.zeros(2**31 + 3, "uint8")  # its pages are never touched
    sliced = compiled(lambda b, x: b.slice(x, 0, *([bound] for bound in bounds)), dtype="uint8")
    assert sliced(x)[0].shape == x[slice(*bounds)].shape


@pytest.mark.parametrize("extent", [n, 7], ids=["free", "fixed"])
@pytest.mark.parametrize("huge", [GREATEST, LEAST + 1])
def test_a_huge_step_or_shift_is_exact(extent, huge):
    def define(b, x):
        return b.concat([b.roll(x, [huge], [0]), b.slice(x, 0, [-3], [None], [huge])])

    x = np.arange(7, dtype="int32")
    assert compiled(define, [extent])(x)[0].tolist() == [*np.roll(x, huge % 7), *x[-3::huge]]


def test_many_halvings_keep_their_extent():
    def define(b, x):
        for _ in range(70):
            x = b.slice(x, 0, [None], [None], [2])
        return x

    assert compiled(define)(np.arange(3, 9, dtype="int32"))[0].tolist() == [3]
