"""Keeps the caller's floating-point modes out of the numbers that Python and NumPy compute for a program.

`torch.set_flush_denormal`, `fesetround` or a library built with -ffast-math change them for a whole thread. Generated
code has a guard of its own, in `runtime/shim.ll`.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

import numpy as np

from cinn_py.support.system import libc

P = ParamSpec("P")
T = TypeVar("T")

_is_default = ContextVar("is_default", default=False)
_FE_DFL_ENV = ctypes.c_void_p(-1)
_Environment = ctypes.c_uint64 * 4  # a fenv_t has 32 bytes on x86-64, and 8 on aarch64


@contextlib.contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest, keep subnormals and trap nothing. A thread that starts inside inherits that."""
    c, callers = libc(), _Environment()
    c.fegetenv(callers)
    token = _is_default.set(True)
    try:
        c.fesetenv(_FE_DFL_ENV)
        with np.errstate(all="warn", under="ignore"):
            yield
    finally:
        c.fesetenv(callers)
        _is_default.reset(token)


def in_default_float_mode(function: Callable[P, T]) -> Callable[P, T]:
    """A decorator for what is called thousands of times. Inside `default_float_mode`, it costs next to nothing."""

    @functools.wraps(function)
    def guarded(*args: P.args, **named: P.kwargs) -> T:
        if _is_default.get():
            return function(*args, **named)
        with default_float_mode():
            return function(*args, **named)

    return guarded
