"""What the races of kernels and shapes share: one thread, CPU timing in turns, the verdict. Import it before NumPy."""

import ctypes
import importlib.util
import math
import os
import statistics
import sys
import time
from pathlib import Path

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "HL_NUM_THREADS", "NUMBA_NUM_THREADS"):
    os.environ[variable] = "1"

if sys.platform == "linux":  # keep freed memory, so that no engine pays page faults for its fresh outputs
    M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 30)


def race(runs, rounds, budget):
    """The least CPU time of each run, in ms. They take turns, and one that has used `budget` seconds drops out."""
    best, spent, batch = dict.fromkeys(runs, math.inf), dict.fromkeys(runs, 0.0), dict.fromkeys(runs, 1)
    for turn in range(rounds):
        for name, run in runs.items():
            if turn >= 2 and spent[name] > budget:
                continue
            for _ in range(2 if best[name] < 0.01 else 1):  # the second time, it finds its own data in the cache
                start = time.process_time()
                for _ in range(batch[name]):
                    run()
                took = time.process_time() - start
                spent[name] += took
                best[name] = min(best[name], took / batch[name])
            batch[name] = max(1, min(200, int(3e-4 / max(best[name], 1e-7))))
    return {name: seconds * 1e3 for name, seconds in best.items()}


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def load(path):
    """The Python file at `path`, as a module."""
    spec = importlib.util.spec_from_file_location(f"cases_from_{Path(path).stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def summary(speeds):
    mean = statistics.geometric_mean(speeds) if all(speeds) else 0.0
    return f"geometric mean {mean:.2f}, lowest {min(speeds):.2f}"


def passes(speeds, need, floor):
    """A speed of 0 stands for a failure, and never passes."""
    return all(speeds) and statistics.geometric_mean(speeds) >= need and min(speeds) >= floor
