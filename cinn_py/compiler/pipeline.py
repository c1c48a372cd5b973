"""The pipeline from a graph to native code, from top to bottom.

To add a graph pass, write it in `graph/passes/` and give it a line in `GRAPH_PASSES`.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any

from numpy.typing import NDArray

from cinn_py.compiler.assembly import Linked, dims_of
from cinn_py.compiler.cache_keys import cache_key
from cinn_py.compiler.choices import Choices
from cinn_py.compiler.entry_builder import EntryBuilder, Progress
from cinn_py.compiler.folded import earlier_results, run_into_weights
from cinn_py.compiler.kernel_pool import KernelPool, kernel_pool
from cinn_py.compiler.request import Request
from cinn_py.compiler.requirements import requirements_of
from cinn_py.compiler.selection import select
from cinn_py.compiler.user_kernels import fuse_with_strategies, with_layer_strategy
from cinn_py.compiler.user_strategies import customised
from cinn_py.compiler.workers import Workers, workers_for
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.cpu import IMPLEMENTATIONS
from cinn_py.graph.nodes import Constant, Input, Value, nodes_of
from cinn_py.graph.passes import algebra, idioms, simplify
from cinn_py.graph.passes.arena import plan_arena
from cinn_py.graph.passes.buffers import Placement
from cinn_py.graph.passes.folding import Batch, fold_constants
from cinn_py.graph.passes.inplace import place_with_updates
from cinn_py.graph.passes.layout import sink_transposes
from cinn_py.graph.passes.partial_updates import as_partial_writes
from cinn_py.graph.passes.partition import Piece, partition, with_runs
from cinn_py.graph.rewriting import Context, Rules, replaced, rewrite
from cinn_py.ir.entry import FIRST_ARGUMENT, Buffer, Run
from cinn_py.runtime.image import Image
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.immutable import immutable
from cinn_py.target import host

_MOST_SHARED_DIMS = 8
"""With more, as when each layer's KV cache has a length of its own, layers share kernels only if those rename them."""


@immutable
class Compilation:
    """A request, and where its kernels and its progress go."""

    request: Request
    progress: Progress = field(default_factory=Progress)
    pool: KernelPool | None = None
    """It compiles each kernel apart. Without one, the kernels are emitted in the module of the entry function."""
    arenas: list[memoryview] = field(default_factory=list)
    """The batches of constant folding share their working memory, as fresh pages are slow."""
    batches: dict[Batch, Sequence[NDArray[Any]]] = field(default_factory=dict)
    """The results of those that have been folded."""

    def folded(self, batch: Batch) -> Sequence[NDArray[Any]]:
        if batch not in self.batches:
            with default_float_mode():
                self.batches[batch] = _evaluate(batch.values, self)
        return self.batches[batch]

    def image(self, linked: Linked) -> Image:
        if not self.pool:
            return linked.image(self.request.cpu)
        return linked.image(self.request.cpu, functools.partial(self.pool.object_code, optimises=linked.has_hot_entry))


Graph = Sequence[Value]
"""The outputs, from which the rest of a graph is reached."""

GRAPH_PASSES: dict[str, Callable[[Graph, Compilation], Graph]] = {
    "user_ops": lambda graph, c: customised(graph) if c.request.is_customised else graph,
    "layout": lambda graph, _: sink_transposes(graph),
    "simplify": lambda graph, c: _rewrite(graph, c),
    "algebra": lambda graph, c: graph if c.request.is_exact else _rewrite(graph, c, idioms.RULES, algebra.RULES),
    "select": lambda graph, c: select(graph, c.request, lambda piece: kernels_of(piece)[1]),
    "writes": lambda graph, c: as_partial_writes(graph, c.request.inputs, c.request.overwrites),
    "fold": lambda graph, c: fold_constants(graph, c.folded),
    "user_kernels": lambda graph, c: customised(graph, only_internal=True) if c.request.is_customised else graph,
}
"""The passes in running order. The first and last mark calls with a user's strategy, which no pass may rewrite."""


def compile_graph(
    request: Request,
    report: Callable[[int, int], None] | None = None,
    workers: Workers | None = None,
    is_cached: bool = False,
) -> Image:
    progress = Progress(report)
    with kernel_pool(progress.advance, workers or workers_for(request.outputs)) as pool:
        pool.stores_weights = is_cached
        compilation = Compilation(request, progress, pool)
        try:
            return compilation.image(link_graph(compilation))
        finally:  # the optimised graph is cyclic garbage, and must not keep these until a collection
            compilation.arenas.clear()
            compilation.batches.clear()


def link_graph(compilation: Compilation) -> Linked:
    """Every step but the last. `Linked.image` then emits the entry function and makes its object code."""
    request = compilation.request.specialised()  # write `shapes` and `hints` into the graph
    actions, pieces = partition(request.inputs, request.outputs, request.overwrites)  # cut at control flow
    builder, runs = EntryBuilder(request, compilation.progress, compilation.pool), dict[Run, Run]()
    for run, piece in pieces.items():
        requirements = requirements_of(piece.outputs)  # of the graph as it was written, whatever the passes remove
        graph = optimise(_request_for(piece, request), compilation)  # run GRAPH_PASSES
        placement, kernels = kernels_of(graph)  # fuse, and assign buffers
        arena = plan_arena(placement)
        runs[run] = builder.add(replace(piece, outputs=graph.outputs), kernels, arena, requirements)
    return builder.link(with_runs(actions, runs))  # fold constants, and wait for the kernels


def optimise(piece: Request, compilation: Compilation | None = None, last_pass: str | None = None) -> Request:
    """Run the graph passes on a piece of a specialised request. A graph of constants has been through them already."""
    graph: Graph = piece.outputs
    compilation = replace(compilation, request=piece) if compilation else Compilation(piece)
    for name, graph_pass in () if piece.runs_once else GRAPH_PASSES.items():
        graph = graph_pass(graph, compilation)
        if name == last_pass:
            break
    return piece.with_outputs(graph)


def kernels_of(piece: Request) -> tuple[Placement, list[GraphKernel]]:
    """Where the values of an optimised graph lie, and the kernel of each step of a run."""
    groups = fuse_with_strategies(piece.outputs, Choices(piece.recorded, piece.choice_log).for_fusion, piece.cpu)
    placement = place_with_updates(piece.inputs, piece.outputs, groups, piece.overwrites, IMPLEMENTATIONS)
    groups = [group for group in placement.kernels if any(value.size != 0 for value in group.outputs)]
    groups = list(map(with_layer_strategy, groups)) if piece.is_customised and not piece.runs_once else groups
    has_many_dims = len(dims_of(feed.shape for feed in piece.inputs)) > _MOST_SHARED_DIMS
    return placement, [GraphKernel(group, placement.views, piece.runs_once, has_many_dims) for group in groups]


def pieces_of(request: Request) -> list[Request]:
    """Splits a specialised request into requests with no control flow, in the order of `steps`. Most give one."""
    _, pieces = partition(request.inputs, request.outputs, request.overwrites)
    return [_request_for(piece, request) for piece in pieces.values()]


def _request_for(piece: Piece, whole: Request) -> Request:
    first_output = FIRST_ARGUMENT + len(whole.inputs)
    titles: dict[Buffer, str] = {position: name for position, (name, _) in enumerate(whole.fetches, first_output)}
    titles |= {at: feed.name for at, feed in enumerate(whole.inputs, FIRST_ARGUMENT)}
    names = [titles.get(buffer, f"made{i}") for i, buffer in enumerate(piece.buffers[len(piece.inputs) :])]
    fetches = list(zip(names, piece.outputs, strict=True))
    return replace(whole, inputs=piece.inputs, fetches=fetches, overwrites=piece.overwrites)


def _rewrite(graph: Graph, compilation: Compilation, *rules: Rules) -> Graph:
    request = compilation.request
    return rewrite(graph, Context(request.cpu, request.is_exact), simplify.RULES, *rules)


def evaluate(constants: Graph, request: Request) -> Sequence[NDArray[Any]]:
    """The elements of values that depend on no input."""
    with kernel_pool(lambda: None, Workers()) as pool:
        return Compilation(request, pool=pool).folded(Batch(constants))


def _evaluate(constants: Graph, compilation: Compilation) -> Sequence[NDArray[Any]]:
    """Compiles and runs the constant part of a graph, as a program whose inputs are the weights."""
    request, pool = compilation.request, compilation.pool
    cpu = request.cpu if request.cpu.runs_here else host()
    folding = Request([], [("", x) for x in constants], {}, {}, cpu, request.threads, True, {}, runs_once=True)
    if (earlier := earlier_results(key := cache_key(folding))) is not None:
        return earlier
    operands = dict.fromkeys(operand for node in nodes_of(constants) for operand in node.operands)
    sources = {x: Input(f"weight{i}", x.shape, x.dtype) for i, x in enumerate(operands) if isinstance(x, Constant)}
    fetches = [(f"folded{i}", value) for i, value in enumerate(replaced(constants, dict(sources.items())))]
    compilation = replace(compilation, request=replace(folding, inputs=list(sources.values()), fetches=fetches))
    image = compilation.image(link_graph(compilation))
    threads = pool.idle_threads(request.threads) if pool else request.threads
    return run_into_weights(image, threads, compilation.arenas, [x.array for x in sources], key)
