"""Users' own strategies.

The passes know ops by identity. So a call that has such a strategy gets a copy of its op, which no pass
rewrites or fuses away, and the strategy sees the call as it was written.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import field
from importlib import import_module
from typing import TYPE_CHECKING, Any

from cinn_py.errors import ArgumentError
from cinn_py.graph.nodes import Node, Value, nodes_of
from cinn_py.ops import OPS, Op
from cinn_py.ops.definition import BUILT_IN_OPS, USER_OPS
from cinn_py.runtime import model_index
from cinn_py.support.immutable import immutable

if TYPE_CHECKING:
    from cinn_py.schedules import Schedule
    from cinn_py.schedules.strategy import Call, Knobs, Strategy
    from cinn_py.target import Target

Condition = Callable[[Mapping[str, Any]], bool]
BEFORE_LAYER_NUMBER = "\0"


class CustomOp(Op[Any]):
    def __init__(self, original: Op[Any], strategy: Strategy, is_for_layer: bool = False) -> None:
        super().__init__(original.function, is_axiswise=False)
        self.original, self.strategy = original, strategy
        self.has_own_kernel = original.has_own_kernel or not is_for_layer
        self.is_for_layer = is_for_layer
        """It marks the last node of a kernel that is otherwise as it would be with no strategy."""

    def __repr__(self) -> str:
        return f"{self.original}@{getattr(self.strategy, '__name__', 'strategy')}"


@immutable
class _Registration:
    strategy: Strategy
    ops: Sequence[Op[Any]]
    """If there are none, the strategy is for the kernels that hold the `layers`."""
    layers: Collection[str] | None
    kernel: str | None
    when: Condition | None
    _copies: dict[Op[Any], CustomOp] = field(default_factory=dict)

    def copy_of(self, op: Op[Any]) -> CustomOp:
        """One copy for all its calls, so that equal kernels are still compiled once."""
        if op not in self._copies:
            self._copies[op] = CustomOp(original_of(op), self.strategy, is_for_layer=not self.ops)
        return self._copies[op]

    def picks(self, node: Node) -> bool:
        is_named = self.layers is None or plain_name(node.layer) in self.layers
        return is_named and not node.results[0].is_constant and (self.when is None or self.when(node.named_args))


_registered: list[_Registration] = model_index.USER_STRATEGIES


def strategy(
    *ops: Op[Any] | str,
    when: Condition | None = None,
    layer: str | Sequence[str] | None = None,
    kernel: str | None = None,
) -> Callable[[Strategy], Strategy]:
    """From now on, have `compile` schedule `ops` with the decorated `function(schedule, call, knobs, cpu)`.

    `when` picks the calls, from their arguments by name; a tensor has a `shape` and a `dtype`. `layer` picks them by
    one or more names of layers. Without `ops`, it picks the whole kernels that `inspect` shows for those layers,
    and `kernel` narrows them to those of one name. Of several strategies the latest wins, but one for a kernel
    comes before one for an op.
    """
    import_module("cinn_py.cpu")  # it defines the internal ops
    by_name = {name: op for name, op in BUILT_IN_OPS.items() if op.is_internal} | OPS | USER_OPS
    found = [by_name.get(op) if isinstance(op, str) else op for op in ops]
    originals = [op for op in found if isinstance(op, Op)]
    if (not ops and layer is None) or len(originals) < len(ops):
        raise ArgumentError(
            f"a strategy is for ops or their names, as in @strategy(ops.matmul), or for a `layer`, not for {list(ops)}"
        )
    if when is not None and not (callable(when) and ops):
        raise ArgumentError(f"`when` goes with ops, and is a function of their arguments by name; it is {when!r}")
    if kernel is not None and (ops or not isinstance(kernel, str)):
        raise ArgumentError(f"`kernel` goes with `layer` alone, and is a name that `profile` shows; it is {kernel!r}")
    layers: list[Any] | None = None if layer is None else [*layer] if isinstance(layer, list | tuple) else [layer]
    if layers is not None and not (layers and all(isinstance(name, str) and name for name in layers)):
        raise ArgumentError(f"`layer` is a name that `profile` shows, or a list of them, not {layer!r}")

    def register(function: Strategy) -> Strategy:
        _registered.append(_Registration(function, originals, layers, kernel, when))
        return function

    return register


def built_in_strategy(s: Schedule, call: Call, knobs: Knobs, cpu: Target) -> None:
    """For a user's strategy to fall back on. A call of `ops.matmul` or `ops.conv` is not packed, so it will be slow."""
    if call.built_in is None:
        raise ArgumentError("built_in_strategy takes the `call` that a registered strategy was given")
    call.built_in(s, knobs, cpu)


def clear_strategies() -> None:
    """Go back to the built-in strategies."""
    _registered.clear()


def is_users(op: Op[Any]) -> bool:
    """Whether a user wrote its computes or its strategy."""
    return not op.is_built_in


def original_of(op: Op[Any]) -> Op[Any]:
    return op.original if isinstance(op, CustomOp) else op


def plain_name(layer: str) -> str:
    """The layer's name without the number that the tuner may have given it."""
    return layer.partition(BEFORE_LAYER_NUMBER)[0]


def may_apply(outputs: Sequence[Value]) -> bool:
    """Whether a registered strategy may get a kernel of this graph."""
    if any(op.is_internal for each in _registered for op in each.ops):
        return True
    nodes = nodes_of(outputs) if _registered else ()
    return any((not each.ops or node.op in each.ops) and each.picks(node) for each in _registered for node in nodes)


def for_kernel(nodes: Sequence[Node], name: str) -> CustomOp | None:
    """The op that marks the last of a kernel's nodes, if a strategy is for that kernel."""
    named = (each for each in reversed(_registered) if not each.ops and each.kernel in (None, name))
    return next((each.copy_of(nodes[-1].op) for each in named if any(map(each.picks, nodes))), None)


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
    picked = (each for each in reversed(_registered) if node.op in each.ops and each.picks(node))
    return next((each.copy_of(node.op) for each in picked), None)
