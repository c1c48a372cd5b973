"""`torch.compile` against eager PyTorch."""

import copy
import ctypes
import tomllib
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import cinn_py as cinn
from cinn_py.frontend.torch.backend import backend
from cinn_py.runtime.executable import Executable


def compiled(function, **settings):
    return torch.compile(function, backend=backend, fullgraph=True, **settings)


def test_the_entry_point_names_the_backend():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert EntryPoint("cinn_py", project["entry-points"]["torch_dynamo_backends"]["cinn_py"], "").load() is backend


def small_cnn():
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, 2)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)), torch.randn(6, 2, 12, 12)


def small_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, activation="gelu", batch_first=True)
    return nn.Sequential(nn.Embedding(11, 8), layer, nn.Flatten(), nn.Linear(32, 5)), torch.randint(11, (6, 4))


@pytest.mark.parametrize("make", [small_cnn, small_transformer])
def test_twenty_steps_of_training_follow_eager(make, programs):
    (model, x), labels = make(), torch.randint(5, (6,))
    twin = copy.deepcopy(model)

    def losses(model, wrap):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        loss_of = wrap(lambda: functional.cross_entropy(model(x), labels))
        for _ in range(20):
            optimiser.zero_grad()
            (loss := loss_of()).backward()
            optimiser.step()
            yield loss.item()

    ours, eager = list(losses(model, compiled)), list(losses(twin, lambda function: function))
    assert len(programs) == 2, "one forward and one backward"
    assert eager[-1] < eager[0] / 2
    np.testing.assert_allclose(ours, eager, rtol=0, atol=1e-3)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=1e-3)


@torch.no_grad()
def test_an_encoder_layer_infers_with_a_padding_mask():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x, mask = torch.randn(2, 3, 8), torch.tensor([[False, False, True], [False, False, False]])
    torch.testing.assert_close(compiled(layer)(x, src_key_padding_mask=mask), layer(x, src_key_padding_mask=mask))


@torch.no_grad()
def test_an_lstm_infers():
    layer, x = nn.LSTM(2, 3, bidirectional=True).eval(), torch.randn(2, 2, 2)
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.testing.assert_close(compiled(layer)(x), layer(x))


CHANGES = {
    "in place": lambda layer: layer.weight.mul_(2),
    "through data": lambda layer: layer.weight.data.mul_(2),
    "through numpy": lambda layer: layer.weight.detach().numpy().fill(3),
    "new data": lambda layer: setattr(layer.weight, "data", torch.ones(4, 4)),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(4, 4))),
}


@pytest.mark.parametrize(("change", "is_read"), [*((change, False) for change in CHANGES), ("through data", True)])
@torch.no_grad()
def test_weights_are_constants_until_they_change(change, is_read, programs, monkeypatch):
    if not is_read:  # as if the weights were large
        monkeypatch.setattr("cinn_py.frontend.torch.watching._MOST_BYTES_TO_READ", 0)
    layer, x = nn.Linear(4, 4), torch.randn(3, 4)
    run, other = compiled(layer), compiled(lambda x: -layer(x))
    for _ in range(2):
        torch.testing.assert_close(run(x), layer(x))
        layer.weight.data_ptr()  # access for writing, with no write
    other(x)
    assert [len(program.inputs) for program in programs] == [1, 1]
    for _ in range(2):
        CHANGES[change](layer)
        torch.testing.assert_close((run(x), -other(x)), (layer(x), layer(x)))
    assert [len(program.inputs) for program in programs] == [1, 1, 2, 2]


@torch.no_grad()
def test_a_weight_that_numpy_can_reach_stays_an_input():
    layer, x = nn.Linear(4, 2000), torch.randn(3, 4)
    run, array = compiled(layer), layer.weight.detach().numpy()
    run(x)
    array += 1
    torch.testing.assert_close(run(x), layer(x))


def test_tensors_pass_without_copies_in_any_dense_layout(monkeypatch):
    calls, admit, call = [], Executable._admit, Executable.__call__

    def spy(self, *arrays):
        calls.append((admit(self, arrays, {})[0], call(self, *arrays)))
        return calls[-1][1]

    monkeypatch.setattr(Executable, "__call__", spy)
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    y = compiled(lambda x: x + 1)(x)
    torch.testing.assert_close(y, x + 1, check_stride=True)
    (read,), (written,) = calls[-1]
    assert (read.ctypes.data, ctypes.addressof(written)) == (x.data_ptr(), y.data_ptr())


def test_views_and_mutation_are_as_in_eager():
    def function(x, counter):
        counter[1:].add_(1)
        doubled = x * 2
        return x.t()[1], doubled, doubled[0], doubled.as_strided((2, 2), (1, 2), 1)

    x, counter = torch.randn(4, 6)[:, ::2], torch.zeros(3)
    results = compiled(function)(x, counter)
    assert counter.tolist() == [0, 1, 1]
    torch.testing.assert_close(results, function(x, counter))
    assert results[0].data_ptr() == x.t()[1].data_ptr()
    assert results[1].data_ptr() == results[2].data_ptr()


def test_dynamic_shapes_and_numbers_compile_once_in_each_direction(programs):
    def function(x, shift):
        return (x[1:].reshape(-1) + shift).sin().sum() / x.shape[0] ** 0.5

    run = compiled(function, dynamic=True)
    for rows, columns, shift in [(5, 3, 7), (9, 4, -6)]:
        x = torch.randn(rows, columns, requires_grad=True)
        ours, eager = run(x, shift), function(x, shift)
        torch.testing.assert_close((ours, torch.autograd.grad(ours, x)), (eager, torch.autograd.grad(eager, x)))
    assert len(programs) == 2


def test_halves_and_complex_numbers_cross_the_boundary():
    def function(x, z):
        return x * 0.1 + x, torch.fft.fft(z) * z, (1j - z.conj()) / -z, z.abs() + z.sgn()

    arguments = torch.randn(5, dtype=torch.bfloat16), torch.randn(5, dtype=torch.complex64)
    torch.testing.assert_close(compiled(function)(*arguments), function(*arguments))


def test_a_spectrum_has_a_gradient():
    def function(x):
        return torch.fft.rfft(x).abs().sum()

    x = torch.randn(6, requires_grad=True)
    torch.testing.assert_close(torch.autograd.grad(compiled(function)(x), x), torch.autograd.grad(function(x), x))


def test_an_assertion_about_elements_raises():
    run = compiled(lambda labels: functional.one_hot(labels, 3))
    assert run(torch.tensor([2])).tolist() == [[0, 0, 1]]
    with pytest.raises(cinn.CinnError, match="one_hot"):
        run(torch.tensor([3]))


def test_random_ops_are_fresh_and_follow_the_manual_seed():
    run, x = compiled(lambda x: functional.dropout(x, 0.25)), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(first, run(x)) and not torch.equal(first, second)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_a_missing_op_is_named_even_when_errors_are_suppressed():
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(cinn.UnsupportedError, match="i0"):
        torch.compile(lambda x: x.i0(), backend=backend)(torch.ones(3))


def test_a_compiled_optimiser_step_follows_eager(programs):
    ours, eager = ([nn.Parameter(torch.linspace(-1, 1, n)) for n in (3, 17)] for _ in range(2))
    steps = [torch.optim.AdamW(weights, 0.1, foreach=True).step for weights in (ours, eager)]
    steps[0] = torch.compile(steps[0], backend=backend)
    for _ in range(3):
        for weights, step in zip((ours, eager), steps, strict=True):
            for weight in weights:
                weight.grad = weight.detach().cos()
            step()
    torch.testing.assert_close(ours, eager)
    assert programs
