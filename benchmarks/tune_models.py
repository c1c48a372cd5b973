"""What tuning gains on whole models, timed in turns with their untuned builds.

python benchmarks/tune_models.py FOLDER... [--budget 120] [--threads 2] [--free] [--records tuned.jsonl] [--verbose]

Each folder holds a Paddle model, and its inputs as `in0`, `in1` and so on in `io.npz`. Their shapes are fixed, or with
`--free` only hinted. Tuning starts afresh, unless `--records` names a file to resume from.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import cinn_py as cinn

_ROUNDS, _TURN_SECONDS = 25, 0.05


def seconds(executable, inputs):
    executable(*inputs)  # the other build has pushed this one's weights out of the caches
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _TURN_SECONDS or not calls:
        executable(*inputs)
        calls += 1
    return elapsed / calls


def row(folder, records, options):
    program, arrays = cinn.load_paddle_model(folder), np.load(folder / "io.npz")
    inputs = {spec.name: arrays[f"in{position}"] for position, spec in enumerate(program.inputs)}
    samples, shapes = list(inputs.values()), {name: array.shape for name, array in inputs.items()}
    how = {"threads": options.threads, "hints": shapes if options.free else None}
    tuning = cinn.tune(program, *samples, budget=options.budget, records=records, progress=False, **how)
    if options.verbose:
        print(tuning)
    builds = [cinn.compile(program, records=x, shapes=None if options.free else shapes, **how) for x in (None, records)]
    times = np.array([[seconds(build, samples) for build in builds] for _ in range(_ROUNDS)])
    before, after = 1e3 * np.median(times, axis=0)
    low, gain, high = np.percentile(times[:, 0] / times[:, 1], [25, 50, 75])
    figures = f"{before:.2f} | {after:.2f} | {gain:.2f}x | {low:.2f} to {high:.2f} | {tuning.speedup:.2f}x"
    return f"| {folder.name} | {len(tuning.history)} | {figures} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--budget", type=float, default=120)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--free", action="store_true")
    parser.add_argument("--records")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    print("| Model | Trials | Untuned, ms | Tuned, ms | Gain | Quartiles of the gain | Tuner's estimate |")
    print("|---|---|---|---|---|---|---|")
    for folder in options.folders:
        with tempfile.NamedTemporaryFile(suffix=".jsonl") as file:
            print(row(folder, options.records or file.name, options), flush=True)
