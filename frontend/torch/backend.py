"""`torch.compile(model, backend="cinn_py")`. PyTorch finds `backend` through the package's entry point."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state

from cinn_py.errors import ArgumentError
from cinn_py.frontend.torch.decompositions import decompositions
from cinn_py.frontend.torch.runner import Runner
from cinn_py.frontend.torch.sizes import formula_of
from cinn_py.frontend.torch.tensors import example_of
from cinn_py.frontend.torch.views import tied_to_offset, unview_fresh_outputs, writes_to_inputs


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Have PyTorch split a graph into functional forward and backward graphs of ATen ops, and compile each.

    With `options={"fallback": True}`, an op that cinn_py lacks runs in PyTorch. `mode` and the other options are
    inductor's settings. Libraries pass them to every backend, and they change nothing here.
    """
    if not isinstance(falls_back := (options or {}).get("fallback", False), bool):
        raise ArgumentError(f"the option `fallback` is True or False, not {falls_back!r}")
    name = f"graph {torch._guards.CompileContext.current_compile_id()}"

    def forward(graph: torch.fx.GraphModule, _: Sequence[Any], *, freezes: bool = False) -> Runner:
        _guard_offsets(graph.graph, module.graph)
        facts = torch._guards.TracingContext.get().fw_metadata
        visible = slice(facts.num_mutated_inp_runtime_indices, facts.num_forward)
        unview_fresh_outputs(graph.graph, visible, module.graph)
        written = set(facts.mutated_inp_runtime_indices)
        _describe_inputs(graph.graph, module.graph, set(facts.static_input_indices if freezes else ()), written)
        return Runner(name, _replace_rng_states(graph), visible, falls_back)

    return aot_autograd(
        fw_compiler=forward,
        bw_compiler=lambda graph, _: Runner(f"{name} backward", _replace_rng_states(graph), slice(None), falls_back),
        inference_compiler=lambda graph, examples: forward(graph, examples, freezes=True),
        decompositions=decompositions(core_aten_decompositions()),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=not torch.is_grad_enabled(),
    )(module, examples)


def _describe_inputs(graph: torch.fx.Graph, traced: torch.fx.Graph, weights: set[int], written: set[int]) -> None:
    """Notes on each placeholder what the user calls it, and whether it is a weight that the graph writes."""
    inputs, updated = traced.find_nodes(op="placeholder"), writes_to_inputs(graph)
    for position, node in enumerate(graph.find_nodes(op="placeholder")):
        origin = node.meta["desc"]
        if isinstance(origin, PlainAOTInput) and (source := getattr(inputs[origin.idx], "_dynamo_source", None)):
            path = re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", source.name)
            node.meta["title"] = re.sub(r"^[LG]\['(\w+)'\]", r"\1", path)
        node.meta["is_weight"] = position in weights
        node.meta["is_written"] = position in written or node in updated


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
