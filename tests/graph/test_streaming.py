"""Results that outgrow the caches are written past them."""

from dataclasses import replace

import numpy as np
import pytest

from cinn_py import ir
from cinn_py.schedules import Schedule
from cinn_py.target import host
from tests.graph.running import assert_close, compiled, random

SMALL_CACHES = replace(host(), l2_bytes=1024, l3_bytes=8192)
ROWS = np.arange(40)[::-1] * 7 % 40
CASES = {
    "element-wise": (True, lambda b, x: b.relu(x) * 2.0, lambda x: np.maximum(x, 0) * 2),
    "gather": (True, lambda b, x: b.take(x, b.constant(ROWS), 0), lambda x: x[ROWS]),
    "flip": (True, lambda b, x: b.flip(x, [1]), lambda x: x[:, ::-1]),
    "softmax": (True, lambda b, x: b.softmax(x), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    "transpose": (False, lambda b, x: b.transpose(x, [1, 0]), lambda x: x.T),
    "scan": (False, lambda b, x: b.cumsum(x, 0), lambda x: x.cumsum(0)),
    "product": (False, lambda b, x: b.constant(random(40, 40)) @ x, lambda x: random(40, 40) @ x),
}


@pytest.fixture
def streamed(monkeypatch, tmp_path):
    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path))
    outputs, stream = [], Schedule.stream
    monkeypatch.setattr(Schedule, "stream", lambda s, output: outputs.append(output) or stream(s, output))
    return outputs


@pytest.mark.parametrize("columns", [256, 301, ir.Dim("n", hint=300)], ids=["aligned", "ragged", "free"])
@pytest.mark.parametrize("name", CASES)
def test_only_what_is_written_once_in_long_runs_is_streamed(streamed, name, columns):
    is_streamed, graph, reference = CASES[name]
    exe = compiled(graph, (40, columns), target=SMALL_CACHES, threads=2)
    assert bool(streamed) == is_streamed
    x = random(40, columns if isinstance(columns, int) else 333)
    assert_close(exe(x)[0], reference(x))


def test_a_result_that_fits_stays_in_the_cache(streamed):
    compiled(lambda b, x: b.relu(x), (40, 256))
    assert not streamed
