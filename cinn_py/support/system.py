"""What cinn_py needs of the operating system. On another one the modules import, and their first use is refused."""

import ctypes
import functools
import os
import sys
import time
from collections.abc import Callable

from cinn_py.errors import UnsupportedError

IMPORT_TIME = time.time()
"""When this process began to read the compiler's modules."""

_IS_LINUX = sys.platform == "linux" and hasattr(os, "sched_getaffinity")


def require_linux() -> None:
    if not _IS_LINUX:
        raise UnsupportedError(
            "cinn_py runs only on Linux, on x86-64 or aarch64; use a Linux container on macOS, or WSL on Windows"
        )


@functools.cache
def libc() -> ctypes.PyDLL:
    """The C library, with its maths. Calls keep the GIL, so they must be short."""
    require_linux()
    return ctypes.PyDLL(None)


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, for modules that call it as they are imported."""
    if _IS_LINUX:
        os.register_at_fork(**hooks)
