"""The pipeline from a graph to native code, from top to bottom.

To add a graph pass, write it in `graph/passes/` and give it a line in `GRAPH_PASSES`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from cinn_py.codegen.background import Start, at_once, second_thread
from cinn_py.codegen.kernels import Kernels
from cinn_py.compiler.assembly import Linked
from cinn_py.compiler.entry_builder import EntryBuilder, Progress
from cinn_py.compiler.request import Request
from cinn_py.compiler.requirements import requirements_of
from cinn_py.compiler.user_strategies import customised
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.cpu import IMPLEMENTATIONS
from cinn_py.graph.nodes import Constant, Input, Value, nodes_of
from cinn_py.graph.passes import algebra, simplify
from cinn_py.graph.passes.arena import plan_arena
from cinn_py.graph.passes.buffers import Placement
from cinn_py.graph.passes.folding import Arrays, fold_constants
from cinn_py.graph.passes.fusion import fuse
from cinn_py.graph.passes.inplace import place_with_updates
from cinn_py.graph.passes.layout import sink_transposes
from cinn_py.graph.passes.partition import Piece, partition, with_runs
from cinn_py.graph.rewriting import Context, Rules, replaced, rewrite
from cinn_py.ir.entry import FIRST_ARGUMENT, Buffer, Run
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image import Image
from cinn_py.target import host


@dataclass(frozen=True)
class Compilation:
    """A request, and where its kernels and its progress go."""

    request: Request
    progress: Progress = field(default_factory=Progress)
    emitted: Kernels | None = None
    """It gets each kernel as soon as that is scheduled, so that LLVM works while Python goes on."""
    start: Start = at_once


Graph = Sequence[Value]
"""The outputs, from which the rest of a graph is reached."""

GRAPH_PASSES: dict[str, Callable[[Graph, Compilation], Graph]] = {
    "user_ops": lambda graph, c: customised(graph) if c.request.is_customised else graph,
    "layout": lambda graph, _: sink_transposes(graph),
    "simplify": lambda graph, c: _rewrite(graph, c),
    "algebra": lambda graph, c: graph if c.request.is_exact else _rewrite(graph, c, algebra.RULES),
    "select": lambda graph, c: _rewrite(graph, c, *(implementation.rules for implementation in IMPLEMENTATIONS)),
    "fold": lambda graph, c: fold_constants(graph, lambda constants: _evaluate(constants, c)),
    "user_kernels": lambda graph, c: customised(graph, only_internal=True) if c.request.is_customised else graph,
}
"""The passes in running order. The first and last mark calls with a user's strategy, which no pass may rewrite."""


def compile_graph(request: Request, report: Callable[[int, int], None] | None = None) -> Image:
    progress = Progress(report)
    with second_thread() as start:
        emitted = Kernels(request.cpu, progress.advance, start)
        return link_graph(Compilation(request, progress, emitted, start)).image(request.cpu, emitted)


def link_graph(compilation: Compilation) -> Linked:
    """Every step up to LLVM's. `Linked.image` then emits the entry function and makes the object code."""
    request = compilation.request.specialised()  # write `shapes` and `hints` into the graph
    actions, pieces = partition(request.inputs, request.outputs, request.overwrites)  # cut at control flow
    builder, runs = EntryBuilder(request, compilation.progress, compilation.emitted), dict[Run, Run]()
    for run, piece in pieces.items():
        requirements = requirements_of(piece.outputs)  # of the graph as it was written, whatever the passes remove
        graph = optimise(_request_for(piece, request), compilation)  # run GRAPH_PASSES
        placement, kernels = kernels_of(graph)  # fuse, and assign buffers
        arena = plan_arena(placement)
        runs[run] = builder.add(replace(piece, outputs=graph.outputs), kernels, arena, requirements)  # schedule, emit
    return builder.link(with_runs(actions, runs))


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
    groups = fuse(piece.outputs, IMPLEMENTATIONS)
    placement = place_with_updates(piece.inputs, piece.outputs, groups, piece.overwrites, IMPLEMENTATIONS)
    groups = [group for group in placement.kernels if any(value.size != 0 for value in group.outputs)]
    return placement, [GraphKernel(group, placement.views, piece.runs_once) for group in groups]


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


def _evaluate(constants: Graph, compilation: Compilation) -> Arrays:
    """Compile the constant part of a graph as a program whose inputs are the weights, and start its one run."""
    request, progress, start = compilation.request, compilation.progress, compilation.start
    operands = dict.fromkeys(operand for node in nodes_of(constants) for operand in node.operands)
    weights = {x: Input(f"weight{i}", x.shape, x.dtype) for i, x in enumerate(operands) if isinstance(x, Constant)}
    fetches = [(f"folded{i}", value) for i, value in enumerate(replaced(constants, dict(weights.items())))]
    cpu = request.cpu if request.cpu.runs_here else host()
    folding = Request(list(weights.values()), fetches, {}, {}, cpu, request.threads, True, {}, runs_once=True)
    emitted = Kernels(cpu, progress.advance, start)
    image = link_graph(Compilation(folding, progress, emitted, start)).emit(cpu, emitted)
    arrays = [weight.array for weight in weights]
    return start(lambda: Executable(image(), request.threads)(*arrays))
