"""From a functional graph of ATen ops to ours."""

import itertools
import operator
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
        calls = [node for node in self.module.graph.nodes if node.op == "call_function"]
        if missing := {
            str(node.target) for node in calls if _needs_converter(node) and not find_converter(node.target)
        }:
            raise UnsupportedError(f"cinn_py has no converter for {', '.join(sorted(missing))}")
        for node in self.module.graph.nodes:
            if node.op == "get_attr":
                self.values[node] = self.constant(operator.attrgetter(node.target)(self.module))
            elif node.op == "call_function":
                with self.builder.layer(node.name):
                    try:
                        self.values[node] = self._convert_node(node)
                    except UnsupportedError as error:
                        raise UnsupportedError(f"{node.target} in {node.name}: {error}") from None

    def tensor(self, output: Any) -> Value:
        """An output of the graph. A number becomes a 0-d tensor."""
        if isinstance(output, torch.fx.Node):
            return as_value(self.values[output], dtype_of(output.meta["val"]))
        return as_value(output, dtype_of(output))

    def build(self, outputs: Sequence[tuple[str, Any, Value]], updates: Mapping[Input, Value] | None = None) -> Program:
        """Each output is a name, what PyTorch's graph returns there, and our value for that."""

        def add_guards(value: Value) -> Value:
            for condition, message in self.sizes.conditions.items():
                value = apply(required, value, ir.select(condition, 1, 0), message)
            return value

        fetches = [(name, add_guards(value)) for name, _, value in outputs]
        sources = [(node.name, node) for node in self.module.graph.find_nodes(op="placeholder")]
        sources += [(name, source) for name, source, _ in outputs]
        return self.builder.build(
            fetches,
            updates={feed: add_guards(value) for feed, value in (updates or {}).items()},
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
