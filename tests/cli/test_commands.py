"""The `cinn-py` command, as a user calls it."""

import contextlib
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import cinn_py as cinn
from cinn_py.cli import main
from cinn_py.cli.arrays import read_inputs
from cinn_py.demo import MODEL_PATH, load_samples

SAMPLES = load_samples()
IMAGES = SAMPLES.images[:3]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """A working folder with the demo's model, good and bad inputs for it, and a damaged copy."""
    monkeypatch.chdir(tmp_path)
    for suffix in ".json", ".pdiparams":
        shutil.copy(MODEL_PATH.with_suffix(suffix), f"model{suffix}")
    shutil.copy("model.json", "cut.json")
    np.save("images.npy", IMAGES)
    np.save("doubles.npy", IMAGES.astype("float64"))
    np.save("flat.npy", IMAGES.reshape(3, 64))
    np.save("objects.npy", np.array([{}]))
    np.savez("named.npz", image=IMAGES, labels=SAMPLES.labels[:3])
    np.savez("unnamed.npz", IMAGES)
    np.savez("misnamed.npz", picture=IMAGES)
    for whole, cut in ("model.pdiparams", "cut.pdiparams"), ("images.npy", "cut.npy"), ("named.npz", "cut.npz"):
        (tmp_path / cut).write_bytes((tmp_path / whole).read_bytes()[:300])
    (tmp_path / "empty.npy").touch()


def invoked(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


def output_of(command):
    result = invoked(command)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def only_array(path):
    with np.load(path) as arrays:
        (array,) = arrays.values()
    return array


@pytest.mark.parametrize("source", ["images.npy", "image=images.npy", "named.npz", "unnamed.npz"])
def test_run_gives_paddles_answers(source):
    text = output_of(f"run model {source} --repeats 2 --threads 1 -o out.npz")
    assert_allclose(only_array("out.npz"), SAMPLES.paddle_probabilities[:3], atol=1e-5)
    assert re.search(r"Output \S+: float32\[3, 10\]\n\[\[", text)
    assert re.search(r"Latency: .* \(2 runs, 1 thread\)", text)


def test_random_inputs_follow_the_shape_and_the_seed():
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        text = output_of(f"run model --shape image=3,1,8,8 --seed {seed} --repeats 1 -o {name}.npz")
        assert "Random input image: float32[3, 1, 8, 8]" in text
    a, b, c = (only_array(f"{name}.npz").tolist() for name in "abc")
    assert a == b != c


def test_run_needs_nothing_but_a_model():
    assert re.search(r"Output \S+: float32\[\d+, 10\]", output_of("run model.json --repeats 1"))


def test_several_inputs_go_by_position_and_by_name():
    specs = [cinn.TensorSpec(name, (), "float32") for name in ("a", "b", "c")]
    inputs = read_inputs(specs, ["c=flat.npy", "images.npy", "b=doubles.npy"])
    assert [(x.ndim, x.dtype.name) for x in inputs] == [(4, "float32"), (4, "float64"), (2, "float32")]


def test_inspect_lists_inputs_ops_and_fused_kernels():
    text = output_of("inspect model")
    assert re.search(r"Input image: float32\[\D\S*, 1, 8, 8\]", text)
    assert re.search(r"Ops \(\d+\): .*\d conv", text)
    assert re.search(r"^ *\d+ +.*conv\w* \+ .*relu", text, re.MULTILINE)


def test_inspect_times_every_kernel():
    text = output_of("inspect model --shape image=3x1x8x8 --time")
    shares = [float(share) for share in re.findall(r"([\d.]+)%", text)]
    assert f"Compiled to {len(shares)} kernels" in text
    assert sum(shares) == pytest.approx(100, abs=0.05 * len(shares))


def test_demo_is_as_accurate_as_paddle():
    text = output_of("demo")
    right = (SAMPLES.paddle_probabilities.argmax(1) == SAMPLES.labels).sum()
    assert f"({right} of {len(SAMPLES.labels)})" in text
    assert float(re.search(r"from Paddle: (\S+)", text)[1]) < 1e-5


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run nowhere", "nowhere"),
        ("inspect cut", "cut.pdiparams"),
        ("run model nowhere.npy", "cannot read nowhere.npy: No such file"),
        ("run model .", "cannot read .: Is a directory"),
        *((f"run model {file}", f"{file} is not a complete") for file in ("cut.npy", "cut.npz", "empty.npy")),
        ("run model objects.npy", "file of numbers"),
        ("run model doubles.npy", "must be float32, not float64"),
        ("run model flat.npy", "[3, 64]"),
        ("run model images.npy images.npy", "too many inputs"),
        ("run model misnamed.npz", "no input is named 'picture'"),
        ("run model image=named.npz", "holds 2 arrays"),
        ("run model --shape picture=3,1,8,8", "picture"),
        ("run model --shape image=3,2,8,8", "[3, 2, 8, 8]"),
        ("run model --shape image=100000000000000000000,1,8,8", "allocate"),
        ("run model --shape 3,1,8,8", "such as x=1,3,224,224"),
        ("run model images.npy --shape image=2,1,8,8", "must have shape [2, 1, 8, 8]"),
        ("run model images.npy -o nowhere/out.npz", "cannot write nowhere/out.npz"),
        ("demo --threads 0", "threads must be a whole number from 1"),
    ],
)
def test_a_mistake_is_explained(command, message):
    result = invoked(command)
    assert result.exit_code != 0
    assert message in result.stderr.partition("Error: ")[2]


def test_a_terminal_shows_progress():
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "cinn_py.cli", "run", "model", "images.npy", "--repeats", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"Compiling" in shown
