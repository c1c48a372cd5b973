"""Random ops under activation checkpointing, which the backward graph draws again from the forward graph's state."""

from __future__ import annotations

import copy

import torch
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state

from cinn_py.frontend.torch.tensors import example_of


def with_seeds_for_states(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
    """Each saved state becomes one random number, which the op takes as its `seed` in both graphs."""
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
