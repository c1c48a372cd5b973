"""Whether a kernel's results can stay in the caches. Only the graph knows which of them overwrite an operand."""

from collections.abc import Iterable, Mapping

from cinn_py.graph.nodes import Value
from cinn_py.graph.passes.buffers import View
from cinn_py.graph.passes.fusion import Group
from cinn_py.ir import dtypes, estimate
from cinn_py.schedules.strategies.cpu_model import MODEL
from cinn_py.target import Target


def bytes_of(values: Iterable[Value]) -> int:
    return sum(estimate(x.size) * dtypes.itemsize(x.dtype) for x in values)


def outgrows_cache(group: Group, views: Mapping[Value, View], cpu: Target) -> bool:
    """Whether the results are large, overwrite no operand, and with the operands nearly fill the last-level cache."""
    written = bytes_of(group.outputs)
    if written <= 2 * cpu.l2_bytes or written + bytes_of(group.inputs) < MODEL.streaming_l3_share * cpu.l3_bytes:
        return False
    return {views[x].storage for x in group.inputs}.isdisjoint(views[x].storage for x in group.outputs)
