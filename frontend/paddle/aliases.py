"""PIR's in-place ops. Their result and one of their operands are two names for one tensor, as are those of `detach`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from cinn_py.frontend.paddle.model import Block, Op, PaddleModel, Slots

_WRITTEN_OPERANDS = {"assign_out_": 1, "where_": 1, "array_pop": 0}
"""Those of other ops whose names end in an underscore come first."""
_ONLY_UPDATE_TRAINING_STATE = ("batch_norm_", "rnn_")


def with_one_name_per_tensor(model: PaddleModel) -> tuple[PaddleModel, dict[str, str]]:
    """The model with each tensor under its first name, and that name for each of the others.

    An in-place op then assigns to a variable again, as a legacy op may, and every later reader sees the write.
    """
    first_names: dict[str, str] = {}

    def renamed(names: Iterable[str]) -> tuple[str, ...]:
        return tuple([first_names.get(name, name) for name in names])

    def slots(old: Slots) -> Slots:
        return {slot: renamed(names) for slot, names in old.items()}

    def block(old: Block) -> Block:
        ops = []
        for op in old.ops:
            written, result = renamed(_written_by(op)[:1]), op.results_in(0)[:1]
            first_names.update(zip(result, written, strict=False))
            if op.type != "share_data_" or not written:
                operands = {} if op.type == "full_" else slots(op.operands)  # Its one operand is only the target.
                ops.append(
                    replace(op, operands=operands, results=slots(op.results), blocks=tuple(map(block, op.blocks)))
                )
        return Block(tuple(ops), old.arguments, renamed(old.results))

    ops = block(Block(model.ops)).ops
    fetches = tuple([replace(fetch, value=first_names.get(fetch.value, fetch.value)) for fetch in model.fetches])
    return replace(model, ops=ops, fetches=fetches), first_names


def _written_by(op: Op) -> tuple[str, ...]:
    is_in_place = op.type in _WRITTEN_OPERANDS or op.type.endswith("_")
    if not is_in_place or op.type.endswith(_ONLY_UPDATE_TRAINING_STATE):
        return ()
    return op.operands_in(_WRITTEN_OPERANDS.get(op.type, 0))
