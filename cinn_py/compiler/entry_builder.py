"""Schedules the kernels of each piece of a program, and collects their calls, constants and checks."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.compiler import kernels
from cinn_py.compiler.assembly import Linked
from cinn_py.compiler.choices import KEY_PREFIX
from cinn_py.compiler.kernel_pool import KernelPool
from cinn_py.compiler.kernel_specs import spec_of
from cinn_py.compiler.request import Request
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.errors import RecordWarning
from cinn_py.graph.nodes import Constant, State, depends_on_data, dims_in, nodes_of
from cinn_py.graph.passes.buffers import Allocation, Argument, View
from cinn_py.graph.passes.partition import Piece
from cinn_py.graph.program import input_ports, ports_of
from cinn_py.ir import dtypes
from cinn_py.ir.entry import ARENA, CONSTANTS, Action, Address, Heap, Indirect, KernelCall, Run
from cinn_py.ir.shapes import ceil_div
from cinn_py.ir.tracing import Requirement
from cinn_py.runtime import memory, weights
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


class _Kernel(NamedTuple):
    callee: ir.Function | str
    conditions: Sequence[Requirement] = ()
    """Those that the proof of a user's kernel rests on."""
    sizes: Mapping[ir.Dim, ir.Expr] = {}
    """The values of the dimensions that only its spec has."""


class EntryBuilder:
    """Collects what the pieces of one program share: kernels, constants, and the checks on entry."""

    def __init__(self, request: Request, progress: Progress, pool: KernelPool | None) -> None:
        self.request, self.progress, self._pool = request, progress, pool
        self._kernels: dict[Hashable, _Kernel] = {}
        self._constants: dict[Constant, int] = {}
        """The offset of each small constant, or of a weight's slot, in the order in which a run reads them."""
        self._constant_bytes = 0
        self._on_entry: list[Requirement] = []
        self._steps: list[Step] = []
        self._workspace = Heap()
        self._uses_records = False

    def link(self, body: Sequence[Action]) -> Linked:
        request = self.request
        if not self._uses_records and not all(key.startswith(KEY_PREFIX) for key in request.recorded):
            message = "none of the records is for a kernel of this program; give `tune` the same shapes and hints"
            warnings.warn(message, RecordWarning, stacklevel=4)
        feeds = input_ports(request.inputs, request.complex_names)
        fetches = ports_of(request.fetches[: len(request.fetches) - len(request.overwrites)], request.complex_names)
        updated = tuple(request.overwrites.values())
        constants, shared = self._constant_data()  # this folds, while any workers go on with the kernels
        keys = dict.fromkeys(x.callee for x in self._kernels.values() if isinstance(x.callee, str))
        if not self._pool:
            compiled = {}
        else:
            compiled = self._pool.results(keys) if request.runs_once else self._pool.finish(keys, shared.values())
        state = tuple([feed.initial for feed in request.inputs if isinstance(feed, State)])
        return Linked(feeds, fetches, body, self._steps, self._on_entry, constants, updated, shared, compiled, state)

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
            at, is_weight = self._offset_of(view.storage), view.storage.nbytes >= weights.SMALLEST
            return Address(Indirect(at), view.offset) if is_weight else Address(CONSTANTS, at + view.offset)

        identities = [x.identity(self.request.cpu) for x in workloads]
        self._add_kernels({key: x for key, x in zip(identities, workloads, strict=True) if key not in self._kernels})
        calls, requirements = [], list(requirements)
        for workload, identity in zip(workloads, identities, strict=True):
            group = workload.group
            self._steps.append(kernels.describe(group, counts_work=not workload.runs_once))
            views, lengths = kernels.arguments_of(group, workload.views)
            addresses = tuple(map(address, views))
            callee, conditions, sizes = self._kernels[identity]
            calls.append(
                KernelCall(callee, addresses, self._steps[-1].layers, lengths, {**workload.short.sizes, **sizes})
            )
            requirements += [replace(asked, message=f"{group.nodes[-1]}: {asked.message}") for asked in conditions]
        late: list[Requirement] = []
        for requirement in requirements:
            is_early = piece.always_runs and not depends_on_data([requirement.condition])
            (self._on_entry if is_early else late).append(requirement)
        targets = zip(piece.buffers[len(piece.inputs) :], piece.outputs, strict=True)
        result_bytes = {at: x.size * dtypes.itemsize(x.dtype) for at, x in targets if isinstance(at, Heap)}
        return Run(tuple(calls), Address(workspace, arena_bytes), tuple(late), result_bytes, piece.keeps_contents)

    def _add_kernels(self, workloads: Mapping[Hashable, GraphKernel]) -> None:
        pool, recorded, cpu = self._pool, self.request.recorded, self.request.cpu
        self.progress.total += len(workloads)
        specs: dict[str, float] = {}
        for identity, workload in workloads.items():
            self._uses_records |= bool(recorded) and workload.key in recorded
            settings = recorded.get(workload.key, {}) if recorded else {}
            if pool and (specified := spec_of(workload, settings, cpu)):
                spec, sizes = specified
                self.progress.total -= spec in specs
                self._kernels[identity], specs[spec] = _Kernel(spec, (), sizes), _seconds_to_compile(workload)
        if pool:
            pool.add_specs(specs, is_urgent=self.request.runs_once)
        for identity, workload in workloads.items():
            if identity not in self._kernels:
                function, _ = workload.tuned(recorded, cpu)
                callee = pool.add_function(function, cpu) if pool else function
                self._kernels[identity] = _Kernel(callee, function.requirements)
                if not pool:
                    self.progress.advance()

    def _offset_of(self, constant: Constant) -> int:
        if constant not in self._constants:
            self._constants[constant] = self._constant_bytes
            size = constant.nbytes if constant.nbytes < weights.SMALLEST else ALIGNMENT
            self._constant_bytes += ceil_div(size, ALIGNMENT) * ALIGNMENT
        return self._constants[constant]

    def _constant_data(self) -> tuple[NDArray[np.uint8], dict[int, weights.Weight]]:
        """The small constants, and the weights by their slots."""
        data, large = memory.aligned_bytes(self._constant_bytes), {}
        for constant, offset in self._constants.items():
            if constant.nbytes >= weights.SMALLEST:
                large[offset] = constant.contents
            else:
                array = constant.array
                data[offset : offset + array.nbytes].view(array.dtype).reshape(array.shape)[...] = array
        return data, dict(zip(large, weights.share(list(large.values())), strict=True))


def _seconds_to_compile(workload: GraphKernel) -> float:
    """A rough guess. Register tiles are long to emit, and free dimensions add the code for their tails."""
    if workload.runs_once:
        return 0.005
    tails = 2 if dims_in([x.shape for x in workload.group.outputs]) else 1
    return (0.04 if workload.group.implementation else 0.01) * tails * (1 + len(workload.group.nodes) / 8)
