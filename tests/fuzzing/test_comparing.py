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
