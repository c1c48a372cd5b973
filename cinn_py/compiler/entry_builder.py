"""Schedules the kernels of each piece of a program, and collects their calls, constants and checks."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.codegen.kernels import Kernels
from cinn_py.compiler import kernels, user_strategies
from cinn_py.compiler.assembly import Linked, dims_of
from cinn_py.compiler.request import Request
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.errors import RecordWarning
from cinn_py.graph.nodes import Constant, depends_on_data, dims_in, nodes_of
from cinn_py.graph.passes.buffers import Allocation, Argument, View
from cinn_py.graph.passes.partition import Piece
from cinn_py.graph.program import input_ports, ports_of
from cinn_py.ir import dtypes
from cinn_py.ir.entry import ARENA, CONSTANTS, Action, Address, Heap, KernelCall, Run
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tracing import Requirement
from cinn_py.runtime import memory
from cinn_py.runtime.image import Step
from cinn_py.support.float_mode import default_float_mode
from cinn_py.target import ALIGNMENT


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


class EntryBuilder:
    """Collects what the pieces of one program share: kernels, constants, and the checks on entry."""

    def __init__(self, request: Request, progress: Progress, emitted: Kernels | None) -> None:
        self.request, self.progress, self._emitted = request, progress, emitted
        self._dims = dims_of(feed.shape for feed in request.inputs)
        self._functions: dict[Hashable, ir.Function] = {}
        self._constants: dict[Constant, int] = {}
        """The offset of each constant, in the order in which a run reads them."""
        self._constant_bytes = 0
        self._on_entry: list[Requirement] = []
        self._steps: list[Step] = []
        self._workspace = Heap()
        self._uses_records = False

    def link(self, body: Sequence[Action]) -> Linked:
        request = self.request
        if request.recorded and not self._uses_records:
            message = "none of the records is for a kernel of this program; give `tune` the same shapes and hints"
            warnings.warn(message, RecordWarning, stacklevel=4)
        feeds = input_ports(request.inputs, request.complex_names)
        fetches = ports_of(request.fetches[: len(request.fetches) - len(request.overwrites)], request.complex_names)
        updated = tuple(request.overwrites.values())
        return Linked(feeds, fetches, body, self._steps, self._on_entry, self._constant_data(), updated)

    def add(
        self,
        piece: Piece,
        workloads: Sequence[GraphKernel],
        arena: tuple[Mapping[Allocation, ir.Extent], ir.Extent],
        requirements: Sequence[Requirement],
    ) -> Run:
        """The action that runs an optimised piece. It works in the caller's arena, unless its sizes depend on data."""
        offsets, arena_bytes = arena
        settings = [*(x.shape for x in piece.inputs), *(node.args for node in nodes_of(piece.outputs))]
        workspace = self._workspace if depends_on_data(settings) else ARENA

        def address(view: View) -> Address:
            if isinstance(view.storage, Argument):
                return Address(piece.buffers[view.storage.position], view.offset)
            if isinstance(view.storage, Allocation):
                return Address(workspace, offsets[view.storage] + view.offset)
            return Address(CONSTANTS, self._offset_of(view.storage) + view.offset)

        identities = [x.identity(self.request.cpu) for x in workloads]
        self.progress.total += len(set(identities) - self._functions.keys())
        has_sizes = set(dims_in(settings)) <= set(self._dims)
        calls, requirements = [], list(requirements)
        for workload, identity in zip(workloads, identities, strict=True):
            group = workload.group
            self._steps.append(kernels.describe(group))
            views, lengths = kernels.arguments_of(group, workload.views)
            addresses = tuple(map(address, views))
            function = self._function_for(workload, identity)
            calls.append(KernelCall(function, addresses, self._steps[-1].layers, lengths, workload.short.sizes))
            for asked in function.requirements:  # those that the proof of a user's kernel rests on
                requirements.append(replace(asked, message=f"{group.nodes[-1]}: {asked.message}"))
            # The other kernels wait until the whole program's dimensions are known and checked.
            is_users = any(user_strategies.is_users(node.op) for node in group.nodes)
            if self._emitted and has_sizes and not is_users:
                self._emitted.add(function, calls[-1].own_dims or self._dims)
        late: list[Requirement] = []
        for requirement in requirements:
            is_early = piece.always_runs and not depends_on_data([requirement.condition])
            (self._on_entry if is_early else late).append(requirement)
        targets = zip(piece.buffers[len(piece.inputs) :], piece.outputs, strict=True)
        result_bytes = {at: x.size * dtypes.itemsize(x.dtype) for at, x in targets if isinstance(at, Heap)}
        return Run(tuple(calls), Address(workspace, arena_bytes), tuple(late), result_bytes, piece.keeps_contents)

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
