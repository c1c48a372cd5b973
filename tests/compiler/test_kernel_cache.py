"""A kernel is compiled once, whichever programs hold it, and is never served stale."""

import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.ops import op
from cinn_py.runtime import cache
from tests.graph.running import assert_close, compiled, program_of, random

pytestmark = pytest.mark.usefixtures("cache_folder")
X = random(5, 3)


def three_kernels(b, x):
    return [x + 1, b.flip(x, [0]), b.reduce_max(x, [1])]


def check_three(executable):
    np.testing.assert_equal(executable(X), (X + 1, X[::-1], X.max(1)))


def test_new_weights_compile_nothing(compiled_here):
    for seed in range(2):
        compiled_here.clear()
        w = random(3, 40, seed=seed)
        assert_close(compiled(lambda b, x, w=w: x @ w, X.shape)(X)[0], X @ w)
        assert sorted(compiled_here) == ([] if seed else ["pack_matrix", "packed_matmul"])


def test_a_kernel_serves_a_program_whose_dimensions_come_in_another_order(compiled_here):
    n, m = ir.Dim("n"), ir.Dim("m")
    compiled(lambda b, x: b.reduce_max(x, [1]), (n, m))
    executable = compiled(lambda b, y, x: [-y, b.reduce_max(x, [1])], (m, ir.Dim("k")), (n, m))
    assert compiled_here == ["reduce_max", "negative"]
    np.testing.assert_equal(executable(y := random(3, 7), X), (-y, X.max(1)))


def test_strides_and_the_bits_of_numbers_tell_kernels_apart():
    np.testing.assert_equal(compiled(lambda b, x: -x, X.shape)(X)[0], -X)
    np.testing.assert_equal(compiled(lambda b, x: b.concat([-x, x], 1), X.shape)(X)[0], np.concatenate([-X, X], 1))
    for number in 0.0, -0.0, np.nan, -np.nan:
        (filled,) = compiled(lambda b, x, number=number: b.full(x.shape, number, "float32"), X.shape)(X)
        assert filled.tobytes() == np.full(X.shape, number, "float32").tobytes()


def test_only_what_an_edit_to_a_strategy_changes_is_compiled_again(compiled_here, own_strategies):
    program, factor = program_of(three_kernels, X.shape), []
    cinn.strategy("flip")(lambda s, *_: s.split(s.loops(*s.outputs)[0], *factor))
    for factor[:], wanted in ([2], ["add", "flip", "reduce_max"]), ([3], ["flip"]), ([2], []):
        compiled_here.clear()
        check_three(cinn.compile(program))
        assert sorted(compiled_here) == wanted


def test_a_users_op_follows_the_values_that_it_reads(compiled_here, own_ops):
    scale = []
    for scale[:] in [2.0], [3.0], [2.0]:

        @op
        def scaled(x: ir.Tensor) -> ir.Tensor:
            return ir.compute(x.shape, lambda *at: x[at] * scale[0])

        np.testing.assert_equal(compiled(lambda b, x: b.scaled(x), X.shape)(X)[0], X * np.float32(scale[0]))
    assert compiled_here == ["scaled"] * 2


@pytest.mark.parametrize("damage", ["cut", "flipped", "swapped", "writable"])
def test_a_damaged_kernel_is_compiled_again(cache_folder, compiled_here, damage):
    compiled(three_kernels, X.shape)
    for file in cache_folder.glob(f"*{cache.PROGRAM}"):
        file.unlink()
    files = list(cache_folder.glob(f"*{cache.KERNEL}"))
    contents = [file.read_bytes() for file in files]
    for position, (file, whole) in enumerate(zip(files, contents, strict=True)):
        changed = {"cut": whole[:9], "flipped": whole[:-1] + bytes([whole[-1] ^ 1]), "swapped": contents[position - 1]}
        file.write_bytes(changed.get(damage, whole))
        file.chmod(0o666 if damage == "writable" else 0o600)
    check_three(compiled(three_kernels, X.shape))
    assert len(compiled_here) == 6


@pytest.mark.parametrize(("limit", "value"), [("MAX_KERNEL_BYTES", 16 * 2500), ("MAX_KERNELS", 16 * 2)])
def test_the_kernels_are_bounded(monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    for key in range(100):
        cache.store_kernels({str(key): bytes(1000)})
    assert 16 < len(cache.entries(cache.KERNEL)) <= 32
    assert cache.load_kernel("99") == bytes(1000)


@pytest.mark.parametrize("has_threads", [True, False])
def test_the_second_thread_is_optional_and_ends_with_the_compile(monkeypatch, has_threads):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    before = sys.getswitchinterval(), threading.active_count()
    executable = compiled(three_kernels, (ir.Dim("n"), 3))
    assert (sys.getswitchinterval(), threading.active_count()) == before
    check_three(executable)
    check_three(pickle.loads(pickle.dumps(executable)))


def test_processes_that_are_killed_as_they_store_leave_a_right_cache(cache_folder):
    """Each finishes one more file, and dies halfway through the next."""
    w = random(3, 2048)
    program = program_of(lambda b, x: [x @ w, -x], X.shape)

    def compile_and_die():
        replace, left = os.replace, itertools.count(1, -1)

        def die_or_replace(source, target):
            if not next(left):
                os.truncate(source, 5)
                os.kill(os.getpid(), signal.SIGKILL)
            replace(source, target)

        os.replace = die_or_replace
        assert_close(cinn.compile(program)(X)[0], X @ w)

    statuses = []
    while 0 not in statuses:
        (process := multiprocessing.get_context("fork").Process(target=compile_and_die)).start()
        process.join()
        statuses.append(process.exitcode)
        assert process.exitcode in (0, -signal.SIGKILL)
    assert len(statuses) >= 5 and len(cache.entries(cache.WEIGHT)) == 1
    assert_close(cinn.compile(program, progress=lambda *_: pytest.fail("it compiled again"))(X)[0], X @ w)


def test_a_trained_scalar_changes_no_kernel(compiled_here):
    for scale, shift in (0.73519254, -0.11802733), (1.2093871, 3.0417602e-05):
        compiled_here.clear()
        (result,) = compiled(lambda b, x, scale=scale, shift=shift: b.relu(x * scale) + shift, X.shape)(X)
        np.testing.assert_equal(result, np.maximum(X * np.float32(scale), 0) + np.float32(shift))
    assert compiled_here == []


@pytest.mark.parametrize("shapes", [[(9, 20), (33, 10), (400, 17)], [(12, 12), (40, 40)]])
def test_one_kernel_folds_weights_of_any_size(compiled_here, shapes):
    weights = [(random(*shape, seed=1), random(shape[0], seed=2)) for shape in shapes]

    def scaled(b, x):
        return [b.transpose(b.constant(w), [1, 0]) * factors + x for w, factors in weights]

    for result, (w, factors) in zip(compiled(scaled, ())(np.float32(1)), weights, strict=True):
        assert_close(result, w.T * factors + 1)
    assert compiled_here.count("transpose_multiply") == 1


def test_one_kernel_packs_panels_of_any_width(compiled_here):
    weights = [random(24, columns, seed=columns) for columns in (9, 30, 48, 100)]
    executable = compiled(lambda b, x: [x @ w for w in weights], (20, 24))
    for result, w in zip(executable(x := random(20, 24)), weights, strict=True):
        assert_close(result, x.astype("float64") @ w)
    assert compiled_here.count("pack_matrix") == 1
