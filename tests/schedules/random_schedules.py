"""Seeded random schedules, each of which must equal the unscheduled kernel.

python -m tests.schedules.random_schedules 0 10000
"""

import functools
import random
import sys
from collections import Counter

import numpy as np

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.ir.tensor import Role
from tests.schedules.kernels import DEFINITIONS, kernel

PRIMITIVES = {
    **{"split": 5, "tile": 1, "fuse": 2, "reorder": 4, "parallel": 2, "vectorize": 3, "unroll": 1, "peel": 1},
    **{"compute_at": 5, "reverse_compute_at": 4, "compute_inline": 1, "cache_read": 2, "cache_write": 2},
    **{"rfactor": 2, "transform_layout": 1, "prefetch": 1, "stream": 1},
}
LAYOUTS = (
    lambda *at: at[::-1],
    lambda *at: (at[-1] // 4, *at[:-1], at[-1] % 4),
    lambda *at: (at[0] % 2, *at[1:], at[0] // 6, at[0] // 2 % 3),
)
NATIVE_SHARE = 4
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
        producers = [stage for stage in s.stages if s.readers(stage) and s.nest(stage).is_untouched]
        producers = [stage for stage in producers if not stage.is_routine]
        read = sorted(nest.reads, key=lambda tensor: tensor.name)
        match primitive:
            case "split":
                return [loop, *(pick([1, 2, 3, 4, 5, 8]) for _ in range(pick([1, 1, 1, 2])))], tail, True
            case "tile" if len(loops) > 1:
                return [*self.random.sample(loops, 2), pick([2, 3]), pick([2, 4])], tail, False
            case "fuse" if len(loops) > 1:
                pairs = [loops[i : i + 2] for i in range(len(loops) - 1)]
                return pick([pair for pair in pairs if pair[0].role is pair[1].role] or pairs), {}, False
            case "reorder":
                is_promised = not has_follower and all(loop.role is not Role.ORDERED for loop in loops)
                return self.random.sample(loops, self.random.randint(1, len(loops))), {}, is_promised
            case "parallel" | "vectorize":
                loop = loop if loop.role is Role.SPATIAL else pick(loops)
                return [loop], {}, loop.role is Role.SPATIAL
            case "unroll" if isinstance(loop.extent, int) and loop.extent <= 8:
                return [loop], {}, False
            case "peel":
                return [loop], {}, True
            case "compute_inline" if producers := [stage for stage in producers if not stage.init]:
                return [pick(producers)], {}, False
            case "compute_at" if producers:
                host = pick(s.readers(producer := producers[-1]))
                host = s.nest(host.site.stage) if host.site and pick([True, False]) else host
                return host.loops and ([producer, pick(host.loops)], {}, False)
            case "reverse_compute_at" if not nest.stage.is_routine and not nest.site:
                consumers = [reader.stage for reader in s.readers(nest.stage) if reader.is_untouched]
                return consumers and ([pick(consumers), pick([loop, loops[0]])], {}, False)
            case "cache_read" if read:
                return [pick(read)], pick([{}, {"at": loop}, {"at": loop}]), False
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


def replayed(s):
    namespace = {"schedules": schedules, **{output.name: output for output in s.outputs}}
    exec(str(s), namespace)
    return namespace["s"]


@functools.cache
def unscheduled(define, sizes):
    case = kernel(define, sizes)
    arrays = case.arrays()
    return arrays, ir.interpret(schedules.Schedule(case.outputs).lower(case.inputs), *arrays)


def check(seed):
    """Counts of what happened. A schedule goes on after a refused step, and is checked all the same."""
    choices = random.Random(seed)
    is_native = seed % NATIVE_SHARE == 0
    sizes = [choices.randint(1, 5), choices.randint(1, 7), choices.randint(1, 3)]
    if is_native and choices.random() < 0.5:  # long enough for several vectors
        sizes = [choices.randint(1, 3), choices.randint(8, 21), choices.randint(1, 2)]
    free = [axis for axis in range(3) if choices.random() < 0.2]
    if free and choices.random() < 0.1:
        sizes[free[0]] = 0
    define = choices.choice(DEFINITIONS)
    case, (arrays, expected) = kernel(define, sizes, free), unscheduled(define, tuple(sizes))
    s = schedules.Schedule(case.outputs)
    scheduler = Scheduler(s, choices)
    try:
        steps = [scheduler.step() for _ in range(choices.randint(2, 9))]
        results = [ir.interpret(replayed(s).lower(case.inputs), *arrays)]
        if is_native:
            results.append(cinn.build(s, case.inputs, threads=2)(*arrays))
        else:
            s.verify(case.inputs)
        for result in results:
            np.testing.assert_equal(result, expected)
    except Exception as error:
        error.add_note(f"seed {seed}, inputs {case.inputs}, sizes {sizes}:\n{s}")
        raise
    outcome = "accepted whole" if all(steps) else "with a refused step"
    return Counter([outcome, *(step or "refused steps" for step in steps)], native=is_native, free=bool(free))


if __name__ == "__main__":
    print(dict(sum(map(check, range(*map(int, sys.argv[1:]))), Counter())))
