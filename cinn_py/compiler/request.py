"""A user's arguments to `compile`, `tune`, `inspect` or `verify`, checked and in one piece."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import TYPE_CHECKING

from cinn_py.errors import ArgumentError
from cinn_py.graph.nodes import Input, Value
from cinn_py.graph.passes.specialise import converted_for, sizes_from, specialise
from cinn_py.graph.program import Program, complex_names_of, graph_of, input_ports, updates_of, without_state
from cinn_py.ir import Dim
from cinn_py.runtime.threads import thread_count
from cinn_py.support.float_mode import default_float_mode
from cinn_py.support.immutable import immutable
from cinn_py.target import Target, TargetChoice, host, target_from

if TYPE_CHECKING:
    from cinn_py.compiler.choices import ChoiceLog
    from cinn_py.compiler.records import Path, Settings

Shapes = Mapping[str, Sequence[int]]


@immutable
class Request:
    inputs: Sequence[Input]
    fetches: Sequence[tuple[str, Value]]
    sizes: Mapping[Dim, int]
    hints: Mapping[Dim, int]
    """Hints that replace those which the dimensions carry."""
    cpu: Target
    threads: int
    is_exact: bool
    recorded: Mapping[str, Settings]
    """The tuned knobs, by workload key."""
    is_customised: bool = True
    """Whether users' strategies apply."""
    runs_once: bool = False
    overwrites: Mapping[int, int] = field(default_factory=dict)
    """Maps the position of each update, among the last fetches, to that of the input which it overwrites."""
    complex_names: frozenset[str] = frozenset()
    """The inputs and fetches whose last axis holds the parts of what the caller sees as complex numbers."""
    choice_log: ChoiceLog | None = None
    """For the tuner: collects the knobs of layers. Each layer's name then ends in a number of its own."""

    @property
    def outputs(self) -> list[Value]:
        return [value for _, value in self.fetches]

    def with_outputs(self, outputs: Sequence[Value]) -> Request:
        return replace(self, fetches=[(name, value) for (name, _), value in zip(self.fetches, outputs, strict=True)])

    def specialised(self) -> Request:
        """The same request with `sizes` and `hints` written into the graph."""
        hinted = {dim: Dim(dim.name, max(hint, 1)) for dim, hint in self.hints.items() if hint != dim.hint}
        inputs, outputs = specialise(self.inputs, self.outputs, {**hinted, **self.sizes})
        return replace(self.with_outputs(outputs), inputs=inputs, sizes={}, hints={})


@default_float_mode()
def request_for(
    program: Program,
    outputs: Sequence[object] | None,
    shapes: Shapes | None,
    threads: int | None,
    exact: bool,
    records: Path | None,
    *,
    hints: Shapes | None = None,
    target: TargetChoice = None,
) -> Request:
    if not isinstance(program, Program):
        raise ArgumentError(
            f"expected a program from NetBuilder.build, load_paddle_model or from_torch, not {program!r}"
        )
    if outputs is not None and not isinstance(outputs, list | tuple):
        outputs = [outputs]
    threads = thread_count(threads)
    program = converted_for(program, shapes, hints)
    inputs, fetches = graph_of(program, outputs)
    complex_names = complex_names_of(program)
    ports = dict(input_ports(without_state(inputs), complex_names))
    sizes = sizes_from(ports, {} if shapes is None else shapes)
    typical = sizes_from(ports, {} if hints is None else hints, "hints")
    cpu = target_from(target)
    updates, positions = updates_of(program), {feed: position for position, feed in enumerate(inputs)}
    overwrites = {position: positions[feed] for position, feed in enumerate(updates, len(fetches))}
    fetches += [(feed.name, value) for feed, value in updates.items()]
    recorded = recorded_in(records, threads, cpu)
    return Request(
        inputs,
        fetches,
        sizes,
        typical,
        cpu,
        threads,
        bool(exact),
        recorded,
        overwrites=overwrites,
        complex_names=complex_names,
    )


def recorded_in(records: Path | None, threads: int, cpu: Target | None = None) -> Mapping[str, Settings]:
    if records is None:
        return {}
    from cinn_py.compiler.records import best_settings

    return best_settings(records, cpu or host(), threads)
