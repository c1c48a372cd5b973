"""Keeps Python's cycle collector out of the way, as it would walk the compiler's many small objects over and over."""

import contextlib
import gc
from collections.abc import Iterator

from cinn_py.support.system import at_fork

_FEWEST_TENURED, _MOST_TENURED = 10_000, 1_000_000
_FROZEN_BY_PYTHON = 1000
"""Some versions freeze a few hundred objects of their own. More are the user's, and must stay frozen."""

_is_paused = False
_tenured = 0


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
        _tenure()
        _resume()


def _tenure() -> None:
    """Moves the young objects to the oldest generation unexamined, which saves a tenth of a first compile.

    Most are modules, graphs and caches, which would get there anyway. The rest wait for a full collection,
    so a process does this only for a limited number.
    """
    global _tenured
    young = gc.get_count()[0]
    if _FEWEST_TENURED <= young <= _MOST_TENURED - _tenured and gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        _tenured += young
        gc.freeze()
        gc.unfreeze()


def _resume() -> None:
    global _is_paused
    _is_paused = False
    gc.enable()


# The thread that paused it may not exist in a child.
at_fork(after_in_child=lambda: _resume() if _is_paused else None)
