"""Edits and runs the graph that is being quantised."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cinn_py import ir, ops
from cinn_py.compiler.pipeline import compile_graph, evaluate, optimise
from cinn_py.compiler.request import Request
from cinn_py.compiler.requirements import requirements_of
from cinn_py.graph.nodes import Constant, Input, Node, State, Value, apply, in_layer, nodes_of
from cinn_py.graph.program import input_ports
from cinn_py.graph.rewriting import replaced, with_operands
from cinn_py.ir import dtypes
from cinn_py.ops.requirements import required
from cinn_py.quantization.samples import Array
from cinn_py.runtime.executable import Executable
from cinn_py.specs import numpy_dtype
from cinn_py.support.gc_pause import collector_paused
from cinn_py.target import host

Edit = Callable[[Node, Callable[[Value], Value]], Value | None]
"""Takes a node and the new version of each earlier value. Gives the new version of its result, or None to copy it."""


def layers_of(outputs: Sequence[Value]) -> list[Node]:
    """The matmuls and convolutions of floats by constant weights."""
    nodes = [node for node in nodes_of(outputs) if node.op in (ops.matmul, ops.conv, ops.conv_transpose)]
    operands = {node: node.operands for node in nodes}
    return [
        node for node, (x, w) in operands.items() if w.is_constant and not x.is_constant and w.dtype in dtypes.FLOATS
    ]


def edited(outputs: Sequence[Value], edit: Edit) -> list[Value]:
    new: dict[Value, Value] = {}

    def current(x: Value) -> Value:
        return new.get(x, x)

    for node in nodes_of(outputs):
        with in_layer(node.layer):
            result = edit(node, current)
            new.update(zip(node.results, [result] if result else with_operands(node, new).results, strict=True))
    return list(map(current, outputs))


def with_norms_folded(request: Request) -> Request:
    """The graph as the kernels are chosen for it: channels-last, with batch norms in the weights.

    The passes drop ops whose only effect is a condition on sizes, so the first output takes those conditions over.
    """
    optimised = optimise(replace(request, is_customised=False), last_pass="algebra")
    first, *others = optimised.outputs
    kept = {each.condition for each in requirements_of(optimised.outputs)}
    for each in requirements_of(request.outputs):
        if each.condition not in kept and each.kind != "memory":
            first = apply(required, first, ir.select(each.condition, 1, 0), each.message)
    return request.with_outputs([first, *others])


@collector_paused()
def runnable(request: Request, inputs: Sequence[Input], outputs: Sequence[Value]) -> Executable:
    """Compiles values for this machine, without the cache, which has no use for them.

    No input is updated, and the caller supplies the state like any other input.
    """
    if plain := {x: Input(x.name, x.shape, x.dtype) for x in inputs if isinstance(x, State)}:
        inputs = [plain[x] if isinstance(x, State) else x for x in inputs]
        outputs = replaced(outputs, dict(plain.items()))
    fetches = [
        *request.fetches[: len(outputs)],
        *((f"probed{i}", x) for i, x in enumerate(outputs[len(request.fetches) :])),
    ]
    cpu = request.cpu if request.cpu.runs_here else host()
    own = replace(request, inputs=inputs, fetches=fetches, cpu=cpu, overwrites={}).with_outputs(outputs)
    return Executable(compile_graph(own), request.threads)


def initial_state(request: Request) -> dict[int, Array]:
    """The first value of each state, by its position among the inputs."""
    state = {}
    for position, feed in enumerate(request.inputs):
        if isinstance(feed, State):
            ((_, port),) = input_ports([feed], request.complex_names)
            array = state[position] = np.zeros(tuple(map(ir.estimate, port.shape)), numpy_dtype(port.dtype))
            array.reshape(-1).view("uint8")[: len(feed.initial)] = np.frombuffer(feed.initial, "uint8")
    return state


def arrays_of(constants: Sequence[Value], request: Request) -> dict[Value, Array]:
    """The elements of constant values, such as weights with a batch norm folded in."""
    arrays: dict[Value, Array] = {x: x.array for x in constants if isinstance(x, Constant)}
    if computed := list(dict.fromkeys(x for x in constants if x not in arrays)):
        arrays |= zip(computed, evaluate(computed, request), strict=True)
    return arrays
