"""A program gives the results of the bytes that were loaded, or an error, whatever happens to its files and arrays."""

import mmap
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cinn_py as cinn
from cinn_py import demo, inference
from cinn_py.compiler import origins
from cinn_py.frontend.builder import Builder
from cinn_py.support import snapshots

SAMPLES = demo.load_samples()
IMAGES, PROBABILITIES = SAMPLES.images[:2], SAMPLES.paddle_probabilities[:2]
TABLE = np.arange(1 << 20, dtype="float32").reshape(-1, 2)
IDS = [1, 200_000, -1]


def negate_one(path):
    """Flip a bit in the middle, and keep the file's size and times."""
    status, contents = path.stat(), bytearray(path.read_bytes())
    contents[len(contents) // 3] ^= 0x80
    path.write_bytes(contents)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


IN_PLACE = pytest.mark.parametrize("write_over", [negate_one, lambda path: path.write_bytes(b"")])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CINN_PY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """The file of a copy of the demo's model, which is treated as if it were large."""
    monkeypatch.setattr(snapshots, "_SMALLEST_LEFT_ON_DISK", 1)
    monkeypatch.setattr(snapshots, "_SMALLEST_STORED_ARRAY", 1)
    monkeypatch.setattr(snapshots, "CHUNK_BYTES", 1000)
    return shutil.copytree(Path(demo.__file__).parent, tmp_path / "model") / "model.pdiparams"


def lookup(table):
    b = Builder()
    return b.build([("rows", b.take(b.constant(table), b.input("ids", [3], "int64"), 0))])


def assert_classifies(run):
    np.testing.assert_allclose(run(IMAGES)[0], PROBABILITIES, atol=1e-5)


@IN_PLACE
def test_weights_written_over_before_or_during_a_compile_are_refused(weights, cache, write_over):
    original, program = weights.read_bytes(), cinn.load_paddle_model(weights)
    write_over(weights)
    with pytest.raises(cinn.ModelFormatError, match=r"model\.pdiparams has been written over"):
        cinn.compile(program)
    weights.write_bytes(original)
    pending = [write_over]
    with pytest.raises(cinn.ModelFormatError, match="written over"):
        cinn.compile(program, progress=lambda *_: pending and pending.pop()(weights))
    weights.write_bytes(original)
    assert_classifies(cinn.compile(cinn.load_paddle_model(weights)))


def test_weights_that_are_replaced_by_renaming_stay_as_loaded(weights, cache, tmp_path):
    program = cinn.load_paddle_model(weights)
    (tmp_path / "other").write_bytes(b"other")
    (tmp_path / "other").replace(weights)
    cinn.compile(program).save(tmp_path / "net.cinn")
    assert_classifies(cinn.load(tmp_path / "net.cinn"))


def test_what_is_compiled_outlives_its_files(weights, tmp_path):
    program, predictor = cinn.load_paddle_model(weights), inference.create_predictor(inference.Config(weights.parent))
    executable = cinn.compile(program)
    for file in weights, weights.with_suffix(".json"):
        file.write_bytes(b"")
    for run in executable, cinn.compile(program), lambda images: predictor.run([images]):
        assert_classifies(run)
    with pytest.raises(cinn.ModelFormatError, match="written over"):
        executable.save(tmp_path / "net.cinn")
    assert not (tmp_path / "net.cinn").exists()


@IN_PLACE
def test_a_cache_entry_may_be_written_over(cache, write_over):
    cinn.compile(lookup(TABLE))
    executable = cinn.compile(lookup(TABLE))
    entry = max(cache.iterdir(), key=os.path.getsize)
    assert str(entry) not in Path("/proc/self/maps").read_text()
    write_over(entry)
    assert_array_equal(executable(IDS)[0], TABLE[IDS])


@IN_PLACE
def test_a_saved_file_may_be_written_over(tmp_path, write_over):
    cinn.compile(lookup(TABLE)).save(path := tmp_path / "net.cinn")
    loaded = cinn.load(path)
    assert pickle.loads(pickle.dumps(loaded))(IDS)[0].tolist() == TABLE[IDS].tolist()
    write_over(path)
    assert_array_equal(loaded(IDS)[0], TABLE[IDS])
    with pytest.raises(cinn.ModelFormatError, match=r"net\.cinn has been written over"):
        loaded.save(tmp_path / "copy.cinn")


def test_a_large_saved_file_is_rebuilt_and_then_closed(tmp_path, monkeypatch):
    cinn.compile(lookup(TABLE)).save(path := tmp_path / "net.cinn")
    descriptors = len(os.listdir("/proc/self/fd"))
    assert_array_equal(cinn.load(path)(IDS)[0], TABLE[IDS])
    assert len(os.listdir("/proc/self/fd")) <= descriptors
    monkeypatch.setattr(origins, "source_digest", lambda: "of a later release")
    assert_array_equal(cinn.load(path)(IDS)[0], TABLE[IDS])


def test_the_code_of_one_saved_file_does_not_run_in_another(tmp_path):
    for name, table in ("a", TABLE[:4]), ("b", TABLE[4:8]):
        cinn.compile(lookup(table)).save(tmp_path / name)
    first, second = (tmp_path / "a").read_bytes(), (tmp_path / "b").read_bytes()
    image_start = first.rindex(TABLE[:4].tobytes())
    (tmp_path / "torn").write_bytes(first[:image_start] + second[image_start:])
    with pytest.raises(cinn.ModelFormatError, match="damaged"):
        cinn.load(tmp_path / "torn")


@pytest.mark.parametrize("kind", ["writable", "read-only view", "unpickled", "file", "anonymous mapping"])
def test_a_constant_keeps_the_elements_that_it_was_given(tmp_path, kind):
    TABLE.tofile(path := tmp_path / "table")
    memory = {
        "unpickled": lambda: pickle.loads(pickle.dumps(TABLE, 4)),
        "file": lambda: np.memmap(path, "float32", "r+", shape=TABLE.shape),
        "anonymous mapping": lambda: np.ndarray(TABLE.shape, "float32", mmap.mmap(-1, TABLE.nbytes)),
    }.get(kind, TABLE.copy)()
    memory[:] = TABLE
    given = memory.view()
    given.flags.writeable = kind == "writable"
    program = lookup(given)
    memory[:] = -1
    path.write_bytes(b"")
    executable = pickle.loads(pickle.dumps(cinn.compile(program)))
    assert_array_equal(executable(IDS)[0], TABLE[IDS])


def test_the_cache_tells_byte_orders_apart():
    for order in "<>":
        table = np.frombuffer(bytes(range(1, 25)), f"{order}i4")
        assert cinn.compile(lookup(table))([0, 2, 5])[0].tolist() == table[[0, 2, 5]].tolist()
