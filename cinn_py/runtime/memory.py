"""Aligned memory for arenas, constants and outputs."""

import collections
import contextlib
import ctypes
import functools
import math
import mmap
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import AllocationError
from cinn_py.specs import TensorSpec, numpy_dtype
from cinn_py.target import ALIGNMENT

HUGE_PAGE = 2 << 20
LARGE = 256 << 10  # from about here, malloc returns freed memory to the system, and each reuse pays for page faults
_LARGEST_CACHED = 32 << 20


def aligned_bytes(size: int, purpose: str = "the constants") -> NDArray[np.uint8]:
    """Zeros that start on a cache line, and lie on huge pages if there are enough to fill one."""
    if size < LARGE:
        return _aligned_part(np.zeros(size + ALIGNMENT, np.uint8), ALIGNMENT, size)
    alignment = HUGE_PAGE if size >= HUGE_PAGE else mmap.PAGESIZE
    try:
        pages = mmap.mmap(-1, size + alignment, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise too_large(purpose, size) from None
    if size >= HUGE_PAGE:
        advise_huge_pages(pages)
    return _aligned_part(np.frombuffer(pages, np.uint8), alignment, size)


def reusable_block(size: int, purpose: str) -> memoryview:
    """At least `size` aligned bytes, with some room for the next call to be larger. Untouched pages cost nothing."""
    try:
        return aligned_bytes(size + size // 8, purpose).data
    except AllocationError:
        return aligned_bytes(size, purpose).data


@functools.cache
def _mincore() -> Callable[[int, int, object], int]:
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_char_p)
    return prototype(("mincore", ctypes.CDLL(None)))


def _recently_freed(size: int) -> NDArray[np.uint8] | None:
    """Aligned memory from malloc, if all its pages are resident.

    The caller's other arrays have then just used it, so it is likelier to be in the cache than a block of our own.
    """
    data = np.empty(size + ALIGNMENT, np.uint8)
    first_page, offset = divmod(data.__array_interface__["data"][0], mmap.PAGESIZE)
    residence = ctypes.create_string_buffer(size // mmap.PAGESIZE)
    _mincore()(first_page * mmap.PAGESIZE, len(residence) * mmap.PAGESIZE, residence)
    return None if 0 in residence.raw else data[-offset % ALIGNMENT :]


def advise_huge_pages(pages: mmap.mmap) -> None:
    with contextlib.suppress(OSError):  # the kernel may have none
        pages.madvise(mmap.MADV_HUGEPAGE)


def too_large(purpose: str, size: int) -> AllocationError:
    return AllocationError(f"cannot allocate {size / 2**30:,.2f} GiB for {purpose}; try smaller inputs")


class OutputAllocator:
    """Makes the arrays of one output. A large array's memory is used again once nothing refers to it."""

    def __init__(self, spec: TensorSpec) -> None:
        self._name = spec.name
        self._dtype = numpy_dtype(spec.dtype)
        # Each operation on a deque is atomic. A lock could be left held by a fork, or be re-entered by the collector.
        self._idle: collections.deque[memoryview] = collections.deque(maxlen=3)

    def for_shape(self, shape: tuple[int, ...]) -> Callable[[], NDArray[Any]]:
        """A function that returns a fresh, uninitialised array each time."""
        purpose = f"output {self._name!r} of shape {list(shape)}"
        span = math.prod(filter(None, shape)) * self._dtype.itemsize  # NumPy limits this even for an empty array
        if span > sys.maxsize:
            raise too_large(purpose, span)
        if span < LARGE or 0 in shape:
            return functools.partial(np.empty, shape, self._dtype)
        return functools.partial(self._large_array, shape, span, purpose)

    def _large_array(self, shape: tuple[int, ...], size: int, purpose: str) -> NDArray[Any]:
        if HUGE_PAGE <= size <= _LARGEST_CACHED and (freed := _recently_freed(size)) is not None:
            return np.ndarray(shape, self._dtype, freed)
        block = self._idle_block(size) or reusable_block(size, purpose)
        lease = np.frombuffer(block, np.uint8, size)  # the base of the result, and of every view of the result
        weakref.finalize(lease, self._idle.append, block).atexit = False
        return np.ndarray(shape, self._dtype, lease)

    def _idle_block(self, size: int) -> memoryview | None:
        with contextlib.suppress(IndexError):  # another thread took the last one
            for _ in range(len(self._idle)):
                block = self._idle.pop()
                if size <= len(block) <= 4 * size:  # a small result that is kept must not pin a huge block
                    return block
                self._idle.appendleft(block)
        return None


class ListAllocator:
    """Makes the outputs of a program that has many. Those of middling size lie together in one large array.

    Allocated apart, their pages would go back to the system after each call, and the next would pay for page faults.
    """

    def __init__(self) -> None:
        self._blocks = OutputAllocator(TensorSpec("the list of outputs", ("bytes",), "uint8"))

    def for_shapes(
        self, kinds: Sequence[tuple[tuple[int, ...], str]], makers: Sequence[Callable[[], NDArray[Any]]]
    ) -> Callable[[], tuple[NDArray[Any], ...]]:
        """A function that makes an array of each shape and dtype. It leaves the small and the large to `makers`."""
        places, end = [], 0
        for shape, dtype in kinds:
            size = math.prod(shape) * numpy_dtype(dtype).itemsize
            is_middling = mmap.PAGESIZE <= size < LARGE  # a loss that is kept must not pin the block
            places.append((shape, numpy_dtype(dtype), end if is_middling else None))
            end += -(-size // ALIGNMENT) * ALIGNMENT * is_middling
        make_block, plans = self._blocks.for_shape((end,)), list(zip(makers, places, strict=True))

        def make_all() -> tuple[NDArray[Any], ...]:
            block = make_block()
            return tuple([make() if at is None else np.ndarray(n, kind, block, at) for make, (n, kind, at) in plans])

        return make_all


def _aligned_part(data: NDArray[np.uint8], alignment: int, size: int) -> NDArray[np.uint8]:
    return data[-data.ctypes.data % alignment :][:size]
