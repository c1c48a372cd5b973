"""One recorded call, and how it becomes nodes of the graph."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from weakref import WeakSet

import numpy as np

from cinn_py.errors import ArgumentError, CinnError
from cinn_py.frontend.netbuilder.variables import Variable
from cinn_py.graph.nodes import Value, brief, in_layer
from cinn_py.ops.definition import flattened
from cinn_py.ops.parameters import as_list
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.snapshots import frozen

if TYPE_CHECKING:
    from cinn_py.frontend.netbuilder.program import Program

T = TypeVar("T")
Rule: TypeAlias = Callable[[dict[str, Any]], Value | list[Value]]
"""Makes the results of a call from its arguments by name, in which graph values stand for the Variables."""
Targets: TypeAlias = Callable[[Mapping[str, Any]], Sequence[Any]]
"""Gives, for each result of a call, the operand that it overwrites or None. It is empty if the call is not in place."""

# CINN's instructions and its methods have different names for these ops and keywords.
_OP_TYPES = {"add": "elementwise_add", "multiply": "elementwise_mul", "batchnorm": "batch_norm"}
_KEYWORDS = {"dim": "axis", "keep_dim": "keepdim", "stride": "strides", "padding": "paddings", "dilation": "dilations"}


def no_targets(_: Mapping[str, Any]) -> Sequence[Any]:
    return ()


class Instruction:
    """One call of a NetBuilder method, or one Paddle op. The arguments that are not Variables are its attributes."""

    def __init__(self, op_type: str, rule: Rule, arguments: Mapping[str, Any], targets: Targets = no_targets) -> None:
        self._op_type, self._rule, self._targets = op_type, rule, targets
        self._arguments = {name: _copy_argument(arg) for name, arg in arguments.items()}
        self._outputs: list[Variable] = []
        self._programs: WeakSet[Program] = WeakSet()

    def get_op_type(self) -> str:
        return _OP_TYPES.get(self._op_type, self._op_type)

    def get_inputs(self) -> list[Variable]:
        return [arg for arg in flattened(list(self._arguments.values())) if isinstance(arg, Variable)]

    def get_outputs(self) -> list[Variable]:
        return list(self._outputs)

    def set_attr(self, key: str, value: Any) -> None:
        """Change an attribute in every Program that has the instruction. If that breaks one, nothing changes."""
        before = self._arguments
        if any(isinstance(item, Variable) for item in flattened([value, before.get(key)])):
            raise ArgumentError(f"set_attr cannot change the operands of {self}; make a new call")
        after = before | {self._keyword(key): _copy_argument(value)}
        if len(self._targets(after)) != len(self._targets(before)):
            raise ArgumentError(f"set_attr cannot change what {self} writes to; make a new call")
        try:
            self._use(after)
        except CinnError:
            self._use(before)
            raise

    def get_attr_int32(self, key: str) -> int:
        return self._attribute(key, int)

    def get_attr_fp32(self, key: str) -> float:
        return self._attribute(key, float)

    def get_attr_str(self, key: str) -> str:
        return self._attribute(key, str)

    def get_attr_int32s(self, key: str) -> list[int]:
        return self._attribute(key, lambda items: [*map(int, as_list(items))])

    def get_attr_fp32s(self, key: str) -> list[float]:
        return self._attribute(key, lambda items: [*map(float, as_list(items))])

    def get_attr_strs(self, key: str) -> list[str]:
        return self._attribute(key, lambda items: [*map(str, as_list(items))])

    def __repr__(self) -> str:
        return f"{', '.join(map(str, self._outputs))} = {self._call()}"

    def _call(self) -> str:
        operands = {name: arg for name, arg in self._arguments.items() if _is_operand(arg)}
        attributes = {name: arg for name, arg in self._arguments.items() if name not in operands}
        return describe_call(self._op_type, list(operands.values()), attributes)

    def _written_variables(self) -> dict[int, Variable]:
        """The Variables that the call updates in place, by the position of the result that each receives."""
        written = {position: x for position, x in enumerate(self._targets(self._arguments)) if x is not None}
        if not all(isinstance(x, Variable) for x in written.values()):
            raise ArgumentError(f"{self._call()}: only a Variable can be written into; use `create_input`")
        if len(set(written.values())) < len(written):
            raise ArgumentError(f"{self._call()}: it would write into one Variable twice")
        return written

    def _keyword(self, key: str) -> str:
        return _KEYWORDS[key] if key not in self._arguments and _KEYWORDS.get(key) in self._arguments else key

    def _attribute(self, key: str, convert: Callable[[Any], T]) -> T:
        try:
            return convert(self._arguments[self._keyword(key)])
        except (KeyError, TypeError, ValueError):
            raise ArgumentError(f"{self} has no attribute {key} of that type") from None

    def _use(self, arguments: dict[str, Any]) -> None:
        self._arguments = arguments
        for program in self._programs:
            program._lower()


@default_float_mode()
def results_of(instruction: Instruction, values: Mapping[Variable, Value]) -> Value | list[Value]:
    """Run the instruction's rule on the values of its operands. An error shows the user's call, not the ops inside."""

    def lower(arg: Any) -> Any:
        return values[arg] if isinstance(arg, Variable) else [*map(lower, arg)] if _is_operand(arg) else arg

    try:
        with in_layer(instruction._op_type):
            return instruction._rule({name: lower(arg) for name, arg in instruction._arguments.items()})
    except CinnError as error:
        reason = str(error).rpartition(f") in {instruction._op_type}: ")[2]
        raise type(error)(f"{instruction._call()}: {reason}") from None


def assign(instruction: Instruction, results: Value | list[Value], values: dict[Variable, Value]) -> None:
    """Make `results` the values of the instruction's outputs, which take on their types."""
    listed = as_list(results)
    if len(listed) != len(instruction._outputs):
        raise ArgumentError(f"{instruction} now has {len(listed)} results; make a new call")
    for variable, value in zip(instruction._outputs, listed, strict=True):
        variable._shape, variable._dtype, values[variable] = value.shape, value.dtype, value


def describe_call(name: str, args: Sequence[Any], named: Mapping[str, Any]) -> str:
    return f"{name}({', '.join([*map(_brief, args), *(f'{key}={_brief(arg)}' for key, arg in named.items())])})"


def _brief(arg: Any) -> str:
    if isinstance(arg, np.ndarray):
        return f"array: {arg.dtype.name}{list(arg.shape)}"
    return brief(arg) if _is_operand(arg) else reprlib.repr(arg)


def _is_operand(arg: Any) -> bool:
    return any(isinstance(item, Variable) for item in flattened([arg]))


def _copy_argument(arg: Any) -> Any:
    """Copy arrays and lists, so that the program does not change when the caller reuses them."""
    if isinstance(arg, np.ndarray):
        return arg.copy() if arg.dtype.hasobject else frozen(arg)
    return [*map(_copy_argument, arg)] if isinstance(arg, list | tuple | set | range | Iterator) else arg
