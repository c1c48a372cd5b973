"""Time a one-row matmul with weights beyond the cache, in each format: python narrow_weights.py [--threads 1]

Each format gets as many copies of the layer as fill 256 MB, and runs them in turn, so every weight comes from memory.
"gain" is the float32 layer's time over the format's. It exits with 1 if a gain is below what the format should give.
"""

import argparse
import sys
import time

import numpy as np

import cinn_py as cinn

DEPTH, COLUMNS, WORKING_SET = 2048, 4096, 256 << 20
FORMATS = {"float32": (4, 1.0), "bfloat16": (2, 1.7), "int8": (1, 3.0), "int4": (0.625, 4.0)}
"""The bytes for each weight, with its share of a scale, and the least gain."""


def layers_in(name, threads):
    rng, executables = np.random.default_rng(0), []
    w = rng.standard_normal((DEPTH, COLUMNS), "float32")
    for _ in range(int(WORKING_SET / (w.size * FORMATS[name][0]))):
        b, w = cinn.Builder(), np.roll(w, 1, 1)  # equal weights would be shared
        program = b.build([("y", b.input("x", (1, DEPTH), "float32") @ w)])
        program = program if name == "float32" else cinn.quantize(program, weights=name)
        executables.append(cinn.compile(program, threads=threads))
    return executables


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=1)
    threads, x = parser.parse_args().threads, np.ones((1, DEPTH), "float32")
    layers = {name: layers_in(name, threads) for name in FORMATS}
    best = dict.fromkeys(FORMATS, np.inf)
    for name in list(FORMATS) * 15:
        start = time.perf_counter()
        for layer in layers[name]:
            layer(x)
        best[name] = min(best[name], (time.perf_counter() - start) / len(layers[name]))
    for name, (size, _) in FORMATS.items():
        rate = DEPTH * COLUMNS * size / best[name] / 1e9
        print(f"{name:9} {best[name] * 1e3:6.3f} ms {rate:5.1f} GB/s  gain {best['float32'] / best[name]:.2f}")
    return int(any(best["float32"] / best[name] < least for name, (_, least) in FORMATS.items()))


if __name__ == "__main__":
    sys.exit(main())
