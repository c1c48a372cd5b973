"""Arrays that are views of files. Keeping one costs no memory, once its pages are given back."""

import contextlib
import mmap
import os
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from cinn_py.runtime import memory


def contents_of(file: BinaryIO) -> NDArray[np.uint8]:
    """The file's bytes, aligned, and mapped if there are many."""
    if os.fstat(file.fileno()).st_size < memory.HUGE_PAGE:  # not worth the file descriptor that a mapping holds
        return memory.aligned(np.frombuffer(file.read(), np.uint8))
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    memory.advise_huge_pages(pages)
    return np.frombuffer(pages, np.uint8)


def release_pages(arrays: Iterable[NDArray[Any]]) -> None:
    """Take the files behind `arrays` out of resident memory. They are read again if they are touched."""
    for pages in _mappings(arrays):
        with contextlib.suppress(OSError):  # locked pages stay
            pages.madvise(mmap.MADV_DONTNEED)


def are_truncated(arrays: Iterable[NDArray[Any]]) -> bool:
    """Whether a file behind `arrays` has shrunk, so that reading them would kill the process."""
    return any(pages.size() < len(pages) for pages in _mappings(arrays))


def _mappings(arrays: Iterable[NDArray[Any]]) -> set[mmap.mmap]:
    """Only read-only ones: the others may hold changes that exist nowhere else."""
    return {owner for owner in map(_owner, arrays) if isinstance(owner, mmap.mmap) and memoryview(owner).readonly}


def _owner(view: object) -> Any:
    while isinstance(view, np.ndarray | memoryview):
        view = view.base if isinstance(view, np.ndarray) else view.obj
    return view if isinstance(view, mmap.mmap) else None
