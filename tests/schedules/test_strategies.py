"""The built-in strategies are not verified when a model is compiled, so they are here, for several processors."""

from dataclasses import replace

import numpy as np
import pytest

from cinn_py import ir
from cinn_py.compiler.assembly import kernel_program
from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.request import request_for
from cinn_py.cpu import IMPLEMENTATIONS, winograd
from cinn_py.cpu.winograd import Tiling
from cinn_py.frontend.builder import Builder
from cinn_py.graph.composite.layers import recurrent_layer
from cinn_py.graph.foreach import map_rows
from cinn_py.graph.nodes import apply
from cinn_py.ir.entry import LENGTH
from cinn_py.ir.shapes import strides_of
from cinn_py.ops.attending import attention
from cinn_py.runtime.executable import Executable
from cinn_py.schedules import Schedule
from cinn_py.schedules.strategy import Knobs
from cinn_py.target import host
from tests.schedules.kernels import Kernel

TARGETS = {
    "host": host(),
    "16 lanes": replace(host(), vector_bytes=64, registers=32),
    "4 lanes": replace(host(), vector_bytes=16, registers=16),
}
PAD = [(1, 1), (1, 1)]


def weights(b, *shape):
    return b.constant(np.random.default_rng(0).integers(-2, 3, shape).astype("float32"))


def gru(b, x):
    layer = [b.multiply(weights(b, *shape), 0.25) for shape in ((9, 2), (9, 3), (9,), (9,))]
    return recurrent_layer("gru", x, [b.full([x.shape[1], 3], 0.5, "float32")], layer)[0]


def masked_attention(b, x):
    return apply(attention, x, x, x, b.slice(x, [3], [0], [1]).reshape([1, 2, 1, -1]), 0.25, True)


# The size that may be free, the shape of the input with None for that size, and the program.
CASES = {
    "matmul": (7, (None, 3), lambda b, x: b.relu(b.add(b.matmul(x, weights(b, 3, 19)), weights(b, 19)))),
    "batched matmul": (5, (2, None, 3), lambda b, x: b.matmul(x, b.transpose(x, [0, 2, 1]))),
    "unrolled sum": (
        18,
        (2, None),
        lambda b, x: b.matmul(x, b.broadcast_to(b.reshape(b.reduce_sum(x, [0]), [-1, 1]), [x.shape[1], 3])),
    ),
    "attention": (7, (2, None, 3), lambda b, x: b.matmul(b.softmax(b.matmul(x, b.transpose(x, [0, 2, 1]))), x)),
    "masked attention": (6, (1, 2, None, 3), masked_attention),
    "int8": (5, (None, 6), lambda b, x: b.matmul(*(v.astype("int8").astype("int32") for v in (x, weights(b, 6, 19))))),
    "int4 weights": (2, (None, 16), lambda b, x: x @ b.dequantize_linear(weights(b, 16, 19).astype("int8"), 0.5)),
    "direct": (9, (1, 2, None, 2), lambda b, x: b.relu(b.conv(x, weights(b, 2, 3, 2, 5), 2, PAD))),
    "grouped": (4, (1, 1, None, 4), lambda b, x: b.conv(x, weights(b, 1, 3, 2, 6), 1, [(0, 0), (1, 1)], 1, 2)),
    "winograd": (5, (1, 2, None, 2), lambda b, x: b.relu(b.conv(x, weights(b, 3, 3, 2, 3), 1, PAD))),
    "dilated winograd": (5, (1, 2, None, 2), lambda b, x: b.conv(x, weights(b, 3, 3, 2, 3), 1, [(2, 2)] * 2, 2)),
    "depthwise": (10, (1, 2, None, 5), lambda b, x: b.conv(x, weights(b, 3, 3, 1, 5), 1, PAD, 1, 5)),
    "max pool": (7, (1, 3, None, 5), lambda b, x: b.max_pool(x, [3, 3], 2, PAD)),
    "average pool": (6, (1, 2, None, 9), lambda b, x: b.avg_pool(x, [2, 2], 2)),
    "element-wise": (3, (None, 11), lambda b, x: b.relu(b.add(x, weights(b, 11)))),
    "transpose": (18, (None, 17), lambda b, x: b.transpose(x, [1, 0])),
    "softmax": (11, (2, None), lambda b, x: b.softmax(x)),
    "column norm": (3, (None, 10), lambda b, x: b.standardize(x, [0])),
    "sum": (19, (2, None), lambda b, x: b.reduce_sum(x)),
    "argmax": (19, (2, None), lambda b, x: b.argmax(x, 1)),
    "scan": (4, (None, 9), lambda b, x: b.cumsum(x, 0)),
    "argsort": (6, (2, None), lambda b, x: b.argsort(x)),
    "pdist": (33, (None, 2), lambda b, x: b.pdist(x)),
    "rnn": (4, (2, None, 2), gru),
    "foreach": (3, (None, 7), lambda b, x: map_rows("abs", [[x]])[0]),
    "repeat": (19, (2, None), lambda b, x: b.repeat(x, 3, 1)),
}


@pytest.fixture(autouse=True)
def winograd_on_small_images(monkeypatch):
    """Its cost model would choose it only for kernels too large to interpret."""

    def plan(images, axes, inputs, outputs, cpu, knobs):
        tile = (4, 4) if cpu.lanes(4) == 4 else (2, 2)
        return Tiling(tile, 2, cpu.lanes(4)) if [axis.size for axis in axes] == [3, 3] else None

    monkeypatch.setattr(winograd, "plan_winograd", plan)


def workloads(name, is_free, cpu):
    size, shape, define = CASES[name]
    extent = ir.Dim("n", hint=size) if is_free else size
    b = Builder()
    program = b.build([("y", define(b, b.input("x", [extent if n is None else n for n in shape], "float32")))])
    request = replace(request_for(program, None, None, 2, False, None), cpu=cpu)
    return kernels_of(optimise(request))[1], {extent: size} if is_free else {}


@pytest.mark.parametrize("cpu", TARGETS.values(), ids=list(TARGETS))
@pytest.mark.parametrize("is_free", [False, True], ids=["static", "free"])
@pytest.mark.parametrize("name", CASES)
def test_a_strategy_verifies_and_changes_no_result(name, is_free, cpu):
    kernels, sizes = workloads(name, is_free, cpu)
    for workload in kernels:
        sizes = {LENGTH: 21} if workload.group.batch else sizes
        s, inputs = workload.schedule(Knobs(), cpu)
        for tensor in (*inputs, *s.outputs):
            tensor.strides = strides_of(tensor.shape)  # on its own, a kernel takes whole arrays
        inputs = [*inputs, *(ir.placeholder([dim], name="size") for dim in sizes)]
        function, arrays = s.verify(inputs), Kernel(inputs, s.outputs, sizes).arrays()
        expected = ir.interpret(Schedule(s.outputs).lower(inputs), *arrays)
        compiled = Executable(kernel_program(function).image(cpu), 2)
        for results in (ir.interpret(function, *arrays), compiled(*arrays)):
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["rnn", "pdist"])
def test_the_height_of_a_tile_is_a_knob_that_changes_no_bit(name):
    (*_, workload), sizes = workloads(name, True, host())
    results = []
    for knobs in (Knobs(), Knobs({"rows": 2})):
        s, inputs = workload.schedule(knobs, host())
        assert f", {knobs.chosen['rows']}, tail=" in str(s) and "jam=True" in str(s) and not knobs.ignored
        run = Executable(kernel_program(s.lower(inputs)).image(host()), 2)
        results.append([y.tobytes() for y in run(*Kernel(inputs, s.outputs, sizes).arrays())])
    assert results[0] == results[1]


def test_the_cases_reach_every_strategy():
    groups = [workload.group for name in CASES for workload in workloads(name, False, host())[0]]
    reached = {group.implementation.strategy for group in groups if group.implementation}
    assert {each.strategy for each in IMPLEMENTATIONS if each.strategy} == reached
