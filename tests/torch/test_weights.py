"""Which weights `torch.compile` freezes, as they come from files and buffers."""

import numpy as np
import pytest
import torch
from torch import nn

import cinn_py as cinn
from cinn_py.frontend.torch import record_graphs
from tests.torch.test_backend import compiled

X = torch.linspace(-1, 1, 64).reshape(1, 64)


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def layer_on(weight):
    layer = nn.Linear(64, 128, bias=False)
    layer.weight = nn.Parameter(weight.view(128, 64))
    return layer


def graph_of(run, layer):
    with record_graphs() as recording:
        torch.testing.assert_close(run(X), layer(X))
    (graph,) = recording.graphs
    return graph


def test_a_weight_that_is_mapped_from_an_unaligned_file_is_frozen_and_watched(tmp_path):
    (path := tmp_path / "weights").write_bytes(b"?" + torch.randn(128, 64).numpy().tobytes())
    storage = torch.UntypedStorage.from_file(str(path), False, path.stat().st_size)[1:]
    alias = torch.empty(0).set_(storage)
    run = compiled(layer := layer_on(alias))
    graph = graph_of(run, layer)
    assert list(graph.frozen.values()) == [alias.nbytes]
    assert cinn.profile(graph.executable, *graph.inputs, repeats=1).kernels[0].name.startswith("packed_matmul")
    path.write_bytes(b"")  # neither eager mode nor we depend on the file any more
    assert graph_of(run, layer).executable is graph.executable
    alias.data.mul_(2)
    assert list(graph_of(run, layer).unfrozen.values()) == ["it has changed"]
    with pytest.raises(cinn.ArgumentError, match="a weight has changed"):
        graph.executable.save(tmp_path / "stale.cinn")


def test_a_shared_mapping_stays_an_input(tmp_path):
    mapped = np.memmap(tmp_path / "weights", "float32", "w+", shape=128 * 64)
    run = compiled(layer := layer_on(torch.from_numpy(mapped)))
    run(X)
    np.memmap(tmp_path / "weights", "float32", "r+")[:64] = X[0]
    assert not graph_of(run, layer).frozen and layer(X)[0, 0] > 0


def test_an_unaligned_input_is_read_where_it_lies(monkeypatch):
    weight = torch.frombuffer(bytearray(1 + 4 * 128 * 64), dtype=torch.float32, offset=1).normal_()
    admit, admitted = cinn.Executable._admit, []
    monkeypatch.setattr(cinn.Executable, "_admit", lambda *args: admitted.append(admit(*args)) or admitted[-1])
    graph_of(compiled(layer := layer_on(weight)), layer)
    assert weight.data_ptr() in [array.ctypes.data for array in admitted[-1][0]]


def test_weights_that_change_one_by_one_soon_stop_costing_compiles(programs):
    run = compiled(model := nn.Sequential(*(nn.Linear(2, 2, bias=False) for _ in range(5))))
    for layer in model:
        torch.testing.assert_close(run(X[:, :2]), model(X[:, :2]))
        layer.weight.data += 1
    assert [len(program.inputs) for program in programs] == [1, 2, 3, 6]
