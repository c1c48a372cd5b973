"""CINN's PaddleModelConvertor: the Paddle importer, recording one instruction for each op."""

import dataclasses
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.netbuilder.instructions import Instruction
from cinn_py.frontend.netbuilder.net_builder import NetBuilder
from cinn_py.frontend.netbuilder.program import Program
from cinn_py.frontend.netbuilder.scope import Scope, new_tensor
from cinn_py.frontend.netbuilder.targets import Target, check_target
from cinn_py.frontend.netbuilder.variables import Variable
from cinn_py.frontend.paddle import Importer, read_model
from cinn_py.frontend.paddle.legacy import BOOKKEEPING
from cinn_py.frontend.paddle.model import Format, Op, Slots, names_in
from cinn_py.graph.nodes import Value, nodes_of

_IN_PLACE = "@InplaceOut"
"""CINN's suffix for the new value of a variable that an op both reads and writes."""
_WITHOUT_DATA = ("XShape", "ReserveSpace")
"""Result slots that only Paddle's backward pass reads. CINN's scripts fetch them, and ignore what they hold."""


class PaddleModelConvertor:
    """Adds a Paddle model, or single ops of the legacy format, to a NetBuilder. Calling it gives the Program."""

    def __init__(
        self, target: Target | None = None, builder: NetBuilder | None = None, scope: Scope | None = None
    ) -> None:
        check_target(target)
        self._builder, self._scope = builder or NetBuilder("paddle_model"), scope or Scope()
        self._inputs: dict[str, Variable] = {}
        self._latest: dict[str, Variable] = {}
        """By Paddle's names, which may be assigned many times."""
        self._fetches: dict[str, Variable] = {}

    def __call__(self) -> Program:
        builder = self._builder
        return Program(builder.name(), builder._inputs, builder._instructions, self._fetches)

    def create_input(self, dtype: object, shape: Iterable[ir.Extent], name: str) -> None:
        self._inputs[name] = self._latest[name] = self._builder.create_input(dtype, shape, name)

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Sequence[str]],
        outputs: Mapping[str, Sequence[str]],
        attrs: Mapping[str, Any],
    ) -> None:
        """`inputs` and `outputs` give the names of the variables in each of the op's slots."""
        attributes = {name: _attribute(value) for name, value in attrs.items() if name not in BOOKKEEPING}
        self._append(Op(type, type, _nonempty_slots(inputs), _nonempty_slots(outputs), attributes), "legacy")

    def load_model(
        self,
        model_dir: str | os.PathLike[str],
        is_combined: bool = False,
        feed: Mapping[str, Sequence[ir.Extent]] | None = None,
    ) -> Program:
        """`feed` fixes the shapes of inputs. The files themselves show whether the weights are combined."""
        model, whole = read_model(model_dir), Builder()
        # This lists all that is unsupported, before anything is added.
        Importer(whole, model.format).convert_model(model, feed)
        for declared in whole.feeds:
            self.create_input(declared.dtype, declared.shape, declared.name)
        for name, array in model.weights.items():
            weight = self._latest[name] = self._builder.constant(array, name)
            if not array.ndim:
                self._latest[name] = self._builder.reshape(weight, [])
            self._scope._tensors[name] = new_tensor(name, self._builder._values[weight])
        for op in model.ops:
            self._append(op, model.format)
        self._fetches |= {fetch.name: self._variable(fetch.value) for fetch in model.fetches}
        return self()

    def get_fetch_list(self, fetch_list: Collection[str] = ()) -> dict[str, Variable]:
        """The Variables of the given Paddle names, or by default of the model's outputs."""
        return {name: self._variable(name) for name in fetch_list} or dict(self._fetches)

    def get_cinn_name(self, paddle_name: str) -> str:
        return str(self._inputs[paddle_name] if paddle_name in self._inputs else self._variable(paddle_name))

    def _variables_by_paddle_name(self) -> dict[str, Variable]:
        """The Variable for each Paddle name: an input as it was given, and any other as it was last assigned."""
        return self._latest | self._inputs

    def _variable(self, name: str) -> Variable:
        if name not in self._latest and name not in self._fetches:
            raise ArgumentError(f"there is no variable called {name}: it is no input, and no op so far has made it")
        return self._latest[name] if name in self._latest else self._fetches[name]

    def _append(self, op: Op, format: Format) -> None:
        read = names_in(op.operands)
        written: list[str] = []  # known once the rule has run, which is before the results are named

        def rule(arguments: dict[str, Any]) -> list[Value]:
            operands = dict(zip(read, arguments.pop("operands"), strict=True))
            attributes = {name: tuple(arg) if isinstance(arg, list) else arg for name, arg in arguments.items()}
            results = _convert_op(dataclasses.replace(op, attributes=attributes), format, operands)
            written[:] = results
            return list(results.values())

        arguments = {"operands": [self._variable(name) for name in read], **op.attributes}
        results = self._builder._record(Instruction(op.type, rule, arguments), written)
        for name, variable in zip(written, results, strict=True):
            self._latest[name] = variable
            if name in read:
                self._latest[name + _IN_PLACE] = variable


def _convert_op(op: Op, format: Format, operands: dict[str, Value]) -> dict[str, Value]:
    """The value of each variable that the op assigns."""
    importer = Importer(Builder(), format)
    importer.values |= operands
    importer.convert(op)
    slots = {name: slot for slot, names in op.results.items() for name in names}
    made = {name: value for name, value in importer.values.items() if name in slots or value is not operands.get(name)}
    if any(node.op.is_control for node in nodes_of(map(importer.builder.as_output, made.values()))):
        raise UnsupportedError(
            f"{op.type} in {op.layer} depends on data for its sizes or its course; use load_paddle_model"
        )
    empty = [name for name, slot in slots.items() if slot in _WITHOUT_DATA and name not in made]
    return made | {name: importer.builder.full([0], 0) for name in empty}


def _nonempty_slots(slots: Mapping[str, Sequence[str]]) -> Slots:
    return {slot: tuple(names) for slot, names in slots.items() if names}


def _attribute(value: Any) -> Any:
    """An attribute as a model file would hold it. Scripts also pass NumPy's numbers and Paddle's two dtype enums."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [*map(_attribute, value)]
    if type(value).__name__ in ("VarType", "DataType"):
        is_unset = value.name in ("RAW", "UNDEFINED")
        return -1 if is_unset else int(value) if type(value).__name__ == "VarType" else value.name.lower()
    return value
