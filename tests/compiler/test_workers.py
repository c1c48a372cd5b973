"""Worker processes change how long a compile takes, and nothing else."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import cinn_py as cinn
from cinn_py import ir
from cinn_py.compiler import kernel_pool, workers
from tests.graph.running import assert_close, program_of, random

X, W = random(9, 20), random(20, 40)


def program():
    return program_of(lambda b, x: [x @ W, b.softmax(x, 1), b.reduce_sum(x, [0])], (ir.Dim("n"), 20))


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def started(cache_folder, monkeypatch):
    """The workers of compiles that use one however small they are, and take nothing from its queue."""
    processes, start = [], subprocess.Popen
    monkeypatch.setenv("CINN_PY_THREADS", "2")
    monkeypatch.setattr(kernel_pool, "_SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(workers.Workers, "take", lambda _: None)
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: processes.append(start(*a, **k)) or processes[-1])
    descriptors = len(os.listdir("/proc/self/fd"))
    yield processes
    assert all(process.returncode is not None for process in processes)
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def test_a_worker_gives_the_same_bits_to_a_thread(started, compiled_here, cache_folder, monkeypatch):
    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(cinn.compile, program()).result()(X)
    assert len(started) == 1 and compiled_here == ["pack_matrix"]  # folding does not wait for the queue
    compiled_here.clear()
    shutil.rmtree(cache_folder)
    monkeypatch.setenv("CINN_PY_THREADS", "1")
    ours = cinn.compile(program())(X)
    assert len(started) == 1 and len(compiled_here) == 4
    assert [y.tobytes() for y in theirs] == [y.tobytes() for y in ours]


def test_the_kernels_of_a_worker_that_dies_are_compiled_here(started, compiled_here):
    executable = cinn.compile(program(), progress=lambda *_: started[0].kill())
    assert compiled_here
    assert_close(executable(X)[0], X @ W)


@pytest.mark.parametrize("python", ["/nowhere/python", "/usr/bin/an-application", ""])
def test_without_a_python_to_start_the_kernels_are_compiled_here(cache_folder, monkeypatch, python):
    monkeypatch.setenv("CINN_PY_THREADS", "2")
    monkeypatch.setattr(kernel_pool, "_SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(sys, "executable", python)
    assert_close(cinn.compile(program())(X)[0], X @ W)


def test_ctrl_c_ends_the_workers(started, monkeypatch):
    monkeypatch.setattr(workers.Workers, "replies", lambda *_, **__: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        cinn.compile(program())
    assert [process.returncode for process in started] == [-signal.SIGKILL]


def test_a_worker_of_a_daemon_in_an_unguarded_script_ends_when_its_parent_is_killed(tmp_path):
    (script := tmp_path / "script.py").write_text(
        """if True:
        import multiprocessing, os, subprocess
        from cinn_py.compiler import workers
        def compile():
            start = subprocess.Popen
            subprocess.Popen = lambda *a, **k: [process := start(*a, **k), print(process.pid, flush=True)][0]
            (pool := workers.Workers()).start_one()
            pool.offer("no spec")
            print(pool.replies(waits=True), flush=True)
            os.kill(os.getpid(), 9)
        (daemon := multiprocessing.get_context("fork").Process(target=compile, daemon=True)).start()
        daemon.join()
        """
    )
    pid, replies = subprocess.check_output(
        [sys.executable, script], text=True, cwd=Path(__file__).parents[2]
    ).splitlines()
    assert replies == "[('no spec', b'')]"
    deadline = time.monotonic() + 60
    while not has_ended(pid):
        assert time.monotonic() < deadline
        time.sleep(0.02)
