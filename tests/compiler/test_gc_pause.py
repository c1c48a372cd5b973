"""What a pause of the cycle collector does with the objects that are made during it."""

import gc
import weakref

import pytest

from cinn_py.support import gc_pause


class Cycle:
    def __init__(self):
        self.itself = self


def garbage_of_a_pause():
    gc.collect(0)
    with gc_pause.collector_paused():
        cycles = [Cycle() for _ in range(2 * gc_pause._FEWEST_TENURED)]
        return weakref.ref(cycles[0])


@pytest.fixture(autouse=True)
def first_pause(monkeypatch):
    monkeypatch.setattr(gc_pause, "_tenured", 0)


def test_only_so_much_waits_for_a_full_collection(monkeypatch):
    first = garbage_of_a_pause()
    monkeypatch.setattr(gc_pause, "_MOST_TENURED", gc_pause._tenured + gc_pause._FEWEST_TENURED // 2)
    second = garbage_of_a_pause()
    gc.collect(1)
    assert first() is not None and second() is None
    gc.collect()
    assert first() is None


def test_what_the_user_froze_stays_frozen():
    gc.freeze()
    try:
        garbage_of_a_pause()
        assert gc.get_freeze_count() > gc_pause._FROZEN_BY_PYTHON
    finally:
        gc.unfreeze()
