"""`torch.compile(model, backend="cinn_py")`. PyTorch finds `backend` through the package's entry point."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.frontend.torch.decompositions import decompositions
from cinn_py.frontend.torch.native_graph import NativeGraph
from cinn_py.frontend.torch.sizes import formula_of
from cinn_py.frontend.torch.tensors import example_of
from cinn_py.frontend.torch.views import tied_to_offset, unview_fresh_outputs
from cinn_py.frontend.torch.watching import fingerprint

_MOST_VARIANTS = 64


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Have PyTorch split a graph into functional forward and backward graphs of ATen ops, and compile each.

    `mode` and `options` are inductor's settings. Libraries pass them to every backend, and they change nothing here.
    """

    def forward(graph: torch.fx.GraphModule, _: Sequence[Any], *, freezes: bool = False) -> _Runner:
        _guard_offsets(graph.graph, module.graph)
        facts = torch._guards.TracingContext.get().fw_metadata
        visible = slice(facts.num_mutated_inp_runtime_indices, facts.num_forward)
        unview_fresh_outputs(graph.graph, visible, module.graph)
        return _Runner(graph, visible, facts.static_input_indices if freezes else ())

    return aot_autograd(
        fw_compiler=forward,
        bw_compiler=lambda graph, _: _Runner(graph, slice(None)),
        inference_compiler=lambda graph, examples: forward(graph, examples, freezes=True),
        decompositions=decompositions(core_aten_decompositions()),
        partition_fn=min_cut_rematerialization_partition,
    )(module, examples)


def _guard_offsets(graph: torch.fx.Graph, traced: torch.fx.Graph) -> None:
    """Have PyTorch trace again for another storage offset, which it bakes into a graph but does not check."""
    inputs = traced.find_nodes(op="placeholder")
    for node in tied_to_offset(graph):
        origin = node.meta["desc"]  # the common base of aliased inputs is none of them
        for tied in [inputs[origin.idx]] if isinstance(origin, PlainAOTInput) else inputs:
            example = tied.meta["example_value"]
            if isinstance(example, torch.Tensor) and formula_of(example.storage_offset()).is_Integer:
                offset = TensorPropertySource(tied._dynamo_source, TensorProperty.STORAGE_OFFSET)
                install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))


class _Runner:
    """Runs one graph. It compiles on the first call, which has the weights, and whose errors PyTorch does not hide.

    The inputs at `weight_positions` are compiled in as constants. If one ever changes, the graph is compiled
    once more, and takes them as inputs from then on. If an op needs a dynamic size at compile time, there is a
    variant for each set of sizes.
    """

    def __init__(self, module: torch.fx.GraphModule, visible: slice, weight_positions: Sequence[int] = ()) -> None:
        examples = [node.meta.get("val") for node in module.graph.find_nodes(op="placeholder")]
        self._boxed_call = True  # tells PyTorch to pass the arguments as one list
        self._module, self._visible = _replace_rng_states(module), visible
        self._weight_positions = [i for i in weight_positions if _has_fixed_shape(examples[i])]
        self._fixes_sizes = False
        self._variants: dict[Hashable, tuple[NativeGraph, list[int], list[Hashable]]] = {}

    def __call__(self, args: list[Any]) -> list[Any]:
        graph, watched, fingerprints = self._variants.get(self._fixes_sizes and _sizes_in(args)) or self._compile(args)
        if watched and [fingerprint(args[i]) for i in watched] != fingerprints:
            self._weight_positions, self._variants = [], {}
            graph, *_ = self._compile(args)
        return graph(args)

    def _compile(self, args: list[Any]) -> tuple[NativeGraph, list[int], list[Hashable]]:
        watched = [i for i in self._weight_positions if fingerprint(args[i]) is not None]
        try:
            graph = NativeGraph(self._module, args, watched, self._visible, self._fixes_sizes)
        except (ArgumentError, UnsupportedError):
            if self._fixes_sizes or not any(isinstance(arg, int) for arg in args):  # each dynamic size is an argument
                raise
            graph, self._fixes_sizes = NativeGraph(self._module, args, watched, self._visible, True), True
        if len(self._variants) >= _MOST_VARIANTS:
            self._variants.clear()
        variant = graph, watched, [fingerprint(args[i]) for i in watched]
        self._variants[self._fixes_sizes and _sizes_in(args)] = variant
        return variant


def _sizes_in(args: Sequence[Any]) -> Hashable:
    return tuple([arg if isinstance(arg, int) else getattr(arg, "shape", None) for arg in args])


def _has_fixed_shape(example: Any) -> bool:
    return isinstance(example, torch.Tensor) and all(formula_of(size).is_Integer for size in example.shape)


def _replace_rng_states(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Under activation checkpointing, the backward graph repeats random ops from RNG states that the forward one saved.

    Each such state becomes one random number, which the op takes as its `seed` in both graphs.
    """
    if not any(node.target in (run_and_save_rng_state, run_with_rng_state) for node in module.graph.nodes):
        return module
    graph = copy.deepcopy(module.graph)
    for node in graph.find_nodes(op="call_function", target=run_and_save_rng_state):
        seed, draw = sorted(node.users, key=lambda item: item.args[1])
        seed.target, seed.args = torch.ops.aten.randint.default, (2**62, [])
        _draw_from(seed, draw, node.args, node.kwargs)
        seed.append(draw)
        graph.erase_node(node)
    for node in graph.find_nodes(op="call_function", target=run_with_rng_state):
        _draw_from(node.args[0], node, node.args[1:], node.kwargs)
    return torch.fx.GraphModule(module, graph)


def _draw_from(seed: torch.fx.Node, draw: torch.fx.Node, call: tuple[object, ...], named: dict[str, object]) -> None:
    draw.target, draw.args, draw.kwargs = call[0], call[1:], {**named, "seed": seed}
    args, settings = torch.fx.map_arg((draw.args, named), example_of)
    with seed.meta["val"].fake_mode:
        seed.meta["val"], draw.meta["val"] = torch.empty((), dtype=torch.int64), draw.target(*args, **settings)
