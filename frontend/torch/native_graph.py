"""One graph of `torch.compile` as native code that reads and writes PyTorch's tensors where they lie."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from cinn_py import compiler, ir
from cinn_py.frontend.torch.converters.common import b
from cinn_py.frontend.torch.importer import Importer
from cinn_py.frontend.torch.sizes import formula_of, hint_of
from cinn_py.frontend.torch.tensors import as_array, as_tensor, dtype_of, inverse, is_complex, storage_order
from cinn_py.frontend.torch.views import base_of
from cinn_py.graph.nodes import Value

Order = list[int] | None
"""The axes of a tensor from the outermost in memory, or None for their own order."""


class NativeGraph:
    """Made from the arguments of a first call. Those at `constant_positions` are compiled in, and never read again."""

    def __init__(self, module: torch.fx.GraphModule, args: Sequence[Any], constant_positions: Collection[int]) -> None:
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._outputs = module.graph.output_node().args[0]
        self._tensor_inputs: dict[int, Order] = {}
        self._number_inputs: list[int] = []
        importer = Importer(module, "graph")
        self._add_inputs(importer, args, constant_positions)
        importer.convert()
        self._takes_seed = importer.seed is not None
        self._computed = {node: _order_of(node.meta["val"]) for node in _to_compute(self._outputs)}
        stored = [
            (node.name, node, _transposed(importer.tensor(node), order)) for node, order in self._computed.items()
        ]
        self._run = compiler.compile(importer.build(stored), threads=torch.get_num_threads()) if stored else None

    def _add_inputs(self, importer: Importer, args: Sequence[Any], constant_positions: Collection[int]) -> None:
        used = {i: node for i, node in enumerate(self._placeholders) if node.users}
        tensors = {i: node for i, node in used.items() if isinstance(args[i], torch.Tensor)}
        extents = importer.declare(node.meta["val"] for node in tensors.values())
        for i, node in tensors.items():
            if i in constant_positions:
                importer.values[node] = importer.constant(args[i])
                continue
            example, order = node.meta["val"], _order_of(args[i])
            shape = [extents[formula_of(example.shape[axis])] for axis in order or range(example.dim())]
            stored = importer.builder.input(node.name, shape + [2] * is_complex(example), dtype_of(example))
            importer.values[node] = _transposed(stored, order and inverse(order))
            self._tensor_inputs[i] = order
        for i, node in enumerate(self._placeholders):
            if isinstance(args[i], int | float):
                importer.values[node] = self._add_number(importer, i, node)

    def _add_number(self, importer: Importer, position: int, node: torch.fx.Node) -> Any:
        """A whole number that no shape tells comes as the difference of two extents of an empty array."""
        example = node.meta["val"]
        if not isinstance(example, torch.SymInt):
            if not isinstance(example, torch.SymFloat | torch.SymBool):
                return example
            self._number_inputs.append(position)
            return importer.builder.input(node.name, (), dtype_of(example))
        if not importer.sizes.knows(example):
            above, below = ir.Dim(f"{node.name}_above", max(hint_of(example), 1) + 1), ir.Dim(f"{node.name}_below", 1)
            importer.builder.input(node.name, (0, above, below), "bool")
            importer.sizes.symbols[formula_of(example)] = above - below
            self._number_inputs.append(position)
        return importer.sizes.extent(example)

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        arrays: list[Any] = [
            as_array(args[i].permute(order) if order else args[i]) for i, order in self._tensor_inputs.items()
        ]
        for i in self._number_inputs:
            n = args[i]
            arrays.append(np.empty((0, max(n, 0), max(-n, 0)), bool) if type(n) is int else n)
        if self._takes_seed:
            arrays.append(int(torch.randint(2**63 - 1, ())))
        known = dict(zip(self._placeholders, args, strict=True))
        for (node, order), array in zip(self._computed.items(), self._run(*arrays) if self._run else (), strict=True):
            example = node.meta["val"]
            result = as_tensor(array, example.dtype) if isinstance(example, torch.Tensor) else array.item()
            known[node] = result.permute(inverse(order)) if order else result

        def viewed(node: torch.fx.Node) -> Any:
            if node not in known:
                view_args, view_settings = torch.fx.node.map_arg((node.args, node.kwargs), viewed)
                known[node] = node.target(*view_args, **view_settings)
            return known[node]

        return list(torch.fx.node.map_arg(self._outputs, viewed))


def _to_compute(outputs: Sequence[Any]) -> list[torch.fx.Node]:
    """An output that shares memory with an input or another output is a view, for which its base is computed."""
    nodes = [output for output in dict.fromkeys(outputs) if isinstance(output, torch.fx.Node)]
    sharers = Counter(map(base_of, nodes))

    def needs(node: torch.fx.Node) -> list[torch.fx.Node]:
        if node.op == "placeholder":
            return []
        base = base_of(node)
        if base is node or (base.op != "placeholder" and sharers[base] < 2):
            return [node]
        return [needed for operand in node.all_input_nodes for needed in needs(operand)]

    return list(dict.fromkeys(needed for node in nodes for needed in needs(node)))


def _order_of(tensor: Any) -> Order:
    if not isinstance(tensor, torch.Tensor):
        return None
    order = storage_order([*map(hint_of, tensor.stride())])
    moved = [axis for axis in order if hint_of(tensor.shape[axis]) != 1]
    return None if moved == sorted(moved) else order


def _transposed(value: Value, order: Order) -> Value:
    """The parts of a complex number stay last."""
    return b.transpose(value, [*order, *range(len(order), value.rank)]) if order else value
