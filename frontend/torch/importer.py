"""From a functional graph of ATen ops to ours."""

import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from cinn_py import ir
from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.torch.converters.common import as_value
from cinn_py.frontend.torch.registry import COMPLEX_CONVERTERS, CONVERTERS, AtenCall, find_converter
from cinn_py.frontend.torch.sizes import Sizes, formula_of
from cinn_py.frontend.torch.tensors import as_array, dtype_of, example_of, is_complex
from cinn_py.graph.nodes import Input, Value, apply
from cinn_py.graph.program import Program
from cinn_py.ops.requirements import required
from cinn_py.support.float_mode import default_float_mode

Outputs = Sequence[tuple[str, Any, Value]]
"""Each is a name, what PyTorch's graph returns there, and our value for that."""

_REMEDY = 'Write a converter, or have torch.compile run such ops in PyTorch with options={"fallback": True}.'


class LackingOpsError(UnsupportedError):
    """The graph has `nodes` that cannot be converted."""

    nodes: Sequence[torch.fx.Node] = ()


def _lacking(problem: str, nodes: Sequence[torch.fx.Node]) -> LackingOpsError:
    error = LackingOpsError(f"{problem.removesuffix(_REMEDY).rstrip()}\n{_REMEDY}")
    error.nodes = nodes
    return error


def source_line(node: torch.fx.Node) -> str:
    """An ending for a message, with the innermost line outside PyTorch that made `node`."""
    frames = re.findall(r'File "(.+)", line (\d+), in .*\n *(.*)', node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if not frame[0].startswith(f"{torch.__path__[0]}/")] or frames
    return " ({}:{}: {})".format(*frames[-1]) if frames else ""


class Importer:
    """Give each placeholder an entry in `values`, then `convert` the rest and `build`."""

    def __init__(self, module: torch.fx.GraphModule, name: str) -> None:
        self.module, self.builder = module, Builder(name)
        self.sizes = Sizes(self.builder)
        self.values: dict[torch.fx.Node, Any] = {}
        """A tensor, a list of them, a size or a number for each node."""
        self.storages: dict[torch.fx.Node, tuple[Value, Value]] = {}
        self.seed: Value | None = None
        """The last input, if the graph has random ops."""
        self._streams = itertools.count()

    def declare(self, examples: Iterable[torch.Tensor]) -> dict[Any, ir.Extent]:
        """The extent for each formula in the shapes of the inputs. Plain symbols go first, and settle the others."""
        sizes = {formula_of(size): size for example in examples for size in example.shape}
        in_order = sorted(sizes, key=lambda formula: not formula.is_Symbol)
        return {formula: self.sizes.declare(sizes[formula]) for formula in in_order}

    def constant(self, tensor: torch.Tensor) -> Value:
        """Copy a tensor into a constant, so that the program stays as it is when the tensor changes."""
        dtype = dtype_of(tensor)
        array = as_array(tensor)
        return self.builder.constant(array[..., None].view(dtype) if tensor.is_complex() else array)

    @default_float_mode()
    def convert(self) -> None:
        self._convert_graph(self.module)

    def _convert_graph(self, module: torch.fx.GraphModule) -> None:
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        if missing := [node for node in calls if _needs_converter(node) and not find_converter(node.target)]:
            firsts = {str(node.target): node for node in reversed(missing)}
            listed = ", ".join(name + source_line(firsts[name]) for name in sorted(firsts))
            raise _lacking(f"cinn_py has no converter for {listed}", missing)
        for node in module.graph.nodes:
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                is_graph = isinstance(held, torch.fx.GraphModule)
                self.values[node] = functools.partial(self._call_graph, held) if is_graph else self.constant(held)
            elif node.op == "call_function":
                with self.builder.layer(node.name):
                    try:
                        self.values[node] = self._convert_node(node)
                    except UnsupportedError as error:
                        raise _lacking(f"{node.target} in {node.name}{source_line(node)}: {error}", [node]) from None

    def _call_graph(self, module: torch.fx.GraphModule, *operands: Any) -> list[Value]:
        """Adds the ops of a branch or a loop body, and gives its results."""
        self.values |= dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        self._convert_graph(module)
        return [self.tensor(result) for result in tree_leaves(module.graph.output_node().args[0])]

    def tensor(self, output: Any) -> Value:
        """An output of the graph. A number becomes a 0-d tensor."""
        if isinstance(output, torch.fx.Node):
            return as_value(self.values[output], dtype_of(output.meta["val"]))
        return as_value(output, dtype_of(output))

    def build(self, outputs: Outputs, updates: Mapping[Input, Value], others: Outputs = ()) -> Program:
        """`others` may be asked for by name."""

        @functools.cache
        def add_guards(value: Value) -> Value:
            for condition, message in self.sizes.conditions.items():
                value = apply(required, value, ir.select(condition, 1, 0), message)
            return value

        fetches = [(name, add_guards(value)) for name, _, value in outputs]
        sources = [(node.name, node) for node in self.module.graph.find_nodes(op="placeholder")]
        sources += [(name, source) for name, source, _ in (*outputs, *others)]
        return self.builder.build(
            fetches,
            {name: add_guards(value) for name, _, value in others},
            updates={feed: add_guards(value) for feed, value in updates.items()},
            complex_names=[name for name, source in sources if is_complex(example_of(source))],
        )

    def _convert_node(self, node: torch.fx.Node) -> Any:
        example = node.meta.get("val")
        if node.target is operator.getitem:
            return self.values[node.args[0]][node.args[1]]
        if isinstance(example, torch.SymInt | torch.SymBool) and self.sizes.knows(example):
            is_size = isinstance(example, torch.SymInt)
            return self.sizes.extent(example) if is_size else self.sizes.expression(formula_of(example))
        has_complex = any(is_complex(each.meta.get("val")) for each in (node, *node.all_input_nodes))
        if (convert := find_converter(node.target, COMPLEX_CONVERTERS if has_complex else CONVERTERS)) is None:
            raise UnsupportedError("it has no converter" + " for complex tensors" * has_complex)
        call = AtenCall(node, self.sizes, self.values.__getitem__, self.storages, self._streams_for(node))
        made = convert(call, *self._arguments(node))
        if isinstance(example, list | tuple):
            return [self._conform(value, like) for value, like in zip(made, example, strict=True)]
        return self._conform(made, example)

    def _arguments(self, node: torch.fx.Node) -> Iterator[Any]:
        """The op's arguments by position, with defaults. Where it takes a size, a 0-d tensor becomes one."""
        if not isinstance(node.target, torch._ops.OpOverload):
            yield from map_arg(node.args, self.values.__getitem__)
            return
        for i, parameter in enumerate(node.target._schema.arguments):
            arg = node.args[i] if i < len(node.args) else node.kwargs.get(parameter.name, parameter.default_value)
            is_size = "int" in str(parameter.type)
            yield map_arg(
                arg, (lambda size: self.sizes.extent(size.meta["val"])) if is_size else self.values.__getitem__
            )

    def _conform(self, value: Any, example: Any) -> Any:
        """Cast and reshape a converter's result to the dtype and the shape that PyTorch expects."""
        if value is None or example is None:
            return None
        if isinstance(value, Value):
            self.sizes.learn(example, value)
        if not isinstance(example, torch.Tensor):
            return as_value(value, dtype_of(example)) if isinstance(value, Value) else value
        return as_value(value, dtype_of(example)).reshape(self.sizes.shape_of(example))

    def _streams_for(self, node: torch.fx.Node) -> Callable[[], tuple[Value, int]]:
        """The source of an op's random streams. An op that the backward graph repeats has a seed of its own."""
        streams, seed = itertools.count(), node.kwargs.get("seed")
        return self._next_stream if seed is None else lambda: (self.values[seed], next(streams))

    def _next_stream(self) -> tuple[Value, int]:
        self.seed = self.seed or self.builder.input("seed", (), "int64")
        return self.seed, next(self._streams)


def _needs_converter(node: torch.fx.Node) -> bool:
    """Arithmetic on symbolic sizes needs no converter, since PyTorch has a formula for the result."""
    is_size = any(isinstance(leaf, torch.SymInt | torch.SymBool) for leaf in tree_leaves(node.meta.get("val")))
    return node.target is not operator.getitem and not is_size
