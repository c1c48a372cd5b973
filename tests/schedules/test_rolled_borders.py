"""A border tile leaves its reduction loop rolled, which changes no bit."""

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.ir.rewriting import statements
from cinn_py.ir.stmt import For, Mode


def tiled_product(rows):
    a, b, k = ir.placeholder([rows, 16], name="a"), ir.placeholder([16, 8], name="b"), ir.reduce_axis(16, "k")
    total = ir.compute([rows, 8], lambda i, j: ir.sum(a[i, k] * b[k, j], k), "total")
    s = schedules.Schedule([total])
    i, j, k = s.loops(total)
    (tile, row), (steps, step) = s.split(i, 3), s.split(k, 4)
    s.reorder(tile, steps, step, row, j)
    s.unroll(step, row)
    s.vectorize(j)
    return s, [a, b]


@pytest.mark.parametrize(("rows", "is_rolled"), [(ir.Dim("n"), True), (13, True), (4, False)])
def test_only_a_small_share_of_the_tiles_is_rolled(rows, is_rolled):
    s, inputs = tiled_product(rows)
    modes = [x.mode for x in statements(s.lower(inputs).body) if isinstance(x, For) and x.var.name == "ki"]
    assert modes == [Mode.UNROLLED, Mode.SERIAL if is_rolled else Mode.UNROLLED]
    row, b = np.split(np.random.default_rng(0).standard_normal((9, 16), "float32"), [1])
    (got,) = cinn.build(s, inputs)(row.repeat(rows if isinstance(rows, int) else 8, 0), b.T)
    np.testing.assert_allclose(got[0], (row.astype("float64") @ b.T)[0], atol=1e-5)
    assert (got == got[0]).all()
