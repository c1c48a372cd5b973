"""Seeded random pipelines under the automatic scheduler, each of which must equal the unscheduled kernel.

python -m tests.schedules.random_pipelines 0 1000

The processors are made up, with tiny caches, so that small tensors get tiles, panels and slabs.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.compiler.assembly import kernel_program
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.values import as_expr
from cinn_py.runtime.executable import Executable
from cinn_py.target import host
from tests.ops.fences import fenced, fences
from tests.schedules.random_schedules import main, replayed


@dataclass
class RandomKnobs(schedules.Knobs):
    """Takes another option than the default now and then."""

    choices: random.Random = None

    def choose(self, name, options):
        default = super().choose(name, options)
        return self.choices.choice(options) if self.choices.random() < 0.25 else default


class Pipeline:
    """Grows stages on images of [rows, columns], which may have channels before or after those."""

    def __init__(self, choices):
        self.random, self.inputs, self.dims = choices, [], []
        self.dtype = choices.choice(["int32", "int32", "int16", "float64"])
        size = [choices.choice([9, 20, 37]), choices.choice([11, 40, 70])]
        if choices.random() < 0.3:
            axis = choices.randrange(2)
            self.dims.append(ir.Dim("n", choices.choice([size[axis], 100])))
            size[axis] = self.dims[0] + 8
        before, after = choices.choice([([], []), ([], []), ([2], []), ([], [3])])
        self.y, self.x = len(before), len(before) + 1
        self.tensors = [self.input(*before, *size, *after)]

    def input(self, *shape):
        self.inputs.append(ir.placeholder(shape, self.dtype, f"in{len(self.inputs)}"))
        return self.inputs[-1]

    def moved(self, at, y, x):
        return (*at[: self.y], y, x, *at[self.x + 1 :])

    def reader(self, t):
        """A way to read `t` at an offset, beyond its borders too."""
        kind, h, w = self.random.choice(["clamp", "zero"]), t.shape[self.y], t.shape[self.x]

        def read(at, dy, dx):
            y, x = at[self.y] + dy, at[self.x] + dx
            if kind == "clamp":
                return t[self.moved(at, ir.clamp(y, 0, h - 1), ir.clamp(x, 0, w - 1))]
            return ir.select((y >= 0) & (y < h) & (x >= 0) & (x < w), t[self.moved(at, y, x)], 0)

        return read

    def stencil(self, t):
        read, taps = self.reader(t), [(self.random.randint(-1, 1), self.random.randint(-2, 2)) for _ in range(5)]
        return ir.compute(t.shape, lambda *at: sum(read(at, *tap) * (n - 2) for n, tap in enumerate(taps)), "stencil")

    def window(self, t):
        read, reduce = self.reader(t), self.random.choice([ir.sum, ir.max])
        w = self.input(*self.random.choice([(3, 3), (1, 5), (4, 1)]))
        a, b = map(ir.reduce_axis, w.shape)
        return ir.compute(t.shape, lambda *at: reduce(read(at, a - 1, b - 1) * w[a, b], [a, b]), "window")

    def contraction(self, t):
        axis, is_transposed, n = (
            self.random.choice([self.y, self.x]),
            self.random.random() < 0.5,
            self.random.choice([5, 36]),
        )
        k, kind = ir.reduce_axis(t.shape[axis]), self.random.choice(["dot", "distance", "min-plus", "triangle"])
        w = self.input(*((n, t.shape[axis]) if is_transposed else (t.shape[axis], n)))

        def element(*at):
            a, b = t[(*at[:axis], k, *at[axis + 1 :])], w[(at[axis], k) if is_transposed else (k, at[axis])]
            if kind == "min-plus":
                return ir.min(a + b, k)
            return ir.sum(
                (a - b) * (a - b) if kind == "distance" else a * (b + 1), k, kind != "triangle" or k <= at[axis]
            )

        return ir.compute((*t.shape[:axis], n, *t.shape[axis + 1 :]), element, "product")

    def resampled(self, t):
        h, w = t.shape[self.y], t.shape[self.x]
        if self.random.random() < 0.5 and isinstance(h * w, int) and h * w < 1000:

            def larger(*at):
                value = t[self.moved(at, at[self.y] // 2, at[self.x] // 2)]
                return ir.select((at[self.x] + at[self.y]) % 2 == 0, value, 3 - value)

            return ir.compute(self.moved(t.shape, 2 * h, 2 * w), larger, "up")
        shape = self.moved(t.shape, (h + 1) // 2, (w + 1) // 2)
        return ir.compute(shape, lambda *at: t[self.moved(at, 2 * at[self.y], 2 * at[self.x])] * 3, "down")

    def centred(self, t):
        axis = self.random.randrange(t.rank)
        k = ir.reduce_axis(t.shape[axis])
        return ir.compute(t.shape, lambda *at: t[at] - ir.max(t[(*at[:axis], k, *at[axis + 1 :])], k), "centred")

    def mixed(self, t):
        other = self.random.choice([x for x in self.tensors if x.rank == t.rank and x.shape == t.shape])
        return ir.compute(t.shape, lambda *at: ir.select(at[-1] % 3 == 0, t[at] * 5, other[at] - t[at]), "mixed")

    def iterated(self, t):
        result = ir.buffer(t.shape, t.dtype, "iterated")
        with ir.stage(t.shape) as at:
            left, count = ir.local((), "int32"), ir.local((), t.dtype)
            left[()], count[()] = t[at].astype("int32") % 7, 0
            with ir.repeat_while(left[()] > 1):
                left[()] -= 2
                with ir.when(left[()] != 1):
                    count[()] += t[at]
            result[at] = count[()]
        return result

    def scanned(self, t):
        result, axis = ir.buffer(t.shape, t.dtype, "scanned"), self.random.randrange(t.rank)
        with ir.stage(t.shape, ordered=[axis]) as at:
            result[at] = ir.select(at[axis] > 0, result[(*at[:axis], at[axis] - 1, *at[axis + 1 :])], 0) + t[at]
        return result

    def nearest(self, t):
        k = ir.reduce_axis(t.shape[-1])
        return ir.compute(t.shape[:-1], lambda *at: ir.first_min(t[(*at, k)], k.astype("int32"), k).position, "nearest")

    def outputs(self):
        kinds = {self.stencil: 4, self.window: 3, self.contraction: 4, self.resampled: 2, self.centred: 1}
        kinds |= {self.mixed: 2, self.iterated: 0.5, self.scanned: 0.5}
        for grow in self.random.choices(list(kinds), kinds.values(), k=self.random.randint(1, 3)):
            self.tensors.append(grow(self.tensors[-1]))
        last = self.tensors[-1]
        ending = self.random.choice(["plain", "plain", "argmin", "pair"])
        return {"plain": [last], "argmin": [self.nearest(last)], "pair": [self.stencil(last), self.mixed(last)]}[ending]


def check(seed):
    choices = random.Random(seed)
    pipeline = Pipeline(choices)
    outputs, inputs = pipeline.outputs(), [*pipeline.inputs, *(ir.placeholder([n], "uint8") for n in pipeline.dims)]
    for position, output in enumerate(outputs):
        output.name = f"out{position}"
    vector_bytes, registers = choices.choice([(16, 16), (32, 16), (64, 32)])
    l2_bytes = choices.choice([2**11, 2**13, 2**15])
    cpu = replace(host(), vector_bytes=vector_bytes, registers=registers, l1_bytes=l2_bytes // 8, l2_bytes=l2_bytes)
    plain, s = cinn.build(schedules.Schedule(outputs), inputs, threads=1), None
    try:
        s = schedules.auto(outputs, replace(cpu, l3_bytes=2 * l2_bytes), RandomKnobs(choices=choices))
        function = replayed(s, pipeline.dims).verify(inputs)
        with fences(at_end := choices.random() < 0.7):
            native = Executable(kernel_program(function).image(host()), 2)
            for size in (1, 30, 75) if pipeline.dims else (0,):
                sized = substitution(dict.fromkeys(pipeline.dims, as_expr(size)))
                shapes = [[sized(as_expr(n)).value for n in x.shape] for x in inputs]
                data = np.random.default_rng(seed)
                arrays = [data.integers(-2, 3, shape).astype(x.dtype) for x, shape in zip(inputs, shapes, strict=True)]
                np.testing.assert_equal(native(*(fenced(array, at_end) for array in arrays)), plain(*arrays))
    except Exception as error:
        error.add_note(f"seed {seed}, inputs {inputs}:\n{schedules.Schedule(outputs).lower()}\n{s}")
        raise
    return Counter({step: f"s.{step}(" in str(s) for step in ("precompute", "compute_at", "compute_with", "peel")})


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:]), check))
