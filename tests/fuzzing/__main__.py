"""Long runs of the graph fuzzer. Each graph gets a process of its own, so that a crash ends only that one."""

import argparse
import os
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter

import cinn_py as cinn
from tests.fuzzing.checking import fault_in
from tests.fuzzing.front_ends import NAMES, front_end_named
from tests.fuzzing.generating import generate

_VERDICTS = ("right", "wrong", "crashed", "refused")
_TURNS = ("builder", "builder", "paddle", "builder", "torch")
_MOST_CPU_SECONDS = 120


def verdict_on(seed, name, is_small):
    graph = ""
    try:
        graph = generate(seed, front_end_named(name), is_small)
        why = fault_in(graph, front_end_named(name))
        verdict = "wrong" if why else "right"
    except cinn.CinnError as error:
        verdict, why = "refused", repr(error)
    except Exception:
        verdict, why = "crashed", traceback.format_exc(limit=-4)
    if why:
        print(f"seed {seed} through {name} {verdict}: {why}{graph}", flush=True)
    return verdict


def verdict_from_child(seed, name, is_small):
    if not (child := os.fork()):
        status = _VERDICTS.index("crashed")
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (_MOST_CPU_SECONDS, _MOST_CPU_SECONDS + 1))
            signal.alarm(10 * _MOST_CPU_SECONDS)
            with tempfile.TemporaryDirectory() as os.environ["CINN_PY_CACHE"]:
                status = _VERDICTS.index(verdict_on(seed, name, is_small))
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        print(f"seed {seed} through {name} crashed: {signal.Signals(-status).name}", flush=True)
    return _VERDICTS[status] if status >= 0 else "crashed"


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzzing", description=__doc__)
    parser.add_argument("first_seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--through", choices=NAMES, help="one front end for all seeds; by default they take turns")
    parser.add_argument("--small", action="store_true", help="short graphs on small tensors, as in the test suite")
    arguments = parser.parse_args()
    turns = [arguments.through] if arguments.through else _TURNS
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as os.environ["CINN_PY_CACHE"]:
        for front_end in map(front_end_named, dict.fromkeys(turns)):  # The children inherit what this imports.
            cinn.compile(front_end.program(generate(0, front_end, is_small=True))[0], threads=1)
    start, seeds = time.perf_counter(), range(arguments.first_seed, arguments.first_seed + arguments.count)
    tally = Counter(verdict_from_child(seed, turns[seed % len(turns)], arguments.small) for seed in seeds)
    counts = ", ".join(f"{tally[verdict]} {verdict}" for verdict in _VERDICTS)
    print(f"{len(seeds)} graphs in {time.perf_counter() - start:.0f} s: {counts}")
    return tally["right"] < len(seeds)


if __name__ == "__main__":
    sys.exit(main())
