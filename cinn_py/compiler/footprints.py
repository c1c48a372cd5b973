"""Whether a kernel's results can stay in the caches. Only the graph knows which of them overwrite an operand."""

from collections.abc import Mapping

from cinn_py.graph.nodes import Value
from cinn_py.graph.passes.buffers import View
from cinn_py.graph.passes.fusion import Group
from cinn_py.schedules.strategies.streaming import outgrow_caches
from cinn_py.target import Target


def outgrows_cache(group: Group, views: Mapping[Value, View], cpu: Target) -> bool:
    """Whether the results are large, overwrite no operand, and with the operands nearly fill the last-level cache."""
    if not outgrow_caches(group.outputs, group.inputs, cpu):
        return False
    return {views[x].storage for x in group.inputs}.isdisjoint(views[x].storage for x in group.outputs)
