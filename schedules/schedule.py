"""The primitives. They change the order and place in which elements are computed, never their values."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, Self, TypeAlias

from cinn_py.errors import ScheduleError
from cinn_py.ir.dtypes import BOOL
from cinn_py.ir.expr import Const, Dim, Expr, Extent, Operand, is_size
from cinn_py.ir.lanes import scalar_loops
from cinn_py.ir.rewriting import expressions
from cinn_py.ir.stmt import Function, Vectors
from cinn_py.ir.tensor import Stage, Table, Tensor, stages_of
from cinn_py.ir.tracing import Requirement
from cinn_py.schedules import work
from cinn_py.schedules.advice import advising
from cinn_py.schedules.lowering import lower
from cinn_py.schedules.nest import Loop, Nest
from cinn_py.schedules.primitives import caching, compute_at, compute_with, precompute, store_at
from cinn_py.schedules.primitives import loops as looping
from cinn_py.schedules.primitives.layout import Layout
from cinn_py.schedules.replay import Script, Step, labels_of
from cinn_py.schedules.state import ScheduleState

Computed: TypeAlias = Tensor | Stage | str
"""A stage, a tensor that it is the last to write, or the name of either."""


class Tail(Enum):
    """What a split does about a last tile that is not full."""

    PEEL = "peel"
    """The full tiles get code without bounds tests, and the last one gets code of its own."""
    GUARD = "guard"
    """All tiles share one piece of code, which tests its bounds."""


_DEFAULTS = {"tail": Tail.PEEL, "offset": 0, "ahead": 0, "jam": False, "fold": True}
"""The keyword defaults, which a replay leaves out."""


class Schedule:
    """How to compute `outputs`. At first each stage has its own plain loops.

    A refused step raises a ScheduleError and changes nothing. A schedule prints as the Python that replays it.
    """

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self.outputs = tuple(outputs) if isinstance(outputs, Iterable) else (outputs,)
        for output in self.outputs or [None]:
            if not isinstance(output, Tensor) or not output.stages or self.outputs.count(output) > 1:
                raise ScheduleError(f"the outputs must be distinct computed tensors, and {output!r} is not")
        self.reset()

    def reset(self) -> None:
        """Undo every step, so that each stage has its own plain loops again."""
        self._state = ScheduleState.of(self.outputs)
        self._all_stages = list(self._state.nests)
        self._steps: list[Step] = []
        self._required: list[Requirement] = []

    def copy(self) -> Self:
        """A schedule with the same steps so far, on which to try others. The loops of this one are valid in it."""
        other = copy.copy(self)
        other._all_stages, other._steps, other._required = [*self._all_stages], [*self._steps], [*self._required]
        return other

    # Inspecting

    @property
    def stages(self) -> list[Stage]:
        """The stages that are not inlined, producers before their consumers."""
        return list(self._state.nests)

    def nest(self, of: Computed) -> Nest:
        """The present state of a stage."""
        found = self._named(of)
        stage = found.stages[-1] if isinstance(found, Tensor) and found.stages else found
        if not isinstance(stage, Stage) or stage not in self._state.nests:
            name = getattr(of, "name", of)
            raise ScheduleError(f"{name} has no loops here: it is an input, is inlined, or belongs to another schedule")
        return self._state.nests[stage]

    def loops(self, of: Computed) -> tuple[Loop, ...]:
        """The loops of a stage, outermost first."""
        return self.nest(of).loops

    def dim(self, name: str) -> Dim:
        """The free dimension of this name, for a size that depends on it."""
        if name not in (dims := self._dims()):
            raise ScheduleError(f"no free dimension here is called {name}; there are {', '.join(dims) or 'none'}")
        return dims[name]

    def _dims(self) -> dict[str, Dim]:
        tensors = [tensor for stage in self._all_stages for tensor in (*stage.inputs, *stage.outputs)]
        sizes = [n for tensor in tensors for n in (*tensor.shape, *tensor.strides) if isinstance(n, Expr)]
        sizes += [axis.extent for stage in self._all_stages for axis in stage.axes if axis.extent is not None]
        sizes += [e for stage in self._all_stages for e in (*expressions(stage.body), stage.where)]
        return {dim.name: dim for size in sizes for dim in size.free if isinstance(dim, Dim)}

    def readers(self, of: Computed) -> list[Nest]:
        """The nests that read what a stage writes."""
        return self._state.readers(self.nest(of).stage.outputs)

    def obstacle_to_moving(self, producer: Computed) -> str | None:
        """Why a stage can be neither inlined nor computed at a loop of a reader, if there is a reason."""
        return compute_at.obstacle_to_moving(self._state, self.nest(producer))

    def why_not_vectorized(self) -> list[str]:
        """A line for each loop that is marked as vector but will run one step at a time."""
        return scalar_loops(self.lower())

    def repeats(self) -> dict[Stage, float]:
        """About how many times each element of each stage is computed, inlined stages included."""
        steps = [step for step in self._steps if step.primitive == "compute_inline"]
        inlined = [(step.arguments[0], step.before.readers(step.arguments[0].outputs)) for step in steps]
        return work.repeats(self._state, inlined)

    # Changing loops

    def split(self, loop: Loop, *factors: Extent, tail: Tail = Tail.PEEL) -> tuple[Loop, ...]:
        """Replace `loop` by an outer loop, and one inner loop of each of `factors` steps, which may be symbolic."""
        state, parts = looping.split(self._state, loop, factors, _peels(tail))
        self._take(state, "split", loop, *(part.extent for part in parts[1:]), made=parts, tail=tail)
        return parts

    def tile(self, x: Loop, y: Loop, x_factor: int, y_factor: int, tail: Tail = Tail.PEEL) -> tuple[Loop, ...]:
        """Split two loops, and give them in their new order: outer `x`, outer `y`, inner `x`, inner `y`."""
        self._state.nest_of("tile", x, y)
        state, (x_outer, x_inner) = looping.split(self._state, x, [x_factor], _peels(tail))
        state, (y_outer, y_inner) = looping.split(state, y, [y_factor], _peels(tail))
        parts = (x_outer, y_outer, x_inner, y_inner)
        state = looping.reorder(state, parts)
        self._take(state, "tile", x, y, int(x_factor), int(y_factor), made=parts, tail=tail)
        return parts

    def fuse(self, *loops: Loop) -> Loop:
        """Replace neighbouring loops, outermost first, by one."""
        state, fused = looping.fuse(self._state, loops)
        if len(loops) > 1:
            self._take(state, "fuse", *loops, made=[fused])
        return fused

    def reorder(self, *loops: Loop) -> None:
        """Put `loops` in this order, outermost first, in the places that they hold now.

        A stage or cache at one of the loops stays inside all those that were around it.
        """
        state = looping.reorder(self._state, loops)
        if state.nests[loops[0].stage].loops != self.loops(loops[0].stage):
            self._take(state, "reorder", *loops)

    def parallel(self, loop: Loop) -> None:
        """Share the steps of a spatial loop among the threads."""
        self._take(looping.parallel(self._state, loop), "parallel", loop)

    def vectorize(self, loop: Loop, lanes: int | None = None, interleave: int | None = None) -> None:
        """Run the steps in vector lanes, which any other loop of the stage gives up.

        The extent may be anything. A reduction loop keeps one accumulator per lane.
        Each step takes `interleave` vectors of `lanes` elements. By default they suit the target and the loop's body.
        """
        state = looping.vectorize(self._state, loop, Vectors(lanes, interleave))
        self._take(state, "vectorize", loop, lanes=lanes, interleave=interleave)

    def unroll(self, *loops: Loop, jam: bool = False) -> None:
        """Repeat the body for each step, which makes the step's position a constant.

        With `jam`, the steps share the serial loops inside, even a routine's own, and each has its own locals.
        """
        self._take(looping.unroll(self._state, loops, jam), "unroll", *loops, jam=jam)

    def tensorize(self, loop: Loop) -> None:
        """Take all the steps of a short loop of an integer sum as one dot product, such as `vpdpbusd` or `sdot`.

        The sum must be of int32 products of values that fit in int16. Vectorise another loop, whose lanes then each
        get a dot product. It is fastest where the steps of `loop` lie side by side in memory.
        """
        self._take(looping.tensorize(self._state, loop), "tensorize", loop)

    def peel(self, loop: Loop) -> None:
        """Give the first and last steps code of their own, so that those between need no bounds tests or clamps."""
        self._take(looping.peel(self._state, loop), "peel", loop)

    def prefetch(self, tensor: Tensor | str, loop: Loop, offset: Extent = 0, *, ahead: int = 0) -> None:
        """At each step of `loop`, fetch the first element of `tensor` that is read or written `ahead` steps later.

        `offset` moves the address on by that many elements. It may use the `var` of loops, and may leave the tensor.
        """
        tensor = self._tensor(tensor)
        state = looping.prefetch(self._state, tensor, loop, offset, ahead)
        self._take(state, "prefetch", tensor, loop, offset=offset, ahead=ahead)

    # Placing stages

    def compute_inline(self, producer: Computed) -> None:
        """Store nothing: each reader computes the elements it needs, where it needs them."""
        nest = self.nest(producer)
        with advising(self._state):
            self._take(compute_at.compute_inline(self._state, nest), "compute_inline", nest.stage)

    def compute_at(self, producer: Computed, site: Loop) -> None:
        """At each step of `site`, compute and store just the box of `producer` that the step reads.

        The producer gets new loops over that box, so place it first and schedule it afterwards.
        """
        nest = self.nest(producer)
        with advising(self._state):
            self._take(compute_at.compute_at(self._state, nest, site), "compute_at", nest.stage, site)

    def reverse_compute_at(self, consumer: Computed, site: Loop) -> None:
        """At the end of each step of `site`, compute the part of `consumer` that reads the tile just finished.

        The consumer gets new loops, like the spatial ones inside `site`. Schedule them afterwards.
        """
        nest = self.nest(consumer)
        with advising(self._state):
            self._take(compute_at.reverse_compute_at(self._state, nest, site), "reverse_compute_at", nest.stage, site)

    def compute_with(self, loop: Loop, site: Loop) -> None:
        """Run the stage of `loop` in the loops of another, independent stage, so that both can share producers.

        Its loops down to `loop` become those down to `site`, one for one. None may be longer than its partner.
        """
        with advising(self._state):
            self._take(compute_with.compute_with(self._state, loop, site), "compute_with", loop, site)

    # Adding storage

    def store_at(self, producer: Computed, loop: Loop | None, fold: bool = True) -> None:
        """Store `producer` at a `loop` around that of its `compute_at`, or with None, outside all of that stage's.

        Each step of the loop just inside then computes only the rows that the last did not: a sliding window.
        With `fold`, the storage is a ring of one step's rows.
        """
        nest = self.nest(producer)
        state = store_at.store_at(self._state, nest, loop, fold)
        self._take(state, "store_at", nest.stage, loop, fold=bool(fold))

    def cache_read(self, tensor: Tensor | str, at: Loop | None = None) -> Tensor:
        """Make the readers of `tensor` read a copy: of all of it, or of the box that each step of `at` reads."""
        tensor = self._tensor(tensor)
        state, cache = caching.cache_read(self._state, tensor, at)
        self._take(state, "cache_read", tensor, at=at)
        self._all_stages += cache.stages
        return cache

    def precompute(self, loop: Loop, along: Loop | None = None) -> tuple[Tensor, ...]:
        """Give each part of a stage's formula that is the same at every step of `loop` a stage of its own.

        With `along`, take the parts that vary with that loop, even plain loads, and make it their last axis.
        That packs an operand of a contraction. Use it before any other step on the stage.
        """
        state, tensors = precompute.precompute(self._state, loop, along)
        self._take(state, "precompute", loop, along=along)
        self._all_stages += [tensor.stages[0] for tensor in tensors]
        return tensors

    def cache_write(self, computed: Computed, at: Loop) -> None:
        """Gather the results of each step of `at` in a tile, and write them out at its end.

        The tile has an axis for each spatial loop inside `at`. If those are unrolled or vector, it is in registers.
        """
        nest = self.nest(computed)
        self._take(caching.cache_write(self._state, nest, at), "cache_write", nest.stage, at=at)

    def rfactor(self, loop: Loop) -> Tensor:
        """Make a stage of partial results, with the reduction loop `loop` as its last spatial axis.

        The new stage has plain loops. The old one keeps `loop`, over which it combines the partial results.
        """
        state, partial = caching.rfactor(self._state, loop)
        self._take(state, "rfactor", loop)
        self._all_stages += partial.stages
        return partial

    def transform_layout(self, tensor: Tensor | str, position: Callable[..., Sequence[Operand]]) -> None:
        """Store the element at `i, j, ...` at `position(i, j, ...)`, such as `(j // 8, i, j % 8)`."""
        tensor = self._tensor(tensor)
        layout = Layout.of(tensor, position)
        self._take(caching.transform_layout(self._state, tensor, layout), "transform_layout", tensor, layout)

    def stream(self, output: Tensor | str) -> None:
        """Write the aligned vectors of `output` with non-temporal stores, which saves reading its old contents.

        That pays only if it would not stay in the last-level cache, is written in order, and is not read here.
        """
        output = self._tensor(output)
        self._take(caching.stream(self._state, output), "stream", output)

    # Finishing

    def require(self, condition: Expr | bool, message: str) -> None:
        """Check a condition on the free dimensions at each call. Verification takes it for granted."""
        if isinstance(condition, bool | Const):
            if not condition:
                raise ScheduleError(f"cannot require what never holds: {message}")
        elif not isinstance(condition, Expr) or condition.dtype != BOOL or not is_size(condition):
            raise ScheduleError(f"cannot require `{condition}`: give a condition on free dimensions alone")
        else:
            self._required.append(Requirement(condition, message))
            self._take(self._state, "require", condition, message)

    def lower(self, inputs: Iterable[Tensor] | None = None, name: str = "kernel") -> Function:
        """The tree of loops, as a function of `inputs`: by default the placeholders, in order of use."""
        read = dict.fromkeys(tensor for stage in self._all_stages for tensor in stage.inputs)
        placeholders = [tensor for tensor in read if _is_placeholder(tensor)]
        given = tuple(placeholders if inputs is None else inputs)
        if missing := [tensor.name for tensor in placeholders if tensor not in given]:
            raise ScheduleError(f"the outputs need {', '.join(missing)}; add that to the inputs")
        if wrong := [x for x in given if not _is_placeholder(x) or given.count(x) > 1]:
            raise ScheduleError(f"the inputs must be distinct placeholders, and {wrong[0]!r} is not")
        return Function(name, given, self.outputs, lower(self._state), streamed=self._state.streamed)

    def verify(self, inputs: Iterable[Tensor] | None = None, name: str = "kernel") -> Function:
        """Like `lower`, but raises a ScheduleError on an access out of bounds, a race or an unwritten element.

        An access that can be neither proved nor shown wrong gets a check, which runs with the kernel.
        """
        from cinn_py.schedules.verification import verified  # islpy is slow to import

        return verified(self._state, replace(self.lower(inputs, name), requirements=self._requirements()))

    def as_strategy(self) -> str:
        """The Python that replays the steps as the body of a strategy for the same kernel."""
        return self._replay(in_strategy=True)

    def __str__(self) -> str:
        return self._replay(in_strategy=False)

    __repr__ = __str__

    def _replay(self, in_strategy: bool) -> str:
        script = Script(self.outputs, labels_of(self._all_stages), self._dims(), in_strategy)
        for step in self._steps:
            script.add(step)
        return "\n".join(script.lines)

    def _requirements(self) -> tuple[Requirement, ...]:
        """The conditions on the free dimensions: those of the ops, those of `require`, and no negative extent."""
        stages = stages_of(self.outputs)
        tensors = dict.fromkeys(tensor for stage in stages for tensor in (*stage.inputs, *stage.outputs))
        found = [*(each for tensor in tensors for each in tensor.requirements), *self._required]
        extents = [(stage.name, axis.extent) for stage in stages for axis in stage.axes]
        for name, extent in (*extents, *((tensor.name, n) for tensor in tensors for n in tensor.shape)):
            if isinstance(extent, Expr) and not isinstance(fits := extent >= 0, Const):
                found.append(Requirement(fits, f"{name} would have a negative extent, {extent}"))
        first: dict[Expr, Requirement] = {}
        for requirement in found:
            first.setdefault(requirement.condition, requirement)
        return tuple(first.values())

    def _take(
        self, state: ScheduleState, primitive: str, *arguments: Any, made: Sequence[Loop] = (), **options: Any
    ) -> None:
        options = {name: value for name, value in options.items() if value is not _DEFAULTS.get(name)}
        self._steps.append(Step(self._state, primitive, arguments, options, made))
        self._state = state

    def _named(self, thing: Computed) -> Tensor | Stage:
        if not isinstance(thing, str):
            return thing
        things = {label: each for each, label in labels_of(self._all_stages).items()}
        for stage in self._all_stages:  # a routine or a tuple reduction is not named like its tensors
            things.setdefault(stage.name, stage)
        if thing not in things:
            raise ScheduleError(f"nothing here is called {thing}; use one of {', '.join(things)}")
        return things[thing]

    def _tensor(self, tensor: Tensor | str) -> Tensor:
        found = self._named(tensor)
        if not isinstance(found, Tensor) or not any(found in (*x.inputs, *x.outputs) for x in self._all_stages):
            name = getattr(found, "name", found)
            raise ScheduleError(f"{name} is not a tensor that a stage here takes or gives; use one that is")
        return found


def _is_placeholder(thing: object) -> bool:
    return isinstance(thing, Tensor) and not isinstance(thing, Table) and not thing.stages


def _peels(tail: Tail) -> bool:
    if not isinstance(tail, Tail):
        raise ScheduleError(f"{tail!r} is no tail policy; use schedules.PEEL or schedules.GUARD")
    return tail is Tail.PEEL
