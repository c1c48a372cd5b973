"""The records file: its format, damage to it, and what `compile` makes of it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cinn_py as cinn
from cinn_py.compiler import records
from cinn_py.compiler.pipeline import kernels_of, optimise
from cinn_py.compiler.records import Record, Trial
from cinn_py.compiler.request import request_for
from cinn_py.ir import Dim
from cinn_py.target import host, target_named

SAMPLE = Path(__file__).with_name("records_v1.jsonl")
"""As the first release wrote it. Later releases must go on reading it."""
RECORD = Record("0123456789abcdef", records.cpu_name(host()), 2, "relu float32[8]", {"chunk": 4}, 1e-6, 2e-6)
LINE = json.dumps({"version": 1, **vars(RECORD)})


def test_the_sample_of_version_1_reads_and_writes_back_the_same(tmp_path):
    winner, default = records.read(SAMPLE)
    assert (winner.knobs, winner.threads, winner.seconds) == ({"rows": 4, "stream_panels": False}, 2, 0.00011)
    assert winner.trials[1] == Trial({"rows": 24, "stream_panels": True}, "hung")
    assert default.knobs == {}
    records.append(tmp_path / "copy.jsonl", [winner, default])
    assert (tmp_path / "copy.jsonl").read_text() == SAMPLE.read_text()


@pytest.mark.parametrize(
    "line",
    [
        LINE[:40].encode(),
        b"\xff\xfe\x00",
        b"[" * 100_000,
        b"[1]",
        *(
            json.dumps(json.loads(LINE) | change).encode()
            for change in (
                {"version": 2},
                {"workload": None},
                {"knobs": {"chunk": [4]}},
                {"knobs": "__import__('os')"},
                {"seconds": 0},
                {"default_seconds": float("nan")},
                {"trials": [{"knobs": {}, "outcome": "timed"}]},
                {"trials": [3]},
            )
        ),
    ],
    ids=range(12),
)
def test_a_bad_line_is_skipped_with_a_warning_and_does_not_spoil_the_next(tmp_path, line):
    path = tmp_path / "records.jsonl"
    path.write_bytes(b"\xef\xbb\xbf" + LINE.encode() + b"\r\n\n" + line)
    records.append(path, [RECORD])
    with pytest.warns(cinn.RecordWarning, match="line 3 of") as caught:
        assert records.read(path) == [RECORD, RECORD]
    assert len(caught) == 1


def test_several_processes_append_at_once(tmp_path):
    script = """if True:
        import sys
        from cinn_py.compiler.records import Record, append
        print(flush=True), sys.stdin.read()
        for i in range(50):
            append("records.jsonl", [Record(f"{sys.argv[1]}{i}", "cpu", 1, "k" * 20_000, {}, 1, 1)])
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", script, name], cwd=tmp_path, **pipes) for name in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    assert len({record.workload for record in records.read(tmp_path / "records.jsonl")}) == 150


def test_the_latest_record_for_this_cpu_and_these_threads_wins(tmp_path):
    path = tmp_path / "records.jsonl"
    changes = [{}, {"knobs": {"chunk": 5}}, {"knobs": {"chunk": 6}, "threads": 1}, {"knobs": {}, "cpu": "other"}]
    records.append(path, [replace(RECORD, **change) for change in changes])
    chosen = [records.best_settings(path, host(), threads)[RECORD.workload]["chunk"] for threads in (2, 1, 8)]
    assert chosen == [5, 6, 6]


def product(name="x"):
    b = cinn.NetBuilder()
    b.matmul(b.create_input("float32", [48, 32], name), np.ones((32, 32), "float32"))
    return b.build()


def recorded(path, knobs, **changes):
    (workload,) = kernels_of(optimise(request_for(product(), None, None, None, False, None)))[1]
    records.append(path, [replace(RECORD, workload=workload.key, knobs=knobs, **changes)])
    return path


def test_compile_follows_the_records_whatever_is_cached(tmp_path):
    (kernel,) = cinn.inspect(product()).kernels
    name, options = next((name, options) for name, options in kernel.options.items() if len(options) > 1)
    program, path = product("other"), recorded(tmp_path / "records.jsonl", {name: options[1]})
    default, tuned = cinn.compile(program), cinn.compile(program, records=path)
    assert tuned._image.code != default._image.code
    assert (tuned(np.ones((48, 32), "float32"))[0] == 32).all()
    assert cinn.compile(program, records=recorded(path, {}))._image.code == default._image.code


def test_a_knob_that_is_gone_is_skipped_and_the_others_apply(tmp_path):
    path = recorded(tmp_path / "records.jsonl", {"rows": 7, "gone": 1})
    with pytest.warns(cinn.RecordWarning, match="skipping {'gone': 1} in the record"):
        assert cinn.inspect(product(), records=path).kernels[0].knobs["rows"] == 7
        assert (cinn.compile(product(), records=path)(np.ones((48, 32), "float32"))[0] == 32).all()


def test_records_from_another_cpu_are_not_used(tmp_path):
    with pytest.warns(cinn.RecordWarning, match="are for pentium"):
        cinn.compile(product(), records=recorded(tmp_path / "records.jsonl", {"gone": 1}, cpu="pentium"))


@pytest.mark.parametrize("path", ["missing.jsonl", ".", 3])
def test_a_path_that_cannot_be_read_is_an_error(path):
    with pytest.raises(cinn.ArgumentError, match="records"):
        cinn.compile(product(), records=path)


def _matmul(depth, columns):
    return lambda b, x: b.matmul(x, b.constant(np.ones((depth, columns), "float32")))


def _conv(stride, groups):
    return lambda b, x: b.conv(x, b.constant(np.ones((3, 3, 64 // groups, 64), "float32")), stride, 1, groups=groups)


def _same_conv(window, channels, dilation=1):
    filters, paddings = np.ones((*window, channels, channels), "float32"), [(n // 2 * dilation,) * 2 for n in window]
    return lambda b, x: b.conv(x, b.constant(filters), 1, paddings, dilation)


@pytest.mark.parametrize(
    ("call", "shape", "workload", "knobs"),
    [
        (_matmul(256, 256), [196, 256], "c793fcc5d1a6b04a", {"rows": 4, "stream_panels": False, "steps_at_once": 16}),
        (_matmul(3072, 768), [128, 3072], "489710d2a365651f", {"rows": 4, "stream_panels": True, "block": 6}),
        (_conv(2, 1), [1, 28, 28, 64], "eb247fa2235a874a", {"pixels": 5, "lines_outside": True, "steps_at_once": 16}),
        (_conv(1, 1), [1, 28, 28, 64], "98b7779e5342df9b", {"by_blocks": False, "rows": 5, "steps_at_once": 16}),
        (_conv(1, 64), [1, 28, 28, 64], "32485d1cb23177d7", {"pixels": 3}),
        (lambda b, x: b.softmax(x), [128, 1000], "0806cf0e132994bb", {"eagerness": 8}),
        # These layers get other kernels by default.
        (_same_conv((5, 5), 64), [1, 28, 28, 64], "7323e36149bac7a5", {"rows": 2}),
        (_same_conv((1, 7), 128), [1, 17, 17, 128], "1432d81e5f16e345", {"rows": 2}),
        (_same_conv((3, 3), 64, 2), [1, 40, 40, 64], "0c10217886133dc8", {"lines_outside": False}),
        (_same_conv((3, 3), 16), [1, Dim("h", 6), Dim("w", 6), 16], "625f88fbe58fb387", {"steps_at_once": 2}),
        (_matmul(3072, 100), [128, 3072], "35f1466361bd72f0", {"steps_at_once": 2}),
    ],
    ids=[
        "matmul",
        "deep matmul",
        "direct",
        "winograd",
        "depthwise",
        "softmax",
        "5x5",
        "1x7",
        "dilated",
        "free",
        "ragged",
    ],
)
@pytest.mark.filterwarnings("error::cinn_py.RecordWarning")
def test_records_of_the_first_release_apply(call, shape, workload, knobs, tmp_path):
    """The keys, knobs and options are those that it had for these kernels."""
    b, path = cinn.Builder(), tmp_path / "records.jsonl"
    program = b.build([("y", call(b, b.input("x", shape, "float32")))])
    records.append(path, [replace(RECORD, workload=workload, knobs=knobs, cpu=records.cpu_name(target_named("avx2")))])
    *_, kernel = cinn.inspect(program, target="avx2", records=path).kernels
    assert kernel.key == workload and knobs.items() <= kernel.knobs.items()
