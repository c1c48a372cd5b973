"""The caller's floating-point modes reach neither results nor the cache."""

import contextlib
import ctypes
import math

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.target import host
from tests.graph.running import compiled

LIBM = ctypes.CDLL("libm.so.6")
# The word of a fenv_t that is MXCSR or FPCR, and its bits for each mode.
CONTROL = 7 if host().is_x86 else 0
MODES = {"flush": 0x8040, "upward": 0x4000} if host().is_x86 else {"flush": 1 << 24, "upward": 1 << 22}


def environment():
    LIBM.fegetenv(words := (ctypes.c_uint32 * 8)())
    return words


def switch_on(mode):
    words = environment()
    words[CONTROL] |= MODES[mode]
    LIBM.fesetenv(words)


@contextlib.contextmanager
def modes_restored():
    usual = environment()
    try:
        yield
    finally:
        LIBM.fesetenv(usual)


def with_net_builder(number):
    b = cinn.NetBuilder("net")
    b.add(b.create_input("float32", [1], "x"), b.constant([number], dtype="float32"))
    return cinn.compile(b.build())([0.0])


def with_schedule(number):
    x = ir.placeholder([1], "float32")
    return cinn.build(schedules.Schedule([ir.compute([1], lambda i: x[i] + number)]), [x])([0.0])


WAYS = {
    "as a number": lambda number: compiled(lambda b, x: x + number, (1,))([0.0]),
    "through NetBuilder": with_net_builder,
    "in a kernel": with_schedule,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("mode", "number"), [("flush", 3e-41), ("upward", 0.7)])
def test_a_number_rounds_to_nearest_in_any_mode(way, mode, number):
    with modes_restored(), np.errstate(all="raise"):
        switch_on(mode)
        (in_mode,) = WAYS[way](number)
        assert environment()[CONTROL] & MODES[mode] == MODES[mode]
    (from_cache,) = WAYS[way](number)
    assert in_mode.tobytes() == from_cache.tobytes() == np.float32(number).tobytes()


def test_worker_threads_keep_subnormals():
    x = np.full(1 << 20, 5e-41, "float32")
    executable = compiled(lambda b, x: x + x, x.shape, threads=3)
    with modes_restored():
        switch_on("flush")
        (got,) = executable(x)
    assert np.array_equal(got, x + x)


def test_the_cache_tells_the_sign_of_a_nan():
    for sign in (1, -1):
        nan = math.copysign(math.nan, sign)
        (got,) = compiled(lambda b, x: b.full([1], nan), (1,))([0.0])  # noqa: B023
        assert np.signbit(got) == (sign < 0)
