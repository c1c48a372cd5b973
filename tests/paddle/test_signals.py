"""Fourier transforms of free lengths, and complex tensors at the edges of a model."""

import numpy as np
import paddle
import pytest
from numpy.testing import assert_allclose
from paddle import fft, nn
from paddle.static import InputSpec

import cinn_py as cinn
from tests.paddle.comparing import differences
from tests.paddle.exporting import export

random = np.random.default_rng(0)


def saved(layer, spec, folder):
    paddle.jit.save(layer, str(folder / "model"), [spec])
    return cinn.load_paddle_model(folder)


@pytest.mark.parametrize(("dtype", "tolerance", "rows"), [("float32", 2e-6, 1), ("float64", 1e-14, 11)])
def test_one_executable_transforms_every_length(dtype, tolerance, rows, tmp_path):
    class Spectra(nn.Layer):
        def forward(self, x):
            return fft.ifft(x, norm="ortho"), fft.hfft(fft.rfft(x))

    program = saved(Spectra(), InputSpec([None, None], dtype, "x"), tmp_path)
    executable = cinn.compile(program, hints={"x": (rows, 100)}, threads=1)
    for shape in [(1, 2), (3, 3), (9, 16), (2, 17), (0, 5), (17, 101), (1, 70_001)]:
        x = random.standard_normal(shape).astype(dtype)
        wide = x.astype("float64")
        for result, expected in zip(
            executable(x), [np.fft.ifft(wide, norm="ortho"), np.fft.hfft(np.fft.rfft(wide))], strict=True
        ):
            assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))
            assert result.shape == expected.shape


def test_a_spectral_filter_has_complex_weights_and_a_free_number_of_frames(tmp_path):
    class Filter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer(
                "gains", paddle.to_tensor(random.standard_normal((41, 2), "float32").view("complex64"))
            )
            self.register_buffer("window", paddle.to_tensor(np.hanning(80).astype("float32")))

        def forward(self, x):
            frames = paddle.signal.frame(x, 80, 30).transpose([0, 2, 1]) * self.window
            spectrum = fft.rfft(frames).transpose([0, 2, 1]) * self.gains
            return spectrum, paddle.signal.overlap_add(fft.irfft(spectrum, axis=1), 30)

    layer = Filter()
    program = saved(layer, InputSpec([None, None], name="x"), tmp_path)
    assert [output.dtype for output in program.outputs] == ["complex64", "float32"]
    executable = cinn.compile(program, threads=1)
    for shape in [(1, 80), (3, 345)]:
        x = random.standard_normal(shape, "float32")
        assert not differences(executable(x), [y.numpy() for y in layer(paddle.to_tensor(x))], ["spectrum", "signal"])


def test_an_op_that_lacks_a_complex_form_is_named(tmp_path):
    with pytest.raises(cinn.UnsupportedError, match="tanh: it is not implemented for complex tensors"):
        cinn.load_paddle_model(export([lambda z: paddle.tanh(z)], tmp_path).prefix)
