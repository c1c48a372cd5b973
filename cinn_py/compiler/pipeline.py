"""The road from a graph to an image."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.codegen.background import Start, at_once, second_thread
from cinn_py.codegen.kernels import Kernels
from cinn_py.compiler import kernels, user_strategies
from cinn_py.compiler.assembly import Linked, dims_of
from cinn_py.compiler.request import Request
from cinn_py.compiler.requirements import requirements_of
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.cpu import IMPLEMENTATIONS
from cinn_py.errors import RecordWarning
from cinn_py.graph.nodes import Constant, Input, Value, depends_on_data, dims_in, nodes_of
from cinn_py.graph.passes.arena import plan_arena
from cinn_py.graph.passes.buffers import Allocation, Argument, Placement, View
from cinn_py.graph.passes.folding import fold_constants
from cinn_py.graph.passes.fusion import fuse
from cinn_py.graph.passes.inplace import place_with_updates
from cinn_py.graph.passes.optimise import optimise
from cinn_py.graph.passes.partition import Piece, cut
from cinn_py.graph.program import input_ports, ports_of
from cinn_py.graph.rewriting import replaced
from cinn_py.ir import dtypes
from cinn_py.ir.entry import ARENA, CONSTANTS, FIRST_ARGUMENT, Address, Buffer, Heap, KernelCall, Run
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tracing import Requirement
from cinn_py.runtime import memory
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image import ALIGNMENT, Image, Step
from cinn_py.support.float_mode import default_float_mode
from cinn_py.target import host


@dataclass
class Progress:
    report: Callable[[int, int], None] | None = None
    done: int = 0
    total: int = 0

    def advance(self) -> None:
        self.done += 1
        if self.report:
            with default_float_mode():  # undoes whatever the caller's function sets
                self.report(self.done, self.total)


def compile_graph(request: Request, report: Callable[[int, int], None] | None = None) -> Image:
    progress = Progress(report)
    with second_thread() as start:
        emitted = Kernels(request.cpu, progress.advance, start)
        return link_graph(request, progress, emitted, start).image(request.cpu, emitted)


def link_graph(request: Request, progress: Progress, emitted: Kernels | None = None, start: Start = at_once) -> Linked:
    """`emitted` gets each kernel as soon as it is scheduled, if it can be emitted by then."""
    assembly = _Assembly(request.specialised(), progress, emitted)

    def lower(piece: Piece) -> Run:
        requirements = requirements_of(piece.outputs)  # of the graph as the user wrote it, whatever the passes remove
        outputs = optimised(_request_for(piece, assembly.request), progress, start).outputs
        return assembly.run_of(replace(piece, outputs=outputs), requirements)

    return assembly.linked(lower)


def pieces_of(request: Request) -> list[Request]:
    """A specialised request as requests with no control nodes, in the order of `steps`. Most are just one."""
    pieces: list[Request] = []

    def note(piece: Piece) -> Run:
        pieces.append(_request_for(piece, request))
        return Run(())

    cut(request.inputs, request.outputs, request.overwrites, note)
    return pieces


def _request_for(piece: Piece, whole: Request) -> Request:
    first_output = FIRST_ARGUMENT + len(whole.inputs)
    titles: dict[Buffer, str] = {position: name for position, (name, _) in enumerate(whole.fetches, first_output)}
    titles |= {at: feed.name for at, feed in enumerate(whole.inputs, FIRST_ARGUMENT)}
    names = [titles.get(buffer, f"made{i}") for i, buffer in enumerate(piece.buffers[len(piece.inputs) :])]
    fetches = list(zip(names, piece.outputs, strict=True))
    return replace(whole, inputs=piece.inputs, fetches=fetches, overwrites=piece.overwrites)


def optimised(request: Request, progress: Progress | None = None, start: Start = at_once) -> Request:
    """A piece of a specialised request, with the graph that is cut into kernels."""
    counter = progress or Progress()

    def evaluate(values: Sequence[Value]) -> Callable[[], Sequence[NDArray[Any]]]:
        operands = dict.fromkeys(operand for node in nodes_of(values) for operand in node.operands)
        weights = {x: Input(f"weight{i}", x.shape, x.dtype) for i, x in enumerate(operands) if isinstance(x, Constant)}
        named = [(f"folded{i}", value) for i, value in enumerate(replaced(values, dict(weights.items())))]
        cpu = request.cpu if request.cpu.runs_here else host()
        folding = replace(
            request, inputs=list(weights.values()), fetches=named, cpu=cpu, recorded={}, runs_once=True, overwrites={}
        )
        emitted = Kernels(cpu, counter.advance, start)
        assembly = _Assembly(replace(folding, complex_names=frozenset()), counter, emitted)
        image, arrays = assembly.linked(assembly.run_of).emit(cpu, emitted), [weight.array for weight in weights]
        return start(lambda: Executable(image(), request.threads)(*arrays))

    outputs = user_strategies.customised(request.outputs) if request.is_customised else request.outputs
    outputs = fold_constants(optimise(outputs, request.cpu, request.is_exact, IMPLEMENTATIONS), evaluate)
    return request.with_outputs(
        user_strategies.customised(outputs, only_internal=True) if request.is_customised else outputs
    )


def kernels_of(request: Request) -> tuple[Placement, list[GraphKernel]]:
    """Where the values of an optimised graph lie, and the kernel of each step of a run."""
    placement = place_with_updates(
        request.inputs, request.outputs, fuse(request.outputs, IMPLEMENTATIONS), request.overwrites
    )
    groups = [group for group in placement.kernels if any(value.size != 0 for value in group.outputs)]
    return placement, [GraphKernel(group, placement.views, request.runs_once) for group in groups]


class _Assembly:
    """Collects what the pieces of one program share: kernels, constants, and the checks on entry."""

    def __init__(self, request: Request, progress: Progress, emitted: Kernels | None) -> None:
        self.request, self.progress, self._emitted = request, progress, emitted
        self._dims = dims_of(feed.shape for feed in request.inputs)
        self._functions: dict[Hashable, ir.Function] = {}
        self._constants: dict[Constant, int] = {}
        """Their offsets, in the order in which a run reads them."""
        self._constant_bytes = 0
        self._on_entry: list[Requirement] = []
        self._steps: list[Step] = []
        self._workspace = Heap()
        self._uses_records = False

    def linked(self, lower: Callable[[Piece], Run]) -> Linked:
        request = self.request
        body = cut(request.inputs, request.outputs, request.overwrites, lower)
        if request.recorded and not self._uses_records:
            message = "none of the records is for a kernel of this program; give `tune` the same shapes and hints"
            warnings.warn(message, RecordWarning, stacklevel=4)
        feeds = input_ports(request.inputs, request.complex_names)
        fetches = ports_of(request.fetches[: len(request.fetches) - len(request.overwrites)], request.complex_names)
        updated = tuple(request.overwrites.values())
        return Linked(feeds, fetches, body, self._steps, self._on_entry, self._constant_data(), updated)

    def run_of(self, piece: Piece, requirements: Sequence[Requirement] = ()) -> Run:
        """The step for an optimised piece. It works in the caller's arena, unless its sizes depend on data."""
        placement, workloads = kernels_of(_request_for(piece, self.request))
        block_offsets, block_bytes = plan_arena(placement)
        settings = [*(x.shape for x in piece.inputs), *(node.args for node in nodes_of(piece.outputs))]
        workspace = self._workspace if depends_on_data(settings) else ARENA

        def address(view: View) -> Address:
            if isinstance(view.storage, Argument):
                return Address(piece.buffers[view.storage.position], view.offset)
            if isinstance(view.storage, Allocation):
                return Address(workspace, block_offsets[view.storage] + view.offset)
            return Address(CONSTANTS, self._offset_of(view.storage) + view.offset)

        identities = [kernels.identity_of(x.short.group, x.short.views, self.request.cpu) for x in workloads]
        self.progress.total += len(set(identities) - self._functions.keys())
        has_sizes = set(dims_in(settings)) <= set(self._dims)
        calls, requirements = [], list(requirements)
        for workload, identity in zip(workloads, identities, strict=True):
            group = workload.group
            self._steps.append(kernels.describe(group))
            views, lengths = kernels.arguments_of(group, placement.views)
            addresses = tuple(map(address, views))
            function = self._function_for(workload, identity)
            calls.append(KernelCall(function, addresses, self._steps[-1].layers, lengths, workload.short.sizes))
            for asked in function.requirements:  # those that the proof of a user's kernel rests on
                requirements.append(replace(asked, message=f"{group.nodes[-1]}: {asked.message}"))
            # Any other has to wait until the whole program's dimensions are known, and checked.
            if (
                self._emitted
                and has_sizes
                and not lengths
                and not any(user_strategies.is_users(n.op) for n in group.nodes)
            ):
                self._emitted.add(function, calls[-1].own_dims or self._dims)
        late: list[Requirement] = []
        for requirement in requirements:
            is_early = piece.always_runs and not depends_on_data([requirement.condition])
            (self._on_entry if is_early else late).append(requirement)
        targets = zip(piece.buffers[len(piece.inputs) :], piece.outputs, strict=True)
        result_bytes = {at: x.size * dtypes.itemsize(x.dtype) for at, x in targets if isinstance(at, Heap)}
        return Run(tuple(calls), Address(workspace, block_bytes), tuple(late), result_bytes, piece.keeps_contents)

    def _function_for(self, workload: GraphKernel, identity: Hashable) -> ir.Function:
        recorded = self.request.recorded
        if identity not in self._functions:
            self._functions[identity], _ = workload.tuned(recorded, self.request.cpu)
            self._uses_records |= bool(recorded) and workload.key in recorded
        return self._functions[identity]

    def _offset_of(self, constant: Constant) -> int:
        if constant not in self._constants:
            self._constants[constant] = self._constant_bytes
            size = ir.estimate(constant.size) * dtypes.itemsize(constant.dtype)  # its array may not be ready
            self._constant_bytes += ceil_div(size, ALIGNMENT) * ALIGNMENT
        return self._constants[constant]

    def _constant_data(self) -> NDArray[np.uint8]:
        data = memory.aligned_bytes(self._constant_bytes)
        for constant, offset in self._constants.items():
            array = constant.array
            data[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
        return data
