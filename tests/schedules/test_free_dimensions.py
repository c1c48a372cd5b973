"""Free dimensions must not make a kernel repeat work: each stage runs about as often as it does with fixed ones."""

import functools
import random
from collections import Counter

import numpy as np
import pytest

from cinn_py import ir
from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.request import request_for
from cinn_py.cpu import IMPLEMENTATIONS, flash_attention, foreach, rnn, winograd
from cinn_py.cpu.winograd import Tiling
from cinn_py.frontend.builder import Builder
from cinn_py.graph.passes.folding import fold_constants
from cinn_py.ir.expr import Affine, Const, Prim
from cinn_py.ir.rewriting import expressions, map_bodies, statements
from cinn_py.ir.stmt import Accumulate, Allocate, For, If, Let, Store
from cinn_py.schedules import Schedule
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import TARGETS

OPERATIONS = {
    "mul": lambda *factors: functools.reduce(np.multiply, factors),
    "floordiv": lambda x, n: x // np.maximum(n, 1),
    "mod": lambda x, n: x % np.maximum(n, 1),
    "nonnegative": lambda x: x >= 0,
    **{"min": np.minimum, "max": np.maximum, "eq": np.equal, "select": np.where},
    **{"and": np.logical_and, "or": np.logical_or, "not": np.logical_not},
}


def evaluate(e, values):
    if isinstance(e, Affine):
        return e.constant + sum(n * evaluate(x, values) for x, n in zip(e.args, e.coefficients, strict=True))
    if isinstance(e, Prim):
        return OPERATIONS[e.op](*(evaluate(arg, values) for arg in e.args))
    return e.value if isinstance(e, Const) else values[e]


def steers(var, body):
    """Whether a bound or a branch in `body` depends on `var`."""
    steering = [stmt for stmt in statements(body) if isinstance(stmt, For | If | Let)]
    return any(var in e.free for stmt in steering for e in expressions((map_bodies(stmt, lambda _: ()),)))


def writes(body, values, times=1):
    """How often each tensor is written. Only a loop that steers its body is walked, as one more axis of the arrays."""
    counts = Counter()
    for stmt in body if np.any(times) else ():
        match stmt:
            case Store(target) | Accumulate([target, *_]):
                counts[target.tensor.name] += int(np.sum(times))
            case Let(var, value) if not value.reads_data and value.dtype == ir.INDEX:
                values = {**values, var: evaluate(value, values)}
            case Allocate(_, inner):
                counts += writes(inner, values, times)
            case If(condition, inner, otherwise) if not condition.reads_data:
                holds = evaluate(condition, values)
                counts += writes(inner, values, times * holds) + writes(
                    otherwise, values, times * np.logical_not(holds)
                )
            case For(var, begin, end, _, inner):
                begin, end = evaluate(begin, values), evaluate(end, values)
                if steers(var, inner):
                    at = np.arange(np.min(begin), np.max(end)).reshape(-1, *[1] * np.ndim(times))
                    counts += writes(inner, {**values, var: at}, times * ((begin <= at) & (at < end)))
                else:
                    counts += writes(inner, values, times * np.maximum(end - begin, 0))
    return counts


def weights(b, *shape):
    return b.constant(np.zeros(shape, "float32"))


def conv(b, x, window, outputs, stride=1, groups=1, dilation=1):
    filters = weights(b, window, window, x.shape[-1] // groups, outputs)
    return b.relu(b.conv(x, filters, stride, [(window // 2 * dilation,) * 2] * 2, dilation, groups))


def dequantized(b, x, *bounds):
    values = b.quantize_linear(x, 0.5)
    return b.dequantize_linear(b.clip(values, *bounds) if bounds else values, 0.5)


def depthwise(b, x, stride=1):
    return conv(b, x, 3, x.shape[-1], stride, x.shape[-1])


def attention(b, x):
    return b.matmul(b.softmax(b.matmul(x, b.transpose(x, [0, 1, 3, 2]))), x)


# Each takes a batch of images, channels last.
CASES = {
    "3x3": lambda b, x: conv(b, x, 3, x.shape[-1]),
    "5x5 to one channel": lambda b, x: conv(b, x, 5, 1),
    "3x3 after upsampling": lambda b, x: conv(b, b.repeat(b.repeat(x, 2, 1), 2, 2), 3, 32),
    "dilated": lambda b, x: conv(b, x, 3, 64, dilation=2),
    "deep 1x1": lambda b, x: conv(b, b.repeat(x, 96, 3), 1, 200),
    "strided": lambda b, x: conv(b, x, 3, 48, 2),
    "grouped": lambda b, x: conv(b, x, 3, 32, groups=2),
    "1x1": lambda b, x: conv(b, x, 1, 80),
    "depthwise": depthwise,
    "expansion and depthwise": lambda b, x: depthwise(b, conv(b, x, 1, 144), 2),
    "depthwise and projection": lambda b, x: conv(b, depthwise(b, x), 1, 32),
    "pool": lambda b, x: b.max_pool(x, [3, 3], 2, [(1, 1), (1, 1)]),
    "matmul": lambda b, x: b.matmul(x, b.transpose(x, [0, 1, 3, 2])),
    "attention": attention,
    "int8 3x3": lambda b, x: b.conv(dequantized(b, x), dequantized(b, weights(b, 3, 3, x.shape[-1], 32)), 2, 1),
    "int4 weights": lambda b, x: b.reduce_sum(x, [1]) @ dequantized(b, weights(b, x.shape[-1], 256), 0, 7),
    "softmax": lambda b, x: b.softmax(x, [2]),
    "norm": lambda b, x: b.standardize(x, [1, 2]),
    "mean": lambda b, x: b.reduce_mean(x, [1, 2]),
    "transpose": lambda b, x: b.transpose(x, [0, 3, 1, 2]),
    "pdist": lambda b, x: b.pdist(b.reshape(b.reduce_sum(x, [1]), [-1, x.shape[-1]])),
}


def program_of(name, shape):
    b = Builder()
    return b.build([("y", CASES[name](b, b.input("x", shape, "float32")))])


def workloads(program, cpu):
    request = request_for(program, None, None, 2, False, None, target=cpu)
    outputs = fold_constants(optimise(request, last_pass="select").outputs, lambda _: ())  # no weight is ever read
    return kernels_of(request.with_outputs(outputs))[1]


def repetition(program, sizes, cpu):
    """For each stage, its evaluations as scheduled over those of plain loops, which make each element once."""
    ratios = {}
    for workload in workloads(program, cpu):
        s, inputs = workload.schedule(Knobs(), cpu)
        done, needed = (writes(each.lower(inputs).body, sizes) for each in (s, Schedule(s.outputs)))
        ratios |= {(workload.name, stage): done[stage] / needed[stage] for stage in done.keys() & needed.keys()}
    return ratios


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", CASES)
def test_free_dimensions_evaluate_no_stage_more_often(name, seed):
    rng = random.Random(f"{name} {seed}")
    cpu = TARGETS[rng.choice(["avx2", "avx512", "aarch64"])]
    fixed = [rng.choice([1, 2, 3]), rng.choice([24, 40, 46]), rng.choice([32, 40, 61]), rng.choice([24, 64, 96])]
    hints = [1, *(fixed[1:3] if seed < 2 else (56, 56))]
    dims = [ir.Dim(title, hint) for title, hint in zip(["batch", "height", "width"], hints, strict=True)]
    sizes = dict(zip(dims[: 1 if seed == 0 else 3], fixed, strict=False))
    with_fixed = repetition(program_of(name, fixed), {}, cpu)
    with_free = repetition(program_of(name, [*sizes, *fixed[len(sizes) :]]), sizes, cpu)
    assert with_free
    assert max(with_fixed.values()) < 1.5
    for stage, ratio in with_free.items():
        assert ratio <= 1.3 * max(with_fixed.get(stage, 1), 1), f"{stage} at {fixed}"


@pytest.mark.parametrize("block", [2, 5, 6, 10, 12, 20])
@pytest.mark.parametrize("name", ["3x3", "3x3 after upsampling", "dilated"])
def test_winograd_keeps_to_its_block_when_that_divides_the_tiles_of_a_row_or_image(monkeypatch, name, block):
    monkeypatch.setattr(winograd, "plan_winograd", lambda *_: Tiling((4, 4), block, 16))
    batch, height = ir.Dim("batch", 1), ir.Dim("height", 24)
    for shape in ([batch, 24, 40, 16], [batch, 4 * height, 40, 16]):
        b = Builder()
        x = b.input("x", [batch, height, 1, 1], "float32")
        program = b.build([("y", CASES[name](b, b.broadcast_to(b.reduce_sum(x, [1], True), shape)))])
        assert max(repetition(program, {batch: 2, height: 6}, TARGETS["avx2"]).values()) < 1.3


def test_the_cases_reach_every_strategy():
    groups = [each.group for name in CASES for each in workloads(program_of(name, [1, 40, 40, 64]), TARGETS["avx2"])]
    reached = {group.implementation.strategy for group in groups if group.implementation}
    # These place no stage at a loop, so they repeat nothing.
    unreached = {rnn.RNN.strategy, foreach.FOREACH.strategy, flash_attention.by_heads}
    assert {each.strategy for each in IMPLEMENTATIONS if each.strategy} - unreached == reached
