"""Schedules: the primitives (`schedule.py`), the automatic scheduler, and the steps that strategies share."""

from cinn_py.schedules.autoscheduler import auto
from cinn_py.schedules.nest import Loop
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategy import Call, Knobs

PEEL, GUARD = Tail.PEEL, Tail.GUARD

__all__ = ["GUARD", "PEEL", "Call", "Knobs", "Loop", "Schedule", "Tail", "auto"]
