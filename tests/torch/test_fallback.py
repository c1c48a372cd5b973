"""Ops that cinn_py lacks."""

import warnings

import pytest
import torch

import cinn_py as cinn
from cinn_py.frontend.torch import record_graphs
from tests.torch.test_backend import compiled


@torch.library.custom_op("tests::halves", mutates_args=())
def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x[::2].clone(), x[1::2].clone()


halves.register_fake(lambda x: (x[::2].clone(), x[1::2].clone()))


def test_the_refusal_has_the_source_line_and_the_way_round():
    def bessel(x):
        return x.i0() + 1

    with pytest.raises(
        cinn.UnsupportedError, match=r'(?s)i0.*test_fallback.py:\d+: return x.i0\(\) \+ 1.*"fallback": True'
    ):
        compiled(bessel)(torch.ones(3))


@torch.no_grad()
def test_they_run_in_pytorch_between_native_pieces_with_one_warning_each(monkeypatch):
    monkeypatch.setattr("cinn_py.frontend.torch.fallback._warned_of", set())
    layer = torch.nn.Linear(2, 3)

    def function(x, total):
        even, odd = halves(layer(x).flatten())
        total += 1
        return (torch.complex(even, even).exp().real.sum() + odd * x.shape[0]).sort()[0], halves(odd)[0]

    run, total = compiled(function, options={"fallback": True}), torch.zeros(1)
    with warnings.catch_warnings(record=True, action="always") as caught, record_graphs() as recording:
        for x in torch.randn(4, 2), torch.randn(6, 2), torch.randn(8, 2):
            torch.testing.assert_close(run(x, total), function(x, torch.zeros(1)))
    assert recording.fallbacks == {"tests.halves.default": 6, "aten.exp.default": 3}
    assert [str(each.message).split()[2] for each in caught if each.category is RuntimeWarning] == [
        *recording.fallbacks
    ]
    assert total == 3 and len(recording.graphs[0].frozen) == 2


@pytest.mark.filterwarnings("ignore:cinn_py runs")
def test_a_gradient_may_fall_back_too():
    x = torch.randn(5, requires_grad=True)
    ours = compiled(lambda x: (2 * x).i0().sum(), options={"fallback": True})(x)
    torch.testing.assert_close(torch.autograd.grad(ours, x), torch.autograd.grad((2 * x).i0().sum(), x))
