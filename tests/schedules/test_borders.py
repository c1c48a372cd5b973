"""Clamped, mirrored and tested borders: `peel` clears the interior of them, and `compute_at` sees through them."""

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import Store
from cinn_py.schedules import Schedule
from tests.ops.fences import fenced
from tests.schedules.kernels import stored

static_and_free = pytest.mark.parametrize("is_free", [False, True], ids=["static", "free"])


def stores(s):
    return [f"{stmt.target} = {stmt.value}" for stmt in statements(s.lower().body) if isinstance(stmt, Store)]


def is_plain(store):
    return not any(word in store for word in ("min", "max", "select", " if ", "%"))


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(0, 99, shape).astype(dtype)


@pytest.mark.parametrize(
    ("mode", "is_split", "is_free"),
    [("edge", True, True), ("reflect", False, False), ("symmetric", False, True), ("wrap", True, False)],
)
def test_a_peeled_interior_has_plain_loads(mode, is_split, is_free):
    x = ir.placeholder([n := ir.Dim("n") if is_free else 45], name="x")
    s = Schedule([y := ir.compute([n], lambda i: ir.padded(x, mode)[i - 2] * 100 + ir.padded(x, mode)[i + 2], "y")])
    loops = s.split(*s.loops(y), 8) if is_split else s.loops(y)
    s.vectorize(loops[-1])
    assert not any(map(is_plain, stores(s)[:1]))
    s.peel(loops[0])
    assert any(is_plain(store) for store in stores(s))
    run = cinn.build(s, [x])
    for size in (1, 2, 3, 4, 5, 17, 45) if is_free else (45,):
        padded = np.pad(data := numbers(size), 2, mode)
        np.testing.assert_equal(run(fenced(data, True))[0], padded[:-4] * 100 + padded[4:])


@static_and_free
@pytest.mark.parametrize("is_border", [lambda i, n: (i < 1) | (i > n - 2), lambda i, n: (i == 0) | (i == n - 1)])
def test_peel_finds_the_interior_on_either_side_of_a_select(is_border, is_free):
    x = ir.placeholder([n := ir.Dim("n") if is_free else 21], name="x")
    s = Schedule([y := ir.compute([n], lambda i: ir.select(is_border(i, n), x[i], x[i - 1] + x[i + 1]), "y")])
    s.vectorize(*s.loops(y)), s.peel(*s.loops(y))
    assert any(is_plain(store) and store.count("x[") == 2 for store in stores(s))
    data = numbers(21)
    np.testing.assert_equal(cinn.build(s, [x])(data)[0], [data[0], *(data[:-2] + data[2:]), data[-1]])


def test_peel_sees_through_the_quotient_of_an_upsampling():
    x = ir.placeholder([20], name="x")
    s = Schedule(
        [y := ir.compute([40], lambda i: x[ir.clamp(i // 2 - 1, 0, 19)] + x[ir.clamp(i // 2 + 2, 0, 19)], "y")]
    )
    s.peel(*s.loops(y))
    assert [is_plain(store) for store in stores(s)][1] and "in range(34)" in str(s.lower())
    padded = np.pad(data := numbers(20), (1, 2), "edge")
    np.testing.assert_equal(cinn.build(s, [x])(data)[0], np.repeat(padded[:-3] + padded[3:], 2))


@pytest.mark.parametrize(("mode", "is_free"), [("edge", True), ("reflect", False)])
def test_a_producer_read_across_a_border_is_stored_a_tile_at_a_time(mode, is_free):
    x = ir.placeholder(shape := (ir.Dim("h"), ir.Dim("w")) if is_free else (33, 41), name="x")
    gain = ir.compute(shape, lambda i, j: x[i, j] * 2, "gain")
    across = ir.compute(shape, lambda i, j: sum(ir.padded(gain, mode)[i, j + k] for k in (-1, 1)), "across")
    down = ir.compute(shape, lambda i, j: sum(ir.padded(across, mode)[i + k, j] * k for k in (-2, 2)), "down")
    s = Schedule([down])
    tile = s.tile(*s.loops(down), 8, 16)[1]
    s.compute_at(across, tile), s.compute_at(gain, tile)
    assert stored(s) == {"across": (12, 16), "gain": (12, 18)}
    s.vectorize(lanes := s.loops(across)[1]), s.peel(lanes)
    assert any(store.startswith("across") and is_plain(store) for store in stores(s))
    run = cinn.build(s, [x])
    for size in [(3, 2), (9, 17), (33, 41)] if is_free else [shape]:
        padded = np.pad(2 * (data := numbers(*size)), [(2, 2), (1, 1)], mode)
        sums = padded[:, :-2] + padded[:, 2:]
        np.testing.assert_equal(run(data)[0], 2 * (sums[4:] - sums[:-4]))


def test_a_read_that_only_a_border_makes_does_not_widen_the_region():
    x = ir.placeholder([50], name="x")
    g = ir.compute([50], lambda i: x[i] + 1, "g")
    s = Schedule([y := ir.compute([50], lambda i: g[i] * ir.select(i < 49, g[i + 1], g[49]), "y")])
    s.compute_at(g, s.split(*s.loops(y), 8)[0])
    assert stored(s) == {"g": (9,)}
    data = numbers(50)
    np.testing.assert_equal(cinn.build(s, [x])(data)[0], (data + 1) * (np.append(data[1:], data[-1]) + 1))


@pytest.mark.parametrize("dtype", ["float32", "uint16"])
@pytest.mark.parametrize("length", [48, 45], ids=["inside", "last lane outside"])
def test_a_select_on_parity_needs_no_gather(length, dtype):
    half = 25 if length == 48 else 23
    x = ir.placeholder([half], dtype, "x")
    y = ir.compute([length], lambda i: ir.select(i % 2 == 0, x[i // 2], x[i // 2] + x[i // 2 + 1]), "y")
    s = Schedule([y])
    s.vectorize(s.split(*s.loops(y), 16)[1])
    assert "masked.gather" not in cinn.inspect(s, target="avx2").kernels[0].llvm
    data = numbers(half, dtype=dtype)
    expected = np.stack([data, data + np.roll(data, -1)], 1).ravel()[:length]
    np.testing.assert_equal(cinn.build(s, [x])(fenced(data, True))[0], expected)
