"""`inspect` names the gathers and the recomputation that a schedule causes, until they are gone."""

import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.schedules import Schedule


def remarks(s):
    lines = cinn.inspect(s, target="avx2").kernels[0].vectorisation.splitlines()
    return "\n".join(line for line in lines if line.startswith("but "))


def blurred():
    x = ir.placeholder((68, 64), name="x")
    gain = ir.compute(x.shape, lambda i, j: ir.exp(x[i, j]), "gain")
    return Schedule([ir.compute((64, 64), lambda i, j: sum(gain[i + k, j] for k in range(5)), "y")])


def test_recomputation_is_reported_with_its_cause():
    s = blurred()
    s.compute_inline("gain")
    assert "gain is computed about 5 times over: it is inlined" in remarks(s)
    s = blurred()
    s.compute_at("gain", s.loops("y")[0])
    assert "gain is computed about 5 times over: it is computed at y.i" in remarks(s)
    s.store_at("gain", None)
    assert not remarks(s)


@pytest.mark.parametrize("width", [203, ir.Dim("n", 256)], ids=["static", "free"])
def test_the_gather_of_a_clamp_is_reported_until_it_is_peeled(width):
    x = ir.placeholder([width], name="x")
    s = Schedule([y := ir.compute([width], lambda i: ir.padded(x, "edge")[i - 1] + ir.padded(x, "edge")[i + 1])])
    s.vectorize(*s.loops(y))
    assert "a load of x is a gather: its index is clamped" in remarks(s)
    s.peel(*s.loops(y))
    assert not remarks(s)


def test_gathers_by_data_and_by_stride_are_reported():
    x, ids = ir.placeholder((64, 64), name="x"), ir.placeholder([64], "int32", "ids")
    s = Schedule([y := ir.compute(x.shape, lambda i, j: x[ids[i], j], "y")])
    i, j = s.loops(y)
    s.vectorize(j)
    assert not remarks(s)
    s.reorder(j, i), s.vectorize(i)
    assert "a load of x is a gather: its index is data" in remarks(s)
    assert "a store to y is a scatter: its lanes lie far apart" in remarks(s)
