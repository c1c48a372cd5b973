"""Constant folding: computes at compile time whatever depends on no input."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from cinn_py import ops
from cinn_py.graph.nodes import Constant, Result, Value, nodes_of
from cinn_py.graph.rewriting import replaced
from cinn_py.ir import dtypes, estimate
from cinn_py.support.immutable import immutable

_BATCH_BYTES = 24 << 20
"""Only the operands of one batch are in memory at a time."""


@immutable
class Batch:
    values: Sequence[Value]


Evaluator = Callable[[Batch], Sequence[NDArray[Any]]]
"""Gives the elements of a batch's values. It is asked for each of them, so it must remember."""


class _Folded(Constant):
    """A folded constant, which is computed with the rest of its batch when one of them is first read."""

    def __init__(self, batch: Batch, position: int, evaluate: Evaluator) -> None:
        Value.__init__(self, batch.values[position].shape, batch.values[position].dtype)
        self._batch, self._position, self._evaluate = batch, position, evaluate

    @property
    def contents(self) -> NDArray[Any]:  # type: ignore[override]
        return self._evaluate(self._batch)[self._position]

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.array,)  # without the arrays of the others


def fold_constants(outputs: Sequence[Value], evaluate: Evaluator) -> list[Value]:
    """Replaces constant subgraphs by their values, which `evaluate` computes in batches once they are read."""
    readers = [node for node in nodes_of(outputs) if not node.results[0].is_constant]
    pending = [operand for node in readers for operand in node.operands if operand.is_constant]
    worth_storing: dict[Value, None] = {}
    while pending:
        value = pending.pop()
        if isinstance(value, Result) and _is_free_to_compute(value):
            pending += value.node.operands
        elif isinstance(value, Result):
            worth_storing[value] = None
    folded: dict[Value, Value] = {}
    for batch in _batches(reversed(worth_storing)):  # in the order in which a run reads them
        folded |= {value: _Folded(batch, position, evaluate) for position, value in enumerate(batch.values)}
    return replaced(outputs, folded) if folded else list(outputs)


def _batches(values: Iterable[Value]) -> Iterator[Batch]:
    batch, total = list[Value](), 0
    for value in values:
        size = estimate(value.size) * dtypes.itemsize(value.dtype)
        if batch and total + size > _BATCH_BYTES:
            yield Batch(batch)
            batch, total = [], 0
        batch.append(value)
        total += size
    if batch:
        yield Batch(batch)


def _is_free_to_compute(value: Result) -> bool:
    """Whether folding `value` would only add memory traffic. A reshape is free whenever its operand is."""
    if value.op is ops.reshape:
        (x,) = value.node.operands
        return not isinstance(x, Result) or _is_free_to_compute(x)
    return value.op in (ops.full, ops.broadcast_to)
