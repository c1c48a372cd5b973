"""The built-in strategies. An op without one of its own is scheduled by its structure, in `general.py`."""

from __future__ import annotations

from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies import convolution, distances, matmul, windows, winograd
from cinn_py.schedules.strategies.general import by_structure
from cinn_py.schedules.strategies.streaming import stream_outputs
from cinn_py.schedules.strategy import STRATEGIES, Call, Knobs
from cinn_py.target import Target

__all__ = ["apply_strategy", "convolution", "distances", "matmul", "windows", "winograd"]


def apply_strategy(s: Schedule, call: Call | None, knobs: Knobs, cpu: Target, outgrows_cache: bool = False) -> None:
    if call is not None and call.op in STRATEGIES:
        STRATEGIES[call.op](s, call, knobs, cpu)
    else:
        by_structure(s, knobs, cpu)
        if outgrows_cache:
            stream_outputs(s, knobs)
