"""Every op against its reference."""

import pytest

from cinn_py.frontend.builder import OpCalls
from cinn_py.ops import OPS
from tests.ops.cases import Cases
from tests.ops.rows import ROWS
from tests.ops.sampling import EFFORT, LARGE, SMALL, Draw

SMALL_CASES = 3


def dtypes_in_turn(row, key):
    """float32 first, since it matters most, and then the others in an order of their own for each row."""
    shuffled = Draw(key).rng.permutation(row.dtypes).tolist()
    return sorted(shuffled, key=lambda dtype: dtype != "float32")


def test_every_op_and_composition_has_a_row():
    built_in = {name for name, op in OPS.items() if op.function.__module__.startswith("cinn_py.")}
    compositions = {name for name, item in vars(OpCalls).items() if hasattr(item, "method")}
    assert set(ROWS) == built_in | compositions


@pytest.mark.parametrize("round", range(EFFORT))
@pytest.mark.parametrize("name", ROWS)
def test_op_matches_its_reference(name, round):
    row, cases = ROWS[name], Cases()
    dtypes = dtypes_in_turn(row, (name, round))
    for case, budget in enumerate([LARGE] + [SMALL] * SMALL_CASES):
        dtype = dtypes[max(case - 1 + round % 2, round % 2) % len(dtypes)]
        cases.call(row, row.sample(Draw((name, round, case), dtype, budget)), dtype)
    cases.check(cases.run())


@pytest.mark.parametrize("round", range(EFFORT))
@pytest.mark.parametrize("name", ["conv", "conv_transpose", "matmul", "max_pool", "avg_pool"])
def test_layer_matches_its_reference_in_float32(name, round):
    """These have strategies of their own, with many more paths to take."""
    row, cases = ROWS[name], Cases()
    for case, budget in enumerate([LARGE, SMALL, SMALL]):
        cases.call(row, row.sample(Draw((name, "float32", round, case), "float32", budget)), "float32")
    cases.check(cases.run())


@pytest.mark.parametrize("round", range(2 * EFFORT))
def test_wide_3x3_convolutions_match_their_reference(round):
    """With constant weights and many channels, they go by Winograd's method."""
    d, cases = Draw(("3x3", round)), Cases()
    inputs, outputs = (d.pick([32, 40, 64, 67]) for _ in "io")
    w = d.plain((3, 3, inputs, outputs))
    w.is_constant = True
    x = d.plain((d.extent(1, 2), d.extent(7, 33), d.extent(7, 33), inputs))
    cases.call(ROWS["conv"], [x, w, [1, 1], [tuple(d.integers(2, 0, 2)) for _ in "hw"], [1, 1], 1], "float32")
    cases.check(cases.run())
