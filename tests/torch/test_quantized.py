"""The ops and the spellings that torchao's quantised layers lower to."""

import numpy as np
import pytest

import cinn_py as cinn

torch = pytest.importorskip("torch")


def imported(function, x):
    module = type("Layer", (torch.nn.Module,), {"forward": lambda _, x: function(x)})()
    return cinn.compile(cinn.from_torch(torch.export.export(module, (x,))), threads=1)


def integers(low, high, *shape, dtype=torch.int8):
    return torch.randint(low, high, shape, generator=torch.Generator().manual_seed(0), dtype=dtype)


def test_int_mm_is_exact():
    x, w = integers(-128, 128, 20, 64), integers(-128, 128, 24, 64)
    (result,) = imported(lambda x: torch._int_mm(x, w.t()), x)(x)
    np.testing.assert_array_equal(result, (x.long() @ w.long().t()).int().numpy(), strict=True)


def int8_op(w, scales):
    return lambda x: torch._weight_int8pack_mm(x, w, scales[0, :, 0].contiguous())


def int4_op(w, scales):
    packed = torch._convert_weight_to_int4pack_for_cpu(w.int() & 15, 1)
    return lambda x: torch._weight_int4pack_mm_for_cpu(x, packed, 64, scales)


def int4_spelled_out(w, scales):
    values, zeros, steps = w >> 4, w[:, :4, None] >> 6, scales[..., :1].transpose(0, 1)
    return lambda x: x @ ((values.view(-1, 4, 64).float() - zeros.float()) * steps).view(w.shape).t()


@pytest.mark.parametrize(("form", "bytes_per_weight"), [(int8_op, 1), (int4_op, 0.5), (int4_spelled_out, 0.5)])
def test_weight_only_layers_keep_their_weights_narrow(form, bytes_per_weight):
    w, x = integers(-128, 128, 240, 256), integers(-9, 9, 1, 256) / 4
    layer = form(w, integers(1, 9, 4, 240, 2) / 64)
    executable = imported(layer, x)
    np.testing.assert_allclose(executable(x)[0], layer(x).numpy(), rtol=1e-5, atol=1e-3)
    assert max(step.bytes for step in executable.steps) < 1.4 * bytes_per_weight * w.numel()
