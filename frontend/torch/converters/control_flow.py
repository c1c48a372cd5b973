"""`torch.cond` and `torch.while_loop`. The importer passes each subgraph as a function from operands to results."""

from collections.abc import Callable, Sequence
from typing import Any

from cinn_py.frontend.torch.converters.common import Operand, as_value
from cinn_py.frontend.torch.registry import AtenCall, converter
from cinn_py.frontend.torch.tensors import dtype_of, example_of
from cinn_py.graph.nodes import Value

Subgraph = Callable[..., list[Value]]


@converter("higher_order.cond", takes_complex=True)
def cond(op: AtenCall, condition: Operand, then: Subgraph, otherwise: Subgraph, operands: Sequence[Any]) -> Any:
    return op.sizes.builder.cond(as_value(condition, "bool"), lambda: then(*operands), lambda: otherwise(*operands))


@converter("higher_order.while_loop", takes_complex=True)
def while_loop(op: AtenCall, goes_on: Subgraph, body: Subgraph, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    def step(*values: Value) -> tuple[Value, list[Value]]:
        following = body(*values, *others)
        return goes_on(*following, *others)[0], following

    initial = [as_value(x, dtype_of(example_of(arg))) for x, arg in zip(carried, op.node.args[2], strict=True)]
    return op.sizes.builder.while_loop(goes_on(*initial, *others)[0], initial, step)
