"""Several names for one tensor: an in-place op's result and operand, those of `detach`, and what a block hands on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cinn_py.frontend.paddle.model import Block, Op, PaddleModel, Slots, names_in

_WRITTEN_OPERANDS = {"assign_out_": 1, "where_": 1, "array_pop": 0}
"""The position of the operand that the op overwrites. For other in-place ops, it is 0."""
_ONLY_UPDATE_TRAINING_STATE = ("batch_norm_", "rnn_")


def with_one_name_per_tensor(model: PaddleModel) -> tuple[PaddleModel, dict[str, str]]:
    """The model with each tensor under its first name, and that name for each of the others.

    An in-place op then assigns to a variable again, as a legacy op may, and every later reader sees the write.
    """
    aliases = _Aliases()
    if model.format == "pir":
        aliases.find(model.ops)
    else:
        aliases.find_in_legacy(list(model.all_ops()))
    if not aliases.earlier:
        return model, {}
    first_names = {name: aliases.first(name) for name in aliases.earlier}
    fetches = tuple([replace(fetch, value=aliases.first(fetch.value)) for fetch in model.fetches])
    return replace(model, ops=aliases.rename_ops(model.ops), fetches=fetches), first_names


class _Aliases:
    def __init__(self) -> None:
        self.earlier: dict[str, str] = {}
        self._written: set[str] = set()

    def first(self, name: str) -> str:
        while name in self.earlier:
            name = self.earlier[name]
        return name

    def find(self, ops: Iterable[Op]) -> None:
        for op in ops:
            for block in op.blocks:
                self.find(block.ops)
            for result, target in zip(op.results_in(0)[:1], self._rename(_written_by(op)), strict=False):
                self.earlier[result] = target
                if op.type != "share_data_" and not op.type.startswith("array_"):  # A loop copies a tensor array.
                    self._written.add(target)
            if op.type == "if":
                sides = (self._rename(block.results) for block in op.blocks)
                for result, *yielded in zip(names_in(op.results), *sides, strict=False):
                    if len(set(yielded)) == 1:
                        self.earlier[result] = yielded[0]
            elif op.type == "while" and len(op.blocks) == 1:
                self._find_in_loop(op, op.blocks[0])

    def _find_in_loop(self, op: Op, body: Block) -> None:
        """A loop shares its operands with its body, so what the body updates in place is the tensor outside."""
        columns = names_in(op.operands)[1:], body.arguments, body.results[1:], names_in(op.results)
        for operand, argument, yielded, result in zip(*columns, strict=False):
            if argument in self._written and self.first(yielded) == argument:
                self.earlier[argument] = self.earlier[result] = self.first(operand)
                self._written.add(self.first(operand))

    def find_in_legacy(self, ops: Sequence[Op]) -> None:
        """A legacy variable may be assigned anew, which ends an alias. So only those assigned once are followed."""
        updates = [op for op in ops if op.type == "set_value" and op.operands_in("Input") == op.results_in("Out")]
        updated = Counter(name for op in updates for name in op.results_in("Out"))
        assignments = Counter(name for op in ops if not op.blocks for name in names_in(op.results)) - updated
        for op in ops:
            for source, alias in zip(op.operands_in("X"), op.results_in("Out"), strict=False):
                is_shared = op.type == "share_data" and (source in updated or alias in updated)
                if is_shared and assignments[source] <= 1 and assignments[alias] == 1 and self.first(source) != alias:
                    self.earlier[alias] = source

    def rename_ops(self, ops: Iterable[Op]) -> tuple[Op, ...]:
        return tuple([self._rename_op(op) for op in ops if op.type != "share_data_" or not _written_by(op)])

    def _rename_op(self, op: Op) -> Op:
        if op.type in ("if", "while") and any(block.results for block in op.blocks):
            op = self._without_aliased_results(op)
        operands = {} if op.type == "full_" else op.operands  # Its one operand is only the target.
        blocks = [Block(self.rename_ops(b.ops), b.arguments, self._rename(b.results)) for b in op.blocks]
        return replace(op, operands=self._slots(operands), results=self._slots(op.results), blocks=tuple(blocks))

    def _without_aliased_results(self, op: Op) -> Op:
        """The blocks assign to those tensors under their first names, so they need not be handed on as well."""
        dropped = {position for position, name in enumerate(names_in(op.results)) if name in self.earlier}
        if not dropped:
            return op

        def kept(names: Sequence[str], first_position: int = 0) -> tuple[str, ...]:
            return tuple([name for position, name in enumerate(names, first_position) if position not in dropped])

        start = -1 if op.type == "while" else 0  # A loop's condition comes before its values.
        blocks = tuple([Block(b.ops, kept(b.arguments), kept(b.results, start)) for b in op.blocks])
        operands, results = kept(names_in(op.operands), -1), kept(names_in(op.results))
        return replace(op, operands={0: operands}, results={0: results}, blocks=blocks)

    def _rename(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.first, names))

    def _slots(self, slots: Slots) -> Slots:
        return {slot: self._rename(names) for slot, names in slots.items()}


def _written_by(op: Op) -> tuple[str, ...]:
    is_in_place = op.type in _WRITTEN_OPERANDS or op.type.endswith("_")
    if not is_in_place or op.type.endswith(_ONLY_UPDATE_TRAINING_STATE):
        return ()
    return op.operands_in(_WRITTEN_OPERANDS.get(op.type, 0))
