"""The large constants that kernels read. A process holds each once, whatever the number of executables that use it.

A weight is known by a digest of its bytes, and lives as long as an image or a compile refers to it.
"""

import contextlib
import itertools
import mmap
import weakref
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from cinn_py.runtime import memory
from cinn_py.support.snapshots import CHUNK_BYTES, Frozen

SMALLEST = 16 << 10
"""The bytes from which a constant is a weight. A smaller one is not worth pages and a cache file of its own."""

_by_digest: weakref.WeakValueDictionary[str, NDArray[np.uint8]] = weakref.WeakValueDictionary()
_digests: dict[int, str] = {}
"""Those of the adopted places, by `id`, so that a view of one is not hashed again."""


class Weight(NamedTuple):
    digest: str
    data: NDArray[np.uint8]


def held(digest: str) -> Weight | None:
    """The weight with this digest, if the process has it."""
    data = _by_digest.get(digest)
    return None if data is None else Weight(digest, data)


def reserve(sizes: Sequence[int]) -> list[NDArray[np.uint8]]:
    """Memory for weights of these sizes. They lie in order on huge pages, but each is freed on its own."""
    if not sizes:
        return []
    starts = [0, *itertools.accumulate(size + -size % mmap.PAGESIZE for size in sizes)]
    try:
        pages = mmap.mmap(-1, starts[-1] + memory.HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    except (OSError, OverflowError):
        raise memory.too_large("the weights", starts[-1]) from None
    first = -np.frombuffer(pages, np.uint8).ctypes.data % memory.HUGE_PAGE
    with contextlib.suppress(OSError):  # the kernel may have no huge pages
        pages.madvise(mmap.MADV_HUGEPAGE, first, starts[-1])
    places = [np.frombuffer(pages, np.uint8, size, first + start) for size, start in zip(sizes, starts, strict=False)]
    for place, start in zip(places, starts, strict=False):  # a place is the base of every view of it
        weakref.finalize(place, _release, id(place), pages, first + start, place.size).atexit = False
    return places


def adopt(place: NDArray[np.uint8], digest: str | None = None) -> Weight:
    """The weight with the bytes that were written to a reserved `place`. It is `place`, unless there was one."""
    digest = _digests[id(place)] = digest or digest_of(place)
    place.flags.writeable = False
    return Weight(digest, _by_digest.setdefault(digest, place))


def share(arrays: Sequence[Frozen]) -> list[Weight]:
    """The weights with the bytes of `arrays`. Only those that the process does not have are copied."""
    found = [_behind(array) for array in arrays]
    places = reserve([array.nbytes for array, weight in zip(arrays, found, strict=True) if not weight])[::-1]
    return [weight or _copy(array, places.pop()) for array, weight in zip(arrays, found, strict=True)]


def read(file: BinaryIO, digest: str, place: NDArray[np.uint8]) -> Weight | None:
    """Reads the next bytes of `file` into `place`. It gives None if they are not the weight with this digest."""
    running = xxhash.xxh3_128()
    for offset in range(0, place.size, CHUNK_BYTES):
        chunk = place[offset : offset + CHUNK_BYTES].data
        if file.readinto(chunk) < len(chunk):  # type: ignore[attr-defined]
            return None
        running.update(chunk)
    return adopt(place, digest) if running.hexdigest() == digest else None


def digest_of(data: NDArray[np.uint8]) -> str:
    return xxhash.xxh3_128_hexdigest(data.data)


def _behind(array: Frozen) -> Weight | None:
    """The weight of which `array` is a view, as a folded constant is."""
    digest = _digests.get(id(array.base)) if isinstance(array, np.ndarray) else None
    weight = held(digest) if digest else None
    return weight if weight and weight.data.size == array.nbytes else None


def _copy(array: Frozen, place: NDArray[np.uint8]) -> Weight:
    data = np.asarray(array).reshape(-1).view(np.uint8)
    if weight := held(digest := digest_of(data)):
        return weight
    place[:] = data
    return adopt(place, digest)


def _release(identity: int, pages: mmap.mmap, start: int, size: int) -> None:
    _digests.pop(identity, None)
    with contextlib.suppress(OSError):  # the pages may be locked in memory
        pages.madvise(mmap.MADV_DONTNEED, start, size)
