"""A built-in kernel as a pure function from a spec to object code. Both are plain data, for the cache and for workers.

A spec is JSON: a group's ops and their settings, the shapes and strides at its ends, its knobs and its target. Kernels
are compiled from their specs alone, so nothing that a spec leaves out can make a cached kernel stale.
"""

import functools
import json
import struct
from collections.abc import Mapping
from dataclasses import asdict, field
from typing import Any, NamedTuple

from cinn_py import ir
from cinn_py.codegen.backend import object_code, unoptimised_object_code
from cinn_py.codegen.kernels import CompiledKernel, emit_alone
from cinn_py.codegen.scratch import Scratch
from cinn_py.codegen.statements import EmittedKernel
from cinn_py.compiler.generalising import Generaliser
from cinn_py.compiler.long_sizes import ShortGroup
from cinn_py.compiler.records import Settings
from cinn_py.compiler.workloads import GraphKernel
from cinn_py.cpu import IMPLEMENTATIONS
from cinn_py.graph import patterns
from cinn_py.graph.nodes import Input, Node, Value
from cinn_py.graph.passes.buffers import Argument, View
from cinn_py.graph.passes.fusion import Group
from cinn_py.graph.serialising import deserialise_sizes, serialise_sizes
from cinn_py.ir.shapes import strides_of
from cinn_py.ir.tracing import Requirement
from cinn_py.ops.definition import BUILT_IN_OPS
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

_MOST_BRIEF_ELEMENTS = 2**17


class Emitted(NamedTuple):
    """A kernel that only LLVM has yet to work on."""

    interface: str
    text: str
    cpu: Target
    has_warned: bool = False
    """Its record, or a part, was skipped with a warning, which the cache could not repeat."""
    is_brief: bool = False
    """It folds so few constants that optimising it would take longer than running it."""

    def compile(self) -> bytes:
        """What `compiled_from` reads."""
        assemble = unoptimised_object_code if self.is_brief else object_code
        return self.interface.encode() + b"\n" + assemble(self.text, self.cpu)


def spec_of(workload: GraphKernel, settings: Settings, cpu: Target) -> tuple[str, Mapping[ir.Dim, ir.Expr]] | None:
    """The spec of a kernel with these knobs, and the values of the dimensions that only the spec has.

    A user's op or strategy may depend on anything, so it has none.
    """
    group, views, _ = workload.short
    if not all(node.op.is_built_in for node in group.nodes) or group.implementation not in (None, *IMPLEMENTATIONS):
        return None
    values = [*group.inputs, *(result for node in group.nodes for result in node.results)]
    numbers = {value: number for number, value in enumerate(values)}
    general = Generaliser(workload)
    try:
        calls = tuple([(node.op.name, _tagged(general.arguments(node), numbers)) for node in group.nodes])
    except TypeError:
        return None
    types = tuple([(general.shape(value.shape), value.dtype) for value in group.inputs])
    strides = () if general.frees_extents else tuple([views[x].strides for x in (*group.inputs, *group.outputs)])
    implementation = IMPLEMENTATIONS.index(group.implementation) if group.implementation else None
    body = serialise_sizes((types, calls, strides, implementation, group.roles))
    options = workload.name, workload.runs_once, workload.outgrows_cache(cpu), dict(sorted(settings.items()))
    return f"{target_text(cpu)}\n{json.dumps([body, *options])}", general.sizes


def emit_spec(spec: str) -> Emitted:
    target, text = spec.split("\n")
    body, name, runs_once, is_large, settings = json.loads(text)
    types, calls, strides, implementation, roles = deserialise_sizes(body)
    values: list[Value] = [Input("", shape, dtype) for shape, dtype in types]
    nodes = []
    for op, arguments in calls:
        nodes.append(Node(BUILT_IN_OPS[op], _untagged(arguments, values), ""))
        values += nodes[-1].results
    group = Group(tuple(nodes), None if implementation is None else IMPLEMENTATIONS[implementation], roles)
    ends = (*group.inputs, *group.outputs)
    strides = strides or [strides_of(value.shape) for value in ends]
    views = {value: View(Argument(position), 0, strides[position]) for position, value in enumerate(ends)}
    workload, cpu = _SpecifiedKernel(group, views, runs_once, title=name, is_large=is_large), _target_in(target)
    function, knobs = workload.tuned({workload.key: settings} if settings else {}, cpu)
    has_warned = knobs.settings != settings or bool(knobs.ignored)
    is_small = all(ir.estimate(x.size) <= _MOST_BRIEF_ELEMENTS for x in group.outputs)
    is_brief = runs_once and is_small and all(patterns.is_injective(node.traced) for node in nodes)
    return emit_function(function, cpu)._replace(has_warned=has_warned, is_brief=is_brief)


def emit_function(function: ir.Function, cpu: Target) -> Emitted:
    kernel, text = emit_alone(function, cpu)
    asked = tuple([(each.condition, each.message, each.kind) for each in kernel.requirements])
    sizes = serialise_sizes((tuple(kernel.dims), (kernel.scratch.shared, kernel.scratch.per_worker), asked))
    return Emitted(json.dumps([kernel.symbol, sizes, kernel.fault_names, kernel.element_bytes]), text, cpu)


def compiled_from(data: bytes) -> CompiledKernel:
    interface, code = data.split(b"\n", 1)
    symbol, sizes, fault_names, element_bytes = json.loads(interface)
    dims, scratch, asked = deserialise_sizes(sizes)
    requirements = [Requirement(*each) for each in asked]
    return CompiledKernel(
        EmittedKernel(symbol, dims, Scratch(*scratch), requirements, fault_names, element_bytes), code
    )


@functools.cache
def target_text(cpu: Target) -> str:
    return json.dumps(asdict(cpu) | {"features": sorted(cpu.features)})


@functools.cache
def _target_in(text: str) -> Target:
    fields = json.loads(text)
    return Target(**fields | {"features": frozenset(fields["features"])})


@immutable
class _SpecifiedKernel(GraphKernel):
    """A kernel without its graph, which is told what would be worked out from that."""

    title: str = field(kw_only=True)
    is_large: bool = field(kw_only=True)

    @property
    def name(self) -> str:
        return self.title

    @functools.cached_property
    def short(self) -> ShortGroup:
        return ShortGroup(self.group, self.views)

    def outgrows_cache(self, cpu: Target) -> bool:
        return self.is_large


def _tagged(arg: Any, numbers: Mapping[Value, int]) -> Any:
    """An argument as tuples, sizes and scalars. A float goes by its bits, which JSON would lose for a NaN."""
    if isinstance(arg, Value):
        return "value", numbers[arg]
    if type(arg) is float:
        return "float", struct.pack("d", arg).hex()
    if type(arg) is tuple:
        return "tuple", *[_tagged(item, numbers) for item in arg]
    if arg is None or type(arg) in (bool, int, str) or isinstance(arg, ir.Expr):
        return arg
    raise TypeError(f"{arg!r} is not plain data")


def _untagged(arg: Any, values: list[Value]) -> Any:
    match arg:
        case ("value", number):
            return values[number]
        case ("float", bits):
            return struct.unpack("d", bytes.fromhex(bits))[0]
        case ("tuple", *items):
            return tuple([_untagged(item, values) for item in items])
    return arg
