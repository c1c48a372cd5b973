"""Keeps Python's cycle collector out of the way, as it would walk the compiler's many small objects over and over."""

import contextlib
import gc
from collections.abc import Iterator

from cinn_py.support.system import at_fork

_is_paused = False


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the collector. Only the call that found it running restarts it, so calls may nest and overlap."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    _is_paused = True
    gc.disable()
    try:
        yield
    finally:
        _resume()


def collect_meanwhile() -> None:
    """Makes now the collection that would follow the pause, for a caller that has other processes working."""
    if _is_paused:
        gc.collect(1)


def _resume() -> None:
    global _is_paused
    _is_paused = False
    gc.enable()


# The thread that paused it may not exist in a child.
at_fork(after_in_child=lambda: _resume() if _is_paused else None)
