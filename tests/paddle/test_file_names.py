"""Models under the names that people and older releases give their files, and a dict of feeds."""

import shutil
from pathlib import Path

import numpy as np
import paddle
import pytest

import cinn_py as cinn
from cinn_py.frontend.paddle import read_model

CASES = Path(__file__).parents[1] / "paddle_cases"
SUFFIXES = {"pir": ".json", "legacy": ".pdmodel"}


@pytest.fixture(params=SUFFIXES)
def original(request):
    return CASES / request.param / "blocks" / "mlp_classifier" / f"model{SUFFIXES[request.param]}"


def renamed(original, folder, program, weights):
    return (
        shutil.copy(original, folder / program),
        shutil.copy(original.with_suffix(".pdiparams"), folder / weights),
    )


def assert_same_model(original, *paths):
    found, expected = read_model(*paths), read_model(original)
    assert (found.feeds, found.fetches, len(found.ops)) == (expected.feeds, expected.fetches, len(expected.ops))
    np.testing.assert_equal(dict(found.weights), dict(expected.weights))
    assert cinn.load_paddle_model(*paths).outputs == cinn.load_paddle_model(original).outputs


@pytest.mark.parametrize("names", [("model", "params"), ("MODEL", "Params"), ("__model__", "params")])
def test_fixed_names(original, tmp_path, names):
    for path in (tmp_path, *renamed(original, tmp_path, *names)):
        assert_same_model(original, path)


@pytest.mark.parametrize("stem", ["NET", "Net"])
def test_capitals(original, tmp_path, stem):
    files = renamed(original, tmp_path, f"NET{original.suffix.upper()}", f"{stem}.PDIPARAMS")
    for path in (tmp_path, tmp_path / "NET", *files):
        assert_same_model(original, path)


def test_two_files_of_any_names(original, tmp_path):
    program, weights = renamed(original, tmp_path, "graph.bin", "best (1).dat")
    assert_same_model(original, program, weights)
    with pytest.raises(cinn.ModelFormatError, match="both of its files if they have other names"):
        cinn.load_paddle_model(program)
    with pytest.raises(cinn.ArgumentError, match="program first"):
        cinn.load_paddle_model(weights, program)
    with pytest.raises(cinn.ModelNotFoundError, match="absent cannot be read"):
        cinn.load_paddle_model(program, tmp_path / "absent")


def test_the_named_weights_win_over_those_beside_the_program(original, tmp_path):
    contents = original.with_suffix(".pdiparams").read_bytes()
    for weight in read_model(original).weights.values():
        contents = contents.replace(weight.tobytes(), (weight * 0).tobytes())
    (tmp_path / "other").write_bytes(contents)
    with np.load(original.with_name("io.npz")) as arrays:
        feed = arrays[arrays.files[0]]
    (probabilities,) = cinn.compile(cinn.load_paddle_model(original, tmp_path / "other"), threads=1)(feed)
    np.testing.assert_allclose(probabilities, 1 / 5)


def test_a_stray_file_called_model_is_passed_over(original, tmp_path):
    renamed(original, tmp_path, f"net{original.suffix}", "net.pdiparams")
    (tmp_path / "model").write_text("PP-OCRv4")
    assert_same_model(original, tmp_path)


def test_separate_parameters_and_a_dict_of_feeds(tmp_path):
    layer, x = paddle.nn.Linear(4, 3), np.arange(8, dtype="float32").reshape(2, 4)
    expected = layer(paddle.to_tensor(x)).numpy()
    specs = [paddle.static.InputSpec([None, 4], name="a.b")]
    paddle.jit.save(layer, str(tmp_path / "net"), specs, separate_parameters=True)
    executable = cinn.compile(cinn.load_paddle_model(tmp_path), threads=1)
    np.testing.assert_allclose(executable({"a.b": x})[0], expected, rtol=1e-5, atol=1e-6)
    with pytest.raises(cinn.ArgumentError, match="no input is named 'x'"):
        executable({"x": x})
    with pytest.raises(cinn.ArgumentError, match=r"no value was given for 'a\.b'"):
        executable({})
