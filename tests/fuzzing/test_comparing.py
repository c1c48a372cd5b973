"""The fuzzer must notice errors that are planted in right results."""

import numpy as np
import pytest

import cinn_py as cinn
from tests.fuzzing.checking import wrong_results
from tests.fuzzing.front_ends import FrontEnd
from tests.fuzzing.graphs import Graph, Line, Trial

TRIAL = Trial({}, "plain")


def two_layers(dtype):
    calls = [
        f"b.input('x0', [9, 24], {dtype!r})",
        f"b.matmul(x0, b.constant(data(0, [24, 16], {dtype!r}, 0.2)))",
        "b.gelu(v1, True)",
        f"b.matmul(v2, b.constant(data(1, [16, 16], {dtype!r}, 0.25)))",
    ]
    lines = [Line(f"v{i}" if i else "x0", call, rounds=i > 0) for i, call in enumerate(calls)]
    return Graph(0, {}, [TRIAL], {}, lines, ["v3"])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_error_of_one_percent_is_caught(dtype):
    graph = two_layers(dtype)
    outcome = graph.reference(TRIAL)
    (right,) = cinn.compile(FrontEnd().program(graph)[0], threads=1)(**outcome.inputs)

    def fault_with(factors):
        return wrong_results(graph, TRIAL, [(right.astype("float64") * factors).astype(right.dtype)], outcome.results)

    assert not fault_with(1)
    assert fault_with(1.01) and fault_with(0.99)
    if dtype != "bfloat16":  # There, 1% of one element is hardly more than a rounding.
        assert fault_with(np.where(right == right.max(), 1.01, 1))


def test_only_what_follows_an_overflow_into_a_convolution_is_excused():
    conv = "b.conv({}, b.constant(data(0, [3, 3, 2, 2], 'float32')), [1, 1], [(1, 1), (1, 1)], [1, 1], 1)"
    calls = ["b.input('x0', [1, 4, 4, 2], 'float32')", "b.exp(x0)", conv.format("v1"), "b.relu(v2)", conv.format("x0")]
    graph = Graph(0, {}, [], {}, [Line(f"v{i}" if i else "x0", call) for i, call in enumerate(calls)], ["v3", "v4"])
    with np.errstate(all="ignore"):
        assert graph.reference(Trial({}, "offset")).after_non_finite_conv == {"v2", "v3"}
    assert not graph.reference(TRIAL).after_non_finite_conv
