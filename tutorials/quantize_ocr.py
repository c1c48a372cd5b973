"""Quantise PP-OCR's detector and recogniser, and compare the text that they read with float32's.

    pip install pillow scipy
    python tutorials/quantize_ocr.py [PICTURE]

It builds on `read_text.py`, which downloads the models on the first run.
"""

import time

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from read_text import MODELS, as_batch, compile_models, given_picture, load_models, read

import cinn_py as cinn

WORDS = ["Total", "4,096.50", "due", "March", "2031", "quartz", "Order", "#78", "jumps", "Weight:", "13kg", "Box"]
rng = np.random.default_rng(0)


def page(width: int, height: int, lines: int) -> np.ndarray:
    """Random words in random greys. Real pictures from where the model will run make better samples."""
    picture = Image.new("RGB", (width, height), tuple(rng.integers(200, 256, 3)))
    for row in range(lines):
        font, ink = ImageFont.load_default(int(rng.integers(26, 38))), tuple(rng.integers(0, 90, 3))
        ImageDraw.Draw(picture).text((8, 2 + row * height // lines), " ".join(rng.choice(WORDS, 4)), ink, font)
    return as_batch(picture, width, height)


# 1. A sample is a tuple of inputs. A few typical ones are enough, and the picture to be read is not among them.
samples = {
    "detect": [(page(640, 320, 4),) for _ in range(4)],
    "recognise": [(page(480, 48, 1),) for _ in range(8)],
}

# 2. Quantise. Layers that int8 would not speed up, or that would cost too much accuracy, stay in float32.
programs = load_models()
quantized = programs | {name: cinn.quantize(programs[name], samples[name], tolerance=0.03) for name in samples}
for name in samples:
    print(f"{MODELS[name][0]}: {quantized[name].report.summary}")  # print the report itself for every layer

# 3. The results are programs like any other, and their heights and widths are still free.
picture, texts = given_picture(), {}
for label, each in ("float32", programs), ("int8", quantized):
    models = compile_models(each)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        texts[label] = read(picture, models)
        times.append(time.perf_counter() - start)
    print(f"\n{label}, {min(times) * 1e3:.0f} ms:", *texts[label], sep="\n  ")

print("\nThe text is the same." if texts["int8"] == texts["float32"] else "\nThe text differs; lower the tolerance.")
