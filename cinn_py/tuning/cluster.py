"""Measures on the workers of a Dask cluster, in a sandbox on each."""

import contextlib
import fcntl
import functools
import os
import queue
import socket
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import CancelledError
from importlib.metadata import version
from pathlib import Path

from distributed import Client, KilledWorker

from cinn_py.compiler.records import cpu_name
from cinn_py.errors import TuningError
from cinn_py.target import host
from cinn_py.tuning.jobs import POLL_SECONDS, Deadline, Job, Reading
from cinn_py.tuning.sandbox import Sandbox

_CONNECT_SECONDS = 10


class Cluster:
    """Uses one worker of each machine that has this CPU, and the next if that one is lost."""

    def __init__(self, address: str) -> None:
        try:
            self._client = Client(str(address), timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise TuningError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        answers = self._client.run(_introduce, on_error="return")
        by_machine: dict[str, list[str]] = defaultdict(list)
        for worker, answer in sorted(answers.items()):
            if isinstance(answer, tuple) and answer[0] == _kind():
                by_machine[answer[1]].append(worker)
        if not by_machine:
            self._client.close()
            found = {answer[0] if isinstance(answer, tuple) else repr(answer) for answer in answers.values()}
            raise TuningError(f"no worker at {address} has {_kind()}; they have {', '.join(sorted(found)) or 'none'}")
        self._machines = list(by_machine.values())
        self._idle: queue.SimpleQueue[list[str]] = queue.SimpleQueue()
        for workers in self._machines:
            self._idle.put(workers)

    @property
    def slots(self) -> int:
        return max(1, sum(map(bool, self._machines)))

    def run(self, job: Job, timeout: float, deadline: Deadline) -> list[Reading] | None:
        while deadline.left > 0:
            if not any(self._machines):
                raise TuningError("every worker with this CPU has left the cluster")
            try:
                workers = self._idle.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            try:
                return self._run_on(workers[0], job, timeout, deadline)
            except (KilledWorker, CancelledError, OSError, TuningError):
                del workers[0]
            finally:
                if workers:
                    self._idle.put(workers)
        return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if used := [workers[0] for workers in self._machines if workers]:
                self._client.run(_close_sandbox, workers=used, on_error="ignore")
        self._client.close()

    def _run_on(self, worker: str, job: Job, timeout: float, deadline: Deadline) -> list[Reading] | None:
        call = functools.partial(_measure, job, timeout, deadline.left)
        future = self._client.submit(call, key=f"cinn-py-{os.urandom(8).hex()}", workers=[worker])
        while deadline.left > 0:
            with contextlib.suppress(TimeoutError):
                readings: list[Reading] | None = future.result(timeout=max(min(deadline.left, 0.5), POLL_SECONDS))
                return readings
            if worker not in self._client.nthreads():  # the scheduler would wait for it to come back
                future.cancel()
                raise ConnectionError(worker)
        future.cancel()
        return None


# The rest runs on the workers.


def _kind() -> str:
    return f"cinn_py {version('cinn_py')} on {cpu_name(host())}"


def _introduce() -> tuple[str, str]:
    """The kind of machine, and its identity. Containers on one machine share its boot id."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return _kind(), boot.read_text() if boot.exists() else socket.gethostname()


_sandboxes: list[Sandbox] = []
"""The sandbox that this worker keeps between jobs, while it is idle."""


def _measure(job: Job, timeout: float, seconds_left: float) -> list[Reading] | None:
    deadline = Deadline(time.monotonic() + seconds_left)
    with _whole_machine():
        sandbox = _sandboxes.pop() if _sandboxes else Sandbox()
        try:
            return sandbox.run(job, timeout, deadline)
        finally:
            _sandboxes.append(sandbox)


def _close_sandbox() -> None:
    with contextlib.suppress(IndexError):
        _sandboxes.pop().close()


@contextlib.contextmanager
def _whole_machine() -> Iterator[None]:
    """Locks the machine for one measurement, since other tuners may be using the same cluster."""
    with Path(tempfile.gettempdir(), f"cinn-py-measuring-{os.getuid()}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
