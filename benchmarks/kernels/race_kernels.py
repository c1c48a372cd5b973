"""Time users' own kernels, with no schedule, beside NumPy, Numba and Halide's autoschedulers.

    python benchmarks/kernels/race_kernels.py [KERNEL ...] [--need 1.0] [--floor 0.5] [--tune SECONDS] [--cases FILE]

Run it with a Python that has cinn_py, numba and halide. Ours is the plain compute, made an op by `@op` and built by
`cinn.compile`. One thread, least CPU time of interleaved runs. Every result must match NumPy's. "speed" is the fastest
peer's time over ours; it is 0, and the run fails, if any engine is missing, fails or is wrong.

A FILE has KERNELS, NUMBA and HALIDE, as more_cases.py does.
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

from timing import listed, load, passes, race, summary  # before NumPy: it sets the thread counts

# isort: split
import cases
import numpy as np
import peers_halide
import peers_numba

import cinn_py as cinn

PEERS = ("numpy", "numba", *peers_halide.AUTOSCHEDULERS)


def program(kernel, arrays):
    b = cinn.NetBuilder("kernel")
    getattr(b, kernel.compute.__name__)(
        *(b.create_input(a.dtype.name, a.shape, f"in{i}") for i, a in enumerate(arrays))
    )
    return b.build()


def tuned(kernel, arrays, seconds):
    built = program(kernel, arrays)
    with tempfile.TemporaryDirectory() as folder:
        records = Path(folder, "records.jsonl")
        cinn.tune(built, *arrays, budget=seconds, records=records, threads=1, progress=False)
        if not records.exists():
            raise RuntimeError(f"the tuner measured nothing in {seconds:g} s")
        return cinn.compile(built, threads=1, records=records)


def agrees(got, want, tolerance):
    def same(g, w):
        return (
            g.shape == w.shape
            and g.dtype == w.dtype
            and np.allclose(g, w, rtol=0, atol=tolerance * float(np.abs(w).max()))
        )

    return len(got) == len(want) and all(map(same, got, want))


def measure(name, kernel, numba, halide, engines, tuning_seconds):
    """The time of each engine that works, in ms, and whether all of them did."""
    arrays = kernel.data()
    want = listed(kernel.numpy(*arrays))
    builders = {
        "ours": lambda: cinn.compile(program(kernel, arrays), threads=1),
        "tuned": lambda: tuned(kernel, arrays, tuning_seconds),
        "numpy": lambda: kernel.numpy,
        "numba": lambda: numba[name],
    }
    for peer in peers_halide.AUTOSCHEDULERS:
        builders[peer] = lambda peer=peer: peers_halide.build(halide[name], arrays, want, peer)

    runs, is_complete = {}, True
    for engine in engines:
        if engine not in builders or engine in kernel.without:
            continue
        try:
            run = functools.partial(builders[engine](), *arrays)
            if not agrees(listed(run()), want, kernel.tolerance):
                raise ValueError("wrong result")
            runs[engine] = run
        except Exception as error:
            print(f"FAILED: {name}, {engine}: {type(error).__name__}: {str(error)[:300]}", flush=True)
            is_complete = False
    return race(runs, rounds=11, budget=0.25), is_complete


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL")
    parser.add_argument("--need", type=float, default=0.0, help="fail if the geometric mean of the speeds is lower")
    parser.add_argument("--floor", type=float, default=0.0, help="fail if any speed is lower")
    parser.add_argument(
        "--tune", type=float, metavar="SECONDS", help="tune each kernel for this long, and judge the tuned speeds"
    )
    parser.add_argument(
        "--cases", metavar="FILE", help="take the kernels and their peers from this Python file instead"
    )
    args = parser.parse_args()
    kernels, numba, halide = cases.KERNELS, peers_numba.NUMBA, peers_halide.HALIDE
    if args.cases:
        module = load(args.cases)
        kernels, numba, halide = module.KERNELS, module.NUMBA, module.HALIDE
    if not kernels or set(args.kernels) - set(kernels):
        parser.error(f"the kernels are: {', '.join(kernels)}")

    ours = {"ours": "speed"} if args.tune is None else {"ours": "speed", "tuned": "tuned speed"}
    engines = [*ours, *PEERS]
    print(f"{'ms':16}" + "".join(f"{title:>12}" for title in [*engines, *ours.values()]))
    speeds = {engine: [] for engine in ours}
    for name in args.kernels or kernels:
        ms, is_complete = measure(name, kernels[name], numba, halide, engines, args.tune)
        for engine in ours:
            speeds[engine].append(min(ms[peer] for peer in PEERS if peer in ms) / ms[engine] if is_complete else 0.0)
        cells = [f"{ms[engine]:.3f}" if engine in ms else "-" for engine in engines] + [
            f"{speeds[engine][-1]:.2f}" for engine in ours
        ]
        print(f"{name:16}" + "".join(f"{cell:>12}" for cell in cells), flush=True)
    for engine, title in ours.items():
        print(f"{len(speeds[engine])} kernels; {title} against the fastest unscheduled peer: {summary(speeds[engine])}")
    return 0 if passes(speeds["ours" if args.tune is None else "tuned"], args.need, args.floor) else 1


if __name__ == "__main__":
    sys.exit(main())
