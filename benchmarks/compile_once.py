"""Measure what the cache and the worker processes save. It needs the models of setup_peers.sh:

    python benchmarks/compile_once.py [edit] [shapes] [crowd] [serial]

edit    SqueezeNet is compiled again after an edit to a strategy for its pools, in the same process and in a new one.
        Each time is the best of three.
shapes  Four executables of a model of 96 MB, for different shapes: what they add to memory and to the cache.
crowd   Eight processes compile overlapping models into one cache. Some are killed, and every result must be right.
serial  The share of a first compile's CPU time that only the main process can spend, and the limit that it sets.

It fails if an edit costs over a fifth of a first compile in the same process, if the four executables add over 1.5
times the weights, or if a result is wrong.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import cinn_py as cinn

BENCH = Path(os.environ.get("CINN_BENCH", Path.home() / ".cache/cinn-bench"))
SPAWN = multiprocessing.get_context("spawn")


@contextlib.contextmanager
def empty_cache() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CINN_PY_CACHE"] = folder
        yield Path(folder)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with SPAWN.Pool(1) as pool:  # its process is a daemon, as in many servers
        return pool.apply(function, arguments)


def check(executable: cinn.Executable, name: str) -> None:
    recorded = np.load(BENCH / "models" / name / "io.npz")
    results = executable(*(recorded[f"in{position}"] for position in range(len(executable.inputs))))
    for position, result in enumerate(results):
        wanted = recorded[f"out{position}"]
        np.testing.assert_allclose(result, wanted, atol=1e-3 * np.abs(wanted).max())


def seconds_with_strategies(widths: list[int]) -> list[float]:
    """The time that `compile` takes with each version of a strategy."""
    program, times = cinn.load_paddle_model(BENCH / "models/squeezenet"), []
    for width in widths:

        @cinn.strategy("max_pool")
        def in_vectors(s: Any, call: Any, knobs: Any, cpu: Any, width: int = width) -> None:
            s.vectorize(s.split(s.loops(*s.outputs)[-1], width)[1])

        start = time.perf_counter()
        executable = cinn.compile(program)
        times.append(time.perf_counter() - start)
        check(executable, "squeezenet")
    return times


def edit() -> bool:
    rounds = []
    for _ in range(3):
        with empty_cache():
            first = in_new_process(seconds_with_strategies, [8, 16])
            rounds.append(first + in_new_process(seconds_with_strategies, [32]))
    cold, same, new = np.min(rounds, 0)
    print(f"edit: cold {cold:.2f} s, again {same / cold:.0%} of that, and in a new process {new / cold:.0%}")
    return same <= cold / 5


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def memory_for_four_shapes() -> tuple[int, int]:
    """The bytes of a model's weights, and those that its executables add to memory, the compiler's own included."""
    b, rng = cinn.Builder(), np.random.default_rng(0)
    x = b.input("x", [cinn.ir.Dim("rows"), 1024], "float32")
    shapes = [(1024, 4096), (4096, 1024)] * 3
    for shape in shapes:
        x = b.relu(x @ b.constant(rng.standard_normal(shape, "float32") / 32))
    program = b.build([("y", x)])
    cinn.compile(b.build([("y", -b.input("z", [1], "float32"))]))  # loads LLVM
    before = resident_bytes()
    executables = [cinn.compile(program, shapes={"x": (rows, 1024)}) for rows in (1, 7, 32, 128)]
    results = [run(np.ones(run.inputs[0].shape, "float32"))[0][0] for run in executables]
    np.testing.assert_allclose(results, [results[0]] * 4, atol=1e-4 * np.abs(results[0]).max())
    return 4 * sum(rows * columns for rows, columns in shapes), resident_bytes() - before


def shapes() -> bool:
    with empty_cache() as folder:
        weights, memory = in_new_process(memory_for_four_shapes)
        cached = sum(file.stat().st_size for file in folder.iterdir())
    print(f"shapes: {weights >> 20} MiB of weights add {memory >> 20} MiB of memory and {cached >> 20} MiB of cache")
    return max(memory, cached) <= 1.5 * weights


def compile_and_check(names: list[str], fatal_kernel: int | None) -> None:
    def progress(done: int, total: int) -> None:
        if done == fatal_kernel:
            os.kill(os.getpid(), 9)

    for name in names:
        check(cinn.compile(cinn.load_paddle_model(BENCH / "models" / name), progress=progress), name)


def crowd() -> bool:
    """Two processes die amid their kernels, and two as soon as a file is being written."""
    rng, models = random.Random(0), ["squeezenet", "ocr_cls", "mobilenet_v2"]
    with empty_cache() as folder:
        jobs = [(rng.sample(models, 2), rng.randrange(5, 40) if number < 2 else None) for number in range(8)]
        processes = [SPAWN.Process(target=compile_and_check, args=job) for job in jobs]
        for process in processes:
            process.start()
        while not any(folder.glob("*.cinn-kernel")) and any(process.is_alive() for process in processes):
            time.sleep(0.001)
        for process in processes[2:4]:
            process.kill()
        for process in processes:
            process.join()
        in_new_process(compile_and_check, models, None)
    statuses = [process.exitcode for process in processes]
    print(f"crowd: {statuses.count(-9)} killed, {statuses.count(0)} right, and the cache that they left is right")
    return statuses.count(-9) + statuses.count(0) == len(statuses) and statuses[4:] == [0] * 4


def cpu_seconds(name: str) -> float:
    """The CPU time from `import` to an executable, with no workers."""
    os.environ["CINN_PY_THREADS"] = "1"
    cinn.compile(cinn.load_paddle_model(BENCH / name))
    return time.process_time()


def serial() -> bool:
    """A compile that finds all its kernels in the cache does just the serial part."""
    for name in "models/mobilenet_v3", "zoo/slanet":
        with empty_cache() as folder:
            whole = in_new_process(cpu_seconds, name)
            for file in (file for file in folder.iterdir() if file.suffix != ".cinn-kernel"):
                file.unlink()
            part = in_new_process(cpu_seconds, name)
        limits = ", ".join(f"{part + (whole - part) / cores:.1f} s on {cores}" for cores in (2, 8, 32))
        print(f"serial: {name} takes {whole:.1f} s, of which {part / whole:.0%} is serial, so at best {limits} cores")
    return True


if __name__ == "__main__":
    measurements = {function.__name__: function for function in (edit, shapes, crowd, serial)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(measurements))
    passed = [measurements[name]() for name in parser.parse_args().names]
    sys.exit(not all(passed))
