"""One graph of `torch.compile` as native code that reads and writes PyTorch's tensors where they lie."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from cinn_py import compiler, ir
from cinn_py.errors import ArgumentError
from cinn_py.frontend.torch.converters.common import b
from cinn_py.frontend.torch.importer import Importer
from cinn_py.frontend.torch.layouts import Order, TensorAllocator, inverse, order_of, tensor_on_array
from cinn_py.frontend.torch.recording import OPEN_RECORDINGS, CompiledGraph
from cinn_py.frontend.torch.sizes import formula_of, hint_of
from cinn_py.frontend.torch.tensors import as_tensor, borrow_array, dtype_of, is_complex
from cinn_py.frontend.torch.views import bases_of, read_by_address, view_maker, writes_to_inputs
from cinn_py.frontend.torch.watching import left_in_place
from cinn_py.graph.nodes import Input, Value
from cinn_py.runtime.executable import Executable
from cinn_py.specs import TensorSpec

_NOT_DENSE = "it has gaps, or another order of axes than at the first call"


class NativeGraph:
    """An FX graph, compiled for the arguments of its first call.

    `weights` has the position of each weight, with None if it becomes a constant, and else with the reason why not.
    The outputs in `visible` reach the user, and get memory from PyTorch. The others use our pools, which are faster.
    With `fixes_sizes`, it serves only the shapes and whole numbers of that call.
    """

    def __init__(
        self,
        name: str,
        module: torch.fx.GraphModule,
        args: Sequence[Any],
        weights: Mapping[int, str | None],
        visible: slice,
        fixes_sizes: bool,
    ) -> None:
        placeholders, outputs = module.graph.find_nodes(op="placeholder"), module.graph.output_node().args[0]
        self._readers: list[tuple[int, Callable[[Any], Any]]] = []
        """For each input of the program, the position of an argument and what makes an array of it."""
        self._dense: dict[int, tuple[Input, Order]] = {}
        """For each argument that is a tensor and no constant, its input and the order of its axes there."""
        self._name, self._titles = name, [node.meta.get("title", node.name) for node in placeholders]
        self._frozen = {i: args[i].nbytes for i, obstacle in weights.items() if not obstacle}
        self._unfrozen = {self._titles[i]: obstacle for i, obstacle in weights.items() if obstacle}
        importer = Importer(module, "graph")
        if fixes_sizes:
            for node, arg in zip(placeholders, args, strict=True):
                importer.sizes.fix(node.meta.get("val"), arg)
        self._add_inputs(importer, args)
        importer.convert()
        self._takes_seed = importer.seed is not None
        computed = {node: order_of(node.meta["val"]) for node in bases_of(outputs)}
        stored = [(node.name, node, _transpose(importer.tensor(node), order)) for node, order in computed.items()]
        if importer.sizes.conditions and not stored:  # its assertions need an output to depend on
            stored = [("nothing", None, b.full((), False, "bool"))]
        updates = self._updates(importer)
        self._executable = self._run = None
        if stored or updates:
            self._executable = compiler.compile(importer.build(stored, updates), threads=torch.get_num_threads())
            self._run = self._executable.clone()  # to be fitted to PyTorch's memory
            self._run._conform = _contiguous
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

    def _add_inputs(self, importer: Importer, args: Sequence[Any]) -> None:
        placeholders = importer.module.graph.find_nodes(op="placeholder")
        tensors = {i: node for i, node in enumerate(placeholders) if node.users and isinstance(args[i], torch.Tensor)}
        extents = importer.declare(node.meta["val"] for node in tensors.values())
        addressed = read_by_address(importer.module.graph)
        for i, node in tensors.items():
            if node in addressed:
                self._add_storage(importer, i, node)
            if i in self._frozen:
                lent = left_in_place(args[i])
                importer.values[node] = importer.builder.constant(lent) if lent else importer.constant(args[i])
                continue
            example, order = node.meta["val"], order_of(args[i])
            shape = [extents[formula_of(example.shape[axis])] for axis in order or range(example.dim())]
            stored = importer.builder.input(node.name, shape + [2] * is_complex(example), dtype_of(example))
            importer.values[node] = _transpose(stored, order and inverse(order))
            self._dense[i] = stored, order
            self._readers.append((i, functools.partial(_in_order, order) if order else borrow_array))
        for i, node in enumerate(placeholders):
            if isinstance(args[i], int | float):
                importer.values[node] = self._add_number(importer, i, node)

    def _updates(self, importer: Importer) -> dict[Input, Value]:
        """The new values of the inputs that the graph changes, such as a static KV cache."""
        graph, updates = importer.module.graph, {}
        positions = {node: i for i, node in enumerate(graph.find_nodes(op="placeholder"))}
        slots = {feed: slot for slot, feed in enumerate(importer.builder.feeds)}
        self._written: dict[int, int] = {}
        """For each such input of the program, the position of its argument."""
        for target, write in writes_to_inputs(graph).items():
            feed, order = self._dense[positions[target]]
            updates[feed], self._written[slots[feed]] = _transpose(importer.tensor(write), order), positions[target]
        return updates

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
        if OPEN_RECORDINGS and self._executable:
            self._record(self._executable, arrays)
        results = (
            () if not self._run else self._update(self._run, args, arrays) if self._written else self._run(*arrays)
        )
        return self._make_views(*args, *[finish(x) for finish, x in zip(self._finishers, results, strict=False)])

    def _update(self, run: Executable, args: Sequence[Any], arrays: list[Any]) -> Sequence[Any]:
        """Runs a program that writes to its inputs. It works on copies if one has gaps, or overlaps another input."""
        if not any(args[i].is_conj() or args[i].is_neg() for i in self._written.values()):
            with contextlib.suppress(ArgumentError):  # a refused call has written nothing
                return run(*arrays)
        for slot in self._written:
            arrays[slot] = arrays[slot].copy()
        results = run(*arrays)
        for slot, i in self._written.items():
            tensor, (_, order) = args[i].data, self._dense[i]
            (tensor.permute(order) if order else tensor).copy_(as_tensor(arrays[slot], tensor.dtype))
        return results

    def _record(self, executable: Executable, arrays: Sequence[Any]) -> None:
        pairs = zip(self._readers, arrays, strict=False)
        copied = {self._titles[i]: _NOT_DENSE for (i, _), array in pairs if not array.flags.c_contiguous}
        copied |= {executable.outputs[i].name: "its shape depends on data" for i in executable._image.handed_over}
        for recording in OPEN_RECORDINGS:
            graph = next((graph for graph in recording.graphs if graph.executable is executable), None)
            if graph is None:
                inputs = tuple([array.copy() for array in arrays])
                frozen = {self._titles[i]: size for i, size in self._frozen.items()}
                recording.graphs.append(graph := CompiledGraph(self._name, executable, inputs, frozen, self._unfrozen))
            graph.calls += 1
            graph.copied |= copied


def _contiguous(array: Any, _: TensorSpec) -> Any:
    """PyTorch has checked the dtype. Its own kernels read unaligned memory where it lies, and ours can too."""
    return array if array.flags.c_contiguous else array.copy()


def _in_order(order: Order, tensor: torch.Tensor) -> Any:
    return borrow_array(tensor.permute(order))


def _whole_storage(tensor: torch.Tensor) -> Any:
    return borrow_array(tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0))


def _transpose(value: Value, order: Order) -> Value:
    """Permute the axes by `order`. The axis of a complex tensor's two parts stays last."""
    return b.transpose(value, [*order, *range(len(order), value.rank)]) if order else value
