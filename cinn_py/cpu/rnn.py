"""A recurrent layer. Several sequences advance together, so each step's GEMM loads a weight once for all of them."""

from cinn_py.graph.implementation import Implementation
from cinn_py.ir import estimate
from cinn_py.ops.recurrence import recurrence
from cinn_py.schedules.autoscheduler import schedule_automatically
from cinn_py.schedules.schedule import Schedule, Tail
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.target import Target

_TILE_ROWS = (3, 1, 2, 4, 6)
"""Rows of accumulators, each a panel wide. Three fit in the 16 registers of AVX2."""


def by_sequences(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    schedule_automatically(s, knobs, cpu)
    (sequences,) = s.loops(call.stages[-1])
    rows = knobs.choose("rows", [min(n, max(estimate(sequences.extent), 1)) for n in _TILE_ROWS])
    s.unroll(s.split(sequences, rows, tail=Tail.GUARD)[1], jam=True)


RNN = Implementation(anchors=(recurrence,), strategy=by_sequences)
