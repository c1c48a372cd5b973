"""The program that runs inside a sandbox. Its argument is the file descriptor of its pipe."""

import contextlib
import gc
import resource
import signal
import sys
from multiprocessing.connection import Connection

from cinn_py.support.gc_pause import collector_paused
from cinn_py.tuning.measure import measure

_GRACE_SECONDS = 5.0


def serve(pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # crashes are expected here
    gc.freeze()  # later collections then skip the modules
    pipe.send(True)
    while True:
        job, timeout = pipe.recv()
        signal.setitimer(signal.ITIMER_REAL, timeout + _GRACE_SECONDS)  # ends a hang even if the tuner is gone
        with collector_paused():
            readings = measure(job)
        signal.setitimer(signal.ITIMER_REAL, 0)
        pipe.send(readings)


if __name__ == "__main__":
    with contextlib.suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
