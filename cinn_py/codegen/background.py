"""A second thread for LLVM's jobs, which release the GIL."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from cinn_py.support.llvm_target import llvm_lock

if TYPE_CHECKING:
    from concurrent import futures

T = TypeVar("T")

_SWITCH_SECONDS = 1e-4
"""The GIL switch interval. The thread needs the GIL after each call into LLVM, and Python's 5 ms would idle it."""


class Start(Protocol):
    def __call__(self, job: Callable[[], T], /) -> Callable[[], T]:
        """Starts `job`, and returns a function that waits for its result. Jobs run in order."""


def at_once(job: Callable[[], T], /) -> Callable[[], T]:
    result = job()
    return lambda: result


@contextlib.contextmanager
def second_thread() -> Iterator[Start]:
    """Provides a `Start` whose thread begins with the first job, and is gone when the block ends."""
    pools: list[futures.Executor] = []
    jobs: list[futures.Future[Any]] = []

    def start(job: Callable[[], T], /) -> Callable[[], T]:
        with contextlib.suppress(RuntimeError):  # the interpreter is shutting down, or has run out of threads
            from concurrent import futures

            pools[:] = pools or [futures.ThreadPoolExecutor(1, "cinn_py")]
            jobs.append(pools[0].submit(_with_short_switch_interval, job))
            return jobs[-1].result
        return at_once(job)

    try:
        yield start
        for job in jobs:
            job.result()  # so that no error goes unseen
    finally:
        for pool in pools:
            pool.shutdown(cancel_futures=True)


def _with_short_switch_interval(job: Callable[[], T]) -> T:
    with llvm_lock:  # also hides the setting from other compiles and forks
        usual = sys.getswitchinterval()
        sys.setswitchinterval(min(usual, _SWITCH_SECONDS))
        try:
            return job()
        finally:
            sys.setswitchinterval(usual)
