"""The program of a process that `workers.py` starts. It ends when its pipes close, as they do if its parent dies."""

import gc
import os
import select
import sys
import warnings


def serve(compiler: str, specs: int, tickets: int, replies: int) -> None:
    gc.disable()  # before the imports, which it would slow
    from cinn_py.compiler.kernel_specs import emit_spec
    from cinn_py.compiler.workers import TICKET
    from cinn_py.runtime.cache import source_digest

    if source_digest() != compiler:
        return
    warnings.simplefilter("error")  # so that the parent does such a kernel itself, and the user sees the warning
    (queue := select.poll()).register(tickets, select.POLLIN)
    with open(replies, "wb") as pipe:
        while queue.poll():
            try:
                ticket = os.read(tickets, TICKET.size)
            except BlockingIOError:  # another process was quicker
                continue
            if not ticket:
                return
            offset, size = TICKET.unpack(ticket)
            try:
                kernel = emit_spec(os.pread(specs, size, offset).decode()).compile()
            except Exception:
                kernel = b""
            pipe.write(TICKET.pack(offset, len(kernel)) + kernel)
            pipe.flush()


if __name__ == "__main__":
    serve(sys.argv[1], *map(int, sys.argv[2:]))
