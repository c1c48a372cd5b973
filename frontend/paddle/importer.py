"""From Paddle's ops to a graph."""

import functools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from cinn_py import ir, ops
from cinn_py.errors import ArgumentError, CinnError, ModelFormatError, UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle import converters, registry
from cinn_py.frontend.paddle.aliases import with_one_name_per_tensor
from cinn_py.frontend.paddle.arrays import TensorArray
from cinn_py.frontend.paddle.axes import Choices, for_any_axes
from cinn_py.frontend.paddle.blocks import CONTROL_FLOW, UNASSIGNED, Assignments
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.feeds import RankGuesses, feed_shapes
from cinn_py.frontend.paddle.files import model_name
from cinn_py.frontend.paddle.known import Evaluator
from cinn_py.frontend.paddle.model import Block, Fetch, Format, Op, PaddleModel, StoredWeights, Variable, names_in
from cinn_py.frontend.paddle.registry import Converter, find_converter
from cinn_py.graph.composite.broadcasts import settled_extents
from cinn_py.graph.nodes import Result, State, Value, dims_in, nodes_of
from cinn_py.graph.passes.specialise import specialise
from cinn_py.graph.program import ImportedProgram, Program
from cinn_py.ops.broadcasting import is_one
from cinn_py.runtime import model_index
from cinn_py.specs import TensorSpec

_MAIN_RESULT = ("Out", "Output", "Y", "Result", "Loss", "out")
_NO_VALUE = 1.77113e27
"""What Paddle 2 puts in a variable that has not been assigned."""


def program_of(model: PaddleModel, *, only_built_in: bool = False) -> Program:
    """Convert a model. One that fails only because of symbolic shapes still loads, so that `shapes=` can fix them."""
    table = dict(model_index.BUILT_IN_CONVERTERS if only_built_in else registry.CONVERTERS)
    name, declared = model_name(model.path), feed_shapes(model.feeds)
    convert = functools.partial(_convert_at_sizes, model, table)
    try:
        default = convert({}, {})
    except CinnError as error:
        _raise_unless_sizes_would_fix(error, model, table)
        remedy = "The free dimensions are the cause: fix them with `shapes=`."
        inputs = Builder(name)
        for feed in model.feeds:
            inputs.input(feed.name, declared[feed.name], feed.dtype)
        outputs = tuple(map(_declared_spec, model.fetches))
        return ImportedProgram(inputs.build([]), outputs, convert, f"{error}\n{remedy}")
    return ImportedProgram(default, default.outputs, convert)


def _convert_at_sizes(
    model: PaddleModel, table: Mapping[str, Converter], sizes: Mapping[ir.Dim, int], hints: Mapping[ir.Dim, int]
) -> Program:
    hinted = {dim: ir.Dim(dim.name, max(hint, 1)) for dim, hint in hints.items()}
    given: dict[ir.Extent, ir.Extent] = dict([*hinted.items(), *sizes.items()])
    shapes = {name: [given.get(n, n) for n in shape] for name, shape in feed_shapes(model.feeds).items()}
    guesses, state = RankGuesses(frozenset(hinted.values())), frozenset[str]()
    while True:
        importer = Importer(Builder(model_name(model.path)), model.format, table, guesses)
        try:
            outputs = importer.convert_model(model, shapes, state)
            if (written := importer.written_weights()) <= state:
                return importer.build(outputs)
            state |= written  # only converting shows which they are, since ops may hand a weight on unchanged
        except CinnError:
            if not guesses.has_kept_an_axis:
                raise
            guesses = RankGuesses(guesses.hinted, follows_default_hints=False)


def _raise_unless_sizes_would_fix(error: CinnError, model: PaddleModel, table: Mapping[str, Converter]) -> None:
    """Convert again with the default hints as fixed sizes, and raise if that fails in the same way."""
    dims = dims_in(feed_shapes(model.feeds).values())
    if not dims or any(_lacks_converter(op, model.format, table) for op in model.all_ops()):
        raise error
    try:
        _convert_at_sizes(model, table, {dim: dim.hint for dim in dims}, {})
    except CinnError as at_hints:
        if not isinstance(error, UnsupportedError):
            raise error from None
        if set(str(error).splitlines()[1:] or [str(error)]) & set(str(at_hints).splitlines()):
            raise at_hints from None


def _lacks_converter(op: Op, format: Format, table: Mapping[str, Converter]) -> bool:
    return op.type not in CONTROL_FLOW and find_converter(op.type, format, table) is None


def _declared_spec(fetch: Fetch) -> TensorSpec:
    declared = fetch.declared or Variable(fetch.name, "float32", (None,))
    return TensorSpec(fetch.name, tuple(["?" if n is None else n for n in declared.dims]), declared.dtype)


class _Skipped(Exception):
    """An operand comes from an op that was refused."""


class Importer:
    """Converts Paddle's ops into calls of `builder`. `values` holds the tensor that each variable names so far."""

    def __init__(
        self,
        builder: Builder,
        format: Format = "legacy",
        table: Mapping[str, Converter] | None = None,
        guesses: RankGuesses | None = None,
    ) -> None:
        self.builder, self.format, self._table = builder, format, table
        self._guesses = guesses or RankGuesses()
        self._aliases: Mapping[str, str] = {}
        self.values: dict[str, Value] = {}
        self._weights: dict[str, Value] = {}
        """What each persistable variable holds when a run starts."""
        self._evaluator = Evaluator(builder)
        self._unimplemented: dict[str, str] = {}
        """Results that no converter made, and what to say if they are read."""
        self._refused: set[str] = set()
        self._refusals: dict[str, list[str]] = {}
        """The layers at which each obstacle was met."""

    def convert_model(
        self, model: PaddleModel, shapes: Mapping[str, Sequence[ir.Extent]] | None = None, state: Collection[str] = ()
    ) -> list[tuple[str, Value]]:
        """Add a whole model, and give its named outputs. `shapes` overrides the shapes that its feeds declare.

        The weights named in `state` keep what a run writes to them.
        """
        shapes = shapes or {}
        if strangers := shapes.keys() - {feed.name for feed in model.feeds}:
            names = ", ".join(feed.name for feed in model.feeds)
            raise ArgumentError(f"{model.path} has no input called {min(strangers)}; its inputs are {names}")
        model, self._aliases = with_one_name_per_tensor(model)
        shapes = {**feed_shapes(model.feeds), **shapes}
        for feed in model.feeds:
            self.values[feed.name] = self.builder.input(feed.name, shapes[feed.name], feed.dtype)
        weights = model.weights.stored if isinstance(model.weights, StoredWeights) else model.weights
        for name, array in weights.items():
            self._weights[name] = self.builder.state(name, array) if name in state else self.builder.constant(array)
        self.values |= self._weights
        if not self._convert_all(model.ops):
            listed = "".join(f"\n  {what} (in {_some_of(layers)})" for what, layers in self._refusals.items())
            raise UnsupportedError(f"{model.path} has ops that cinn_py does not support:{listed}")
        outputs = [(fetch.name, self.lookup(fetch.value)) for fetch in model.fetches]
        if arrays := [name for name, value in outputs if isinstance(value, TensorArray)]:
            raise UnsupportedError(f"the output {arrays[0]} of {model.path} is a tensor array; stack or concatenate it")
        return outputs

    def written_weights(self) -> set[str]:
        return {name for name, start in self._weights.items() if self.values[name] is not start}

    def build(self, outputs: Sequence[tuple[str, Value]]) -> Program:
        """The program that gives `outputs`, and any other variable that is asked for by name."""
        variables = self.values | {alias: x for alias, name in self._aliases.items() if (x := self.values.get(name))}
        others = {name: x for name, x in variables.items() if not isinstance(x, TensorArray)}
        following = self._next_state([x for _, x in outputs])
        feeds, values = self.builder.feeds, [*following.values(), *(x for _, x in outputs), *others.values()]
        values = list(map(self.builder.as_output, values))
        while extents := settled_extents(values[: len(following) + len(outputs)]):
            feeds, values = specialise(feeds, values, extents)
        updates = dict(zip([feed for feed in feeds if feed.name in following], values, strict=False))
        named = list(zip([*(name for name, _ in outputs), *others], values[len(following) :], strict=True))
        complex_names = self.builder.complex_names(others | dict(outputs))
        fetches, rest = named[: len(outputs)], dict(named[len(outputs) :])
        return Program(self.builder.name, feeds, fetches, rest, updates, complex_names)

    def _next_state(self, outputs: Sequence[Value]) -> dict[str, Value]:
        """The final value of each state variable. One that is written before it is read may change its type."""
        finals = {x.name: self.lookup(x.name) for x in self.builder.feeds if isinstance(x, State)}
        wanted, following = list(map(self.builder.as_output, [*outputs, *finals.values()])), {}
        for name, final in finals.items():
            start = self._weights[name]
            if final.dtype == start.dtype and (final.shape == start.shape or final.size == start.size == 1):
                following[name] = final.reshape(start.shape)
            elif start in wanted or any(start in node.operands for node in nodes_of(wanted)):
                raise UnsupportedError(
                    f"a run turns the persistable variable {name} from {start} into {final}; "
                    "state must keep its type, so write into a slice of it"
                )
        return following

    def convert(self, op: Op) -> None:
        """Add one op, whose operands are in `values`, and put its results there."""
        self._refusals.clear()
        if not self._convert_all([op]):
            obstacle = next(iter(self._refusals), "an operand")
            raise UnsupportedError(f"cinn_py does not support {obstacle} (in {op.layer})")

    def convert_block(self, block: Block, given: Mapping[str, Value], wanted: Sequence[str]) -> list[Value]:
        """Add the ops of a branch or a loop body, and give the variables `wanted`. `values` stays as it was."""
        around, self.values = self.values, {**self.values, **given}
        try:
            if not self._convert_all(block.ops):
                raise _Skipped
            return list(map(self.lookup, wanted))
        finally:
            self.values = around

    def assigned_in(self, op: Op) -> list[str]:
        """The variables that the ops in its blocks assign to."""
        names: list[str] = []
        for inner in (inner for block in op.blocks for inner in block.ops):
            names += [*names_in(inner.results), *self.assigned_in(inner)]
        return list(dict.fromkeys(names))

    def known(self, value: Value) -> list[Any] | None:
        return self._evaluator.numbers(value)

    def _convert_all(self, ops: Iterable[Op]) -> bool:
        """Convert ops, and tell whether all succeeded. It goes past a refusal, so that one error lists them all."""
        has_all = True
        for op in ops:
            try:
                self._convert(op)
            except (UnsupportedError, _Skipped) as error:
                if isinstance(error, UnsupportedError):
                    self._refusals.setdefault(f"{op.type}: {error}", []).append(op.layer)
                self._refused.update(names_in(op.results))
                has_all = False
        return has_all

    def _convert(self, op: Op) -> None:
        with self.builder.layer(op.layer):
            try:
                if op.type in CONTROL_FLOW:
                    assigned = CONTROL_FLOW[op.type](self, op)
                else:
                    assigned = for_any_axes(self.builder, functools.partial(self._results_of, op), {})
            except (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError) as error:
                if isinstance(error, CinnError):
                    raise
                raise ModelFormatError(f"{op.type} in {op.layer} has settings that do not fit its operands") from error
        for slot, names in op.results.items():
            for name in set(names) - assigned.keys():
                self._unimplemented[name] = f"it reads the result {slot} of {op.type}, which is not implemented"
        self.values |= assigned
        self._refused.difference_update(assigned)

    def _results_of(self, op: Op, axes: Choices) -> Assignments:
        if (entry := find_converter(op.type, self.format, self._table)) is None:
            raise UnsupportedError(converters.why_missing(op.type))
        call = Call(op, self.format, self, self._evaluator, axes, self._guesses)
        made = entry.convert(self.builder, call)
        if unread := call.unread():
            raise UnsupportedError(f"{', '.join(unread)} is not implemented")
        assigned: Assignments = {}
        for position, filling in enumerate(made if isinstance(made, tuple) else (made,)):
            names = op.results_in(position, *(entry.results[position : position + 1] or _MAIN_RESULT))
            values = [filling] if isinstance(filling, Value) else filling or []
            if names and values and len(names) != len(values):
                raise ModelFormatError(f"{op.type} in {op.layer} names {len(names)} results, and makes {len(values)}")
            assigned.update(zip(names, map(self._fold_known_scalar, values), strict=False))
        return assigned

    def _fold_known_scalar(self, value: Value) -> Value:
        """Replace a one-element tensor that is known from shapes alone by one `full`, without the ops that made it."""
        if not all(map(is_one, value.shape)) or not (numbers := self.known(value)):
            return value
        if isinstance(numbers[0], float) and math.isclose(numbers[0], _NO_VALUE, rel_tol=1e-6):
            return UNASSIGNED
        if isinstance(value, Result) and value.op is not ops.full:
            value = self.builder.full(value.shape, numbers[0], value.dtype)
        return value

    def lookup(self, name: str) -> Value:
        if name in self._refused:
            raise _Skipped
        if name in self.values:
            return self.values[name]
        if name in self._unimplemented:
            raise UnsupportedError(self._unimplemented[name])
        raise ModelFormatError(f"the variable {name} is read before anything is assigned to it")


def _some_of(layers: Sequence[str]) -> str:
    return layers[0] if len(layers) == 1 else f"{layers[0]} and {len(layers) - 1} more"
