"""A packed weight is held once in a process and once in the cache, whatever uses it."""

import gc
import pickle
import resource
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.compiler import pipeline
from cinn_py.graph.passes import folding
from cinn_py.runtime import cache, weights
from cinn_py.support.gc_pause import collector_paused
from tests.graph.running import assert_close, compiled, program_of, random

pytestmark = pytest.mark.usefixtures("cache_folder")
FIRST, SECOND, BIAS = random(256, 512), random(512, 256), random(4096)


def layers(b, x, second=SECOND):
    return [b.relu(x @ FIRST) @ second, b.reduce_max(x, [0, 1]) + BIAS]


def check(executable, rows, second=SECOND):
    x = random(rows, 256)
    product, shifted = executable(x)
    assert_close(product, np.maximum(x.astype("float64") @ FIRST, 0) @ second)
    np.testing.assert_array_equal(shifted, x.max() + BIAS)


def addresses(executable):
    return {weight.data.ctypes.data for weight in executable._image.weights.values()}


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_every_shape_shares_one_copy_in_memory_and_in_the_cache():
    program = program_of(layers, (ir.Dim("rows"), 256))
    by_rows = {rows: cinn.compile(program, shapes={"x0": (rows, 256)}) for rows in (1, 7, 64)}
    for rows, executable in by_rows.items():
        check(executable, rows)
    first = by_rows[1]
    others = [*by_rows.values(), pickle.loads(pickle.dumps(first)), cinn.compile(program, shapes={"x0": (1, 256)})]
    assert len(addresses(first)) == 3 and all(addresses(other) == addresses(first) for other in others)
    assert sum(entry.bytes for entry in cache.entries(cache.WEIGHT)) < 1.1 * (FIRST.nbytes + SECOND.nbytes)


def test_weights_are_shared_without_a_cache_and_between_programs(cache_folder, monkeypatch):
    cache_folder.write_text("a file is in the way")
    monkeypatch.setattr(folding, "_BATCH_BYTES", 1)
    with pytest.warns(RuntimeWarning, match="cannot write to the cache"):
        old, new = compiled(layers, (1, 256)), compiled(lambda b, x: layers(b, x, -SECOND), (1, 256))
    assert len(addresses(old) & addresses(new)) == 2
    del old
    gc.collect()
    check(new, 1, -SECOND)


def test_a_weight_is_freed_with_its_last_executable():
    with collector_paused():  # what a compile leaves to the collector may wait long for it
        executable = compiled(lambda b, x: x @ random(64, 128, seed=1), (1, 64))
        (data,) = [weakref.ref(weight.data) for weight in executable._image.weights.values()]
        del executable
        assert data() is None


def test_a_weight_gives_back_its_pages_while_its_neighbours_live():
    before, large, after = weights.reserve([20_000, 32 << 20, 20_000])
    before[:], large[:], after[:] = 1, 2, 3
    full = resident_bytes()
    del large
    assert full - resident_bytes() > 28 << 20
    assert (before == 1).all() and (after == 3).all()


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda x: x.write_bytes(b""), lambda x: x.write_bytes(x.read_bytes()[::-1])]
)
def test_damaged_weights_in_the_cache_are_made_again(cache_folder, damage):
    second = random(512, 256, seed=2)
    program = program_of(lambda b, x: layers(b, x, second), (1, 256))
    cinn.compile(program)
    gc.collect()
    stored = {file: file.read_bytes() for file in cache_folder.glob(f"*{cache.WEIGHT}")}
    for file in stored:
        damage(file)
    check(cinn.compile(program), 1, second)
    assert len(stored) == 3 and all(file.read_bytes() == contents for file, contents in stored.items())


def test_a_saved_file_holds_its_weights_and_notices_damage_to_them(cache_folder, tmp_path):
    compiled(layers, (1, 256)).save(path := tmp_path / "net.cinn")
    shutil.rmtree(cache_folder)
    gc.collect()
    check(loaded := cinn.load(path), 1)
    whole = path.read_bytes()
    for damaged in whole[:-1], whole + b"\0", whole[:-1] + bytes([whole[-1] ^ 1]):
        path.write_bytes(damaged)
        with pytest.raises(cinn.ModelFormatError, match="damaged"):
            cinn.load(path)
    check(loaded, 1)


def test_an_error_while_folding_reaches_the_caller():
    with pytest.raises(IndexError, match="index 7 is out of range"):
        compiled(lambda b, x: x + b.take(b.constant(random(3)), b.constant(np.array([7])), 0), (1,))


def test_weights_are_folded_again_only_if_they_differ_or_are_gone(monkeypatch):
    runs, run = [], pipeline.run_into_weights
    monkeypatch.setattr(pipeline, "run_into_weights", lambda *args: runs.append(args[-1]) or run(*args))
    rng, held = np.random.default_rng(7), []
    first, second = rng.standard_normal((2, 300, 300), "float32")

    def check(w, rows):
        b = cinn.Builder()
        held.append(cinn.compile(b.build([("y", b.input("x", [rows, 300], "float32") @ w)])))
        x = rng.standard_normal((rows, 300), "float32")
        np.testing.assert_allclose(held[-1](x)[0], x @ w, atol=1e-3)
        return len(runs)

    assert [check(first, 100), check(first, 200), check(second, 200)] == [1, 1, 2]
    held.clear()
    gc.collect()
    assert check(first, 300) == 3


def test_branches_that_fold_the_same_constant_first_keep_their_other_ones():
    b, (w, first, second) = cinn.Builder(), random(3, 8)
    x, flag, shared = b.input("x", [8], "float32"), b.input("flag", [], "bool"), b.exp(b.constant(w))
    (y,) = b.cond(flag, *(lambda own=own: [x * shared + b.exp(b.constant(own))] for own in (first, second)))
    executable = cinn.compile(b.build([("y", y)]))
    for holds, own in (True, first), (False, second):
        assert_close(executable(w, np.array(holds))[0], w * np.exp(w) + np.exp(own))
