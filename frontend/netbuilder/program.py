"""CINN's Program: a list of instructions, which is also a graph that `compile` takes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError, OutOfRangeError, UnsupportedError
from cinn_py.frontend.netbuilder.instructions import Instruction, assign, results_of
from cinn_py.frontend.netbuilder.scope import Scope, Tensor, conform_array, contents, new_tensor
from cinn_py.frontend.netbuilder.targets import Target, check_target
from cinn_py.frontend.netbuilder.variables import Variable
from cinn_py.graph import program as graph
from cinn_py.graph.nodes import Input, State, Value, nodes_of
from cinn_py.ops.parameters import as_list

if TYPE_CHECKING:
    from cinn_py.runtime.executable import Executable


class Program(graph.Program):
    """What `NetBuilder.build` gives. By default, its outputs are the results that no instruction reads.

    Inputs that it updates are not among them, since the caller has those already.
    """

    def __init__(
        self,
        name: str = "",
        inputs: Sequence[Variable] = (),
        instructions: Sequence[Instruction] = (),
        outputs: Mapping[str, Variable] | None = None,
        in_reverse: bool = False,
    ) -> None:
        self.name = name
        self._inputs, self._instructions = list(inputs), list(instructions)
        self._listing = self._instructions[::-1] if in_reverse else self._instructions
        self._outputs = dict(outputs or {str(result): result for result in _unread_results(instructions, inputs)})
        self._lower()
        for instruction in instructions:
            instruction._programs.add(self)

    def size(self) -> int:
        return len(self._instructions)

    def __getitem__(self, position: int) -> Instruction:
        if not -self.size() <= position < self.size():
            raise OutOfRangeError(f"the program has {self.size()} instructions, so none at {position}")
        return self._listing[position]

    def __repr__(self) -> str:
        return "\n".join(["Program {", *(f"  {instruction}" for instruction in self._listing), "}"])

    def get_inputs(self) -> list[Variable]:
        return [variable for variable in self._inputs if variable._initial is None]

    def apply_pass(self, fetch_ids: Collection[object], target: Target, passes: Sequence[str] = ()) -> int:
        """The number of kernels that the program fuses into. The passes are always cinn_py's own."""
        check_target(target)
        return len(self._executable(sorted(map(str, as_list(fetch_ids))) or self._outputs).steps)

    def build_and_get_output(
        self,
        target: Target,
        feed_list: Sequence[Variable],
        feed_datas: Sequence[NDArray[Any]],
        fetch_list: Sequence[Variable],
        passes: Sequence[str] = (),
        scope: Scope | None = None,
    ) -> list[Tensor]:
        """Compile and run. Inputs that are not fed come from `scope`, which is left holding the feeds and results."""
        check_target(target)
        if not isinstance(scope, Scope | None):
            raise ArgumentError(f"`scope` must be a Scope, not {type(scope).__name__}")
        fed = self._check_feeds(as_list(feed_list), as_list(feed_datas))
        fetches = [str(fetch) for fetch in as_list(fetch_list)]
        held = {} if scope is None else scope._tensors
        arrays = self._copy_updated_inputs({x: contents(held[x]) for x in map(str, self._inputs) if x in held}) | fed
        results = [self._tensor(name, array) for name, array in zip(fetches, self._run(arrays, fetches), strict=True)]
        if scope is not None:
            changed = {*fed, *(feed.name for feed in self._updates)}
            held |= {name: self._tensor(name, array.copy()) for name, array in arrays.items() if name in changed}
            held |= dict(zip(fetches, results, strict=True))
        return results

    def _lower(self) -> None:
        """Make the graph from the instructions."""
        feeds = [variable._as_input() for variable in self._inputs]
        values: dict[Variable, Value] = dict(zip(self._inputs, feeds, strict=True))
        for instruction in self._instructions:
            assign(instruction, results_of(instruction, values), values)
        fetches = [(name, values[variable]) for name, variable in self._outputs.items()]
        updates = {feed: values[x] for x, feed in zip(self._inputs, feeds, strict=True) if values[x] is not feed}
        super().__init__(self.name, feeds, fetches, {str(x): value for x, value in values.items()}, updates)
        self._executables: dict[tuple[str, ...], Executable] = {}

    def _value(self, name: str) -> Value:
        _, [(_, value)] = graph.graph_of(self, [name])
        return value

    def _tensor(self, name: str, array: NDArray[Any] | None = None) -> Tensor:
        return new_tensor(name, self._value(name), array)

    def _check_feeds(self, variables: Sequence[object], datas: Sequence[Any]) -> dict[str, NDArray[Any]]:
        if len(variables) != len(datas):
            raise ArgumentError(f"there are {len(variables)} feeds and {len(datas)} arrays; give one array for each")
        feeds = {feed.name: feed for feed in self._feeds}
        names = [str(variable) for variable in variables]
        if strangers := [name for name in names if name not in feeds]:
            raise ArgumentError(f"{strangers[0]} is fed, but the program's inputs are {', '.join(feeds) or 'none'}")
        fed = {}
        for name, data in zip(names, datas, strict=True):
            fed[name] = conform_array(data, name, feeds[name].shape, feeds[name].dtype)
            if feeds[name] in self._updates and fed[name].size and not np.may_share_memory(fed[name], data):
                raise ArgumentError(f"{name} is updated in place, so its data must be a contiguous array")
        return fed

    def _copy_updated_inputs(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Replace the arrays that a run updates in place by copies, since a Tensor's array never changes."""
        targets = {feed.name for feed in self._updates}
        return {name: array.copy() if name in targets else array for name, array in arrays.items()}

    def _run(self, arrays: Mapping[str, NDArray[Any]], fetches: Iterable[str]) -> tuple[NDArray[Any], ...]:
        executable = self._executable(fetches)
        if missing := [str(spec) for spec in executable.inputs if spec.name not in arrays]:
            raise ArgumentError(f"nothing is fed to {', '.join(missing)}; add a Variable and an array to the feeds")
        return executable(*(arrays[spec.name] for spec in executable.inputs))

    def _executable(self, fetches: Iterable[str]) -> Executable:
        """Compile for `fetches`. As in CINN, the executable takes only the inputs that they need."""
        from cinn_py.compiler import compile  # Building a program does not need LLVM.

        if (names := tuple(fetches)) not in self._executables:
            feeds, outputs = graph.graph_of(self, names)
            values = [*(value for _, value in outputs), *self._updates, *self._updates.values()]
            read = {*values, *(operand for node in nodes_of(values) for operand in node.operands)}
            needed = [feed for feed in feeds if feed in read or _has_free_dimension(feed)]
            if state := [feed.name for feed in needed if isinstance(feed, State)]:
                raise UnsupportedError(f"{state[0]} is state, which only an executable keeps; use cinn.compile")
            program = graph.Program(self.name, needed, outputs, updates=self._updates)
            self._executables[names] = compile(program, exact=True)
        return self._executables[names]


def _has_free_dimension(feed: Input) -> bool:
    """An input with a symbolic shape may be needed for its size, even if no op reads it."""
    return not all(isinstance(extent, int) for extent in feed.shape)


def _unread_results(instructions: Sequence[Instruction], inputs: Sequence[Variable]) -> list[Variable]:
    unread: dict[Variable, None] = {}
    for instruction in instructions:
        for operand in instruction.get_inputs():
            unread.pop(operand, None)
        unread |= dict.fromkeys(instruction.get_outputs())
    given = set(inputs)
    return [result for result in unread if result not in given]


# Scripts edit these lists of CINN's passes and hand them back, which changes nothing here.


def get_default_program_pass() -> list[str]:
    return ["AutoCast", "Decomposer", "RemoveIdentity", "CastCollapsing", "TransposeCollapsing", "DeadCodeEliminate"]


def get_default_graph_pass() -> list[str]:
    return ["ConstantFolding", *get_default_opfusion_pass()]


def get_default_opfusion_pass() -> list[str]:
    return ["OpFusionPass", "FusionMergePass"]
