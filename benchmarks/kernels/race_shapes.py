"""Time core ops in odd shapes and dtypes, with default schedules, beside NumPy and PyTorch:

    python race_shapes.py [WORD ...] [--cliffs] [--need 1.0] [--floor 0.67] [--cases FILE]

One thread, least CPU time of interleaved runs. Every engine returns fresh arrays, which must match NumPy's. "speed" is
the faster peer's time over ours, and 0 if any engine fails or is wrong. At a cliff we take over 1.5 times as long.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

from timing import listed, load, passes, race, summary  # before NumPy: it sets the thread counts

# isort: split
import numpy as np
import torch

import cinn_py as cinn

CLIFF = 1 / 1.5
M = 1 << 20
DTYPES = {"f16": "float16", "f32": "float32", "f64": "float64", "b": "bool"}
DTYPES |= {"u8": "uint8", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64"}


class Case(NamedTuple):
    name: str
    inputs: Callable  # makes the arrays
    ours: Callable  # of a NetBuilder and its inputs
    numpy: Callable
    torch: Callable
    tolerance: float  # as a share of the largest value


def data(kind, shape, bound=None):
    """Normal floats, or integers in [0, bound)."""
    rng, dtype = np.random.default_rng(len(shape) + shape[0]), DTYPES[kind]
    if kind[0] == "f":
        return rng.standard_normal(shape, "float32").astype(dtype)
    return rng.integers(0, bound or (2 if kind == "b" else min(np.iinfo(dtype).max, 10**9)), shape, dtype=dtype)


def case(op, kind, shape, note, ours, numpy, torch, inputs=None, tolerance=0):
    name = f"{op} {kind}[{','.join(map(str, shape))}] {note}".strip()
    return Case(name, inputs or (lambda: [data(kind, shape)]), ours, numpy, torch, tolerance)


def given(made, note, array):
    """A case of one input, on the values that `array` makes."""
    return made._replace(name=f"{made.name} {note}", inputs=lambda: [array()])


def torch_dtype(kind):
    return getattr(torch, DTYPES[kind])


# ---- Each op, as we, NumPy and PyTorch say it


def argmax(kind, shape, axis):
    return case(
        "argmax",
        kind,
        shape,
        f"axis={axis}",
        lambda b, x: b.argmax(x, axis),
        lambda x: x.argmax(axis),
        lambda x: (x.view(torch.uint8) if kind == "b" else x).argmax(axis),
    )


def reduce_max(kind, shape, axis):
    return case(
        "reduce_max",
        kind,
        shape,
        f"axis={axis}",
        lambda b, x: b.reduce_max(x, [axis]),
        lambda x: x.max(axis),
        lambda x: x.amax(axis),
    )


def clip(kind, shape):
    low, high = (-0.5, 0.5) if kind[0] == "f" else (10, 100)
    return case(
        "clip",
        kind,
        shape,
        "",
        lambda b, x: b.clip(x, low, high),
        lambda x: x.clip(low, high),
        lambda x: x.clamp(low, high),
    )


def cast(kind, shape, to):
    return case(
        "cast",
        kind,
        shape,
        f"to {to}",
        lambda b, x: b.cast(x, DTYPES[to]),
        lambda x: x.astype(DTYPES[to]),
        lambda x: x.to(torch_dtype(to)),
        inputs=lambda: [abs(data(kind, shape)) * 20 if kind[0] == "f" else data(kind, shape)],
    )


def flip(kind, shape, *axes):
    return case(
        "flip",
        kind,
        shape,
        f"axes={','.join(map(str, axes))}",
        lambda b, x: b.flip(x, list(axes)),
        lambda x: np.flip(x, axes).copy(),
        lambda x: x.flip(axes),
    )


def repeat(kind, shape, times, axis):
    return case(
        "repeat",
        kind,
        shape,
        f"x{times} axis={axis}",
        lambda b, x: b.repeat(x, times, axis),
        lambda x: x.repeat(times, axis),
        lambda x: x.repeat_interleave(times, axis),
    )


def sort(kind, shape, axis, method=None):
    """`method` is NumPy's: for narrow integers, "stable" is a radix sort."""
    return case(
        "sort",
        kind,
        shape,
        f"axis={axis}",
        lambda b, x: b.sort(x, axis, True),
        lambda x: np.sort(x, axis, kind=method),
        lambda x: x.sort(axis)[0],
    )


def argsort(kind, shape, axis):
    return case(
        "argsort",
        kind,
        shape,
        f"axis={axis}",
        lambda b, x: b.argsort(x, axis, True)[0],
        lambda x: x.argsort(axis, kind="stable"),
        lambda x: x.argsort(dim=axis, stable=True),
    )


def top_k(kind, shape, k):
    return case(
        "top_k",
        kind,
        shape,
        f"k={k}",
        lambda b, x: b.top_k(x, k, -1, True)[0],
        lambda x: np.sort(np.partition(x, -k, -1)[..., -k:], -1)[..., ::-1].copy(),
        lambda x: x.topk(k)[0],
    )


def split(kind, shape, parts, axis):
    return case(
        "split",
        kind,
        shape,
        f"in {parts} axis={axis}",
        lambda b, x: b.split(x, [parts], axis),
        lambda x: [part.copy() for part in np.split(x, parts, axis)],
        lambda x: [part.clone(memory_format=torch.contiguous_format) for part in x.chunk(parts, axis)],
    )


def squeeze(kind, shape):
    return case(
        "squeeze",
        kind,
        shape,
        "",
        lambda b, x: b.squeeze(x, []),
        lambda x: x.squeeze().copy(),
        lambda x: x.squeeze().clone(),
    )


def arange(kind, n):
    return case(
        "arange",
        kind,
        (n,),
        "",
        lambda b: b.arange(0, n, 1, DTYPES[kind]),
        lambda: np.arange(n, dtype=DTYPES[kind]),
        lambda: torch.arange(n, dtype=torch_dtype(kind)),
        inputs=lambda: [],
    )


def hot(b, ids, depth, axis=-1, dtype="float32"):
    return b.one_hot(
        ids, b.fill_constant([1], 1, "on", dtype), b.fill_constant([1], 0, "off", dtype), depth, axis, dtype
    )


def one_hot(kind, shape, depth, axis=-1):
    size = np.insert(shape, axis % (len(shape) + 1), depth).tolist()

    def numpy(ids):
        if depth < 16:
            return np.ascontiguousarray(np.moveaxis(np.eye(depth, dtype=DTYPES[kind]).take(ids, 0), -1, axis))
        out = np.zeros(size, DTYPES[kind])
        np.put_along_axis(out, np.expand_dims(ids, axis), 1, axis)
        return out

    return case(
        "one_hot",
        kind,
        shape,
        f"depth={depth} axis={axis}",
        lambda b, ids: hot(b, ids, depth, axis, DTYPES[kind]),
        numpy,
        lambda ids: torch.zeros(size, dtype=torch_dtype(kind)).scatter_(axis, ids.unsqueeze(axis), 1),
        inputs=lambda: [data("i64", shape, depth)],
    )


def gather(kind, shape, count, axis):
    return case(
        "gather",
        kind,
        shape,
        f"{count} ids axis={axis}",
        lambda b, x, ids: b.gather(x, ids, axis),
        lambda x, ids: x.take(ids, axis),
        lambda x, ids: x.index_select(axis, ids),
        inputs=lambda: [data(kind, shape), data("i64", (count,), shape[axis])],
    )


def gather_along(kind, shape, ids_shape, axis):
    return case(
        "gather_along",
        kind,
        shape,
        f"{ids_shape[axis]} ids axis={axis}",
        lambda b, x, ids: b.gather(x, ids, axis),
        lambda x, ids: np.take_along_axis(x, ids, axis),
        lambda x, ids: x.gather(axis, ids),
        inputs=lambda: [data(kind, shape), data("i64", ids_shape, shape[axis])],
    )


def slices(kind, shape, count, axis):
    return data(kind, (*shape[:axis], count, *shape[axis + 1 :]))


def scatter_add(kind, shape, count, axis):
    def numpy(x, updates, ids):
        out = x.copy()
        np.add.at(out, (slice(None),) * axis + (ids,), updates)
        return out

    return case(
        "scatter_add",
        kind,
        shape,
        f"{count} ids axis={axis}",
        lambda b, x, updates, ids: b.scatter_add(x, updates, ids, axis),
        numpy,
        lambda x, updates, ids: x.index_add(axis, ids, updates),
        inputs=lambda: [data(kind, shape), slices(kind, shape, count, axis), data("i64", (count,), shape[axis])],
        tolerance={"f16": 1e-2, "f32": 1e-5, "f64": 1e-12}.get(kind, 0),
    )


def scatter_assign(kind, shape, count, axis):
    def numpy(x, updates, ids):
        out = x.copy()
        out[(slice(None),) * axis + (ids,)] = updates
        return out

    def inputs():
        return [
            data(kind, shape),
            slices(kind, shape, count, axis),
            np.random.default_rng(0).permutation(shape[axis])[:count],
        ]

    return case(
        "scatter_assign",
        kind,
        shape,
        f"{count} ids axis={axis}",
        lambda b, x, updates, ids: b.scatter_assign(x, updates, ids, axis),
        numpy,
        lambda x, updates, ids: x.index_copy(axis, ids, updates),
        inputs=inputs,
    )


def scatter(kind, shape, ids_shape, axis):
    def numpy(x, ids, updates):
        out = x.copy()
        np.put_along_axis(out, ids, updates, axis)
        return out

    return case(
        "scatter",
        kind,
        shape,
        f"{ids_shape[axis]} ids axis={axis}",
        lambda b, x, ids, updates: b.scatter(x, ids, updates, axis),
        numpy,
        lambda x, ids, updates: x.scatter(axis, ids, updates),
        inputs=lambda: [data(kind, shape), data("i64", ids_shape, shape[axis]), data(kind, ids_shape)],
    )


def gather_argmax(kind, shape, count):
    return case(
        "gather+argmax",
        kind,
        shape,
        f"{count} columns",
        lambda b, x, ids: b.argmax(b.gather(x, ids, 1), 1),
        lambda x, ids: x.take(ids, 1).argmax(1),
        lambda x, ids: x.index_select(1, ids).argmax(1),
        inputs=lambda: [data(kind, shape), data("i64", (count,), shape[1])],
    )


def split_concat(kind, shape):
    channels, axis = shape[-1], len(shape) - 1
    return case(
        "split+concat",
        kind,
        shape,
        "channels reversed",
        lambda b, x: b.concat(b.split(x, [channels], axis)[::-1], axis),
        lambda x: np.concatenate(np.split(x, channels, axis)[::-1], axis),
        lambda x: torch.cat(x.chunk(channels, axis)[::-1], axis),
    )


CASES = [
    argmax("f32", (M,), 0),
    argmax("f32", (500000, 2), 1),
    argmax("f32", (200000, 5), 1),
    argmax("f32", (100000, 10), 1),
    argmax("f32", (3, 333333), 0),
    argmax("f32", (4, 21, 10000), 1),
    argmax("f32", (1, 50257), 1),
    argmax("f32", (333333, 3), 0),
    argmax("f32", (500000, 2), 0),
    argmax("f32", (150000, 7), 0),
    argmax("f32", (100, 3000, 2), 1),
    argmax("f64", (M,), 0),
    argmax("i64", (M,), 0),
    argmax("f16", (1000, 1000), 1),
    argmax("u8", (4 * M,), 0),
    argmax("u8", (4000, 1000), 1),
    argmax("u8", (21, 100000), 0),
    argmax("i8", (64, 50257), 1),
    given(argmax("b", (4 * M,), 0), "true near the end", lambda: np.arange(4 * M) == 4 * M - 2),
    reduce_max("f32", (500000, 2), 0),
    reduce_max("f32", (200000, 5), 1),
    clip("f64", (333333, 3)),
    clip("f16", (M,)),
    clip("u8", (4 * M,)),
    cast("f32", (M,), "u8"),
    cast("f32", (M,), "i64"),
    cast("f64", (M,), "f16"),
    cast("i64", (M,), "f16"),
    cast("u8", (M,), "f32"),
    flip("f32", (333333, 3), 1),
    flip("f32", (10000, 9, 11), 1, 2),
    flip("f16", (1000, 1001), 1),
    flip("i64", (100, 1000, 5), 1),
    flip("u8", (720, 1280, 3), 2),
    flip("u8", (720, 1280, 3), 1),
    flip("u8", (720, 1280, 3), 0),
    flip("u8", (4 * M,), 0),
    flip("u8", (200000, 13), 1),
    repeat("f32", (M // 2,), 2, 0),
    repeat("f32", (50000,), 17, 0),
    repeat("f32", (3000,), 257, 0),
    repeat("f32", (100000, 3), 3, 0),
    repeat("f32", (100000, 3), 3, 1),
    repeat("f16", (100, 50, 33), 5, 1),
    repeat("f64", (1, 100000), 5, 0),
    repeat("u8", (720, 640, 3), 2, 1),
    repeat("u8", (720, 1280, 1), 3, 2),
    repeat("u8", (30000,), 100, 0),
    sort("f32", (100000, 2), 1),
    sort("f32", (20000, 9), 1),
    sort("f32", (3000, 65), 1),
    sort("f32", (2000, 129), 1),
    sort("f32", (3, 70000), 0),
    sort("f32", (70000, 3), 0),
    sort("f32", (257, 1000), 0),
    sort("f64", (200000,), 0),
    sort("f64", (5000, 33), 1),
    sort("i64", (400, 500), 1),
    sort("i32", (200000,), 0),
    sort("f16", (200000,), 0),
    sort("u8", (20000, 9), 1),
    sort("u8", (500000,), 0, "stable"),
    given(sort("i32", (200000,), 0), "4 values", lambda: data("i32", (200000,), 4)),
    argsort("f32", (70000, 3), 1),
    argsort("i64", (100000,), 0),
    argsort("i16", (200000,), 0),
    argsort("u8", (200000,), 0),
    given(argsort("i64", (100000,), 0), "sorted", lambda: np.arange(100000)),
    top_k("f32", (50000, 8), 2),
    top_k("f32", (M,), 5),
    top_k("f64", (16, 30000), 50),
    split("f32", (333333, 3), 3, 1),
    split("f32", (60000, 16), 16, 1),
    split("f32", (64, 10000), 64, 0),
    split("f16", (100, 30, 333), 3, 1),
    split("f64", (50000, 10), 2, 1),
    split("u8", (720, 1280, 3), 3, 2),
    split("u8", (720, 1280, 4), 4, 2),
    squeeze("f32", (1, 1000, 1, 1000)),
    squeeze("f16", (M, 1)),
    arange("f32", M),
    arange("i64", M),
    arange("i64", 1000),
    one_hot("f32", (500000,), 2),
    one_hot("f32", (100000,), 10),
    one_hot("f32", (16,), 50257),
    one_hot("f32", (4, 100, 100), 21, 1),
    one_hot("i64", (1000,), 1000),
    one_hot("u8", (4000,), 1000),
    one_hot("u8", (200000,), 10),
    gather("f32", (M,), 300000, 0),
    gather("f32", (100000, 3), 300000, 0),
    gather("f32", (200000, 5), 2, 1),
    gather("f32", (1000, 1000), 500, 1),
    gather("f32", (100000, 8), 8, 1),
    gather("f16", (20000, 33), 20000, 0),
    gather("i64", (100, 1000, 5), 700, 1),
    gather("u8", (256,), M, 0),
    gather("u8", (720, 1280, 3), 3, 2),
    gather_along("f32", (50000, 10), (50000, 1), 1),
    gather_along("f64", (50, 100, 60), (50, 100, 60), 1),
    gather_along("u8", (1000, 1000), (1000, 500), 1),
    scatter_add("f32", (256,), 500000, 0),
    scatter_add("f32", (10000, 3), 100000, 0),
    scatter_add("f32", (500, 500), 500, 1),
    scatter_add("f64", (30, 100, 33), 100, 1),
    scatter_add("f16", (1000, 33), 5000, 0),
    scatter_assign("f32", (100000, 8), 3, 1),
    scatter_assign("f32", (M,), 10, 0),
    scatter_assign("u8", (500000, 3), 200000, 0),
    scatter("f32", (100000, 5), (100000, 1), 1),
    scatter("f32", (1000, 500), (300, 500), 0),
    # Programs of several ops
    gather_argmax("f32", (1000, 1000), 500),
    split_concat("u8", (720, 1280, 3)),
    case(
        "argmax+one_hot",
        "f32",
        (20000, 21),
        "",
        lambda b, x: hot(b, b.argmax(x, 1), 21),
        lambda x: np.eye(21, dtype="float32")[x.argmax(1)],
        lambda x: torch.zeros_like(x).scatter_(1, x.argmax(1, True), 1),
    ),
    case(
        "arange+gather",
        "f32",
        (1000, 1000),
        "even columns",
        lambda b, x: b.gather(x, b.arange(0, 1000, 2, "int64"), 1),
        lambda x: x.take(np.arange(0, 1000, 2), 1),
        lambda x: x.index_select(1, torch.arange(0, 1000, 2)),
    ),
    case(
        "repeat+repeat",
        "u8",
        (360, 640, 3),
        "x3",
        lambda b, x: b.repeat(b.repeat(x, 3, 1), 3, 0),
        lambda x: x.repeat(3, 1).repeat(3, 0),
        lambda x: x.repeat_interleave(3, 1).repeat_interleave(3, 0),
    ),
    case(
        "repeat+flip",
        "f32",
        (500, 500),
        "x3",
        lambda b, x: b.flip(b.repeat(x, 3, 1), [1]),
        lambda x: x.repeat(3, 1)[:, ::-1].copy(),
        lambda x: x.repeat_interleave(3, 1).flip(1),
    ),
    case(
        "repeat+sum",
        "f32",
        (500, 500),
        "x3",
        lambda b, x: b.reduce_sum(b.repeat(x, 3, 1), [1]),
        lambda x: x.repeat(3, 1).sum(1),
        lambda x: x.repeat_interleave(3, 1).sum(1),
        tolerance=1e-5,
    ),
    case(
        "repeat+split",
        "f32",
        (500, 500),
        "x3 in 4",
        lambda b, x: b.split(b.repeat(x, 3, 1), [4], 1),
        lambda x: [part.copy() for part in np.split(x.repeat(3, 1), 4, 1)],
        lambda x: [part.contiguous() for part in x.repeat_interleave(3, 1).chunk(4, 1)],
    ),
    case(
        "flip+flatten+clip",
        "f32",
        (1000, 999),
        "",
        lambda b, x: b.clip(b.reshape(b.flip(x, [1]), [-1]), -0.5, 0.5),
        lambda x: x[:, ::-1].clip(-0.5, 0.5).ravel(),
        lambda x: x.flip(1).clamp(-0.5, 0.5).ravel(),
    ),
    case(
        "sort+split+squeeze",
        "u8",
        (100000, 9),
        "median",
        lambda b, x: b.squeeze(b.split(b.sort(x, 1, True), [4, 1, 4], 1)[1], [1]),
        lambda x: np.sort(x, 1)[:, 4].copy(),
        lambda x: x.median(1)[0],
    ),
]


def agrees(got, want, tolerance):
    def same(g, w):
        if g.shape != w.shape or g.dtype.kind != w.dtype.kind:
            return False
        if tolerance:
            return np.allclose(g, w, rtol=0, atol=tolerance * float(abs(w[np.isfinite(w)]).max()))
        return np.array_equal(g, w)

    got, want = ([np.atleast_1d(np.asarray(result)) for result in listed(results)] for results in (got, want))
    return len(got) == len(want) and all(map(same, got, want))


def measure(case):
    """Each engine's time in ms, and our compile's in seconds."""
    arrays, b = case.inputs(), cinn.NetBuilder("race")
    outputs = case.ours(b, *(b.create_input(a.dtype.name, a.shape, f"in{i}") for i, a in enumerate(arrays)))
    start = time.process_time()
    ours = cinn.compile(b.build(), outputs=listed(outputs), threads=1)
    seconds = time.process_time() - start
    tensors = [torch.from_numpy(a) for a in arrays]
    runs = {"ours": lambda: ours(*arrays), "numpy": lambda: case.numpy(*arrays), "torch": lambda: case.torch(*tensors)}
    want = runs["numpy"]()
    slack = 1e-3 if listed(want)[0].dtype == "float16" else 0  # PyTorch rounds to float16 by way of float32
    for engine, tolerance in (("ours", case.tolerance), ("torch", max(case.tolerance, slack))):
        if not agrees(runs[engine](), want, tolerance):
            raise ValueError(f"wrong result from {engine}")
    return race(runs, rounds=7, budget=0.04), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD", help="run only the cases whose names hold one of these")
    parser.add_argument("--cliffs", action="store_true", help="print only the cliffs and failures")
    parser.add_argument("--need", type=float, default=0.0, help="fail if the geometric mean of the speeds is lower")
    parser.add_argument("--floor", type=float, default=0.0, help="fail if any speed is lower")
    parser.add_argument("--cases", metavar="FILE", help="take CASES from this Python file instead")
    args = parser.parse_args()
    cases = load(args.cases).CASES if args.cases else CASES
    cases = [case for case in cases if not args.words or any(word in case.name for word in args.words)]
    if not cases:
        parser.error("no case matches")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", RuntimeWarning)  # NumPy's, when a cast overflows

    print(f"{'ms':52}{'ours':>9}{'numpy':>9}{'torch':>9}{'speed':>8}  compile, s")
    speeds = []
    for case in cases:
        try:
            ms, seconds = measure(case)
        except Exception as error:
            print(f"{case.name:52}FAILED: {type(error).__name__}: {str(error)[:200]}", flush=True)
            speeds.append(0.0)
            continue
        speed = min(ms["numpy"], ms["torch"]) / ms["ours"]
        speeds.append(speed)
        if speed < CLIFF or not args.cliffs:
            times = "".join(f"{t:9.3f}" for t in ms.values())
            print(f"{case.name:52}{times}{speed:8.2f}{seconds:7.2f}{'  CLIFF' if speed < CLIFF else ''}", flush=True)
    print(f"{len(speeds)} cases, {sum(speed < CLIFF for speed in speeds)} cliffs; speed: {summary(speeds)}")
    return 0 if passes(speeds, args.need, args.floor) else 1


if __name__ == "__main__":
    sys.exit(main())
