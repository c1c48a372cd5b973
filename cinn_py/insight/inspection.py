"""What the compiler makes of a program, at each level from the graph to assembly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cinn_py import ir
from cinn_py.codegen import backend
from cinn_py.codegen.entry import emit_program
from cinn_py.codegen.statements import flatten
from cinn_py.codegen.vectorize import Unroller
from cinn_py.compiler import kernels
from cinn_py.compiler.assembly import benchmark_program
from cinn_py.compiler.pipeline import GRAPH_PASSES, kernels_of, optimise, pieces_of
from cinn_py.compiler.records import Label, Path, Settings
from cinn_py.compiler.request import Request, Shapes, recorded_in
from cinn_py.compiler.subjects import request_of
from cinn_py.compiler.workloads import GraphKernel, Scheduled, UserKernel, Workload
from cinn_py.errors import ArgumentError
from cinn_py.graph.nodes import Constant, Node, Value, nodes_of
from cinn_py.graph.program import Program, extent_text
from cinn_py.insight import waste
from cinn_py.ir.overflow import Ranges
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import For, Mode
from cinn_py.ir.tensor import Role
from cinn_py.runtime.executable import Executable
from cinn_py.runtime.threads import thread_count
from cinn_py.schedules import Schedule
from cinn_py.schedules.nest import Nest
from cinn_py.schedules.strategies.analysis import has_inner_loops
from cinn_py.schedules.strategy import Knobs
from cinn_py.support.float_mode import default_float_mode
from cinn_py.target import Target, TargetChoice, target_from


class KernelInspection:
    """One kernel. Each view of it is made when it is first asked for."""

    def __init__(
        self, workload: Workload, layers: Sequence[str], recorded: Mapping[str, Settings], cpu: Target
    ) -> None:
        self.name, self.layers = workload.name, tuple(layers)
        self._workload, self._recorded, self._cpu = workload, recorded, cpu

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    @property
    def key(self) -> str:
        """The workload key, under which a tuning record for this kernel is stored."""
        return self._workload.key

    @property
    def knobs(self) -> Settings:
        """The option that each knob has taken."""
        return self._tuned[1].chosen

    @property
    def options(self) -> Mapping[str, Sequence[Label]]:
        """The options of each knob, the default first."""
        return self._tuned[1].declared

    @property
    def schedule(self) -> str:
        """The Python that replays the kernel's schedule. For a program's kernel, it is the body of a strategy."""
        return self._scheduled.as_strategy() if isinstance(self._workload, GraphKernel) else str(self._scheduled)

    @property
    def loops(self) -> str:
        return str(self._tuned[0])

    @property
    def vectorisation(self) -> str:
        """Each stage's vector loop or why it has none, gathers and recomputation, and the lanes that were chosen."""
        s, unroller = self._scheduled, Unroller(self._cpu, Ranges(None))
        vectors = unroller(flatten(self._tuned[0].body))
        lines = [f"{stage.name}: {_verdict(s.nest(stage))}" for stage in s.stages]
        lines += [f"but {line}" for line in s.why_not_vectorized()]
        lines += [f"but {line}" for line in dict.fromkeys([*waste.recomputation(s), *waste.gathers(vectors)])]
        chosen = [f"{var.name} takes lanes={v.lanes}, interleave={v.interleave}" for var, v in unroller.choices]
        return "\n".join([*lines, *dict.fromkeys(chosen)])

    @property
    def llvm(self) -> str:
        """The LLVM IR after the clean-up passes, with the entry functions that call the kernel."""
        return backend.optimised_llvm(self._module, self._cpu)

    @property
    def assembly(self) -> str:
        return backend.assembly(self._module, self._cpu)

    @cached_property
    def _tuned(self) -> tuple[ir.Function, Knobs]:
        return self._workload.tuned(self._recorded, self._cpu)

    @cached_property
    def _scheduled(self) -> Schedule:
        return self._workload.schedule(Knobs(self.knobs), self._cpu)[0]

    @cached_property
    def _module(self) -> str:
        return emit_program(benchmark_program(self._tuned[0]).entry(), self._cpu).text


@dataclass(frozen=True, eq=False)
class Inspection:
    graph: str
    """The graph after the passes, with each node under its kernel. It is empty for a lone schedule."""
    kernels: tuple[KernelInspection, ...]
    """The kernels in running order."""

    def __str__(self) -> str:
        return self.graph or self.kernels[0].loops


@default_float_mode()
def inspect(
    subject: Program | Executable | Schedule | Callable[[Knobs], Scheduled],
    outputs: Sequence[object] | None = None,
    *,
    shapes: Shapes | None = None,
    hints: Shapes | None = None,
    threads: int | None = None,
    target: TargetChoice = None,
    exact: bool = False,
    records: Path | None = None,
    after: str | None = None,
) -> Inspection:
    """What `compile` makes of a program with these arguments, what it made of an executable, or `build` of a kernel.

    With `after`, the name of a graph pass, it stops there: the result has the graph, and no kernels.
    """
    if after not in (None, *GRAPH_PASSES):
        raise ArgumentError(f"`after` is one of the passes {', '.join(GRAPH_PASSES)}, not {after!r}")
    if isinstance(subject, Schedule):
        schedule, inputs = subject, subject.lower().inputs
        workload = UserKernel(lambda _: (schedule, inputs))
        return Inspection("", (KernelInspection(workload, (), {}, target_from(target)),))
    if callable(subject) and not isinstance(subject, Executable):
        recorded = recorded_in(records, thread_count(threads), cpu := target_from(target))
        return Inspection("", (KernelInspection(UserKernel(subject), (), recorded, cpu),))
    request = request_of(subject, outputs, shapes, hints, threads, target, exact, records).specialised()
    listings, inspected = [], list[KernelInspection]()
    for piece in (optimise(piece, last_pass=after) for piece in pieces_of(request)):
        workloads = [] if after else kernels_of(piece)[1]
        listings.append(_listing(piece, workloads, 1 + len(inspected)))
        inspected += [
            KernelInspection(w, kernels.describe(w.group).layers, request.recorded, request.cpu) for w in workloads
        ]
    return Inspection("\n\n".join(listings), tuple(inspected))


def _listing(request: Request, workloads: Sequence[GraphKernel], first_number: int) -> str:
    names: dict[Value, str] = {feed: feed.name for feed in request.inputs}
    inside = {node for workload in workloads for node in workload.group.nodes}
    lines = [f"input {feed.name}: {_type(feed)}" for feed in request.inputs]

    def name(value: Value) -> _Verbatim:
        return _Verbatim(f"constant {_type(value)}" if isinstance(value, Constant) else names[value])

    def add(nodes: Sequence[Node], indent: str = "") -> None:
        for node in nodes:
            names.update({result: f"%{len(names) + i}" for i, result in enumerate(node.results) if result not in names})
            results = ", ".join(f"{names[result]}: {_type(result)}" for result in node.results)
            call = f"{node.op}({', '.join(map(repr, _shortened(node.arguments(name))))})"
            lines.append(f"{indent}{results} = {call}" + (f"  # {node.layer}" if node.layer else ""))

    def add_views(values: Sequence[Value]) -> None:
        add([node for node in nodes_of(values, names) if node not in inside])

    for number, workload in enumerate(workloads, first_number):
        add_views(workload.group.inputs)
        lines.append(f"kernel {number}: {workload.name}")
        add(workload.group.nodes, "    ")
    add_views(request.outputs)
    return "\n".join([*lines, *(f"output {title} = {name(value)}" for title, value in request.fetches)])


def _type(value: Value) -> str:
    return f"{value.dtype}[{', '.join(map(extent_text, value.shape))}]"


def _shortened(argument: Any) -> Any:
    if isinstance(argument, tuple | list):
        return tuple(map(_shortened, argument))
    return _Verbatim(extent_text(argument)) if isinstance(argument, ir.Expr) else argument


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _verdict(nest: Nest) -> str:
    asked = [loop.var for loop in nest.loops if nest.mode(loop) is Mode.VECTOR]
    asked += [stmt.var for stmt in statements(nest.body) if isinstance(stmt, For) and stmt.mode is Mode.VECTOR]
    if asked:
        return f"vectorised along {', '.join(dict.fromkeys(var.name for var in asked))}"
    nontrivial = [loop for loop in nest.loops if loop.extent != 1]
    if has_inner_loops(nest):
        return "not vectorised: it is written as statements with serial loops, which a schedule cannot reach"
    if not nontrivial:
        return "not vectorised: it computes one element at a time"
    if nontrivial[-1].role is Role.ORDERED:
        return f"not vectorised: each step of its innermost loop, {nontrivial[-1].var.name}, depends on the last"
    return f"not vectorised: the schedule does not ask for it; try vectorize on {nontrivial[-1].var.name}"
