"""A large program is compiled in parts, on a second thread."""

import pickle
import sys
import threading

import numpy as np
import pytest

from cinn_py import ir
from cinn_py.codegen import kernels
from tests.graph.running import compiled, random


@pytest.mark.parametrize("has_threads", [True, False])
def test_parts_are_linked_and_stored(monkeypatch, tmp_path, has_threads):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path))
    monkeypatch.setattr(kernels, "_INSTRUCTIONS_PER_PART", 1)
    if not has_threads:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    before = sys.getswitchinterval(), threading.active_count()
    executable = compiled(lambda b, x: [x + 1, b.flip(x, [0]), b.reduce_max(x, [1])], (ir.Dim("n"), 3))
    assert (sys.getswitchinterval(), threading.active_count()) == before
    assert len(executable._image.parts) == 2
    x = random(5, 3)
    for run in (executable, pickle.loads(pickle.dumps(executable))):
        np.testing.assert_equal(run(x), (x + 1, x[::-1], x.max(1)))


def test_an_error_while_folding_reaches_the_caller():
    with pytest.raises(IndexError, match="index 7 is out of range"):
        compiled(lambda b, x: x + b.take(b.constant(random(3)), b.constant(np.array([7])), 0), (1,))
