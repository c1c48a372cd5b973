"""Runs one graph of `torch.compile`, and compiles it again when what it was compiled for has changed."""

from collections.abc import Hashable, Sequence
from typing import Any

import torch

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.frontend.torch.fallback import Boxed, run_around
from cinn_py.frontend.torch.importer import LackingOpsError
from cinn_py.frontend.torch.mapped_weights import move_out_of_files
from cinn_py.frontend.torch.native_graph import NativeGraph
from cinn_py.frontend.torch.sizes import formula_of
from cinn_py.frontend.torch.watching import Watch, obstacle_to_watching

_MOST_VARIANTS = 64
_MOST_CHANGES = 3
"""After weights have changed this often, none stays a constant, so that editing them one by one cannot stall."""


class Runner:
    """It compiles on the first call, which has the weights, and whose errors PyTorch does not hide.

    Weights are compiled in as constants. One that changes is an input from then on, which takes another compile.
    If an op needs a dynamic size at compile time, there is a variant for each set of sizes.
    """

    def __init__(self, name: str, module: torch.fx.GraphModule, visible: slice, falls_back: bool) -> None:
        self._boxed_call = True  # tells PyTorch to pass the arguments as one list
        self._name, self._module, self._visible, self._falls_back = name, module, visible, falls_back
        placeholders = enumerate(module.graph.find_nodes(op="placeholder"))
        self._weights = {i: _obstacle_in_graph(node) for i, node in placeholders if _is_weight(node)}
        """For each weight's position, why it is no constant, or None."""
        self._fixes_sizes, self._changes = False, 0
        self._variants: dict[Hashable, tuple[Boxed, Watch]] = {}

    def __call__(self, args: list[Any]) -> list[Any]:
        run, watch = self._variants.get(self._fixes_sizes and _sizes_in(args)) or self._compile(args)
        if changed := watch.changed(args):
            self._changes += 1
            others = self._weights if self._changes >= _MOST_CHANGES else {}
            self._weights |= {i: reason or "other weights keep changing" for i, reason in others.items()}
            self._weights |= dict.fromkeys(changed, "it has changed")
            self._variants = {}
            run, _ = self._compile(args)
        return run(args)

    def _compile(self, args: list[Any]) -> tuple[Boxed, Watch]:
        move_out_of_files(args[i] for i in self._weights)
        obstacles = {i: reason or obstacle_to_watching(args[i]) for i, reason in self._weights.items()}
        watch = Watch({i: args[i] for i, obstacle in obstacles.items() if not obstacle})
        try:
            run: Boxed = self._native(args, obstacles)
        except LackingOpsError as error:
            if not self._falls_back:
                raise UnsupportedError(str(error)) from None
            run, watch = run_around(self._module, error.nodes, self._runner_for_piece), Watch({})
        if len(self._variants) >= _MOST_VARIANTS:
            self._variants.clear()
        self._variants[self._fixes_sizes and _sizes_in(args)] = run, watch
        return run, watch

    def _native(self, args: list[Any], weights: dict[int, str | None]) -> NativeGraph:
        try:
            return NativeGraph(self._name, self._module, args, weights, self._visible, self._fixes_sizes)
        except (ArgumentError, UnsupportedError):
            if self._fixes_sizes or not any(isinstance(arg, int) for arg in args):  # each dynamic size is an argument
                raise
        graph, self._fixes_sizes = NativeGraph(self._name, self._module, args, weights, self._visible, True), True
        return graph

    def _runner_for_piece(self, piece: torch.fx.GraphModule) -> "Runner":
        first = next(node for node in piece.graph.nodes if node.op == "call_function")
        return Runner(f"{self._name} from {first.name}", piece, slice(None), falls_back=True)


def _sizes_in(args: Sequence[Any]) -> Hashable:
    return tuple([arg if isinstance(arg, int) else getattr(arg, "shape", None) for arg in args])


def _is_weight(node: torch.fx.Node) -> bool:
    return bool(node.meta.get("is_weight")) and isinstance(node.meta["val"], torch.Tensor)


def _obstacle_in_graph(weight: torch.fx.Node) -> str | None:
    example = weight.meta["val"]
    if not all(formula_of(size).is_Integer for size in (*example.shape, *example.stride())):
        return "its shape is dynamic"
    return "the graph writes it" if weight.meta["is_written"] else None
