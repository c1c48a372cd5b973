"""Seeded random schedules, each of which must equal the unscheduled kernel.

python -m tests.schedules.random_schedules 0 10000
"""

import faulthandler
import functools
import random
import sys
import time
import traceback
from collections import Counter

import numpy as np

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.compiler.assembly import kernel_program
from cinn_py.ir.shapes import replaced
from cinn_py.ir.tensor import Role, stages_of
from cinn_py.runtime.executable import Executable
from cinn_py.schedules.primitives.compute_at import is_short_reduction
from cinn_py.schedules.primitives.precompute import invariant_parts
from cinn_py.target import host
from tests.ops.fences import fenced, fences
from tests.schedules.kernels import DEFINITIONS, LEAST_SIZES, compaction, kernel

PRIMITIVES = {
    **{"split": 5, "tile": 1, "fuse": 2, "reorder": 4, "parallel": 2, "vectorize": 3, "unroll": 1, "peel": 3},
    **{"compute_at": 5, "reverse_compute_at": 4, "compute_inline": 1, "cache_read": 2, "cache_write": 2},
    **{"rfactor": 2, "transform_layout": 1, "prefetch": 1, "stream": 1, "compute_with": 12, "store_at": 8},
    **{"precompute": 4},
}
LAYOUTS = (
    lambda *at: at[::-1],
    lambda *at: (at[-1] // 4, *at[:-1], at[-1] % 4),
    lambda *at: (at[0] % 2, *at[1:], at[0] // 6, at[0] // 2 % 3),
)
HINTS = (1, 6, 6, 64, 4096)
SIZE_SPANS, LONGEST_CALL = ((0, 0), (1, 30), (31, 130), (250, 600), (2040, 2060), (8100, 8200)), 0.003
NATIVE_SHARE = 3
"""One seed in this many also runs as native code."""


class Scheduler:
    """Proposes steps that are plausible, without knowing the rules by which they are refused."""

    def __init__(self, s, choices):
        self.s, self.random = s, choices

    def propose(self, primitive):
        """The arguments of a step, and whether it is one that is promised never to be refused."""
        s, pick = self.s, self.random.choice
        nest = s.nest(pick([stage for stage in s.stages if s.loops(stage)]))
        loops, loop = nest.loops, pick(nest.loops)
        tail = {"tail": pick([schedules.PEEL, schedules.PEEL, schedules.GUARD])}
        has_follower = any(s.nest(stage).follows for stage in s.stages)
        in_windows = {loop for stage in s.stages for loop in s.nest(stage).window}
        producers = [stage for stage in s.stages if s.readers(stage) and s.nest(stage).is_untouched]
        producers = [stage for stage in producers if not stage.is_routine]
        read = sorted(nest.reads, key=lambda tensor: tensor.name)
        match primitive:
            case "split":
                return (
                    [loop, *(pick([1, 2, 3, 4, 5, 8]) for _ in range(pick([1, 1, 1, 2])))],
                    tail,
                    loop not in in_windows,
                )
            case "tile" if len(loops) > 1:
                return [*self.random.sample(loops, 2), pick([2, 3]), pick([2, 4])], tail, False
            case "fuse" if len(loops) > 1:
                pairs = [loops[i : i + 2] for i in range(len(loops) - 1)]
                return pick([pair for pair in pairs if pair[0].role is pair[1].role] or pairs), {}, False
            case "reorder":
                is_promised = not (has_follower or in_windows) and all(loop.role is not Role.ORDERED for loop in loops)
                return self.random.sample(loops, self.random.randint(1, len(loops))), {}, is_promised
            case "parallel" | "vectorize":
                loop = loop if loop.role is Role.SPATIAL else pick(loops)
                return [loop], {}, loop.role is Role.SPATIAL and loop not in in_windows
            case "unroll" if isinstance(loop.extent, int) and loop.extent <= 8:
                return [loop], {"jam": pick([False, loop.role is Role.SPATIAL])}, False
            case "peel":
                return [loop], {}, True
            case "compute_inline" if producers := [
                stage for stage in producers if not stage.init or is_short_reduction(s.nest(stage))
            ]:
                return [pick(producers)], {}, False
            case "compute_at" if producers:
                host = pick(s.readers(producer := producers[-1]))
                host = s.nest(host.site.stage) if host.site and pick([True, False]) else host
                return host.loops and ([producer, pick(host.loops)], {}, False)
            case "reverse_compute_at" if not nest.stage.is_routine and not nest.site:
                consumers = [reader.stage for reader in s.readers(nest.stage) if reader.is_untouched]
                return consumers and ([pick(consumers), pick([loop, loops[0]])], {}, False)
            case "compute_with" if siblings := [x for x in map(s.nest, s.stages) if are_siblings(x, nest)]:
                pairs = list(zip(pick(siblings).loops, loops, strict=False))
                pairs = [pair for pair in pairs if ir.estimate(pair[0].extent) <= ir.estimate(pair[1].extent)]
                pairs = [(own, its) for own, its in pairs if own.role is its.role is Role.SPATIAL]
                return pairs and (pick([pairs[0], pick(pairs)]), {}, False)
            case "store_at" if nest.site and not nest.follows and not nest.window:
                outer = [None, *(around := s.loops(nest.site.stage))[: around.index(nest.site)]]
                return [nest.stage, pick([pick(outer), outer[-1]])], pick([{}, {}, {"fold": False}]), False
            case "cache_read" if read:
                return [pick(read)], pick([{}, {"at": loop}, {"at": loop}]), False
            case "precompute" if len(loops) > 1 and nest.is_untouched and not nest.stage.is_routine:
                outside, along = self.random.sample(loops, 2)
                along = pick([None, along])
                return invariant_parts(nest, outside.var, along and along.var) and ([outside], {"along": along}, False)
            case "cache_write" if not nest.stage.is_routine:
                return [nest.stage], {"at": loop}, False
            case "rfactor" if reducing := [loop for loop in loops if loop.role is Role.REDUCTION]:
                return [pick(reducing)], {}, False
            case "transform_layout" if (tensor := nest.stage.outputs[0]) not in s.outputs and tensor.rank:
                return [tensor, pick(LAYOUTS)], {}, True
            case "stream":
                return [pick(s.outputs)], {}, True
            case "prefetch" if read:
                return [pick(read), loop], pick([{"offset": 16}, {"ahead": 2}]), False
        return None

    def step(self):
        """The primitive of one random step, or None if that was refused."""
        proposal = None
        while not proposal:
            (primitive,) = self.random.choices(list(PRIMITIVES), PRIMITIVES.values())
            proposal = self.propose(primitive)
        arguments, options, is_promised = proposal
        before = str(self.s), [self.s.nest(stage) for stage in self.s.stages]
        try:
            getattr(self.s, primitive)(*arguments, **options)
        except cinn.ScheduleError:
            if is_promised:
                raise
            assert (str(self.s), [self.s.nest(stage) for stage in self.s.stages]) == before
            return None
        return primitive


def are_siblings(a, b):
    """Whether two nests run at the same loop, and neither needs the other."""
    are_related = a.stage in stages_of(b.stage.outputs) or b.stage in stages_of(a.stage.outputs)
    return (
        a.site is b.site and a.loops and not (a.stage.is_routine or b.stage.is_routine or a.follows) and not are_related
    )


def replayed(s, dims):
    namespace = {"schedules": schedules, **{thing.name: thing for thing in (*s.outputs, *dims)}}
    exec(str(s), namespace)
    return namespace["s"]


def outcome(run, arrays):
    """The results, or the type of the error that refuses the data."""
    try:
        return run(*arrays)
    except cinn.OutOfRangeError as error:
        return type(error)


@functools.cache
def interpreted(define, sizes):
    """Inputs of small sizes, and what the unscheduled kernel makes of them."""
    case = kernel(define, sizes)
    arrays, function = case.arrays(sizes), schedules.Schedule(case.outputs).lower(case.inputs)
    try:
        return arrays, outcome(functools.partial(ir.interpret, function), arrays)
    except cinn.ScheduleError:  # unverified, it has no check, and the interpreter sees it leave a tensor
        assert define is compaction
        return arrays, cinn.OutOfRangeError


@functools.cache
def unscheduled(define):
    """The reference for sizes that are too large to interpret, once it has matched the interpreter on a small one."""
    case = kernel(define, sizes := (3, 11, 2), range(3))
    native = cinn.build(schedules.Schedule(case.outputs), [*case.inputs, *size_inputs(case.sizes)], threads=1)

    def run(sizes, arrays):
        return outcome(native, [*arrays, *(np.zeros(n, "uint8") for n in sizes)])

    arrays, expected = interpreted(define, sizes)
    np.testing.assert_equal(run(sizes, arrays), expected)
    return run


def size_inputs(dims):
    return [ir.placeholder([dim], "uint8") for dim in dims]


def random_sizes(choices, define, is_long):
    sizes = [choices.randint(1, 5), choices.randint(1, 7), choices.randint(1, 3)]
    if is_long:  # enough for several vectors
        sizes = [choices.randint(1, 3), choices.randint(8, 21), choices.randint(1, 2)]
    return list(map(max, sizes, LEAST_SIZES.get(define, sizes)))


def check_native(function, define, sizes, floors, choices):
    """With every buffer next to a guard page: at `sizes`, far from them, and below what is required."""
    at_end = choices.random() < 0.7
    with fences(at_end):
        native = Executable(kernel_program(function).image(host()), 2)

        def run(sizes, arrays):
            given = [np.zeros(sizes[axis], "uint8") for axis in floors]
            return outcome(native, [fenced(array, at_end) for array in (*arrays, *given)])

        arrays, expected = interpreted(define, tuple(sizes))
        np.testing.assert_equal(run(sizes, arrays), expected)
        for axis, floor in floors.items():
            if floor:
                other = replaced(sizes, axis, floor - 1)
                np.testing.assert_raises(cinn.ShapeError, run, other, kernel(define, other, range(3)).arrays())
            for size in [floor + choices.randint(*span) for span in SIZE_SPANS]:
                other = replaced(sizes, axis, size)
                arrays, start = kernel(define, other, range(3)).arrays(other), time.process_time()
                results, seconds = run(other, arrays), time.process_time() - start
                np.testing.assert_equal(results, unscheduled(define)(other, arrays), f"at {other}")
                if seconds > LONGEST_CALL and size > 30:  # a stage placed at an inner loop can make the work cubic
                    break


def check(seed):
    """Counts of what happened. A schedule goes on after a refused step, and is checked all the same."""
    choices = random.Random(seed)
    is_native, define = seed % NATIVE_SHARE == 0, DEFINITIONS[seed % len(DEFINITIONS)]
    sizes = random_sizes(choices, define, is_native and choices.random() < 0.5)
    least = LEAST_SIZES.get(define, (0, 0, 0))
    floors = {axis: least[axis] for axis in range(3) if choices.random() < (0.35 if is_native else 0.2)}
    case = kernel(define, sizes, floors, [choices.choice(HINTS) for _ in sizes])
    s = schedules.Schedule(case.outputs)
    if floors:
        (axis, dim), chance = choices.choice(list(zip(floors, case.sizes, strict=True))), choices.random()
        if chance < 0.3:
            floors[axis] += choices.choice([2, 8, 17])
            sizes[axis] = max(sizes[axis], floors[axis])
            s.require(dim >= floors[axis], "it is too small")
        elif chance < 0.4:
            sizes[axis] = floors[axis]
    scheduler, (arrays, expected) = Scheduler(s, choices), interpreted(define, tuple(sizes))
    try:
        steps = [scheduler.step() for _ in range(choices.randint(2, 9))]
        function = replayed(s, case.sizes).verify([*case.inputs, *size_inputs(case.sizes)])
        given = [np.zeros(sizes[axis], "uint8") for axis in floors]
        np.testing.assert_equal(outcome(functools.partial(ir.interpret, function), [*arrays, *given]), expected)
        if is_native:
            check_native(function, define, sizes, floors, choices)
    except Exception as error:
        error.add_note(f"seed {seed}, inputs {case.inputs}, sizes {sizes}:\n{s}")
        raise
    counts = Counter(step or "refused steps" for step in steps)
    counts["accepted whole" if all(steps) else "with a refused step"] += 1
    is_required = any(floors.values())
    return counts + Counter(native=is_native, free=bool(floors), required=is_required, bad=isinstance(expected, type))


def main(first, stop, check=check):
    faulthandler.enable()
    counts, failed, start = Counter(), [], time.process_time()
    for seed in range(first, stop):
        print(f"seed {seed}", end="\r", file=sys.stderr)  # a guard page ends the process, and this tells at which
        try:
            counts += check(seed)
        except Exception:
            traceback.print_exc()
            failed.append(seed)
    print(dict(counts))
    print(f"{stop - first} schedules in {time.process_time() - start:.0f} s of CPU; failed: {failed or 'none'}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
