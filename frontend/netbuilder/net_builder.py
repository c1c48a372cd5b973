"""CINN's NetBuilder: it records calls. What each one means is in `methods/`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, CinnError
from cinn_py.frontend.netbuilder.instructions import Instruction, assign, describe_call, results_of
from cinn_py.frontend.netbuilder.methods import find_method, method_names
from cinn_py.frontend.netbuilder.program import Program
from cinn_py.frontend.netbuilder.variables import Placeholder, Variable, unused_id
from cinn_py.graph.nodes import Value
from cinn_py.ops.definition import op_for_attribute
from cinn_py.support.snapshots import frozen

if TYPE_CHECKING:
    from cinn_py.frontend.method_names import CinnMethods
else:
    CinnMethods = object


class NetBuilder(CinnMethods):
    """Builds a Program, one call at a time. It has CINN's methods, and one for every other op.

    Each call is checked as it is made. A number or a NumPy array may stand for a Variable.
    """

    def __init__(self, name: str = "") -> None:
        self._name = name
        self._inputs: list[Variable] = []
        self._instructions: list[Instruction] = []
        self._values: dict[Variable, Value] = {}
        self._ids: set[str] = set()

    def name(self) -> str:
        return self._name

    def create_input(
        self, type: object = None, shape: Iterable[ir.Extent] | None = None, id_hint: str = "", *, variable: Any = None
    ) -> Variable:
        """Add an input of a dtype and a shape, which may hold `ir.Dim`s; or make a Variable an input."""
        given = type if variable is None else variable
        try:
            if not isinstance(given, Variable):
                given = Placeholder(type, shape, id_hint or unused_id("", self._ids))  # type: ignore[arg-type]
            self._add_input(given)
        except CinnError as error:
            args = [given] if isinstance(given, Variable) else [type, shape, id_hint]
            raise error.__class__(f"{describe_call('create_input', args, {})}: {error}") from None
        return given

    def create_state(self, initial: Any, id_hint: str = "") -> Variable:
        """Add a Variable that persists from call to call, and starts as the array `initial`. Write it with `assign`."""
        array = np.asarray(initial)
        try:
            variable = Placeholder(array.dtype.name, array.shape, id_hint or unused_id("", self._ids))
            variable._initial = frozen(array).tobytes().rstrip(b"\0")
            self._add_input(variable)
        except CinnError as error:
            raise error.__class__(f"{describe_call('create_state', [array, id_hint], {})}: {error}") from None
        return variable

    def append_instruction(self, instr: Instruction) -> None:
        """Add an instruction of another Program. Operands that nothing here makes become inputs."""
        if not isinstance(instr, Instruction):
            raise ArgumentError(f"append_instruction takes an Instruction, such as program[0], not {instr!r}")
        if clashes := self._ids.intersection(map(str, {*instr.get_outputs()} - {*instr.get_inputs()})):
            raise ArgumentError(f"cannot append {instr}: there is already a variable called {min(clashes)}")
        for operand in instr.get_inputs():
            if operand not in self._values:
                self._add_input(operand)
        self._append(instr, results_of(instr, self._values))

    def build(self, in_reverse: bool = False) -> Program:
        """Make a Program of the calls so far. `in_reverse` only lists them backwards."""
        return Program(self._name, self._inputs, self._instructions, in_reverse=in_reverse)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = find_method(name, op_for_attribute(name))

        def call(*args: Any, **named: Any) -> Any:
            arguments = method.arguments(args, named)
            ids = [arguments["name"]] if method.names_its_result else []
            return self._record(Instruction(name, method.lower, arguments, method.targets), ids)

        return method.describe(call)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *method_names()]

    def _record(self, instruction: Instruction, ids: Sequence[str]) -> Any:
        """Check and add a new instruction, and give its Variable or list of them. `ids` names the first ones."""
        for operand in instruction.get_inputs():
            if operand._builder is None:
                self._add_input(operand)
            elif operand not in self._values:
                raise ArgumentError(
                    f"{instruction._call()}: {operand} belongs to another NetBuilder; pass it to `create_input` first"
                )
        results = results_of(instruction, self._values)
        written = instruction._written_variables()
        for position in range(len(results) if isinstance(results, list) else 1):
            wanted = ids[position] if position < len(ids) else ""
            output = written[position] if position in written else Variable(unused_id(wanted, self._ids))
            instruction._outputs.append(output)
            self._ids.add(str(output))
        self._append(instruction, results)
        return instruction.get_outputs() if isinstance(results, list) else instruction._outputs[0]

    def _append(self, instruction: Instruction, results: Value | list[Value]) -> None:
        assign(instruction, results, self._values)
        self._instructions.append(instruction)
        for output in instruction.get_outputs():
            self._adopt(output)

    def _add_input(self, variable: Variable) -> None:
        if variable.type() == "unk":
            raise ArgumentError(f"{variable} has no dtype; call its `set_type`")
        if variable.id() in self._ids:
            raise ArgumentError(f"there is already a variable called {variable}; give each input a name of its own")
        self._values[variable] = variable._as_input()
        self._inputs.append(variable)
        self._adopt(variable)

    def _adopt(self, variable: Variable) -> None:
        variable._builder = self
        self._ids.add(variable.id())
