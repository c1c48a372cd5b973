"""Cuts a graph at its control nodes into pieces that have none, and gives the actions that run those.

A piece is an ordinary graph, in which a data-dependent size is one more symbolic dimension, so no later pass meets a
branch or a loop. A buffer whose value is dead is reused rather than copied, so a loop iteration costs only what it
changes.
"""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import cast

from cinn_py.graph.nodes import Input, Node, Result, Value, apply, depends_on_data, in_layer, nodes_of
from cinn_py.graph.passes.dependences import Dependences, defined_by
from cinn_py.graph.passes.partial_updates import update_of
from cinn_py.graph.rewriting import replaced
from cinn_py.ir import Extent
from cinn_py.ir.entry import (
    FIRST_ARGUMENT,
    Action,
    Branch,
    Buffer,
    Heap,
    ReadSize,
    Repeat,
    ReturnBuffer,
    Run,
    SetSizes,
    Swap,
)
from cinn_py.ops import control
from cinn_py.support.immutable import immutable

Stored = Mapping[Value, Buffer]
"""The buffer of each value that has been computed."""


@immutable
class Piece:
    inputs: Sequence[Input]
    outputs: Sequence[Value]
    buffers: Sequence[Buffer]
    """The buffer of each input, and then of each output."""
    always_runs: bool = True
    keeps_contents: bool = False
    """The piece writes only part of its output, whose buffer holds the rest already."""

    @property
    def overwrites(self) -> dict[int, int]:
        """Maps each output that overwrites one of the caller's inputs to that input's position in `inputs`."""
        sources = {at: position for position, at in enumerate(self.buffers[: len(self.inputs)]) if isinstance(at, int)}
        return {position: sources[at] for position, at in enumerate(self.buffers[len(self.inputs) :]) if at in sources}


def partition(
    inputs: Sequence[Input], outputs: Sequence[Value], overwrites: Mapping[int, int]
) -> tuple[list[Action], dict[Run, Piece]]:
    """The actions of the program, in which each `Run` is still empty, and the piece for each, in program order."""
    nodes = nodes_of(outputs)
    positions = [*range(len(inputs)), *(overwrites.get(i, len(inputs) + i) for i in range(len(outputs)))]
    arguments = [FIRST_ARGUMENT + position for position in positions]
    if not any(node.op.is_control for node in nodes):
        return [run := Run(())], {run: Piece(inputs, outputs, arguments)}
    cutter = _Cutter(Dependences(nodes, bool(overwrites)))
    outputs = [x.args[0] if isinstance(x, Result) and x.op is control.with_sizes else x for x in outputs]
    targets: list[Buffer] = list(arguments[len(inputs) :])
    handing_over = []
    for position, output in enumerate(outputs):
        if depends_on_data(output.shape):
            handing_over.append(ReturnBuffer(Heap(), arguments[len(inputs) + position], output.shape))
            targets[position] = handing_over[-1].heap
    stored: Stored = dict(zip(inputs, arguments, strict=False))
    return [*cutter.block(outputs, targets, _Scope(stored, always_runs=True)), *handing_over], cutter.pieces


def with_runs(actions: Sequence[Action], runs: Mapping[Run, Run]) -> tuple[Action, ...]:
    """The actions, with each empty `Run` replaced by the one that calls its piece's kernels."""

    def filled(action: Action) -> Action:
        if isinstance(action, Branch):
            return replace(action, then=with_runs(action.then, runs), otherwise=with_runs(action.otherwise, runs))
        if isinstance(action, Repeat):
            return replace(action, body=with_runs(action.body, runs))
        return runs[action] if isinstance(action, Run) else action

    return tuple(map(filled, actions))


@dataclass(frozen=True)
class _Scope:
    """The scope in which a block runs."""

    stored: Stored
    owned: Set[Value] = frozenset()
    """Values on the heap that nothing reads after the block, which may therefore overwrite or move them."""
    is_in_loop: bool = False
    always_runs: bool = False


class _Cutter:
    def __init__(self, dependences: Dependences) -> None:
        self._dependences, self.pieces = dependences, dict[Run, Piece]()

    def block(self, wanted: Sequence[Value], targets: Sequence[Buffer], around: _Scope) -> list[Action]:
        """The actions that put `wanted` in `targets`."""
        stored, owned = dict(around.stored), set(around.owned)
        steps = self._dependences.steps(wanted, stored, owned if around.is_in_loop else None)
        last_reads = self._dependences.last_reads([*steps, wanted], stored)
        actions: list[Action] = []
        for number, step in enumerate(steps):
            scope = replace(around, stored=stored, owned={x for x in owned if last_reads.get(x, 0) <= number})
            made = step.results if isinstance(step, Node) else step
            storages = [Heap() for _ in made]
            if not isinstance(step, Node):
                actions.append(self._piece(made, storages, scope))
            elif step.op is control.define_size:
                actions.append(ReadSize(step.args[1][0], stored[step.operands[0]], step.layer))
            elif step.op is control.branch:
                actions.append(self._branch(step, storages, scope))
            else:
                actions += (self._loop if step.op is control.loop else self._update)(step, storages, scope)
            stored |= dict(zip(made, storages, strict=True))
            owned.update(made)
        return [*actions, *self._deliver(wanted, targets, replace(around, stored=stored, owned=owned))]

    def _deliver(self, wanted: Sequence[Value], targets: Sequence[Buffer], scope: _Scope) -> list[Action]:
        """The last piece of a block. A value that is already stored and owned swaps buffers with its target."""
        moves: dict[Value, Action] = {}
        rest: dict[Buffer, Value] = {}
        for x, target in zip(wanted, targets, strict=True):
            if x in scope.owned and x not in moves and isinstance(target, Heap):
                moves[x] = Swap(target, cast(Heap, scope.stored[x]))
            else:
                rest[target] = x
        return [*([self._piece(list(rest.values()), list(rest), scope)] if rest else []), *moves.values()]

    def _piece(self, wanted: Sequence[Value], targets: Sequence[Buffer], scope: _Scope, keeps: bool = False) -> Action:
        stored = scope.stored
        read = [*(x for node in nodes_of(wanted, stored) for x in node.operands), *wanted]
        read += [x for x, at in stored.items() if isinstance(at, int) and at in targets]  # to be overwritten
        sources = [x for x in dict.fromkeys(read) if x in stored]
        inputs = [x if isinstance(x, Input) else Input(f"kept{i}", x.shape, x.dtype) for i, x in enumerate(sources)]
        outputs = replaced(wanted, dict(zip(sources, inputs, strict=True)))
        run, buffers = Run(()), [*(stored[x] for x in sources), *targets]
        self.pieces[run] = Piece(inputs, outputs, buffers, scope.always_runs, keeps)
        return run

    def _update(self, node: Node, storages: Sequence[Heap], scope: _Scope) -> list[Action]:
        """Updates the old value's buffer in place, unless something still reads that value."""
        old, update = node.operands[0], update_of(node)
        if update is None or old not in scope.owned:
            return [self._piece(node.results, storages, scope)]
        # The write gets a piece of its own, whose operands are inputs: no pass can fold it or fuse a read of `old`.
        fresh = {x: Heap() for x in update.operands if x is old or x not in scope.stored}
        actions = [self._piece(list(fresh), list(fresh.values()), scope)] if fresh else []
        given: Stored = {
            Input(f"update{i}", x.shape, x.dtype): fresh.get(x) or scope.stored[x]
            for i, x in enumerate(update.operands)
        }
        with in_layer(node.layer):
            written = apply(update.op, *given, node.results[0].shape, *update.settings)
        writing = self._piece([written], storages, replace(scope, stored=given), keeps=True)
        return [*actions, Swap(storages[0], cast(Heap, scope.stored[old])), writing]

    def _branch(self, node: Node, storages: Sequence[Heap], around: _Scope) -> Branch:
        condition, _, *sides, _, _ = node.args
        scope = replace(around, stored={**around.stored, node.results[0]: storages[0]}, always_runs=False)
        then, otherwise = ((*self.block(side, storages, scope), _set_sizes(node, side)) for side in sides)
        return Branch(around.stored[condition], then, otherwise)

    def _loop(self, node: Node, storages: Sequence[Heap], around: _Scope) -> list[Action]:
        variables, initial, following, _, _ = node.args
        outside = {**around.stored, node.results[0]: storages[0]}  # with it, the loop's dimensions count as defined
        stored = outside | dict(zip(variables, storages, strict=True))
        spent = around.owned - self._dependences.reads(following, stored)
        start = [*self.block(initial, storages, _Scope(outside, spent, around.is_in_loop)), _set_sizes(node, initial)]

        hoisted = {x: Heap() for x in self._dependences.invariants(node, stored)}
        once = [self._piece(list(hoisted), list(hoisted.values()), _Scope(stored))] if hoisted else []
        spares = [Heap() for _ in storages]  # the body may read a variable after it has made the next value
        body = self.block(following, spares, _Scope(stored | hoisted, set(variables), is_in_loop=True))
        iterations = Repeat(storages[0], (*body, _set_sizes(node, following), *map(Swap, storages, spares)))
        # A loop with no iterations must not run hoisted code.
        return [*start, Branch(storages[0], (*once, iterations), ())]


def _set_sizes(node: Node, values: Sequence[Value]) -> SetSizes:
    """Sets the dimensions that `node` defines to the matching extents of `values`."""
    given: dict[Extent, Extent] = {}
    for result, value in zip(node.results, values, strict=True):
        given |= dict(zip(result.shape, value.shape, strict=True))
    return SetSizes({dim: given[dim] for dim in defined_by(node)})
