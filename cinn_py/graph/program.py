"""What the front ends build and `compile` takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import xxhash

from cinn_py.errors import ArgumentError, UnsupportedError
from cinn_py.specs import COMPLEX_OF, Specs, TensorSpec

if TYPE_CHECKING:
    from cinn_py.graph.nodes import Input, Value
    from cinn_py.ir import Dim, Extent, Shape


class Port(NamedTuple):
    """An input or an output as the caller sees it."""

    shape: Shape
    dtype: str


class Program:
    """A graph with ordered inputs and named outputs. `others` are further values that may be asked for by name.

    `updates` are the values that a call leaves in some of its inputs. The names of those inputs then stand for them.
    The inputs and outputs in `complex_names` are pairs of reals in the graph, and complex to the caller.
    """

    digest: str | None = None
    """A digest of the files that the program was loaded from, if they determine it completely."""

    def __init__(
        self,
        name: str,
        feeds: Sequence[Input],
        fetches: Sequence[tuple[str, Value]],
        others: Mapping[str, Value] | None = None,
        updates: Mapping[Input, Value] | None = None,
        complex_names: Iterable[str] = (),
    ) -> None:
        self.name = name
        self._complex_names = frozenset(complex_names)
        self._feeds, self._fetches = tuple(sorted(feeds, key=_is_state)), tuple(fetches)
        self._updates = dict(updates or {})
        self._named = {**(others or {}), **{x.name: self._updates.get(x, x) for x in feeds}, **dict(fetches)}

    @property
    def inputs(self) -> Specs:
        """The name, shape and dtype of each input, in calling order. A free dimension shows as its name."""
        return tuple([spec_of(*port) for port in input_ports(without_state(self._feeds), self._complex_names)])

    @property
    def outputs(self) -> Specs:
        """The name, shape and dtype of each output that `compile` gives by default."""
        return tuple([spec_of(*port) for port in ports_of(self._fetches, self._complex_names)])

    @property
    def _loaded(self) -> Program:
        return self

    @property
    def _with_graph(self) -> Program:
        return self


class ImportedProgram(Program):
    """A program that its front end converts again when `compile` is given sizes or hints, which can resolve more.

    `convert` takes the sizes and hints, by the dimensions of `feeds`. `default` is its result for neither. If that
    conversion failed, `refusal` says why, and `default` has only the inputs.
    """

    def __init__(
        self,
        default: Program,
        outputs: Specs,
        convert: Callable[[Mapping[Dim, int], Mapping[Dim, int]], Program],
        refusal: str = "",
    ) -> None:
        self.name, self.feeds, self._complex_names = default.name, default._feeds, default._complex_names
        self._default, self._outputs, self.convert, self._refusal = default, outputs, convert, refusal

    @property
    def inputs(self) -> Specs:
        return self._default.inputs

    @property
    def outputs(self) -> Specs:
        return self._outputs

    @property
    def _with_graph(self) -> Program:
        if self._refusal:
            raise UnsupportedError(self._refusal)
        return self._default


class DeferredProgram(Program):
    """A program whose inputs and outputs are known, and whose graph `convert` builds when it is first needed."""

    def __init__(self, name: str, inputs: Specs, outputs: Specs, convert: Callable[[], Program]) -> None:
        self.name, self._inputs, self._outputs, self._convert = name, inputs, outputs, convert

    @property
    def inputs(self) -> Specs:
        return self._inputs

    @property
    def outputs(self) -> Specs:
        return self._outputs

    @cached_property
    def _loaded(self) -> Program:
        return self._convert()

    @property
    def _with_graph(self) -> Program:
        return self._loaded._with_graph


def graph_of(program: Program, outputs: Sequence[object] | None) -> tuple[tuple[Input, ...], list[tuple[str, Value]]]:
    """The inputs of a program, and the outputs asked for: names, TensorSpecs, or things that print as names."""
    program = program._with_graph
    if outputs is None:
        return program._feeds, list(program._fetches)
    names = [output.name if isinstance(output, TensorSpec) else str(output) for output in outputs]
    if missing := [name for name in names if name not in program._named]:
        known = ", ".join(name for name, _ in program._fetches)
        raise ArgumentError(f"{program.name} has no value called {missing[0]}; its outputs are {known}")
    return program._feeds, [(name, program._named[name]) for name in names]


def updates_of(program: Program) -> Mapping[Input, Value]:
    return program._with_graph._updates


def complex_names_of(program: Program) -> frozenset[str]:
    return program._loaded._complex_names


def without_state(feeds: Iterable[Input]) -> list[Input]:
    """The inputs that the caller supplies."""
    return [feed for feed in feeds if not _is_state(feed)]


def _is_state(feed: Input) -> bool:
    from cinn_py.graph.nodes import State  # a warm start imports no IR

    return isinstance(feed, State)


def ports_of(named: Iterable[tuple[str, Value]], complex_names: Collection[str]) -> list[tuple[str, Port]]:
    return [
        (name, Port(x.shape[:-1], COMPLEX_OF[x.dtype]) if name in complex_names else Port(x.shape, x.dtype))
        for name, x in named
    ]


def input_ports(feeds: Iterable[Input], complex_names: Collection[str]) -> list[tuple[str, Port]]:
    return ports_of([(feed.name, feed) for feed in feeds], complex_names)


def spec_of(name: str, value: Port) -> TensorSpec:
    return TensorSpec(name, tuple([n if isinstance(n, int) else extent_text(n) for n in value.shape]), value.dtype)


def extent_text(extent: Extent) -> str:
    """An extent as text. A formula of data-dependent sizes can fill pages, so it gets a stable name like `?1234`."""
    text = str(extent)
    if isinstance(extent, int) or not any(str(dim).startswith("?") and dim is not extent for dim in extent.free):
        return text
    return f"?{1000 + xxhash.xxh32_intdigest(text.encode(errors='surrogatepass')) % 9000}"
