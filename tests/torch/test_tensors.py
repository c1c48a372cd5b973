"""Under `torch.compile`, tensors have the strides, aliases, storage and lifetime that they have in eager mode."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests.torch.test_backend import compiled


def layout(tensor):
    storage = tensor.untyped_storage()
    return tensor.stride(), tensor.storage_offset(), storage.nbytes(), storage.resizable()


@pytest.mark.parametrize("dynamic", [False, True])
def test_outputs_have_the_layouts_of_eager_mode(dynamic):
    def function(x, pixels):
        views = (x + 1)[1:, ::2], (x + 2).expand(2, -1, -1), (x + 3).diagonal(), (x + 4).t(), x[1]
        return (
            *views,
            x.t() * 2,
            pixels.relu(),
            torch.stack([pixels, pixels]),
            x.rot90(),
            x.bfloat16(),
            x[:0] + 1,
            torch.complex(x, x).conj(),
        )

    x, pixels = torch.randn(4, 6), torch.randn(2, 3, 1, 5).to(memory_format=torch.channels_last)
    ours, eager = compiled(function, dynamic=dynamic)(x, pixels), function(x, pixels)
    torch.testing.assert_close(ours, eager)
    assert [*map(layout, ours)] == [*map(layout, eager)]
    assert [y._is_view() for y in ours[5:11]] == [False] * 6


def test_outputs_can_grow_however_many_and_however_sized():
    def function(x):
        return x.view(2, -1).nonzero(), torch.empty_strided((2, 2), (8, 2)).copy_(x[:2]), *[x + i for i in range(16)]

    x = torch.ones(2000)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        ours, eager = compiled(function)(x), function(x)
    torch.testing.assert_close(ours, eager, check_stride=True)
    for y in ours:
        assert y.resize_(5000).fill_(1).sum() == 5000


def test_a_channels_last_output_can_be_changed_in_place_before_its_gradient():
    layer, x = nn.Conv2d(2, 3, 1), torch.randn(2, 2, 3, 3).to(memory_format=torch.channels_last)
    ours, eager = (torch.autograd.grad(run(x).relu_().sum(), layer.weight)[0] for run in (compiled(layer), layer))
    torch.testing.assert_close(ours, eager)
    assert ours.untyped_storage().resizable()


def test_a_call_keeps_no_tensor_alive():
    run = compiled(lambda x: (x * 2)[1:])
    run(torch.ones(3))
    gc.disable()
    try:
        y = run(x := torch.ones(3))
        storages = [weakref.ref(tensor.untyped_storage()) for tensor in (x, y)]
        del x, y
        assert [storage() for storage in storages] == [None, None]
    finally:
        gc.enable()


ADDRESSING = {
    "fixed offset": lambda x: x.as_strided((2, 2), (1, 9), 3) + 1,
    "after a write": lambda x: torch.as_strided_scatter(x, x[:2] * 2, (2,), (1,), 7),
    "no offset": lambda x: x[1:].as_strided((9,), (1,)) + 1,
}


@pytest.mark.parametrize("name", ADDRESSING)
def test_as_strided_reads_the_storage_of_each_call(name):
    run, storage = compiled(function := ADDRESSING[name]), torch.randn(30)
    for start in (0, 7):
        x = storage[start : start + 10 : 1 if name == "after a write" else 2]
        torch.testing.assert_close(run(x), function(x))


@torch.no_grad()
def test_compiled_weights_can_still_be_resized():
    layer = nn.Linear(4, 4, bias=False).requires_grad_(False)
    layer.register_buffer("table", torch.ones(10_000))
    compiled(lambda x: layer(x) + layer.table[:4])(torch.ones(4))
    for weight in layer.state_dict(keep_vars=True).values():
        assert weight.resize_(20_000).fill_(1).sum() == 20_000


def test_checkpointed_random_ops_are_drawn_again_alike():
    def block(x):
        return functional.dropout(x) * torch.randn_like(x) * functional.dropout(torch.ones(500))

    run, x = compiled(lambda x: checkpoint(block, x, use_reentrant=False)), torch.ones(500, requires_grad=True)
    first, second = run(x), run(x)
    assert not torch.equal(first, second)
    assert (first != 0).float().mean().item() == pytest.approx(0.25, abs=0.08)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_a_number_that_an_op_needs_at_compile_time_may_change(programs):
    run, x = compiled(lambda x, step: x[::step] + 1, dynamic=True), torch.randn(12)
    for step in (2, 3, 2):
        torch.testing.assert_close(run(x, step), x[::step] + 1)
    assert len(programs) == 2


@pytest.mark.parametrize("settings", [{"mode": "max-autotune"}, {"options": {"epilogue_fusion": True}}])
def test_the_settings_of_inductor_are_accepted(settings):
    assert compiled(lambda x: x + 1, **settings)(torch.ones(3)).tolist() == [2, 2, 2]
