"""Processes that compile kernels beside the caller, past the GIL and LLVM's lock.

They are started afresh: a fork is unsafe if the user's process has threads, and `multiprocessing` would run the user's
script again. The specs lie in a temporary file. A pipe holds a ticket for each, which whoever is idle takes, the caller
included. So no thread has to feed the workers while the caller is busy.
"""

import contextlib
import os
import select
import struct
import sys
from collections.abc import Iterable
from weakref import WeakSet

from cinn_py.graph import patterns
from cinn_py.graph.inference import TracedOp
from cinn_py.graph.nodes import Value, nodes_of
from cinn_py.runtime import cache
from cinn_py.runtime.threads import thread_count

TICKET = struct.Struct("<QQ")
"""The offset and the size of a spec. A reply starts with that offset and its own size, which is 0 if it failed."""
_REPLY_BYTES = 1 << 20
_MOST_WORKERS = 15
_FEWEST_HEAVY_OPS_FOR_A_WORKER = 16
_compiled_ops: WeakSet[TracedOp] = WeakSet()
"""The heavy ops that this process has met, whose kernels are probably in the cache."""


def workers_for(outputs: Iterable[Value]) -> "Workers":
    """The workers for a graph. If it has many new kernels, one starts now and gets ready during the graph passes."""
    heavy = {node.traced for node in nodes_of(outputs) if not patterns.is_injective(node.traced)}
    new = [traced for traced in heavy if traced not in _compiled_ops]
    _compiled_ops.update(new)
    (workers := Workers()).start(int(len(new) >= _FEWEST_HEAVY_OPS_FOR_A_WORKER))
    return workers


def _can_start() -> bool:
    """Whether a new process would have this compiler. An application that embeds Python may not be a `python`."""
    is_python = os.path.basename(sys.executable or "").startswith("python") and not hasattr(sys, "frozen")
    return is_python and not cache.source_has_changed()


class Workers(contextlib.ExitStack):
    """Any number of workers, at first none. `close` ends them."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0
        self.has_lost_one = False
        """A worker has died, so some spec may never get its reply."""
        self._specs: dict[int, str] = {}
        self._unread: dict[int, bytearray] = {}
        self._poll = select.poll()
        self._kills = contextlib.ExitStack()

    def start(self, wanted: int) -> None:
        """Starts workers until there are as many as `wanted`, or as there are further cores."""
        if wanted <= self.count or self.count >= (wanted := min(wanted, thread_count(None) - 1, _MOST_WORKERS)):
            return
        with contextlib.suppress(OSError):  # the process may be at a limit; what no worker takes is compiled here
            while self.count < wanted and (self.count or _can_start()):
                self.start_one()

    def start_one(self) -> None:
        import fcntl  # here, since a small program needs none of these
        import subprocess
        import tempfile

        if not self.count:
            self._file = self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
            self._tickets, self._new_tickets = self._pipe()
        replies, theirs = os.pipe()
        self.callback(os.close, replies)
        try:
            with contextlib.suppress(OSError):  # with a smaller pipe, the worker only waits more
                fcntl.fcntl(theirs, fcntl.F_SETPIPE_SZ, _REPLY_BYTES)
            ends = self._file.fileno(), self._tickets, theirs
            path = os.pathsep.join([os.path.abspath(entry) for entry in sys.path])
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cinn_py.compiler.worker", cache.source_digest(), *map(str, ends)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # the caller repeats a job that fails, and meets its error there
                pass_fds=ends,
                env={**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
                process_group=0,  # Ctrl-C is for the caller to handle
            )
            self.callback(process.wait)
            self._kills.callback(process.kill)
            self.callback(self.dismiss)
        finally:
            os.close(theirs)
        self.count += 1
        self._unread[replies] = bytearray()
        self._poll.register(replies, select.POLLIN)

    def offer(self, spec: str) -> bool:
        """Queues a spec, unless there is no room for it."""
        offset, data = self._file.tell(), spec.encode()
        with contextlib.suppress(OSError):
            if self._file.write(data) == len(data):
                self._specs[offset] = spec
                return os.write(self._new_tickets, TICKET.pack(offset, len(data))) > 0
        return False

    def take(self) -> str | None:
        """Takes back the first spec that no worker has begun."""
        try:
            return self._specs[TICKET.unpack(os.read(self._tickets, TICKET.size))[0]]
        except BlockingIOError:
            return None

    def replies(self, *, waits: bool) -> list[tuple[str, bytes]]:
        """The specs that have been done since the last call, each with its kernel or, if it failed, with nothing."""
        found = []
        for pipe, _ in self._poll.poll(None if waits else 0):
            if not (data := os.read(pipe, _REPLY_BYTES)):
                self._poll.unregister(pipe)
                self.has_lost_one = True
            (unread := self._unread[pipe]).extend(data)
            while len(unread) >= TICKET.size:
                offset, size = TICKET.unpack_from(unread)
                if len(unread) < (end := TICKET.size + size):
                    break
                found.append((self._specs[offset], bytes(unread[TICKET.size : end])))
                del unread[:end]
        return found

    def dismiss(self) -> None:
        """Kills the workers without waiting, so that they free their memory while the caller goes on."""
        self._kills.close()

    def _pipe(self) -> tuple[int, int]:
        ends = os.pipe()
        for end in ends:
            os.set_blocking(end, False)
            self.callback(os.close, end)
        return ends
