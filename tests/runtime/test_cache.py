"""The disk cache of images."""

import concurrent.futures
import dataclasses
import os
import resource
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cinn_py.runtime import cache
from cinn_py.runtime.executable import Executable
from tests.runtime import images


def image_of_size(size):
    image = images.lookup()
    return dataclasses.replace(image, constants=np.resize(image.constants, size))


@pytest.mark.parametrize("size", [24, 5_000_001])
def test_an_image_comes_back_as_stored(cache_folder, size):
    image = image_of_size(size)
    assert cache.load("any/key") is None
    cache.store("any/key", image)
    loaded = cache.load("any/key")
    shutil.rmtree(cache_folder)
    for field in ("inputs", "outputs", "dims", "code", "faults", "steps"):
        assert getattr(loaded, field) == getattr(image, field)
    assert np.array_equal(loaded.constants, image.constants)
    assert loaded.linked_constants().ctypes.data % 64 == 0
    assert Executable(loaded)(1) == (20,)


def test_free_dimensions_and_no_constants():
    cache.store("key", images.copy())
    assert Executable(cache.load("key"))([1, 2])[0].tolist() == [1, 2]


@pytest.mark.parametrize("size", [24, 3_000_000])
def test_a_damaged_entry_is_a_miss(cache_folder, size):
    cache.store("key", image_of_size(size))
    (entry,) = cache_folder.iterdir()
    whole = entry.read_bytes()
    for position in (0, 5, 20, len(whole) // 2, len(whole) - 30, len(whole) - 1):
        for damaged in (whole[:position], whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :]):
            entry.write_bytes(damaged)
            assert cache.load("key") is None
    cache.store("key", image_of_size(size))
    assert cache.load("key") is not None


def test_an_entry_in_the_place_of_another_is_a_miss(cache_folder):
    cache.store("a", image_of_size(24))
    cache.store("b", image_of_size(48))
    small, large = sorted(cache_folder.iterdir(), key=os.path.getsize)
    shutil.copy(small, large)
    assert cache.load("b") is None


def test_nothing_is_stored_once_the_compiler_has_been_edited(tmp_path, monkeypatch):
    (tmp_path / "package/runtime").mkdir(parents=True)
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "package/runtime/cache.py"))
    cache.store("before", images.lookup())
    (tmp_path / "package/edited.py").write_text("")
    cache.store("after", images.lookup())
    assert [key for key in ("before", "after") if cache.load(key)] == ["before"]


def test_the_cache_is_private(cache_folder):
    cache.store("key", images.lookup())
    (entry,) = cache_folder.iterdir()
    assert stat.S_IMODE(cache_folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600
    entry.chmod(0o666)
    assert cache.load("key") is None


def test_an_unusable_folder_gives_a_warning(cache_folder):
    cache_folder.write_text("a file is in the way")
    with pytest.warns(RuntimeWarning, match="set CINN_PY_CACHE"):
        cache.store("key", images.lookup())
    assert cache.load("key") is None


def test_a_failed_write_gives_a_warning_and_leaves_nothing(cache_folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.warns(RuntimeWarning, match="cannot write to the cache"):
            cache.store("key", image_of_size(2_000_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(cache_folder.iterdir())


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 250_000), ("MAX_ENTRIES", 2)])
def test_the_least_recently_used_entry_goes_first(cache_folder, monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    for key in "ab":
        cache.store(key, image_of_size(100_000))
    (cache_folder / "notes.txt").write_text("not ours")
    (cache_folder / "killed.cinn-unfinished").write_text("")
    for file in cache_folder.iterdir():
        os.utime(file, (0, 0))
    cache.load("a")
    cache.store("c", image_of_size(100_000))
    assert [key for key in "abc" if cache.load(key)] == ["a", "c"]
    assert {file.suffix for file in cache_folder.iterdir()} == {".cinn-image", ".txt"}


def test_readers_never_see_half_an_entry():
    cache.store("key", image_of_size(1000))

    def write_and_read(size):
        cache.store("key", image_of_size(size))
        return cache.load("key")

    with concurrent.futures.ThreadPoolExecutor(4) as executor:
        assert all(executor.map(write_and_read, range(1000, 500_000, 10_000)))


def test_the_source_digest_follows_links_and_ignores_other_files(tmp_path, monkeypatch):
    (tmp_path / "package/runtime").mkdir(parents=True)
    (tmp_path / "ir").mkdir()
    (tmp_path / "package/ir").symlink_to("../ir")
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "package/runtime/cache.py"))

    def digest_after_writing(name, text):
        (tmp_path / name).write_text(text)
        return cache.package_digest.__wrapped__()

    first = digest_after_writing("ir/expr.py", "1")
    assert digest_after_writing("package/notes.txt", "1") == first
    assert len({first, digest_after_writing("ir/expr.py", "2"), digest_after_writing("package/pool.ll", "1")}) == 3


def test_another_process_runs_a_stored_image_without_the_compiler():
    cache.store("key", images.census())
    script = """if True:
        import sys
        from cinn_py.runtime import cache, executable
        visits, _, _ = executable.Executable(cache.load("key"), 2)([False] * 100, 3, 0)
        assert visits.tolist() == [3] * 100
        assert not {"islpy", "ml_dtypes", "cinn_py.codegen"} & set(sys.modules)
    """
    for _ in ("compiles the pool", "finds the pool in the cache"):
        subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2], timeout=120)
