"""Time pretrained Hugging Face models beside PyTorch, ONNX Runtime and OpenVINO. It needs the peers' Python:

    python race_transformers.py [CASE ...] [--threads 2] [--need 1.0] [--floor 1.0]

"export" is torch.export, from_torch and cinn.compile. "compile" is torch.compile(backend="cinn_py") on the model just
as from_pretrained gives it. Batch, length and cache length are dynamic in every engine. Each engine runs in a fork of
its own, with an empty cache, and must match eager mode. "speed" is the fastest peer's time over ours; --need and
--floor apply to each of our two ways.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
import torch._dynamo
import transformers

ONNX = Path(os.environ.get("CINN_BENCH", Path.home() / ".cache/cinn-bench")) / "onnx"
Dim = torch.export.Dim


class Encode(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, xs):
        return self.model(*xs)[0]


class Decode(Encode):
    """From [token, position, keys, values, keys, ...] to the logits and the longer cache."""

    def forward(self, xs):
        cache = transformers.DynamicCache(config=self.model.config)
        for layer, k, v in zip(cache.layers, xs[2::2], xs[3::2], strict=True):
            layer.keys, layer.values, layer.is_initialized, layer.dtype, layer.device = k, v, True, k.dtype, k.device
        logits = self.model(input_ids=xs[0], position_ids=xs[1], past_key_values=cache, use_cache=True).logits
        return logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))


# Each gives the module, an example to compile for, the inputs to time, and the dynamic shapes.
def embedding(rows, length):
    def batch(b, n):
        return [
            torch.randint(1000, 20000, (b, n)),
            (torch.arange(n) < torch.linspace(n, n // 2, b).long()[:, None]).long(),
        ]

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return Encode(model), batch(4, 64), batch(rows, length), [{0: Dim("b"), 1: Dim("n", max=512)}] * 2


def decoding(name, dtype, heads, past):
    def step(n):
        return [torch.tensor([[42]]), torch.tensor([[n]]), *(torch.randn(1, heads, n, 64).to(dtype) for _ in range(12))]

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, num_hidden_layers=6)
    return Decode(model), step(past - 7), step(past), [None, None, *[{2: Dim.DYNAMIC}] * 12]


def fixed(model, x):
    return Encode(model), [x], [x], None


SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CASES = {
    "embed_short": lambda: embedding(1, 16),
    "embed_batch": lambda: embedding(8, 128),
    "decode_gpt2": lambda: decoding("distilbert/distilgpt2", torch.float32, 12, 256),
    "decode_llama": lambda: decoding(SMOL, torch.float32, 3, 512),
    "decode_bf16": lambda: decoding(SMOL, torch.bfloat16, 3, 512),
    "whisper": lambda: fixed(
        transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder, 0.3 * torch.randn(1, 80, 3000)
    ),
    "dinov2": lambda: fixed(
        transformers.AutoModel.from_pretrained("facebook/dinov2-small"), torch.randn(1, 3, 224, 224)
    ),
}


def start(engine, case, threads, model, example, inputs, dynamic):
    arrays = [
        x.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy() for x in inputs
    ]
    if engine == "eager":
        return lambda: model(inputs)
    if engine == "export":
        import cinn_py as cinn

        exported = torch.export.export(model, (example,), dynamic_shapes=dynamic and (dynamic,))
        executable = cinn.compile(cinn.from_torch(exported), threads=threads)
        return lambda: executable(*arrays)
    if engine == "compile":
        for x, axes in zip(inputs, dynamic or (), strict=False):
            for axis in axes or ():
                torch._dynamo.maybe_mark_dynamic(x, axis)
        fast = torch.compile(model, backend="cinn_py")
        return lambda: fast(inputs)
    if not (path := ONNX / f"{case}.onnx").exists():
        ONNX.mkdir(exist_ok=True)
        torch.onnx.export(model, (example,), dynamic_shapes=dynamic and (dynamic,), verbose=False).save(
            path, external_data=False
        )
    if engine == "onnxruntime":
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 3
        runtime = ort.InferenceSession(path, options)
        feeds = {feed.name: x for feed, x in zip(runtime.get_inputs(), arrays, strict=True)}
        return lambda: runtime.run(None, feeds)
    import openvino as ov

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def first_of(outputs):
    y = outputs[0] if isinstance(outputs, (tuple, list)) else outputs
    return y.float().numpy() if torch.is_tensor(y) else np.asarray(y, np.float32)


def measure(engine, case, threads):
    """The median in ms, the seconds to the first result, and the peak memory in MB."""
    torch.set_num_threads(threads), torch.set_grad_enabled(False), torch.manual_seed(0)
    model, example, inputs, dynamic = CASES[case]()
    want = first_of(model.eval()(inputs))
    with tempfile.TemporaryDirectory() as os.environ["CINN_PY_CACHE"]:
        began = time.perf_counter()
        run = start(engine, case, threads, model, example, inputs, dynamic)
        error = np.abs(first_of(run()) - want).max() / np.abs(want).max()
        cold, times = time.perf_counter() - began, []
        while len(times) < 5 or sum(times) < 1.5:
            began = time.perf_counter()
            run()
            times.append(time.perf_counter() - began)
    if not error < (5e-2 if case == "decode_bf16" else 1e-3):
        raise ValueError(f"wrong: error {error:.1e} of the largest output")
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return 1e3 * statistics.median(times), cold, int(peak.split()[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--need", type=float, default=0.0, help="fail if a geometric mean is lower")
    parser.add_argument("--floor", type=float, default=0.0, help="fail if any case is lower")
    args = parser.parse_args()
    (
        warnings.simplefilter("ignore"),
        transformers.logging.set_verbosity_error(),
        transformers.logging.disable_progress_bar(),
    )
    speeds = {"export": [], "compile": []}
    for case in args.cases or CASES:
        peers, ms = ["eager"] if case == "decode_bf16" else ["eager", "onnxruntime", "openvino"], {}
        for engine in [*speeds, *peers]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                try:
                    ms[engine], cold, mb = pool.submit(measure, engine, case, args.threads).result()
                    print(
                        f"{case:14}{engine:12}{ms[engine]:9.2f} ms   first result {cold:5.1f} s   {mb:5.0f} MB",
                        flush=True,
                    )
                except Exception as error:
                    print(f"{case:14}{engine:12}failed: {' '.join(str(error).split())[:150]}", flush=True)
        for way, found in speeds.items():
            found.append(min(ms[peer] for peer in peers) / ms[way] if ms.keys() >= {way, *peers} else 0.0)
        print(f"{case:14}speed", *(f"{way} {found[-1]:.2f}" for way, found in speeds.items()), "\n", flush=True)
    means = {way: statistics.geometric_mean(found) if all(found) else 0.0 for way, found in speeds.items()}
    print(
        "speed against the fastest peer:",
        "; ".join(f"{way} {means[way]:.2f}, lowest {min(speeds[way]):.2f}" for way in speeds),
    )
    return int(any(not means[way] or means[way] < args.need or min(speeds[way]) < args.floor for way in speeds))


if __name__ == "__main__":
    sys.exit(main())
