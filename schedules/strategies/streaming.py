"""Uses non-temporal stores for results that could not stay in the cache, which saves reading their old contents."""

from cinn_py.ir import Mode, Tensor, dtypes, estimate
from cinn_py.ir.expr import Const
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies import analysis
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import CACHE_LINE

_SHORTEST_RUN = 4 * CACHE_LINE
"""A cache line that is streamed in parts goes to memory several times, so most lines must be written whole."""


def stream_outputs(s: Schedule, knobs: Knobs) -> None:
    for output in s.outputs:
        if _is_written_once_in_runs(s, output) and knobs.flag("stream", True):
            s.stream(output)


def _is_written_once_in_runs(s: Schedule, output: Tensor) -> bool:
    nest = s.nest(output)
    if len(output.stages) > 1 or nest.stage.is_routine or s.readers(nest.stage) or not nest.loops:
        return False
    lanes = nest.loops[-1]
    is_long = estimate(lanes.extent) * dtypes.itemsize(output.dtype) >= _SHORTEST_RUN
    axes = [axis for axis in nest.axes if lanes.var in nest.loops_behind(axis)]  # the lanes may be fused or split
    writes = [access for access in nest.accesses if access.tensor is output]
    is_in_order = all(any(analysis.stride(write, axis) is Const(1) for axis in axes) for write in writes)
    return is_long and is_in_order and nest.mode(lanes) is Mode.VECTOR
