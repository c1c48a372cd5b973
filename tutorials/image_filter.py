"""Take an image filter from plain computes, through the automatic scheduler and the tuner, to a hand edit.

python tutorials/image_filter.py [rows columns [seconds of tuning]]    # try 2048 3072 20

The filter blurs an image, finds the strength of its edges, and brightens the original by that.
"""

import functools
import sys
import tempfile
import timeit

import numpy as np

import cinn_py as cinn
from cinn_py import ir, schedules

ROWS, COLUMNS = map(int, sys.argv[1:3] or (256, 512))
BUDGET = float(sys.argv[3]) if len(sys.argv) > 3 else 2
TAPS = np.array([1, 4, 6, 4, 1], "float32") / 16


# 1. What to compute. `padded` repeats the border pixels, and stores nothing.
def sharpen():
    image, tap = ir.placeholder((ROWS, COLUMNS), name="image"), ir.reduce_axis(5, "tap")
    shape, edged = image.shape, functools.partial(ir.padded, mode="edge")
    down = ir.compute(shape, lambda y, x: ir.sum(edged(image)[y + tap - 2, x] * TAPS[tap], tap), "down")
    blur = edged(ir.compute(shape, lambda y, x: ir.sum(edged(down)[y, x + tap - 2] * TAPS[tap], tap), "blur"))

    def sharpened(y, x):
        return image[y, x] + ir.sqrt((blur[y + 1, x] - blur[y - 1, x]) ** 2 + (blur[y, x + 1] - blur[y, x - 1]) ** 2)

    return image, ir.compute(shape, sharpened, "result")


def in_numpy(pixels: np.ndarray) -> np.ndarray:
    padded = np.pad(pixels, 2, "edge")
    columns = sum(weight * padded[i : i + ROWS] for i, weight in enumerate(TAPS))
    near = np.pad(sum(weight * columns[:, i : i + COLUMNS] for i, weight in enumerate(TAPS)), 1, "edge")
    return pixels + np.hypot(near[2:, 1:-1] - near[:-2, 1:-1], near[1:-1, 2:] - near[1:-1, :-2])


pixels = np.random.default_rng(0).random((ROWS, COLUMNS), "float32")
expected = in_numpy(pixels)


def report(title: str, run) -> None:
    np.testing.assert_allclose(np.squeeze(run(pixels)), expected, atol=1e-5)
    print(f"{title:24}{min(timeit.repeat(lambda: run(pixels), number=1, repeat=9)) * 1e3:8.2f} ms")


image, result = sharpen()
report("NumPy", in_numpy)
report("plain loops", cinn.build(schedules.Schedule([result]), [image]))

# 2. With no schedule, `build` makes one. `schedules.auto` shows it.
report("automatic", cinn.build(result, [image]))
print(f"\n{schedules.auto([result])}\n")


# 3. Given the tuner's knobs, the scheduler leaves its choices to measurement.
def kernel(knobs: schedules.Knobs):
    image, result = sharpen()
    return schedules.auto([result], knobs=knobs), [image]


with tempfile.TemporaryDirectory() as folder:
    records = f"{folder}/filter.jsonl"
    cinn.tune(kernel, pixels, budget=BUDGET, records=records, progress=False)
    report("tuned", cinn.build(kernel, records=records))

# 4. The printed schedule is Python, so paste it and change it. Its tiles overlap, and compute some rows twice.
# Here each strip slides down instead, and keeps the last three rows of `blur` in a ring. The time tells if that pays.
s = schedules.Schedule([result])
y, x = s.loops(result)
strip, row = s.split(y, 64)
s.parallel(strip)
s.compute_at("blur", row)
s.store_at("blur", strip)
s.compute_at("down", s.loops("blur")[0])
(_, blur_x, blur_tap), (_, down_x, down_tap) = s.loops("blur"), s.loops("down")
for columns in (x, blur_x, down_x):
    vector, lane = s.split(columns, cinn.host().lanes(4))
    s.peel(vector)  # the interior then has no clamps
    s.vectorize(lane)
s.unroll(blur_tap)
s.unroll(down_tap)
report("by hand", cinn.build(s, [image]))
