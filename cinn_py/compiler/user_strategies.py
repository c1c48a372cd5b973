"""Users' own strategies.

The passes know ops by identity. So a call that has such a strategy gets a copy of its op, which no pass
rewrites or fuses away, and the strategy sees the call as it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cinn_py.errors import ArgumentError
from cinn_py.graph.nodes import Node, Value, nodes_of
from cinn_py.ops import OPS, Op
from cinn_py.ops.definition import BUILT_IN_OPS, USER_OPS
from cinn_py.runtime import model_index

if TYPE_CHECKING:
    from cinn_py.schedules import Schedule
    from cinn_py.schedules.strategy import Call, Knobs, Strategy
    from cinn_py.target import Target

Condition = Callable[[Mapping[str, Any]], bool]


class CustomOp(Op[Any]):
    has_own_kernel = True

    def __init__(self, original: Op[Any], strategy: Strategy) -> None:
        super().__init__(original.function, is_axiswise=False)
        self.original, self.strategy = original, strategy

    def __repr__(self) -> str:
        return f"{self.original}@{getattr(self.strategy, '__name__', 'strategy')}"


_registered: list[tuple[CustomOp, Condition | None]] = model_index.USER_STRATEGIES


def strategy(*ops: Op[Any] | str, when: Condition | None = None) -> Callable[[Strategy], Strategy]:
    """From now on, have `compile` schedule `ops` with the decorated `function(schedule, call, knobs, cpu)`.

    `when` picks the calls, from their arguments by name; a tensor has a `shape` and a `dtype`.
    Where several strategies apply, the latest wins.
    """
    import_module("cinn_py.cpu")  # it defines the internal ops
    by_name = {name: op for name, op in BUILT_IN_OPS.items() if op.is_internal} | OPS | USER_OPS
    found = [by_name.get(op) if isinstance(op, str) else op for op in ops]
    originals = [op for op in found if isinstance(op, Op)]
    if not ops or len(originals) < len(ops):
        raise ArgumentError(f"a strategy is for ops or their names, as in @strategy(ops.matmul), not for {list(ops)}")
    if when is not None and not callable(when):
        raise ArgumentError(f"`when` is a function of the op's arguments by name, not {when!r}")

    def register(function: Strategy) -> Strategy:
        _registered.extend((CustomOp(op, function), when) for op in originals)
        return function

    return register


def built_in_strategy(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """For a user's strategy to fall back on. A matmul or a convolution is not packed here, so it will be slow."""
    from cinn_py.cpu import IMPLEMENTATIONS
    from cinn_py.schedules.autoscheduler import schedule_automatically

    for implementation in IMPLEMENTATIONS:
        if call.op in implementation.anchors and implementation.strategy and not implementation.absorb:
            return implementation.strategy(s, call, knobs, cpu)
    return schedule_automatically(s, knobs, cpu)


def clear_strategies() -> None:
    """Go back to the built-in strategies."""
    _registered.clear()


def is_users(op: Op[Any]) -> bool:
    """Whether a user wrote its computes or its strategy."""
    return not op.is_built_in


def may_apply(outputs: Sequence[Value]) -> bool:
    """Whether a registered strategy may get a kernel of this graph."""
    return any(op.original.is_internal for op, _ in _registered) or any(map(_custom_op, nodes_of(outputs)))


def customised(outputs: Sequence[Value], *, only_internal: bool = False) -> list[Value]:
    """The graph, with a CustomOp in each call that a registered strategy applies to."""
    new: dict[Value, Value] = {}
    for node in nodes_of(outputs) if _registered else ():
        op = _custom_op(node) if node.op.is_internal or not only_internal else None
        if op or any(operand in new for operand in node.operands):
            changed = Node(op or node.op, node.arguments(lambda value: new.get(value, value)), node.layer)
            new.update(zip(node.results, changed.results, strict=True))
    return [new.get(value, value) for value in outputs]


def _custom_op(node: Node) -> CustomOp | None:
    for op, when in reversed(_registered):
        is_run = op.original is node.op and not node.results[0].is_constant
        if is_run and (when is None or when(node.named_args)):
            return op
    return None
