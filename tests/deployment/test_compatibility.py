"""What a user has saved opens for ever."""

import inspect
import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py.frontend.builder import Builder
from cinn_py.graph.nodes import nodes_of
from cinn_py.graph.serialising import deserialise, serialise
from cinn_py.support.snapshots import Snapshot
from tests.deployment.record import FILTERS, SAMPLE, SAMPLE_WITH_STATE, SAVED_OPS, SIGNATURES, signature_of
from tests.ops.cases import Cases
from tests.ops.rows import ROWS
from tests.ops.sampling import SMALL, Draw


def test_a_file_of_the_first_version_opens():
    x = np.arange(10, dtype="float32").reshape(1, 5, 1, 2) % 7 - 3
    padded = np.pad(x[0, :, 0], [(1, 1), (0, 0)])
    rows = np.stack([np.einsum("kc,kcf->f", padded[top : top + 3], FILTERS[:, 0]) for top in (0, 2, 4)])
    both = np.concatenate([rows, rows * 2])
    executable = cinn.load(SAMPLE)
    values, positions, same = executable(x)
    assert_array_equal(values, -np.sort(-both)[:, :2])
    assert_array_equal(positions, np.argsort(-both, kind="stable")[:, :2])
    assert_array_equal(same, x)
    assert any("卷积" in step.layers for step in executable.steps)


def test_a_file_of_the_second_version_opens_and_only_state_needs_that(tmp_path):
    log = cinn.load(SAMPLE_WITH_STATE)
    assert [log([1.0, 2.0])[0].tolist() for _ in range(2)] == [[101, 2], [102, 4]]
    log.save(tmp_path / "with"), cinn.load(SAMPLE).save(tmp_path / "without")
    assert [(tmp_path / name).read_bytes()[8] for name in ("with", "without")] == [2, 1]


def test_ops_take_all_the_calls_that_they_ever_did():
    """Saved files name ops and parameters. Add an op, a choice or a parameter with a default; change none."""
    broken = []
    for name, recorded in json.loads(SIGNATURES.read_text()).items():
        if name not in SAVED_OPS:
            broken.append(f"{name} is gone")
            continue
        current = signature_of(SAVED_OPS[name])
        for parameter, kind in recorded.items():
            now = current.get(parameter)
            if not (set(kind) <= set(now or ()) if isinstance(kind, list) else now in (kind, f"{kind} | None")):
                broken.append(f"{name}({parameter}) was {kind}, and is {now}")
        for parameter in current.keys() - recorded.keys():
            if SAVED_OPS[name].signature.parameters[parameter].default is inspect.Parameter.empty:
                broken.append(f"{name}({parameter}) is new, and has no default")
    assert not broken


def test_every_op_comes_back_with_the_same_arguments():
    def calls(fetches):
        nodes = nodes_of(value for _, value in fetches)
        return [(node.op, repr(node.arguments(lambda x: x.dtype)), [y.shape for y in node.results]) for node in nodes]

    for name, row in ROWS.items():
        cases = Cases()
        for case, dtype in enumerate([row.dtypes[0], row.dtypes[-1]]):
            cases.call(row, row.sample(Draw((name, case), dtype, SMALL)), dtype)
        fetches = [("y", value) for value, _, _ in cases.outputs]
        graph, arrays = serialise(cases.builder.feeds, fetches)
        weights = Snapshot(b"".join(array.tobytes() for array in arrays))
        _, fetched = deserialise(json.loads(json.dumps(graph)), weights, 0)
        assert calls(fetched) == calls(fetches)


def test_an_op_from_a_later_release_is_named():
    b = Builder()
    graph, _ = serialise(b.feeds, [("y", b.full([2], 1.0, "float32"))])
    graph["values"][0]["op"] = "teleport"
    with pytest.raises(cinn.UnsupportedError, match="no op called teleport"):
        deserialise(graph, Snapshot(b""), 0)
