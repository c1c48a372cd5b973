"""One compiled model under a service's load, and the commands around it."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import cinn_py as cinn
from cinn_py import ir
from cinn_py.cli import main
from cinn_py.demo import MODEL_PATH, load_samples
from cinn_py.frontend.builder import Builder

BATCHES = [load_samples().images[size : 2 * size] for size in range(1, 21)] * 10


def invoked(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_four_threads_and_a_child_forked_meanwhile_get_the_bits_of_serial_calls():
    executable = cinn.compile(cinn.load_paddle_model(MODEL_PATH), threads=2)
    expected = [executable(batch)[0].tobytes() for batch in BATCHES]
    running, forked = threading.Barrier(5), threading.Event()

    def agrees():
        return [executable(batch)[0].tobytes() for batch in BATCHES] == expected

    def serve(_):
        running.wait()
        verdicts = [agrees()]
        while not forked.is_set():
            verdicts.append(agrees())
        return all(verdicts)

    with ThreadPoolExecutor(4) as pool:
        verdicts = pool.map(serve, range(4))
        running.wait()
        if (child := os.fork()) == 0:
            try:
                os._exit(0 if agrees() else 1)
            finally:
                os._exit(2)
        forked.set()
        assert all(verdicts)
    assert os.waitpid(child, 0)[1] == 0


def test_threads_may_build_and_compile_at_once():
    def error(width):
        b, weights = Builder(), np.random.default_rng(width).normal(size=(9, width)).astype("float32")
        y = b.tanh(b.input("x", [ir.Dim("n"), 9], "float32") @ b.constant(weights))
        x = np.random.default_rng(0).normal(size=(5, 9)).astype("float32")
        return np.abs(cinn.compile(b.build([("y", y)]))(x)[0] - np.tanh(x @ weights)).max()

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(error, [11, 11, 20, 33])) < 1e-5


def test_compile_and_run_commands(tmp_path):
    path = tmp_path / "net.cinn"
    assert f"Wrote {path}" in invoked("compile", MODEL_PATH, "-o", path)
    assert cinn.load(path).inputs[0].shape == ("batch", 1, 8, 8)
    np.save(tmp_path / "x.npy", BATCHES[2])
    invoked("run", path, tmp_path / "x.npy", "--repeats", 1, "-o", tmp_path / "y.npz")
    (saved,) = np.load(tmp_path / "y.npz").values()
    assert saved.tobytes() == cinn.load(path)(BATCHES[2])[0].tobytes()
    assert "float32[2, 10]" in invoked("run", path, "--shape", "image=2,1,8,8", "--repeats", 1)


def test_cache_command(tmp_path, monkeypatch):
    b = Builder()
    cinn.compile(program := b.build([("y", b.input("x", [], "int8") + 1)]))
    monkeypatch.setenv("CINN_PY_CACHE", str(folder := tmp_path / "cache"))
    assert f"Folder: {folder}\nPrograms: 0 of" in invoked("cache")
    cinn.compile(program)
    (folder / "notes.txt").touch()
    assert "Programs: 1 of" in (shown := invoked("cache")) and "Weights: 0," in shown and "Kernels: 2 of" in shown
    assert "Deleted 1 program\n" in invoked("cache", "--clear")
    assert os.listdir(folder) == ["notes.txt"]
