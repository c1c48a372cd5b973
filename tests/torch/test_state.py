"""Buffers that a module writes, such as a KV cache."""

import pytest
import torch
from torch import nn

import cinn_py as cinn
from cinn_py.frontend.torch import record_graphs
from tests.torch.test_backend import compiled


def by_number(cache, row, at):
    torch._check((position := at[0].item()) >= 0)
    torch._check(position < cache.shape[2])
    cache.narrow(2, position, 1).copy_(row)


WRITES = {
    "index_copy": lambda cache, row, at: cache.index_copy_(2, at[:1], row),
    "subscript": lambda cache, row, at: cache.__setitem__((slice(None), slice(None), at[:1]), row),
    "for each sequence": lambda cache, row, at: cache.__setitem__((torch.arange(2), slice(None), at), row[:, :, 0]),
    "scatter": lambda cache, row, at: cache.scatter_(2, at.view(2, 1, 1, 1).expand_as(row), row),
    "index_add": lambda cache, row, at: cache.index_add_(2, at[:1], row),
    "in one layer": lambda cache, row, at: cache[1].index_copy_(1, at[:1], row[0]),
    "subscript in one layer": lambda cache, row, at: cache.__setitem__((1, slice(None), at[:1]), row[0]),
    "slice in one layer": lambda cache, row, _: cache[1, :, 3:4].copy_(row[0]),
    "slices": lambda cache, row, _: cache[:1, :, 3:4].copy_(row[:1]),
    "narrow": by_number,
}


class Caches(nn.Module):
    def __init__(self):
        super().__init__()
        for number in range(len(WRITES)):
            self.register_buffer(f"cache{number}", torch.randn(2, 3, 10 + number, 4))

    def forward(self, row, at):
        for write, cache in zip(WRITES.values(), self.buffers(), strict=True):
            write(cache, row, at)
        return [cache.sum(2) for cache in self.buffers()]


def test_every_spelling_writes_a_row_without_copying_the_cache():
    model, row = Caches(), torch.randn(2, 3, 1, 4)
    executable = cinn.compile(cinn.from_torch(torch.export.export(model, (row, torch.tensor([0, 1])))))
    for at in torch.tensor([[5, 2], [9, 0]]):
        torch.testing.assert_close([*map(torch.from_numpy, executable(row, at))], model(row, at))
    torch.testing.assert_close({name: torch.from_numpy(x) for name, x in executable.state.items()}, model.state_dict())
    assert max(step.bytes for step in executable.steps if "reduce_sum" not in step.ops) <= 4 * row.nbytes


@torch.no_grad()
def test_torch_compile_writes_in_place_and_keeps_the_other_weights_frozen():
    layer = nn.Linear(4, 4)
    layer.register_buffer("calls", torch.zeros(()))

    def step(x, cache, at):
        layer.calls += 1
        return cache.index_copy_(0, at, layer(x)).sum(0)

    run, x, ours, eager = compiled(step), torch.randn(1, 4), torch.zeros(50, 4), torch.zeros(50, 4)
    with record_graphs() as recording:
        for at in torch.tensor([[3], [7]]):
            torch.testing.assert_close((run(x, ours, at), ours), (step(x, eager, at), eager))
        with pytest.raises(cinn.OutOfRangeError):
            run(x, ours, torch.tensor([50]))
    (graph,) = recording.graphs
    assert (layer.calls, graph.calls) == (4, 3)
    assert (graph.frozen, graph.unfrozen) == (
        {"layer.weight": 64, "layer.bias": 16},
        {"layer.calls": "the graph writes it"},
    )
    assert sum(step.bytes >= ours.nbytes for step in graph.executable.steps) == 1, "only the sum reads all of it"


@torch.no_grad()
def test_a_written_input_may_have_gaps_or_overlap_another():
    def step(x, y):
        x.add_(y.flip(0))

    for arguments in (lambda t: (t[::2], torch.ones(4))), (lambda t: (t[:4], t[4:])), (lambda t: (t[:4], t[2:6])):
        ours, eager = torch.arange(8.0), torch.arange(8.0)
        compiled(step)(*arguments(ours)), step(*arguments(eager))
        torch.testing.assert_close(ours, eager)


def test_a_plain_tensor_that_the_module_writes_is_state_too():
    class Log(nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = type("Cache", (), {})()
            self.cache.rows = torch.zeros(4, 2)
            self.register_buffer("alias", self.cache.rows, persistent=False)

        def forward(self, row, at):
            return self.cache.rows.index_copy_(0, at, row).sum(0) * torch.tensor([1.0, 10.0]).add_(1)

    executable = cinn.compile(cinn.from_torch(torch.export.export(Log(), (torch.zeros(1, 2), torch.tensor([0])))))
    assert [executable(torch.ones(1, 2), [at])[0].tolist() for at in (0, 2, 2)] == [[2, 11], [4, 22], [4, 22]]


class Aliased(nn.Module):
    def __init__(self, alias):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("alias", alias(self.total))

    def forward(self, x):
        self.total.add_(x)
        return self.alias * 2


def test_a_written_buffer_may_have_two_names():
    executable = cinn.compile(cinn.from_torch(torch.export.export(Aliased(lambda x: x), (torch.ones(3),))))
    assert [executable([1, 2, 3])[0].tolist() for _ in range(2)] == [[2, 4, 6], [4, 8, 12]]


def test_a_written_buffer_that_is_read_through_a_view_is_refused():
    with pytest.raises(cinn.UnsupportedError, match="shares memory with another"):
        cinn.from_torch(torch.export.export(Aliased(lambda x: x[:2]), (torch.ones(3),)))
