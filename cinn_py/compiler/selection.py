"""The pass that gives each layer its implementation, by its record or else by the cost models."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from cinn_py.compiler.choices import Choice, ChoiceLog, Choices
from cinn_py.compiler.records import Settings
from cinn_py.compiler.request import Request
from cinn_py.compiler.user_strategies import customised
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.cpu import IMPLEMENTATIONS
from cinn_py.graph.nodes import Value
from cinn_py.graph.passes import simplify
from cinn_py.graph.passes.folding import fold_constants
from cinn_py.graph.rewriting import Context, rewrite

KernelsOf = Callable[[Request], Sequence[GraphKernel]]


def select(graph: Sequence[Value], request: Request, kernels_of: KernelsOf) -> list[Value]:
    """Replaces public ops with internal ones.

    The first release recorded kernels only. A layer without a record gets the implementation that it had then, if the
    kernel that comes of it has one.
    """
    recorded = request.recorded
    graph = request.choice_log.numbered(graph) if request.choice_log else graph
    selected = _select(graph, request, choices := Choices(recorded, request.choice_log))
    released = {key: x.released for key, x in choices.made.items() if key not in recorded and _has_changed(x)}
    if released and any(recorded.values()) and (kept := _with_tuned_kernels(released, graph, request, kernels_of)):
        return _select(graph, request, Choices({**recorded, **kept}))
    return selected


def _select(graph: Sequence[Value], request: Request, choices: Choices) -> list[Value]:
    context = Context(request.cpu, request.is_exact, choices.for_node)
    return rewrite(graph, context, simplify.RULES, *(implementation.rules for implementation in IMPLEMENTATIONS))


def _has_changed(choice: Choice) -> bool:
    return any(choice.knobs.chosen.get(name, option) != option for name, option in choice.released.items())


def _with_tuned_kernels(
    settings: Mapping[str, Settings], graph: Sequence[Value], request: Request, kernels_of: KernelsOf
) -> dict[str, Settings]:
    """Those of the layers' `settings` that lead to a kernel with a record."""
    choices = Choices({**request.recorded, **settings})
    selected = _select(ChoiceLog().numbered(graph), request, choices)
    graph = fold_constants(selected, lambda _: ())  # keys need no contents
    graph = customised(graph, only_internal=True) if request.is_customised else graph
    kernels = kernels_of(replace(request.with_outputs(graph), choice_log=None))
    groups = [kernel.group for kernel in kernels if kernel.group.implementation and request.recorded.get(kernel.key)]
    tuned = {node.layer for group in groups for node in group.nodes}
    return {key: each for key, each in settings.items() if key in choices.made and choices.made[key].layers & tuned}
