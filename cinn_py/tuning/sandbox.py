"""A process in which candidates may crash or hang.

It is started afresh and not forked, since the user's process may have threads; and not by `multiprocessing`,
which would run the user's script again, and which a Dask worker may not use.
"""

import os
import signal
import subprocess
import sys
import time
from multiprocessing import Pipe

from cinn_py.errors import TuningError
from cinn_py.tuning.jobs import POLL_SECONDS, Deadline, Job, Reading, all_failed


class Sandbox:
    slots = 1

    def __init__(self) -> None:
        self._start()

    def run(self, job: Job, timeout: float, deadline: Deadline) -> list[Reading] | None:
        if self._is_ready and self._process.poll() is not None:  # killed while idle, through no fault of this job
            self._restart()
        if not self._is_ready and not self._wait_until_ready(deadline):
            return None
        limit = Deadline(time.monotonic() + timeout)
        try:
            self._pipe.send((job, timeout))
            if self._has_answer(limit, deadline):
                readings: list[Reading] = self._pipe.recv()
                return readings
            failure = all_failed(job, "hung", f"it ran for over {timeout:.1f} s") if limit.left <= 0 else None
        except (EOFError, OSError):
            failure = all_failed(job, "crashed", self._cause_of_death())
        self._restart()
        return failure

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        self._is_ready = False
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cinn_py.tuning.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the tuner to handle
            )

    def _restart(self) -> None:
        self.close()
        self._start()

    def _wait_until_ready(self, deadline: Deadline) -> bool:
        """Waits for the process to start, which does not count against a candidate's time limit."""
        try:
            self._is_ready = self._has_answer(deadline) and self._pipe.recv()
        except (EOFError, OSError):
            raise TuningError(f"the measuring process did not start: {self._cause_of_death()}") from None
        return self._is_ready

    def _has_answer(self, *deadlines: Deadline) -> bool:
        while (left := min(deadline.left for deadline in deadlines)) > 0:
            if self._pipe.poll(min(left, POLL_SECONDS)):
                return True
        return False

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        return f"it exited with status {status}" if status >= 0 else f"it died: {signal.strsignal(-status)}"
