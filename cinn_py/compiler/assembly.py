"""From calls of scheduled kernels to an image."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.codegen.backend import object_code
from cinn_py.codegen.entry import emit_program
from cinn_py.codegen.kernels import CompiledKernel
from cinn_py.compiler.steps import reduction_flops, step_for, work_of
from cinn_py.graph.program import spec_of
from cinn_py.ir.entry import (
    FIRST_ARGUMENT,
    Action,
    Address,
    Entry,
    KernelCall,
    Repeat,
    ReturnBuffer,
    Run,
    actions_in,
    runs_in,
)
from cinn_py.ir.rewriting import expressions
from cinn_py.ir.tracing import Requirement
from cinn_py.runtime import memory
from cinn_py.runtime.image import Fault, Image, Step
from cinn_py.runtime.weights import Weight
from cinn_py.support.immutable import immutable
from cinn_py.target import Target

Named = Sequence[tuple[str, Any]]
"""Ports of a graph or tensors of the IR, each with its name."""
Assemble = Callable[[str, Target], bytes]

_CALLS_IN_A_COLD_ENTRY = range(12, 2**13)
"""With more, an unoptimised function could need too much stack."""
_TIGHT_LOOP_BYTES = 1 << 20
"""In a loop whose kernels move less than this in a step, the code between them may show."""


@immutable
class Linked:
    """A whole program, just before code generation."""

    feeds: Named
    fetches: Named
    body: Sequence[Action]
    steps: Sequence[Step]
    requirements: Sequence[Requirement] = ()
    constants: NDArray[np.uint8] = field(default_factory=lambda: memory.aligned_bytes(0))
    updated: tuple[int, ...] = ()
    weights: Mapping[int, Weight] = field(default_factory=dict)
    compiled: Mapping[str, CompiledKernel] = field(default_factory=dict)
    """The kernels that `body` calls by their keys."""
    state: tuple[bytes, ...] = ()

    @property
    def has_hot_entry(self) -> bool:
        """Whether optimising the entry function pays. Around a long row of kernels, it saves nothing that shows."""
        calls = [call for run in runs_in(self.body) for call in run.calls]
        traffic = {call: step.bytes for call, step in zip(calls, self.steps, strict=True)}
        loops = [runs_in(action.body) for action in actions_in(self.body) if isinstance(action, Repeat)]
        is_tight = any(sum(traffic[x] for run in loop for x in run.calls) < _TIGHT_LOOP_BYTES for loop in loops)
        return is_tight or any(call.lengths for call in calls) or len(calls) not in _CALLS_IN_A_COLD_ENTRY

    def entry(self) -> Entry:
        shapes = [tensor.shape for _, tensor in (*self.feeds, *self.fetches)]
        for position in self._handed_over():
            shapes[len(self.feeds) + position] = (0,) * len(shapes[len(self.feeds) + position])
        extents = tuple([extent for shape in shapes for extent in shape])
        dims = dims_of(feed.shape for _, feed in self.feeds)
        return Entry(dims, tuple(self.requirements), extents, tuple(map(self._as_fetched, self.body)))

    def _as_fetched(self, step: Action) -> Action:
        """Gives a returned buffer the shape that the caller sees, which lacks the last axis of a complex output."""
        if not isinstance(step, ReturnBuffer):
            return step
        _, fetch = self.fetches[step.descriptor - FIRST_ARGUMENT - len(self.feeds)]
        return replace(step, shape=step.shape[: len(fetch.shape)])

    def image(self, cpu: Target, assemble: Assemble = object_code) -> Image:
        entry = self.entry()
        program = emit_program(entry, cpu, {key: kernel.emitted for key, kernel in self.compiled.items()})
        return Image(
            inputs=tuple([spec_of(*feed) for feed in self.feeds]),
            outputs=tuple([spec_of(*fetch) for fetch in self.fetches]),
            dims=tuple([dim.name for dim in entry.dims]),
            parts=tuple({kernel.emitted.symbol: kernel.code for kernel in self.compiled.values()}.values()),
            code=assemble(program.text, cpu),
            constants=self.constants,
            faults=tuple([Fault(*fault) for fault in program.faults]),
            steps=tuple(self.steps),
            handed_over=self._handed_over(),
            updated=self.updated,
            state=self.state,
            hints=tuple([tuple(map(ir.estimate, feed.shape)) for _, feed in self.feeds]),
            weights=self.weights,
        )

    def _handed_over(self) -> tuple[int, ...]:
        first_output = FIRST_ARGUMENT + len(self.feeds)
        return tuple([step.descriptor - first_output for step in self.body if isinstance(step, ReturnBuffer)])


def dims_of(shapes: Iterable[ir.Shape]) -> tuple[ir.Dim, ...]:
    """The free dimensions of a program with inputs of these shapes, in the order in which a run is given them."""
    return tuple(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, ir.Dim)))


def kernel_program(function: ir.Function) -> Linked:
    """The program that takes a kernel's inputs and gives its outputs."""
    feeds, fetches = ([(tensor.name, tensor) for tensor in side] for side in (function.inputs, function.outputs))
    return Linked(feeds, fetches, [_run_on_arguments(function)], [_step_of(function)], function.requirements)


def benchmark_program(function: ir.Function) -> Linked:
    """The program that runs a kernel of any strides on the caller's buffers, to measure or to inspect it.

    It takes a flat array for each input and each output, and then one as long as each free dimension.
    """
    tensors = (*function.inputs, *function.outputs)
    sizes = [*expressions(function.body), *(n for tensor in tensors for n in (*tensor.shape, *tensor.strides))]
    dims = {source for e in sizes if isinstance(e, ir.Expr) for source in e.free if isinstance(source, ir.Dim)}
    flat = [ir.placeholder([_span_of(tensor)], tensor.dtype) for tensor in tensors]
    flat += [ir.placeholder([dim], "uint8") for dim in sorted(dims, key=lambda dim: dim.name)]
    feeds = [(f"buffer{position}", tensor) for position, tensor in enumerate(flat)]
    return Linked(feeds, [], [_run_on_arguments(function)], [_step_of(function)])


def _span_of(tensor: ir.Tensor) -> int:
    """The elements that a strided tensor spans, when the free dimensions equal their hints."""
    shape, strides = (list(map(ir.estimate, sizes)) for sizes in (tensor.shape, tensor.strides))
    return 0 if 0 in shape else 1 + sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))


def _run_on_arguments(function: ir.Function) -> Run:
    count = len(function.inputs) + len(function.outputs)
    return Run((KernelCall(function, tuple([Address(FIRST_ARGUMENT + position) for position in range(count)])),))


def _step_of(function: ir.Function) -> Step:
    work = work_of(reduction_flops(function.outputs), function.inputs, function.outputs)
    return step_for(function.name, (function.name,), (), work)
