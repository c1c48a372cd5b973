"""A few small graphs through each front end. `python -m tests.fuzzing` runs more and larger ones."""

import pytest

from tests.fuzzing.checking import fault_in
from tests.fuzzing.front_ends import front_end_named
from tests.fuzzing.generating import generate
from tests.ops.sampling import EFFORT, SEED

COUNTS = {"builder": 24, "paddle": 8, "torch": 4}


@pytest.mark.parametrize(("name", "turn"), [(name, turn) for name in COUNTS for turn in range(COUNTS[name] * EFFORT)])
def test_random_graph(name, turn):
    front_end = front_end_named(name)
    graph = generate(SEED * 10_000 + turn + 100 * list(COUNTS).index(name), front_end, is_small=True)
    assert not (fault := fault_in(graph, front_end)), f"{fault}{graph}"
