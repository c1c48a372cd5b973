"""One graph of `torch.compile` as native code that reads and writes PyTorch's tensors where they lie."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch

from cinn_py import compiler, ir
from cinn_py.frontend.torch.converters.common import b
from cinn_py.frontend.torch.importer import Importer
from cinn_py.frontend.torch.layouts import Order, TensorAllocator, inverse, order_of, tensor_on_array
from cinn_py.frontend.torch.sizes import formula_of, hint_of
from cinn_py.frontend.torch.tensors import borrow_array, dtype_of, is_complex
from cinn_py.frontend.torch.views import bases_of, read_by_address, view_maker
from cinn_py.graph.nodes import Value


class NativeGraph:
    """An FX graph, compiled for the arguments of its first call. Those at `constant_positions` become constants.

    The outputs in `visible` reach the user, and get memory from PyTorch. The others use our pools, which are faster.
    With `fixes_sizes`, it serves only the shapes and whole numbers of that call.
    """

    def __init__(
        self,
        module: torch.fx.GraphModule,
        args: Sequence[Any],
        constant_positions: Collection[int],
        visible: slice,
        fixes_sizes: bool,
    ) -> None:
        placeholders, outputs = module.graph.find_nodes(op="placeholder"), module.graph.output_node().args[0]
        self._readers: list[tuple[int, Callable[[Any], Any]]] = []
        """For each input of the program, the position of an argument and what makes an array of it."""
        importer = Importer(module, "graph")
        if fixes_sizes:
            for node, arg in zip(placeholders, args, strict=True):
                importer.sizes.fix(node.meta.get("val"), arg)
        self._add_inputs(importer, args, constant_positions)
        importer.convert()
        self._takes_seed = importer.seed is not None
        computed = {node: order_of(node.meta["val"]) for node in bases_of(outputs)}
        stored = [(node.name, node, _transpose(importer.tensor(node), order)) for node, order in computed.items()]
        if importer.sizes.conditions and not stored:  # its assertions need an output to depend on
            stored = [("nothing", None, b.full((), False, "bool"))]
        self._run = compiler.compile(importer.build(stored), threads=torch.get_num_threads()) if stored else None
        self._finishers: list[Callable[[Any], Any]] = []
        """For each output of the program, what makes a tensor or a number of it."""
        shown = set(bases_of(outputs[visible]))
        for position, (node, order) in enumerate(computed.items()):
            if not isinstance(example := node.meta["val"], torch.Tensor):
                self._finishers.append(np.ndarray.item)
            elif self._run and node in shown:
                self._run._planner.foreign_outputs[position] = allocator = TensorAllocator(example, order)
                self._finishers.append(allocator.finish)
            else:
                self._finishers.append(functools.partial(tensor_on_array, example.dtype, order and inverse(order)))
        self._make_views = view_maker([*placeholders, *computed], outputs)

    def _add_inputs(self, importer: Importer, args: Sequence[Any], constant_positions: Collection[int]) -> None:
        placeholders = importer.module.graph.find_nodes(op="placeholder")
        tensors = {i: node for i, node in enumerate(placeholders) if node.users and isinstance(args[i], torch.Tensor)}
        extents = importer.declare(node.meta["val"] for node in tensors.values())
        addressed = read_by_address(importer.module.graph)
        for i, node in tensors.items():
            if node in addressed:
                self._add_storage(importer, i, node)
            if i in constant_positions:
                importer.values[node] = importer.constant(args[i])
                continue
            example, order = node.meta["val"], order_of(args[i])
            shape = [extents[formula_of(example.shape[axis])] for axis in order or range(example.dim())]
            stored = importer.builder.input(node.name, shape + [2] * is_complex(example), dtype_of(example))
            importer.values[node] = _transpose(stored, order and inverse(order))
            self._readers.append((i, functools.partial(_in_order, order) if order else borrow_array))
        for i, node in enumerate(placeholders):
            if isinstance(args[i], int | float):
                importer.values[node] = self._add_number(importer, i, node)

    def _add_storage(self, importer: Importer, position: int, node: torch.fx.Node) -> None:
        example = node.meta["val"]
        size = ir.Dim(f"{node.name}_elements", max(hint_of(example.numel()), 1))
        storage = importer.builder.input(f"{node.name}_storage", [size] + [2] * is_complex(example), dtype_of(example))
        importer.storages[node] = storage, importer.builder.input(f"{node.name}_offset", (), "int64")
        self._readers += [(position, _whole_storage), (position, lambda tensor: np.array(tensor.storage_offset()))]

    def _add_number(self, importer: Importer, position: int, node: torch.fx.Node) -> Any:
        """Add a Python number as an input. An integer that is in no shape is passed as an empty array's extents."""
        example = node.meta["val"]
        if not isinstance(example, torch.SymInt):
            if not isinstance(example, torch.SymFloat | torch.SymBool):
                return example
            self._readers.append((position, np.array))
            return importer.builder.input(node.name, (), dtype_of(example))
        if not importer.sizes.knows(example):
            above, below = ir.Dim(f"{node.name}_above", max(hint_of(example), 1) + 1), ir.Dim(f"{node.name}_below", 1)
            importer.builder.input(node.name, (0, above, below), "bool")
            importer.sizes.symbols[formula_of(example)] = above - below
            self._readers.append((position, lambda n: np.empty((0, max(n, 0), max(-n, 0)), bool)))
        return importer.sizes.extent(example)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        arrays = [read(args[i]) for i, read in self._readers]
        if self._takes_seed:
            arrays.append(np.array(torch.randint(2**63 - 1, (), device="cpu").item()))
        results = self._run(*arrays) if self._run else ()
        return self._make_views(*args, *[finish(x) for finish, x in zip(self._finishers, results, strict=False)])


def _in_order(order: Order, tensor: torch.Tensor) -> Any:
    return borrow_array(tensor.permute(order))


def _whole_storage(tensor: torch.Tensor) -> Any:
    return borrow_array(tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0))


def _transpose(value: Value, order: Order) -> Value:
    """Permute the axes by `order`. The axis of a complex tensor's two parts stays last."""
    return b.transpose(value, [*order, *range(len(order), value.rank)]) if order else value
