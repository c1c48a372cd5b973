"""Time cinn_py beside its peers on whole models. Run it with a Python that has cinn_py:

    python race_models.py [MODEL ...] [--threads 2] [--need 1.0] [--fixed-shapes]

setup_peers.sh makes the peers and the models. Every engine gets its own process, float32, the same
thread count, and the model as exported: its free dimensions stay free, with no hints, unless
--fixed-shapes is given. Rounds are interleaved and each engine keeps its best median.
A result counts only if it matches Paddle's. "speed" is the fastest peer's time over ours;
in the mean, a lead counts for at most 3.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

BENCH = Path(os.environ.get("CINN_BENCH", Path.home() / ".cache/cinn-bench"))
Runner = Callable[[], Sequence[np.ndarray]]


def ours(folder: Path, x: np.ndarray, threads: int, is_fixed: bool) -> Runner:
    import cinn_py as cinn

    program = cinn.load_paddle_model(folder)
    shapes = {program.inputs[0].name: x.shape} if is_fixed else None
    executable = cinn.compile(program, shapes=shapes, threads=threads)
    return lambda: executable(x)


def onnxruntime(folder: Path, x: np.ndarray, threads: int, is_fixed: bool) -> Runner:
    import onnx
    import onnxruntime as ort

    model = onnx.load(folder / "model.onnx")
    if is_fixed:
        for dim, size in zip(model.graph.input[0].type.tensor_type.shape.dim, x.shape, strict=True):
            dim.dim_value = size
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model.SerializeToString(), options)
    feed = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, feed)


def openvino(folder: Path, x: np.ndarray, threads: int, is_fixed: bool) -> Runner:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(folder / "model.onnx")
    if is_fixed:
        model.reshape(list(x.shape))
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer([x], share_inputs=True).to_tuple()


def paddle(folder: Path, x: np.ndarray, threads: int, is_fixed: bool) -> Runner:
    from paddle import inference

    program = next(p for p in (folder / "model.json", folder / "model.pdmodel") if p.exists())
    config = inference.Config(str(program), str(folder / "model.pdiparams"))
    config.enable_mkldnn()
    config.set_cpu_math_library_num_threads(threads)
    config.disable_glog_info()
    predictor = inference.create_predictor(config)
    feed = predictor.get_input_handle(predictor.get_input_names()[0])

    def run() -> list[np.ndarray]:
        feed.copy_from_cpu(x)
        predictor.run()
        return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]

    return run


ENGINES = {engine.__name__: engine for engine in (ours, openvino, onnxruntime, paddle)}


def measure(engine: str, folder: Path, threads: int, is_fixed: bool) -> dict[str, float]:
    """Median latency, time to the first result (imports included), error, and peak memory."""
    io = dict(np.load(folder / "io.npz"))
    start = time.perf_counter()
    run = ENGINES[engine](folder, io["in0"], threads, is_fixed)
    run()
    first = time.perf_counter() - start
    times: list[float] = []
    while len(times) < 12 or sum(times) < 1.0:
        start = time.perf_counter()
        outputs = run()
        times.append(time.perf_counter() - start)
    wanted = [io[f"out{i}"] for i in range(len(io) - 1)]
    errors = [
        np.abs(got - want).max() / np.abs(want).max() if got.shape == want.shape else np.inf
        for got, want in zip(outputs, wanted, strict=True)
    ]
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    median = statistics.median(times[2:])
    return {"ms": median * 1e3, "first_s": first, "error": float(np.max(errors)), "mb": int(peak.split()[1]) / 1024}


def spawn(engine: str, folder: Path, args: argparse.Namespace, cache: str) -> dict[str, float] | None:
    python = sys.executable if engine == "ours" else str(BENCH / "venv/bin/python")
    env = {**os.environ, "OMP_NUM_THREADS": str(args.threads), "CINN_PY_CACHE": cache, "ORT_DISABLE_TELEMETRY": "1"}
    command = [python, __file__, str(folder), "--worker", engine, "--threads", str(args.threads)]
    done = subprocess.run(command + ["--fixed-shapes"] * args.fixed_shapes, env=env, capture_output=True, text=True)
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if line.strip()]
        print(f"  {folder.name}, {engine} failed: {lines[-1][:150] if lines else done.returncode}")
        return None
    result: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    if not result["error"] < 1e-3:
        print(f"  {folder.name}, {engine} is wrong: error {result['error']:.1e} of the largest output")
        return None
    return result


def race(folder: Path, args: argparse.Namespace) -> tuple[float, list[str]]:
    """Print one model's rows. Return our speed (0 without a valid comparison) and the limits exceeded."""
    results: dict[str, list[dict[str, float]]] = {engine: [] for engine in args.engines}
    with tempfile.TemporaryDirectory() as cache:  # the first round is cold and untuned
        for _ in range(args.rounds):
            for engine in list(results):
                if result := spawn(engine, folder, args, cache):
                    results[engine].append(result)
                else:
                    del results[engine]
    best = {engine: min(run["ms"] for run in runs) for engine, runs in results.items()}
    for engine, runs in results.items():
        cold, warm = runs[0], runs[-1]
        print(
            f"{folder.name:16}{engine:12}{best[engine]:9.2f} ms   first result {cold['first_s']:5.1f} s cold"
            f" {warm['first_s']:5.1f} s warm   {warm['mb']:5.0f} MB   error {cold['error']:.0e}",
            flush=True,
        )
    own = best.pop("ours", None)
    # Paddle's oneDNN path rejects some exports, so its failure alone does not void the race.
    if not own or not best or set(args.engines) - set(results) - {"paddle"}:
        return 0.0, []
    speed = min(best.values()) / own
    if args.log:
        with args.log.open("a") as log:
            print(json.dumps({"model": folder.name, "threads": args.threads, "ours": own, **best}), file=log)
    print(f"{folder.name:16}speed {speed:.2f}\n", flush=True)
    cold, warm = results["ours"][0], results["ours"][-1]
    memory = warm["mb"] / results["openvino"][-1]["mb"] if "openvino" in results else 0.0
    figures = {"cold": cold["first_s"], "warm": warm["first_s"], "memory": memory}
    return speed, [f"{folder.name} {k} {v:.2f}" for k, v in figures.items() if v > getattr(args, k)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", help="names or folders; default: all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--fixed-shapes", action="store_true", help="tell every engine the shape of the input")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=list(ENGINES))
    parser.add_argument("--need", type=float, default=0.0, help="fail if the geometric mean is lower")
    parser.add_argument("--floor", type=float, default=0.0, help="fail if any model is lower")
    parser.add_argument("--cold", type=float, default=np.inf, help="most seconds to the first result, empty cache")
    parser.add_argument("--warm", type=float, default=np.inf, help="the same with a filled cache")
    parser.add_argument("--memory", type=float, default=np.inf, help="most warm peak memory, over OpenVINO's")
    parser.add_argument("--log", type=Path, help="append each model's times in ms, for chart.py")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    folders = [BENCH / "models" / name for name in args.models] or sorted((BENCH / "models").iterdir())
    if args.worker:
        print(json.dumps(measure(args.worker, folders[0], args.threads, args.fixed_shapes)))
        return 0
    speeds, overs = zip(*(race(folder, args) for folder in folders), strict=True)
    exceeded = [f"over the limit: {item}" for over in overs for item in over]
    mean = statistics.geometric_mean(min(speed, 3) for speed in speeds) if all(speeds) else 0.0
    print(
        f"speed against the fastest peer, {args.threads} threads: geometric mean {mean:.2f}, lowest {min(speeds):.2f}",
        *exceeded,
        sep="; ",
    )
    return int(bool(exceeded) or not mean or mean < args.need or min(speeds) < args.floor)


if __name__ == "__main__":
    sys.exit(main())
