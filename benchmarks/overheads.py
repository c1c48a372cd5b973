"""What a call, a larger batch, a deeper model and free dimensions cost: overheads.py [MODELS]

MODELS is the folder that setup_peers.sh fills.
"""

import os
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import cinn_py as cinn

ROUNDS = 15


def best_times(*calls):
    """The least seconds of each call, over rounds in which they take turns."""
    rounds = [[min(timeit.repeat(call, number=1, repeat=3)) for call in calls] for _ in range(ROUNDS)]
    return np.min(rounds, axis=0)


def tiny_call():
    b = cinn.NetBuilder("tiny")
    b.relu(b.create_input("float32", [8], "x"))
    executable, x = cinn.compile(b.build()), np.ones(8, "float32")
    print(f"a tiny call: {min(timeit.repeat(lambda: executable(x), number=10_000, repeat=30)) * 100:.2f} us")


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def larger_batch(folder):
    program, x = cinn.load_paddle_model(folder), np.load(folder / "io.npz")["in0"]
    calls, memory = [], []
    for batch in (x, np.repeat(x, 10, axis=0)):
        executable = cinn.compile(program, shapes={program.inputs[0].name: batch.shape})
        before = resident_bytes()
        executable(batch)
        memory.append(resident_bytes() - before)
        calls.append(lambda executable=executable, batch=batch: executable(batch))
    one, ten = best_times(*calls)
    print(f"ten times the batch of {folder.name}: {ten / one:.1f}x the time, {memory[1] / memory[0]:.1f}x the memory")


def compile_seconds(layers):
    """The widths are random, so few layers share a kernel."""
    b, rng = cinn.NetBuilder("deep"), np.random.default_rng(layers)
    x = b.create_input("float32", [24, 64], "x")
    for width in 8 * rng.integers(4, 44, layers):
        x = b.relu(x @ rng.standard_normal((x.shape()[1], width), "float32") + rng.standard_normal(width, "float32"))
    start = time.perf_counter()
    cinn.compile(b.build())
    return time.perf_counter() - start


def free_dimensions(folder):
    program, x = cinn.load_paddle_model(folder), np.load(folder / "io.npz")["in0"]
    fixed, free = cinn.compile(program, shapes={program.inputs[0].name: x.shape}), cinn.compile(program)
    fixed_time, free_time = best_times(lambda: fixed(x), lambda: free(x))
    print(f"{folder.name} with free dimensions: {fixed_time / free_time:.2f}x the speed of fixed ones")


if __name__ == "__main__":
    models = Path(sys.argv[1] if sys.argv[1:] else Path.home() / ".cache/cinn-bench/models")
    with tempfile.TemporaryDirectory() as os.environ["CINN_PY_CACHE"]:
        tiny_call()
        shallow, deep = compile_seconds(20), compile_seconds(200)
        print(f"ten times the layers: {deep / shallow:.1f}x the compile time")
        for name in ("mobilenet_v2", "encoder"):
            larger_batch(models / name)
        for folder in sorted(models.iterdir()):
            free_dimensions(folder)
