"""`out=` on a call."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cinn_py as cinn

X = np.float32([3, 0, -2, 5])


@pytest.fixture(scope="module")
def three_outputs():
    b = cinn.Builder()
    x = b.input("x", [cinn.ir.Dim("n")], "float32")
    return cinn.compile(b.build([("twice", x * 2), ("next", x + 1), ("found", b.nonzero(x))]))


def test_a_call_fills_the_arrays_that_it_is_given(three_outputs):
    memory = np.zeros(6, "float32")
    twice, following, found = three_outputs(x=X, out=(part := memory[1:5], None, None))
    assert twice is part
    assert_array_equal(memory, [0, *(X * 2), 0])
    assert_array_equal(following, X + 1)
    assert_array_equal(found.ravel(), [0, 2, 3])
    assert not np.shares_memory(three_outputs(X)[0], memory)


def test_an_array_that_cannot_take_an_output_is_refused(three_outputs):
    good = np.empty(4, "float32")
    for out, error, message in [
        (good, cinn.ArgumentError, "for each of the outputs"),
        ((good, good, None), cinn.ArgumentError, "overlaps"),
        ((X, None, None), cinn.ArgumentError, "overlaps"),
        ((None, None, good), cinn.ArgumentError, "depends on the data"),
        (([0] * 4, None, None), cinn.ArgumentError, "NumPy array"),
        ((good[::-1], None, None), cinn.ArgumentError, "contiguous"),
        ((np.frombuffer(bytes(16), "float32"), None, None), cinn.ArgumentError, "writable"),
        ((good[:3], None, None), cinn.ShapeError, r"must have shape \[4\]"),
        ((good.astype(">f4"), None, None), cinn.DTypeError, "must be float32"),
    ]:
        with pytest.raises(error, match=message):
            three_outputs(X, out=out)


@pytest.mark.parametrize("name", ["x", "out"])
def test_one_output_needs_no_tuple_and_an_input_may_be_called_out(name):
    b = cinn.Builder()
    negate = cinn.compile(b.build([("y", -b.input(name, [4], "float32"))]))
    given = np.ones(4, "float32")
    (y,) = negate(out=X) if name == "out" else negate(X, out=given)
    assert_array_equal(y, -X)
    assert (y is given) == (name == "x")
