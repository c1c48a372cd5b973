"""Arrays next to memory that cannot be read, so that native code which strays from them crashes."""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

from cinn_py.compiler import cache_keys, pipeline
from cinn_py.compiler.cache_keys import cache_key
from cinn_py.graph.passes.arena import plan_arena
from cinn_py.runtime import call_plan
from cinn_py.runtime.memory import OutputAllocator
from tests.ops.sampling import EFFORT

_PAGE, _NO_ACCESS, _MAP_NORESERVE = mmap.PAGESIZE, 0, 0x4000
_PLOT = 256 << 20
"""The addresses that each temporary gets. The last page is its fence, and the next one's."""
_mprotect = ctypes.CDLL(None).mprotect


def fenced(array, at_end):
    """A copy of `array` that touches a forbidden page with its last byte, or else with its first."""
    copy = _fenced_bytes(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@contextlib.contextmanager
def fences(at_end):
    """Programs that are compiled and run in here have their outputs and their temporaries fenced too."""
    # The place of a temporary is compiled in, so trying both sides takes twice as long.
    temporaries_at_end = at_end or EFFORT == 1

    def one_plot_each(placement):
        blocks = list(plan_arena(placement)[0])
        starts = [_PLOT - _PAGE - block.bytes if temporaries_at_end else 0 for block in blocks]
        return {block: i * _PLOT + starts[i] for i, block in enumerate(blocks)}, len(blocks) * _PLOT

    def arena(size, purpose):  # the kernels' scratch follows the plots
        memory = _fenced_bytes(size, at_end=size < _PLOT and at_end)
        for end in range(_PLOT, size + 1, _PLOT):
            _forbid(memory.ctypes.data + end - _PAGE)
        return memory.data

    def output(allocator, shape, unfenced=OutputAllocator.for_shape):
        make = unfenced(allocator, shape)
        return lambda: fenced(make(), at_end)

    with (
        mock.patch.object(pipeline, "plan_arena", one_plot_each),
        mock.patch.object(
            cache_keys, "cache_key", lambda request: (key := cache_key(request)) and f"{key} {temporaries_at_end}"
        ),
        mock.patch.object(call_plan, "reusable_block", arena),
        mock.patch.object(OutputAllocator, "for_shape", output),
    ):
        yield


def _fenced_bytes(size, at_end):
    room = -(-size // _PAGE) * _PAGE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE, mmap.MAP_PRIVATE | _MAP_NORESERVE), "uint8")
    for fence in (0, _PAGE + room):
        _forbid(memory.ctypes.data + fence)
    return np.ndarray([size], "uint8", memory, _PAGE + (room - size if at_end else 0))


def _forbid(page):
    if _mprotect(ctypes.c_void_p(page), ctypes.c_size_t(_PAGE), _NO_ACCESS):
        raise OSError("mprotect failed")
