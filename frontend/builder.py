"""The plain op calls that every front end builds its graph with. They follow NumPy, and have no quirks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, CinnError
from cinn_py.graph.composite import dynamic, layers, norms
from cinn_py.graph.composite.complex_numbers import PART_OF, Complex
from cinn_py.graph.composite.control_flow import Flow
from cinn_py.graph.composite.einsum import einsum
from cinn_py.graph.nodes import Constant, Input, State, Value, in_layer, make_node
from cinn_py.graph.program import Program
from cinn_py.ops.definition import OPS, Op, op_for_attribute
from cinn_py.support.float_mode import in_default_float_mode
from cinn_py.support.snapshots import StoredArray

if TYPE_CHECKING:
    from cinn_py.frontend.method_names import OpMethods
else:
    OpMethods = object

P = ParamSpec("P")
R = TypeVar("R")


def method_for(op: Op[Any]) -> Callable[..., Any]:
    def call(*args: Any, **named: Any) -> Any:
        node = make_node(op, *args, **named)
        return list(node.results) if node.traced.returns_list else node.results[0]

    return call


class _Composition:
    """A method that gives way to a user's op of its name, as a built-in op does."""

    def __init__(self, name: str, method: Any) -> None:
        self._name, self.method = name, method

    def __get__(self, builder: object, owner: type) -> Any:
        op = op_for_attribute(self._name)
        return method_for(op) if op and not op.is_built_in else self.method.__get__(builder, owner)


def _with_compositions(builder: type[R]) -> type[R]:
    """Its compositions are the methods that come from `cinn_py.graph`."""
    for name, method in list(vars(builder).items()):
        if callable(method) and method.__module__.startswith("cinn_py.graph."):
            setattr(builder, name, _Composition(name, method))
    return builder


def _method(composition: Callable[P, R]) -> staticmethod[P, R]:
    """Offer a composition like an op: its errors show the call that was wrong."""

    @functools.wraps(composition)
    @in_default_float_mode
    def call(*args: P.args, **named: P.kwargs) -> R:
        try:
            return composition(*args, **named)
        except CinnError as error:
            listed = ", ".join([*map(repr, args), *(f"{name}={arg!r}" for name, arg in named.items())])
            raise type(error)(f"{composition.__name__}({listed}): {error}") from None

    return staticmethod(call)


@_with_compositions
class OpCalls(OpMethods):
    """The part of a `Builder` that has no state, so that a module of converters can share one instance."""

    squeeze = _method(layers.squeeze)
    expand_dims = _method(layers.expand_dims)
    moveaxis = _method(layers.moveaxis)
    channels_last = _method(layers.channels_last)
    channels_first = _method(layers.channels_first)
    split = _method(layers.split)
    stack = _method(layers.stack)
    unstack = _method(layers.unstack)
    slice = _method(layers.slice)
    batch_norm = _method(norms.batch_norm)
    einsum = _method(einsum)

    def constant(self, data: Any) -> Value:
        """An array is copied, so the program stays as it is when the array changes."""
        array = data if isinstance(data, StoredArray) else np.asarray(data)
        if array.dtype.kind == "c":
            array = np.asarray(array)
            return Complex.from_pairs(Constant(np.ascontiguousarray(array[..., None]).view(array.real.dtype)))
        return Constant(array)

    def layer(self, name: str) -> AbstractContextManager[None]:
        """Name the ops made inside a `with` block, for error messages and profiles."""
        return in_layer(name)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if (op := op_for_attribute(name)) is None:
            raise AttributeError(f"there is no op called {name}")
        return method_for(op)

    def __dir__(self) -> list[str]:
        return [*{*super().__dir__(), *OPS}]


@_with_compositions
class Builder(OpCalls, Flow):
    """Each op is a method: `b.add(x, 1.0)` gives a value, and an op with several results gives a list."""

    provided = dynamic.provided
    nonzero = dynamic.nonzero
    flat_nonzero = dynamic.flat_nonzero
    masked_select = dynamic.masked_select
    repeat_each = dynamic.repeat_each
    unique = dynamic.unique

    def __init__(self, name: str = "") -> None:
        super().__init__()
        self.name = name
        self.feeds: list[Input] = []
        self._complex_feeds: list[str] = []
        self._pairs: dict[Value, Input] = {}
        """The real tensor behind each complex state."""

    def input(self, name: str, shape: Iterable[ir.Extent], dtype: str) -> Any:
        """An `Input`, or for a complex dtype a `Complex`."""
        if dtype in PART_OF:
            self._complex_feeds.append(name)
            return Complex.from_pairs(self.input(name, [*shape, 2], PART_OF[dtype]))
        if any(feed.name == name for feed in self.feeds):
            raise ArgumentError(f"there is already an input called {name}; give each a name of its own")
        self.feeds.append(Input(name, shape, dtype))
        return self.feeds[-1]

    def state(self, name: str, initial: Any) -> Any:
        """A value that persists from call to call, starting as the array `initial`. Give its next one in `updates`."""
        array = np.asarray(initial)
        is_complex = isinstance(self.input(name, array.shape, array.dtype.name), Complex)
        feed, data = self.feeds[-1], array.astype(array.dtype.newbyteorder("="), copy=False).tobytes()
        self.feeds[-1] = state = State(name, feed.shape, feed.dtype, data)
        if is_complex:
            self._pairs[whole := Complex.from_pairs(state)] = state
            return whole
        return state

    def build(
        self,
        outputs: Sequence[tuple[str, Value]],
        others: Mapping[str, Value] | None = None,
        updates: Mapping[Input, Value] | None = None,
        complex_names: Sequence[str] = (),
    ) -> Program:
        complex_names = [*complex_names, *self.complex_names({**(others or {}), **dict(outputs)})]
        fetches = [(name, self.as_output(value)) for name, value in outputs]
        others = {name: self.as_output(value) for name, value in (others or {}).items()}
        updates = {self._pairs.get(feed, feed): self.as_output(value) for feed, value in (updates or {}).items()}
        return Program(self.name, self.feeds, fetches, others, updates, complex_names)

    def complex_names(self, named: Mapping[str, Value]) -> list[str]:
        """Those of the inputs and of `named` that are complex to the caller."""
        return [*self._complex_feeds, *(name for name, x in named.items() if isinstance(x, Complex))]

    def as_output(self, value: Value) -> Value:
        return super().as_output(value.pairs() if isinstance(value, Complex) else value)
