"""Checks that ten times the work costs about ten times as long: at most 15 times, and for a sort 20.

python benchmarks/scaling.py [run | compile | CASE ...]

`run` times calls on ten times the elements. The smaller input is twice the last-level cache, so both sizes run from
memory. With 32 MiB of cache it needs 4 GB. `compile` times building and compiling a chain of ten times the steps, each
time in a new process with an empty cache. Times are processor time, the least of three runs or two compiles.
"""

import argparse
import functools
import multiprocessing
import operator
import os
import sys
import tempfile
import time

import numpy as np

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.frontend.builder import Builder
from cinn_py.target import host

ROW = 32
rng = np.random.default_rng(0)


def vector(elements):
    return [rng.random(elements, "float32")]


def rows_and_ids(elements):
    rows = elements // ROW
    return [rng.random((rows, ROW), "float32"), rng.integers(0, rows, rows)]


# The greatest ratio allowed, the inputs for a number of elements, and the op.
RUNS = {
    "argmax": (15, vector, lambda b, x: b.argmax(x, 0)),
    "gather": (15, rows_and_ids, lambda b, x, ids: b.gather(x, ids, 0)),
    "scatter": (15, rows_and_ids, lambda b, x, ids: b.scatter_add(x, x, ids, 0)),
    "cumsum": (15, vector, lambda b, x: b.cumsum(x, 0)),
    "sort": (20, vector, lambda b, x: b.sort(x, 0)),
}


def run_seconds(name, elements):
    _, inputs, op = RUNS[name]
    arrays = inputs(elements)
    builder = cinn.NetBuilder("scaling")
    output = op(builder, *(builder.create_input(x.dtype.name, x.shape, f"x{i}") for i, x in enumerate(arrays)))
    executable = cinn.compile(builder.build(), outputs=[output], threads=1)
    times = []
    for _ in range(4):  # the first run pays for fresh pages
        start = time.process_time()
        executable(*arrays)
        times.append(time.process_time() - start)
    return min(times[1:])


def graph(step, extent):
    """Compiles a chain of `step(builder, x, k)`, which starts from a matrix of `extent` rows."""

    def compile_chain(length):
        b = Builder()
        x = b.input("x", [extent, 8], "float32")
        for k in range(length):
            x = step(b, x, k)
        cinn.compile(b.build([("y", x)]))

    return compile_chain


def rows_of(b, k, extent):
    return b.input(f"rows{k}", [extent, 8], "float32")


def last_rows(b, x):
    return b.slice(x, 0, [-16], [None])


def shuffled(b, x, _):
    return b.reshape(b.transpose(b.reshape(x, [x.shape[0], 2, 4]), [2, 0, 1]), x.shape)


def concat(extent_of):
    def compile_concat(length):
        b = Builder()
        cinn.compile(b.build([("y", b.concat([rows_of(b, k, extent_of(k)) for k in range(length)]))]))

    return compile_concat


def kernel(step):
    """Builds one compute, whose formula is a chain of `step(x, i, value, k)`."""

    def build_kernel(length):
        x = ir.placeholder([length + 8], name="x")

        def element(i):
            return functools.reduce(functools.partial(step, x, i), range(length), x[i])

        cinn.build(schedules.Schedule([ir.compute([8], element)]), [x])

    return build_kernel


def deep_index(length):
    x = ir.placeholder([101], name="x")

    def element(i):
        return x[functools.reduce(lambda at, k: (at * 3 + k) % 101, range(length), i)]

    cinn.build(schedules.Schedule([ir.compute([101], element)]), [x])


def stages(length):
    x = y = ir.placeholder([4096], name="x")
    for k in range(length):
        y = ir.compute(y.shape, lambda i, y=y, k=k: y[i] + y[(i + k + 1) % 4096], f"stage{k}")
    cinn.build(schedules.Schedule([y]), [x])


FREE = ir.Dim("n")
STEPS = {
    "shifted_sums": lambda b, x, k: x + b.roll(x, [2 ** (k % 12) + k], [0]),
    "differences": lambda b, x, k: operator.sub(*(b.slice(x, 0, *ends) for ends in (([1], [None]), ([None], [-1])))),
    "window": lambda b, x, k: last_rows(b, b.concat([x, rows_of(b, k, FREE if x.shape[0] != 16 else 1)])),
    "elementwise": lambda b, x, k: b.tanh(x) * x + float(k),
    "pad_and_halve": lambda b, x, k: b.slice(b.pad(x, [0], [(k % 3, 2)], "reflect"), 0, [None], [None], [2]),
    "shuffles": shuffled,
}
# The length of the shorter chain, and what compiles it.
COMPILES = {
    **{name: (24, graph(step, 4096)) for name, step in STEPS.items()},
    **{f"{name}_free": (24, graph(step, FREE)) for name, step in STEPS.items()},
    "window_of_many_dims": (
        24,
        graph(lambda b, x, k: last_rows(b, b.concat([x, rows_of(b, k, ir.Dim(f"n{k}"))])), FREE),
    ),
    "growing_cache": (24, graph(lambda b, x, k: b.tanh(b.concat([x, rows_of(b, k, ir.Dim(f"n{k}"))])), FREE)),
    "concat": (100, concat(lambda k: k % 7 + 1)),
    "concat_free": (30, concat(lambda k: ir.Dim(f"n{k}"))),
    "long_sum": (200, kernel(lambda x, i, total, k: total + x[i + k])),
    "nested_selects": (50, kernel(lambda x, i, value, k: ir.select(i > k % 7, value * x[k], value))),
    "deep_index": (30, deep_index),
    "stages": (30, stages),
}


def timed_compile(name, length):
    with tempfile.TemporaryDirectory() as os.environ["CINN_PY_CACHE"]:
        graph(lambda b, x, k: -x, 3)(1)  # the first compile pays for the imports
        kernel(lambda x, i, value, k: -value)(1)
        start = time.process_time()
        COMPILES[name][1](length)
        return time.process_time() - start


def compile_seconds(name, length):
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return min(pool.apply(timed_compile, (name, length)) for _ in range(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    groups = {"run": list(RUNS), "compile": list(COMPILES)}
    names = [name for case in parser.parse_args().cases or groups for name in groups.get(case, [case])]
    if unknown := set(names) - {*RUNS, *COMPILES}:
        parser.error(f"there is no case {unknown.pop()}; use {', '.join([*groups, *RUNS, *COMPILES])}")
    print(f"{'':22}{'size':>12}{'ms':>10}{'ms at 10x':>12}{'ratio':>8}{'limit':>8}")
    is_within_limits = True
    for name in names:
        if name in RUNS:
            limit, size, seconds = RUNS[name][0], 2 * host().l3_bytes // 4, run_seconds
        else:
            limit, size, seconds = 15, COMPILES[name][0], compile_seconds
        small, large = seconds(name, size), seconds(name, 10 * size)
        print(f"{name:22}{size:12,}{small * 1e3:10.1f}{large * 1e3:12.1f}{large / small:8.1f}{limit:8}", flush=True)
        is_within_limits &= large <= limit * small
    return int(not is_within_limits)


if __name__ == "__main__":
    sys.exit(main())
