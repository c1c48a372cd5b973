"""A workload is a kernel whose knobs are still open: what the tuner searches, and what a record is about."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import xxhash

from cinn_py import ir
from cinn_py.compiler import kernels, user_strategies
from cinn_py.compiler.footprints import outgrows_cache
from cinn_py.compiler.long_sizes import ShortGroup, with_short_sizes
from cinn_py.compiler.records import Settings
from cinn_py.errors import ArgumentError, RecordWarning, ScheduleError
from cinn_py.graph.nodes import Node, Value
from cinn_py.graph.passes.buffers import Argument, View, whole_of
from cinn_py.graph.passes.fusion import Group
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.values import as_expr
from cinn_py.ops.definition import flattened
from cinn_py.ops.parameters import Setting
from cinn_py.schedules import Schedule
from cinn_py.schedules.strategy import Knobs
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

Scheduled = tuple[Schedule, Sequence[ir.Tensor]]
"""A schedule and its inputs, as `build` takes them."""


class Workload(ABC):
    @property
    @abstractmethod
    def name(self) -> str:
        """A name for the kernel's function."""

    @abstractmethod
    def structure(self) -> str:
        """All that the kernel computes, as text that is the same in every process."""

    @abstractmethod
    def schedule(self, knobs: Knobs, cpu: Target) -> Scheduled: ...

    @abstractmethod
    def function(self, knobs: Knobs, cpu: Target) -> ir.Function:
        """The lowered schedule. What a user wrote is verified here; what is built in, by the tests."""

    @cached_property
    def key(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.structure().encode(errors="surrogatepass"))

    def tuned(self, recorded: Mapping[str, Settings], cpu: Target) -> tuple[ir.Function, Knobs]:
        """The kernel with the knobs of its record that the strategy still has, or else with its defaults."""
        if recorded and (settings := recorded.get(self.key)):
            record = f"the record for {self.name} ({self.key})"
            try:
                function = self.function(knobs := Knobs(settings), cpu)
            except ScheduleError as error:
                warnings.warn(f"skipping {record}, which no longer applies: {error}", RecordWarning, stacklevel=1)
            else:
                if knobs.ignored:
                    message = f"skipping {knobs.ignored} in {record}, which its strategy does not offer; tune again"
                    warnings.warn(message, RecordWarning, stacklevel=1)
                return function, knobs
        return self.function(knobs := Knobs(), cpu), knobs


@immutable
class GraphKernel(Workload):
    """A group of a program's nodes."""

    group: Group
    views: Mapping[Value, View]
    runs_once: bool = False
    """The kernel only folds constants, so compile time matters more than its speed."""
    renames_dims: bool = False

    @property
    def name(self) -> str:
        return kernels.name_of(self.group)

    @cached_property
    def short(self) -> ShortGroup:
        """The group that is compiled. A user's kernel keeps its sizes, as its proof may rest on their relations."""
        if batch := self.group.batch:
            views = {x: whole_of(Argument(i), x) for i, x in enumerate((*batch.node.operands, *batch.node.results))}
            return ShortGroup(replace(self.group, nodes=(batch.node,)), views)
        is_kept = any(user_strategies.is_users(node.op) for node in self.group.nodes)
        return (
            ShortGroup(self.group, self.views)
            if is_kept
            else with_short_sizes(self.group, self.views, self.renames_dims)
        )

    def outgrows_cache(self, cpu: Target) -> bool:
        return outgrows_cache(self.group, self.views, cpu)

    def identity(self, cpu: Target) -> Hashable:
        """A key that is equal for workloads that one compiled kernel can serve."""
        return kernels.identity_of(self.short.group, self.short.views), self.outgrows_cache(cpu)

    def structure(self) -> str:
        group, views, _ = self.short
        values = [*group.inputs, *(result for node in group.nodes for result in node.results)]
        names = {value: f"%{position}" for position, value in enumerate(values)}
        layouts = [(value, views[value].strides) for value in (*group.inputs, *group.outputs)]
        calls = [(node.op, node.arguments(names.__getitem__)) for node in group.nodes]
        sizes = flattened([*(value.shape for value in values), *(strides for _, strides in layouts)])
        return repr((layouts, calls, [ir.estimate(size) for size in sizes if isinstance(size, ir.Expr)]))

    def schedule(self, knobs: Knobs, cpu: Target) -> Scheduled:
        is_large = self.outgrows_cache(cpu)
        return kernels.scheduled(self.short.group, self.short.views, knobs, cpu, self.runs_once, is_large)

    def function(self, knobs: Knobs, cpu: Target) -> ir.Function:
        users = [node for node in self.group.nodes if user_strategies.is_users(node.op)]
        try:
            schedule, inputs = self.schedule(knobs, cpu)
            if users:
                return schedule.verify(inputs, self.name)
            return replace(schedule.lower(inputs, self.name), is_trusted=not any(map(_is_huge, self.short.group.nodes)))
        except ScheduleError as error:
            raise ScheduleError(f"{(users or self.group.nodes)[0]}: {error}") from error


def _is_huge(node: Node) -> bool:
    """Whether a step, a shift or the like could carry the op's indices beyond 64 bits."""
    pairs = zip(node.op.parameters, node.args, strict=True)
    settings = [arg for parameter, arg in pairs if isinstance(parameter.kind, Setting) and parameter.kind.is_geometry]
    numbers = [x for x in flattened(flattened(settings)) if type(x) is int or isinstance(x, ir.Expr)]
    return any(x.dtype == ir.INDEX and Ranges(()).beyond_positions(x) for x in map(as_expr, numbers))


@immutable
class UserKernel(Workload):
    """A function from knobs to a schedule and its inputs."""

    make: Callable[[Knobs], Scheduled]

    @cached_property
    def _unscheduled(self) -> ir.Function:
        schedule, inputs = self._call_make(Knobs())
        return Schedule(schedule.outputs).lower(inputs, schedule.outputs[0].name)

    @property
    def name(self) -> str:
        return self._unscheduled.name

    def structure(self) -> str:
        sizes = [ir.estimate(tensor.size) for tensor in self._unscheduled.inputs]
        return f"{getattr(self.make, '__name__', '')} {sizes} {self._unscheduled}"

    def schedule(self, knobs: Knobs, cpu: Target) -> Scheduled:
        return self._call_make(knobs)

    def function(self, knobs: Knobs, cpu: Target) -> ir.Function:
        schedule, inputs = self._call_make(knobs)
        return schedule.verify(inputs, schedule.outputs[0].name)

    def _call_make(self, knobs: Knobs) -> Scheduled:
        match made := self.make(knobs):
            case (Schedule(), [*_]):
                return made
        raise ArgumentError(f"a kernel with knobs must return a Schedule and the list of its inputs, not {made!r}")
