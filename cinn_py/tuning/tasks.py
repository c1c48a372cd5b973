"""From a program, an op or a user's kernel to the workloads that it has to tune."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cinn_py import ir
from cinn_py.compiler import kernels
from cinn_py.compiler.assembly import kernel_program
from cinn_py.compiler.pipeline import kernels_of, optimise, pieces_of
from cinn_py.compiler.records import Settings
from cinn_py.compiler.request import Request, Shapes
from cinn_py.compiler.samples import Array, checked_inputs, input_specs, random_inputs, usual_shapes
from cinn_py.compiler.subjects import request_of
from cinn_py.compiler.user_strategies import CustomOp
from cinn_py.compiler.workloads import GraphKernel, UserKernel
from cinn_py.errors import ArgumentError, ShapeError, UnsupportedError
from cinn_py.graph.nodes import Constant, Input, Node, Value, make_node
from cinn_py.graph.passes.buffers import Argument, View
from cinn_py.graph.passes.partition import partition
from cinn_py.graph.program import Program
from cinn_py.ir.entry import Repeat, actions_in
from cinn_py.ops import OPS, Op
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.image import Step
from cinn_py.schedules.strategy import Knobs
from cinn_py.specs import TensorSpec
from cinn_py.target import Target, TargetChoice, host
from cinn_py.tuning.measure import Problem
from cinn_py.tuning.pickling import pickled


@dataclass(frozen=True, eq=False)
class Task:
    key: str
    steps: Sequence[Step]
    """Each call of the kernel in one run."""
    problem: bytes
    cpu: Target = field(default_factory=host)
    positions: Sequence[int] = ()
    """The place of each call among the program's steps."""
    built_in: GraphKernel | None = None
    """The workload, if none of a user's code is in it, so that its candidates may run in this process."""

    @property
    def name(self) -> str:
        return f"{self.steps[0].kernel} {self.steps[0].shape}"


@dataclass(frozen=True, eq=False)
class Model:
    """A program to tune. Which kernels it has depends on the settings of its layers."""

    request: Request
    samples: Sequence[Array]

    def tasks(self, layers: Mapping[str, Settings]) -> list[Task]:
        return _program_tasks(replace(self.request, recorded=layers), self.samples)

    def inputs(self) -> Sequence[Array] | None:
        """What to run it on, if anything is safe: a loop might never end on random inputs."""
        if self.samples:
            return self.samples
        actions, _ = partition(self.request.inputs, self.request.outputs, self.request.overwrites)
        if any(isinstance(action, Repeat) for action in actions_in(actions)):
            return None
        return random_inputs(input_specs(self.request), usual_shapes(self.request))


def subject_of(
    subject: Any,
    arguments: Sequence[Any],
    outputs: Sequence[object] | None,
    shapes: Shapes | None,
    hints: Shapes | None,
    threads: int | None,
    target: TargetChoice,
    exact: bool,
) -> Model | list[Task]:
    if isinstance(subject, Op) or (isinstance(subject, str) and subject in OPS):
        subject, arguments = _program_around(OPS[subject] if isinstance(subject, str) else subject, arguments)
    if isinstance(subject, Program | Executable):
        arrays = checked_inputs(subject.inputs, arguments) if arguments else {}
        if arrays and hints is None and isinstance(subject, Program):
            if shapes is not None:
                raise ArgumentError("give sample inputs or `shapes`, not both: the samples have shapes of their own")
            shapes = {name: array.shape for name, array in arrays.items()}
        request = request_of(subject, outputs, shapes, hints, threads, target, exact, None).specialised()
        _check_target(request.cpu)
        for name, shape in usual_shapes(request).items() if arrays else ():
            _check_sample(name, arrays[name], shape)
        return Model(request, list(arrays.values()))
    if not callable(subject):
        raise ArgumentError(f"tune takes a program, an op, or a function from knobs to a schedule, not {subject!r}")
    if outputs is not None or shapes is not None or hints is not None or target is not None or exact:
        raise ArgumentError(
            "`outputs`, `shapes`, `hints`, `target` and `exact` are for programs; a kernel's function settles its own"
        )
    return [_kernel_task(UserKernel(subject), arguments)]


def _check_target(cpu: Target) -> None:
    if not cpu.runs_here:
        raise UnsupportedError(f"this machine cannot run code for {cpu.triple} ({cpu.cpu}); tune on one that can")


def _check_sample(name: str, array: Array, shape: tuple[int, ...]) -> None:
    """Requires a sample to have the hinted shape, at which kernels are measured."""
    if array.shape != shape:
        raise ShapeError(f"the sample for {name} has shape {list(array.shape)}, and needs {list(shape)}")


def _program_around(op: Op[Any], arguments: Sequence[Any]) -> tuple[Program, list[Array]]:
    """The program of one call, in which each array is an input."""
    feeds: dict[Input, Array] = {}

    def as_input(argument: Any) -> Any:
        if not isinstance(argument, np.ndarray):
            return [*map(as_input, argument)] if isinstance(argument, list | tuple) else argument
        feeds[feed := Input(f"input{len(feeds)}", argument.shape, argument.dtype.name)] = argument
        return feed

    results = make_node(op, *map(as_input, arguments)).results
    return Program(op.name, list(feeds), [(f"output{i}", x) for i, x in enumerate(results)]), list(feeds.values())


def _kernel_task(kernel: UserKernel, arguments: Sequence[Any]) -> Task:
    function = kernel.function(Knobs(), host())
    specs = [TensorSpec(f"input{i}", (), tensor.dtype) for i, tensor in enumerate(function.inputs)]
    samples = dict(enumerate(checked_inputs(specs, arguments).values())) if arguments else {}
    for tensor, array in zip(function.inputs, samples.values(), strict=False):
        _check_sample(tensor.name, array, tuple(map(ir.estimate, tensor.shape)))
    problem = Problem(replace(kernel), samples)  # a copy without the IR that it has remembered
    return Task(kernel.key, kernel_program(function).steps, pickled(problem, [kernel.make]))


def _program_tasks(request: Request, arrays: Sequence[Array]) -> list[Task]:
    given = {
        x: a[..., None].view(x.dtype) if a.dtype.kind == "c" else a
        for x, a in zip(request.inputs, arrays, strict=False)
    }
    calls: dict[str, list[GraphKernel]] = defaultdict(list)
    known: dict[GraphKernel, dict[int, Array]] = {}
    constants: set[Constant] = set()
    steps: list[GraphKernel] = []
    for piece in pieces_of(request):
        placement, workloads = kernels_of(optimise(piece))
        constants.update(view.storage for view in placement.views.values() if isinstance(view.storage, Constant))
        steps += workloads
        arguments = {position: given[feed] for position, feed in enumerate(piece.inputs) if feed in given}
        for workload in (w for w in workloads if not w.group.batch):  # the tuner times single calls
            calls[workload.key].append(workload)
            known[workload] = arguments
    model_bytes = sum(constant.contents.nbytes for constant in constants)

    def task(key: str, workload: GraphKernel) -> Task:
        storages = dict(enumerate(workload.views[value].storage for value in workload.group.inputs))
        samples = {
            i: sample for i, storage in storages.items() if (sample := _sample_at(storage, known[workload])) is not None
        }
        weights = [i for i, storage in storages.items() if isinstance(storage, Constant)]
        ops = [node.op for node in workload.group.nodes]
        functions = [*(op.function for op in ops), *(op.strategy for op in ops if isinstance(op, CustomOp))]
        problem = pickled(Problem(_detached(workload), samples, weights, model_bytes, request.cpu), functions)
        described = [kernels.describe(call.group) for call in calls[key]]
        built_in = workload if all(op.is_built_in for op in ops) else None
        return Task(key, described, problem, request.cpu, list(map(steps.index, calls[key])), built_in)

    return [task(key, first) for key, (first, *_) in calls.items()]


def _sample_at(storage: object, arguments: Mapping[int, Array]) -> Array | None:
    """The sample for an input: the user's, or a constant that may steer the kernel. Weights are not worth sending."""
    if isinstance(storage, Constant):
        return storage.array if "float" not in storage.dtype or storage.size == 1 else None
    return arguments.get(storage.position) if isinstance(storage, Argument) else None


def _detached(workload: GraphKernel) -> GraphKernel:
    """The same kernel, without the rest of the graph and its weights."""
    group = workload.group
    new: dict[Value, Value] = {value: Input("", value.shape, value.dtype) for value in group.inputs}
    nodes = []
    for node in group.nodes:
        nodes.append(Node(node.op, node.arguments(new.__getitem__), node.layer))
        new.update(zip(node.results, nodes[-1].results, strict=True))
    views: Mapping[Value, View] = {
        new[value]: View(Argument(position), 0, workload.views[value].strides)
        for position, value in enumerate((*group.inputs, *group.outputs))
    }
    return GraphKernel(replace(group, nodes=tuple(nodes)), views, renames_dims=workload.renames_dims)
