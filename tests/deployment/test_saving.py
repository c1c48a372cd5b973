"""`save`, `load` and pickling."""

import errno
import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cinn_py as cinn
from cinn_py import ir, schedules
from cinn_py.compiler import origins
from cinn_py.demo import MODEL_PATH, load_samples
from cinn_py.frontend.builder import Builder
from cinn_py.target import host

SAMPLES = load_samples()
IMAGES, PROBABILITIES = SAMPLES.images[:5], SAMPLES.paddle_probabilities[:5]
FOREIGN = "aarch64" if host().is_x86 else "x86-64"


@pytest.fixture(scope="module")
def program():
    return cinn.load_paddle_model(MODEL_PATH)


@pytest.fixture(scope="module")
def executable(program):
    return cinn.compile(program, threads=2)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "模型 1.cinn"


@pytest.fixture
def upgrade(monkeypatch):
    return lambda: monkeypatch.setattr(origins, "source_digest", lambda: "of a later release")


def lookup(table):
    b = Builder()
    return b.build([("rows", b.take(b.constant(table), b.input("ids", [2], "int64"), 0))])


def kernel():
    x = ir.placeholder([4], "float32", name="x")
    return cinn.build(schedules.Schedule([ir.compute([4], lambda i: x[i] + 1)]), [x])


def test_a_file_runs_in_another_process_without_compiling(executable, path, tmp_path):
    executable.save(path)
    script = (
        "import sys, cinn_py.demo as demo, cinn_py as cinn;"
        "sys.stdout.buffer.write(cinn.load(sys.argv[1])(demo.load_samples().images[:5])[0].tobytes());"
        "assert not {'cinn_py.compiler.pipeline', 'islpy', 'cinn_py.frontend'} & sys.modules.keys()"
    )
    environment = os.environ | {"CINN_PY_CACHE": str(tmp_path / "empty")}
    output = subprocess.check_output([sys.executable, "-c", script, path], env=environment)
    assert output == executable(IMAGES)[0].tobytes()


def test_a_loaded_executable_saves_the_same_file(executable, path, tmp_path):
    executable.save(path)
    loaded, original = cinn.load(path, threads=3), path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == original
    assert (loaded.inputs, loaded.outputs, loaded.threads) == (executable.inputs, executable.outputs, 3)
    assert list(tmp_path.iterdir()) == [path]


def test_a_later_release_rebuilds_with_the_same_options(program, path, upgrade):
    inner = program.outputs[0].name
    executable = cinn.compile(program, [inner, "image"], shapes={"image": IMAGES.shape}, exact=True)
    executable.save(path)
    upgrade()
    loaded = cinn.load(path)
    assert loaded._origin.request().is_exact
    assert (loaded.inputs, loaded.outputs, loaded.steps) == (executable.inputs, executable.outputs, executable.steps)
    assert_array_equal(loaded(IMAGES)[0], executable(IMAGES)[0])


def test_code_for_another_processor_is_saved_and_rebuilt_but_never_run(program, executable, path):
    foreign = cinn.compile(program, target=FOREIGN)
    with pytest.raises(cinn.UnsupportedError, match="this machine cannot run code for"):
        foreign(IMAGES)
    foreign.save(path)
    assert_array_equal(cinn.load(path)(IMAGES)[0], executable(IMAGES)[0])


def test_hints_choose_the_code_and_leave_the_sizes_free(path, upgrade):
    b = Builder()
    weights = np.ones((16, 32), "float32")
    program = b.build([("y", b.input("x", [ir.Dim("n", hint=1), 16], "float32") @ b.constant(weights))])
    usual, hinted = cinn.compile(program), cinn.compile(program, hints={"x": (600, 16)})
    assert hinted.inputs == usual.inputs
    assert hinted.steps[-1].flops == 600 * usual.steps[-1].flops
    assert hinted._image.code != usual._image.code
    assert_array_equal(hinted(np.ones((7, 16), "float32"))[0], np.full((7, 32), 16))
    hinted.save(path)
    upgrade()
    assert cinn.load(path).steps == hinted.steps
    with pytest.raises(cinn.ArgumentError, match="`hints` names 'z'"):
        cinn.compile(program, hints={"z": (1, 16)})
    with pytest.raises(cinn.ShapeError, match="does not fit"):
        cinn.compile(program, hints={"x": (1, 17)})


def test_a_kernel_has_no_program_and_says_so(path, upgrade):
    with pytest.warns(RuntimeWarning, match="without a program"):
        kernel().save(path)
    assert cinn.load(path)([1, 2, 3, 4])[0].tolist() == [2, 3, 4, 5]
    upgrade()
    with pytest.raises(cinn.UnsupportedError, match="build the kernel again"):
        cinn.load(path)


def test_a_failed_save_leaves_the_old_file(executable, path, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(cinn.ArgumentError, match="No space left"):
        executable.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_bad_paths(executable, tmp_path):
    for destination in tmp_path, tmp_path / "missing" / "net.cinn", None:
        with pytest.raises(cinn.ArgumentError):
            executable.save(destination)
    with pytest.raises(cinn.ModelNotFoundError):
        cinn.load(tmp_path / "net.cinn")
    for model in MODEL_PATH, MODEL_PATH.parent:
        with pytest.raises(cinn.ModelFormatError, match="use load_paddle_model"):
            cinn.load(model)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_executables_go_to_workers(executable, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        (probabilities,) = pool.apply_async(executable, [IMAGES]).get(timeout=120)
        (sums,) = pool.apply_async(kernel(), [[1, 2, 3, 4]]).get(timeout=120)
    assert_array_equal(probabilities, executable(IMAGES)[0])
    assert_allclose(probabilities, PROBABILITIES, atol=1e-5)
    assert sums.tolist() == [2, 3, 4, 5]
