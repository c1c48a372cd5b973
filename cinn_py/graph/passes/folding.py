"""Constant folding: computes at compile time whatever depends on no input."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from cinn_py import ops
from cinn_py.graph.nodes import Constant, Result, Value, nodes_of
from cinn_py.graph.rewriting import replaced

Arrays = Callable[[], Sequence[NDArray[Any]]]
Evaluator = Callable[[Sequence[Value]], Arrays]


class _Folded(Constant):
    """A folded constant that another thread may still be computing. Reading it waits for that."""

    def __init__(self, like: Value, arrays: Arrays, position: int) -> None:
        Value.__init__(self, like.shape, like.dtype)
        self._arrays, self._position = arrays, position

    @cached_property
    def contents(self) -> NDArray[Any]:  # type: ignore[override]
        return self._arrays()[self._position]

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.array,)  # without the arrays of the others


def fold_constants(outputs: Sequence[Value], evaluate: Evaluator) -> list[Value]:
    """Replaces constant subgraphs by their values, which `evaluate` computes in one call."""
    readers = [node for node in nodes_of(outputs) if not node.results[0].is_constant]
    pending = [operand for node in readers for operand in node.operands if operand.is_constant]
    worth_storing: dict[Value, None] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, Result) and _is_free_to_compute(value):
            pending += value.node.operands
        elif isinstance(value, Result):
            worth_storing[value] = None
    if not worth_storing:
        return list(outputs)
    arrays = evaluate(list(worth_storing))
    return replaced(outputs, {value: _Folded(value, arrays, i) for i, value in enumerate(worth_storing)})


def _is_free_to_compute(value: Result) -> bool:
    """Whether folding `value` would only add memory traffic. A reshape is free whenever its operand is."""
    if value.op is ops.reshape:
        (x,) = value.node.operands
        return not isinstance(x, Result) or _is_free_to_compute(x)
    return value.op in (ops.full, ops.broadcast_to)
