"""Uses non-temporal stores for results that could not stay in the cache, which saves reading their old contents."""

import itertools
from collections.abc import Iterable
from typing import Protocol

from cinn_py.ir import Extent, Mode, Tensor, dtypes, estimate
from cinn_py.ir.expr import Const
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategies.common import steps_in
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import CACHE_LINE, Target

_SHORTEST_RUN = 4 * CACHE_LINE
"""A cache line that is streamed in parts goes to memory several times, so most lines must be written whole."""


class Sized(Protocol):
    """A tensor, or a value of a graph."""

    @property
    def size(self) -> Extent: ...
    @property
    def dtype(self) -> str: ...


def outgrow_caches(results: Iterable[Sized], operands: Iterable[Sized], cpu: Target) -> bool:
    """Whether the results are large, and with the operands nearly fill the last-level cache."""
    written, read = (sum(estimate(x.size) * dtypes.itemsize(x.dtype) for x in side) for side in (results, operands))
    return written > 2 * cpu.l2_bytes and written + read >= MODEL.streaming_l3_share * cpu.l3_bytes


def stream_outputs(s: Schedule, knobs: Knobs) -> None:
    for output in s.outputs:
        if _is_written_once_in_runs(s, output) and knobs.flag("stream", True):
            s.stream(output)


def _is_written_once_in_runs(s: Schedule, output: Tensor) -> bool:
    nest = s.nest(output)
    if len(output.stages) > 1 or nest.stage.is_routine or nest.stage.init or s.readers(nest.stage):
        return False
    written = next(access for access in nest.accesses if access.tensor is output)
    host = s.nest(nest.site.stage) if nest.site and not nest.loops else nest  # it was merged with another output
    loops = [loop for loop in host.loops if host.mode(loop) is not Mode.UNROLLED]
    if not loops or host.mode(loops[-1]) is not Mode.VECTOR:
        return False
    axes = [
        theirs for own, theirs in zip(nest.axes, host.axes, strict=False) if analysis.stride(written, own) is Const(1)
    ]
    along = {var for axis in axes for var in host.loops_behind(axis)}  # the lanes may be fused or split
    run = list(itertools.takewhile(lambda loop: loop.var in along, reversed(loops)))
    return bool(run) and steps_in(run) * dtypes.itemsize(output.dtype) >= _SHORTEST_RUN
