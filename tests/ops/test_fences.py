"""The fences that the other tests rely on are really there."""

import multiprocessing
import signal

import numpy as np
import pytest

from cinn_py.compiler import entry_builder
from cinn_py.ir.entry import ARENA, FIRST_ARGUMENT, Address
from tests.ops.cases import evaluate


@pytest.mark.parametrize("buffer", [FIRST_ARGUMENT, FIRST_ARGUMENT + 1, ARENA], ids=["input", "output", "temporary"])
def test_code_that_strays_by_one_element_crashes(buffer):
    def stray():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        entry_builder.Address = lambda at, offset=0: Address(at, offset + 4 * (at == buffer))
        evaluate(lambda b, x: b.cumsum(b.cumsum(x, 0), 1), np.ones((3, 5 + buffer), "float32"))

    (child := multiprocessing.get_context("fork").Process(target=stray)).start()
    child.join()
    assert child.exitcode == -signal.SIGSEGV
