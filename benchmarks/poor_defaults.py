"""How near tuning brings a matmul and a convolution to their built-in speed, from deliberately poor defaults.

python benchmarks/poor_defaults.py [--budget 60] [--threads 1]

The strategies are the built-in ones, but each size starts at 1 and each flag at its opposite.
"""

import argparse
import tempfile

import numpy as np

import cinn_py as cinn
from cinn_py.cpu import IMPLEMENTATIONS

rng = np.random.default_rng(0)


class Spoilt:
    def __init__(self, knobs):
        self.knobs, self.settings = knobs, knobs.settings

    def choose(self, name, options):
        return self.knobs.choose(name, options[::-1])

    def flag(self, name, default):
        return self.knobs.flag(name, not default)

    def size(self, name, default):
        return self.knobs.choose(name, sorted({*range(1, 13), default, 2 * default}))


def poorly(s, call, knobs, cpu):
    cinn.built_in_strategy(s, call, Spoilt(knobs), cpu)


def layer(method, shape, weights, **settings):
    b = cinn.NetBuilder(method)
    getattr(b, method)(b.create_input("float32", shape, "x"), rng.normal(size=weights).astype("float32"), **settings)
    return b.build(), rng.normal(size=shape).astype("float32")


def speeds(executables, x):
    """Each over the first, at their best in interleaved rounds."""
    rounds = [[sum(executable.time_steps(x, repeats=2)) for executable in executables] for _ in range(60)]
    first, *others = np.min(rounds, axis=0)
    return [first / seconds for seconds in others]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    for program, x in (
        layer("matmul", [512, 512], [512, 512]),
        layer("conv2d", [1, 56, 56, 64], [128, 3, 3, 64], strides=[2, 2], paddings=[1, 1], data_format="NHWC"),
    ):
        cinn.clear_strategies()
        built_in = cinn.compile(program, threads=options.threads)
        cinn.strategy(*{op for implementation in IMPLEMENTATIONS for op in implementation.anchors})(poorly)
        with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
            print(cinn.tune(program, budget=options.budget, records=file.name, threads=options.threads, progress=False))
            poor, tuned = (cinn.compile(program, threads=options.threads, records=path) for path in (None, file.name))
        before, after = speeds([built_in, poor, tuned], x)
        print(f"{program.name}: {before:.2f}x the built-in speed before tuning, and {after:.2f}x after\n")
