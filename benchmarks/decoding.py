"""Time text generation with pretrained models. Run it with the peers' Python, with cinn_py in it:

    python benchmarks/decoding.py [generate] [step] [--threads 2]

generate  `model.generate` in float32, eager and under `torch.compile`: tokens per second, and peak memory.
step      One decode step of an export with a static cache, as an executable with state, for two sizes of the cache.

It fails if the tokens differ from eager mode's, if `generate` is not twice as fast or adds over 1.5 times the weights
and 400 MB, if a step reads its weights at under 80% of the memory's bandwidth, or if room in the cache costs 10%.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
import transformers
from transformers.integrations.executorch import convert_and_export_with_cache

import cinn_py as cinn

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
PROMPT, NEW_TOKENS, LENGTH = "The history of the compiler begins with", 48, 256


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()


def seconds(function, *arguments, **settings):
    start = time.perf_counter()
    function(*arguments, **settings)
    return time.perf_counter() - start


def generation(name, is_compiled, threads):
    """The tokens, their rate, the seconds of the first call, and the MB of the process's peak and of the weights."""
    torch.set_num_threads(threads)
    model, prompt = load(name), transformers.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")
    if is_compiled:
        model.forward = torch.compile(model.forward, backend="cinn_py")
    settings = {**prompt, "min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False}
    with tempfile.TemporaryDirectory() as os.environ["CINN_PY_CACHE"]:
        first, *later = (seconds(model.generate, **settings) for _ in range(4))
        tokens = model.generate(**settings).tolist()
    peak, weights = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, sum(p.nbytes for p in model.parameters())
    return tokens, NEW_TOKENS / min(later), first, peak >> 10, weights >> 20


def generate(threads):
    passed = []
    for name in GPT2, SMOL:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            expected, eager_rate, _, eager_peak, weights = pool.submit(generation, name, False, threads).result()
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            tokens, rate, first, peak, _ = pool.submit(generation, name, True, threads).result()
        print(
            f"{name}: {'the same' if tokens == expected else 'OTHER'} tokens, {rate:.1f} a second for eager mode's "
            f"{eager_rate:.1f}; first call {first:.0f} s; {peak - eager_peak} MB more for {weights} MB of weights"
        )
        passed.append(tokens == expected and rate >= 2 * eager_rate and peak - eager_peak <= 1.5 * weights + 400)
    return all(passed)


def decoder(model, room, threads):
    cache = {"batch_size": 1, "max_cache_len": room}
    model.generation_config = transformers.GenerationConfig(
        use_cache=True, cache_implementation="static", cache_config=cache
    )
    executable = cinn.compile(cinn.from_torch(convert_and_export_with_cache(model)), threads=threads)
    for position in range(LENGTH):
        executable([[100 + position]], [position])
    return executable


def step(threads):
    """The bandwidth is that of the fastest plain pass over 512 MB, ours or PyTorch's."""
    torch.set_num_threads(threads)
    model, data, b = load(SMOL), np.ones(2**27, "int32"), cinn.Builder()
    scan = cinn.compile(b.build([("y", b.reduce_max(b.input("x", data.shape, "int32")))]), threads=threads)
    decoders, token = [decoder(model, room, threads) for room in (512, 4096)], np.array([[42]])
    runs = [lambda: scan(data), *(lambda run=run: run(token, [LENGTH]) for run in decoders)]
    times = [[seconds(run) for run in runs] for _ in range(40)]
    scanning, small, large = map(statistics.median, zip(*times, strict=True))
    bandwidth = data.nbytes / min(scanning, *(seconds(torch.from_numpy(data).max) for _ in range(5)))
    read = sum(each.bytes for each in decoders[0].steps if "packed_matmul" in each.ops)
    print(
        f"a step at length {LENGTH}: {small * 1e3:.2f} ms with room for 512, {large * 1e3:.2f} for 4,096; it reads "
        f"{read >> 20} MB of weights at {read / small / 1e9:.1f} GB/s, of a bandwidth of {bandwidth / 1e9:.1f}"
    )
    return read / small >= 0.8 * bandwidth and large <= 1.1 * small


if __name__ == "__main__":
    measurements = {function.__name__: function for function in (generate, step)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(measurements))
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    passed = [measurements[name](options.threads) for name in options.names]
    sys.exit(not all(passed))
