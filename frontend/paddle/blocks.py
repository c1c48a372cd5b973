"""Paddle's control flow. A block may assign to the variables around it: by name in legacy, and in place in PIR."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.arrays import TensorArray
from cinn_py.frontend.paddle.model import Block, Op, names_in
from cinn_py.graph.composite.control_flow import Held
from cinn_py.graph.nodes import Constant, Value

UNASSIGNED = Constant(np.zeros((), "float32"))
"""Stands for a variable that the model's Python had not yet assigned on some path. There it reads as zeros."""

Assignments = dict[str, Value]


class Scope(Protocol):
    builder: Builder
    values: dict[str, Value]

    def lookup(self, name: str) -> Value: ...
    def known(self, value: Value) -> list[Any] | None: ...
    def assigned_in(self, op: Op) -> list[str]: ...
    def convert_block(self, block: Block, given: Mapping[str, Value], wanted: Sequence[str]) -> list[Value]: ...


def choose(
    b: Builder, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
) -> list[Value]:
    return _pack(b.cond(condition, lambda: _unpack(then()), lambda: _unpack(otherwise())))


def _if(scope: Scope, op: Op) -> Assignments:
    changed = _changed_by(scope, op)
    then, otherwise = (partial(scope.convert_block, block, {}, [*block.results, *changed]) for block in op.blocks)
    results = _branches(scope, op.operands_in(0), then, otherwise)
    return dict(zip([*names_in(op.results), *changed], results, strict=True))


def _conditional_block(scope: Scope, op: Op) -> Assignments:
    if not op.attributes.get("is_scalar_condition"):
        raise UnsupportedError("is_scalar_condition=False is not implemented")
    before, (block,) = _values_before(scope, op), op.blocks
    then = partial(scope.convert_block, block, before, list(before))
    return dict(zip(before, _branches(scope, op.operands_in("Cond"), then, before.values), strict=True))


def _select_input(scope: Scope, op: Op) -> Assignments:
    otherwise, then = op.operands_in("X")
    results = _branches(scope, op.operands_in("Mask"), lambda: [scope.lookup(then)], lambda: [scope.lookup(otherwise)])
    return dict(zip(op.results_in("Out"), results, strict=True))


def _branches(
    scope: Scope, names: Sequence[str], then: Callable[[], Iterable[Value]], otherwise: Callable[[], Iterable[Value]]
) -> list[Value]:
    """Convert both branches, or only the one that is known to be taken, since the other need not fit the shapes."""
    (condition,) = map(scope.lookup, names)
    match scope.known(condition):
        case [bool() | int() as holds]:
            return list(then() if holds else otherwise())
    return choose(scope.builder, condition, lambda: list(then()), lambda: list(otherwise()))


def _while(scope: Scope, op: Op) -> Assignments:
    """PIR passes values through the block's arguments and results. Legacy has none, and assigns to its condition."""
    (block,), changed = op.blocks, _changed_by(scope, op)
    condition, *passed = op.operands_in("Condition") or names_in(op.operands)
    results = names_in(op.results) if block.results else []
    names, wanted = [*block.arguments, *changed], [*(block.results or [condition]), *changed]

    def body(*held: Held) -> tuple[Value, list[Held]]:
        goes_on, *values = scope.convert_block(block, dict(zip(names, _pack(held), strict=True)), wanted)
        return goes_on, _unpack(values)

    values = [*map(scope.lookup, passed), *_values_before(scope, op).values()]
    if scope.known(scope.lookup(condition)) != [False]:
        values = _pack(scope.builder.while_loop(scope.lookup(condition), _unpack(values), body))
    return dict(zip([*results, *changed], values, strict=True))


CONTROL_FLOW: dict[str, Callable[[Scope, Op], Assignments]] = {
    "if": _if,
    "conditional_block": _conditional_block,
    "conditional_block_infer": _conditional_block,
    "select_input": _select_input,
    "while": _while,
}


def _changed_by(scope: Scope, op: Op) -> list[str]:
    """The variables that its blocks assign to, and that outlive them."""
    return [name for name in scope.assigned_in(op) if name in scope.values or name in op.results_in("Out")]


def _values_before(scope: Scope, op: Op) -> Assignments:
    """The values so far of the variables that `op` changes. Paddle 2 declares an item assignment's result as 0."""
    values = {name: scope.lookup(name) if name in scope.values else UNASSIGNED for name in _changed_by(scope, op)}
    for name in _item_assignments(op) & values.keys():
        if values[name].rank == 0 and scope.known(values[name]) == [0]:
            values[name] = UNASSIGNED
    return values


def _item_assignments(op: Op) -> set[str]:
    """The new variables that legacy item assignments make, in `op` or in its blocks."""
    if op.type in ("set_value", "index_put"):
        return {*op.results_in("Out", "out")} - {*names_in(op.operands)}
    return {name for block in op.blocks for inner in block.ops for name in _item_assignments(inner)}


def _unpack(values: Iterable[Value]) -> list[Held]:
    """Give each variable two entries, as a tensor array needs, since an unassigned one may turn out to be an array."""
    held: list[Held] = []
    for x in values:
        held += (x.items, x.shapes) if isinstance(x, TensorArray) else (None if x is UNASSIGNED else x, None)
    return held


def _pack(held: Sequence[Held]) -> list[Value]:
    pairs = zip(held[::2], held[1::2], strict=True)
    return [UNASSIGNED if x is None else x if shapes is None else TensorArray(x, shapes) for x, shapes in pairs]
