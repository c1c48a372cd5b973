"""Bytes and arrays that cannot change, whatever happens to the file or the array that they came from.

No file is ever mapped: a mapping shows later writes, and kills the process if the file shrinks. Nor is a large file
kept in memory. It stays open, and each later read is checked against a hash that was taken when it was opened.
"""

from __future__ import annotations

import io
import math
import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray

from cinn_py.errors import ModelFormatError

_SMALLEST_LEFT_ON_DISK = 2 << 20  # a smaller file is not worth a descriptor, and a model may have thousands
_SMALLEST_STORED_ARRAY = 4 << 10  # importers and passes read the smaller ones again and again
CHUNK_BYTES = 256 << 10  # fits in L2, so it is hashed without a second trip to memory


class Snapshot:
    """An immutable run of bytes. This base class holds them in memory."""

    def __init__(self, contents: bytes) -> None:
        self._contents, self.size = contents, len(contents)

    @cached_property
    def digest(self) -> bytes:
        """The XXH3-128 of all the bytes."""
        return xxhash.xxh3_128_digest(self._contents)

    def pieces(self, start: int, stop: int) -> Iterator[memoryview]:
        yield memoryview(self._contents)[start:stop]

    def read(self, start: int, stop: int) -> bytes:
        return b"".join(self.pieces(start, stop))

    def joined(self, start: int, stop: int) -> NDArray[np.uint8]:
        """The same bytes as one read-only array."""
        data, filled = np.empty(stop - start, np.uint8), 0
        for piece in self.pieces(start, stop):
            data.data[filled : filled + len(piece)] = piece
            filled += len(piece)
        data.flags.writeable = False
        return data

    def array(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Frozen:
        return np.ndarray(shape, dtype, self._contents, offset)


class _FileSnapshot(Snapshot):
    def __init__(self, file: BinaryIO, name: str, size: int) -> None:
        self._name, self.size = name, size
        self._descriptor = os.dup(file.fileno())  # a file that is renamed over, or deleted, stays readable
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        # The state of one running hash, before each chunk and at the end, both gives the digest and checks any chunk.
        self._hashes = [xxhash.xxh3_128()]
        for number in range(math.ceil(size / CHUNK_BYTES)):
            self._hashes.append(self._chunk_and_hash(number)[1])
        self.digest = self._hashes[-1].digest()
        self._latest = -1, b""

    def pieces(self, start: int, stop: int) -> Iterator[memoryview]:
        for number in range(start // CHUNK_BYTES, math.ceil(min(stop, self.size) / CHUNK_BYTES)):
            first = number * CHUNK_BYTES
            yield memoryview(self._checked_chunk(number))[max(start - first, 0) : stop - first]

    def array(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Frozen:
        stored = StoredArray(self, offset, np.broadcast_to(np.zeros((), dtype), shape).shape, dtype)  # checks `shape`
        return stored if stored.nbytes >= _SMALLEST_STORED_ARRAY else frozen(np.asarray(stored))

    def __reduce__(self) -> tuple[Any, ...]:
        return Snapshot, (self.read(0, self.size),)

    def _checked_chunk(self, number: int) -> bytes:
        latest_number, chunk = self._latest
        if number != latest_number:
            chunk, running = self._chunk_and_hash(number)
            if running.digest() != self._hashes[number + 1].digest():
                raise self._changed()
            self._latest = number, chunk
        return chunk

    def _chunk_and_hash(self, number: int) -> tuple[bytes, xxhash.xxh3_128]:
        size = min(CHUNK_BYTES, self.size - number * CHUNK_BYTES)
        try:
            chunk = os.pread(self._descriptor, size, number * CHUNK_BYTES)
        except OSError as error:
            raise ModelFormatError(f"{self._name} cannot be read: {error.strerror}; load it again") from error
        if len(chunk) < size:
            raise self._changed()
        running = self._hashes[number].copy()
        running.update(chunk)
        return chunk, running

    def _changed(self) -> ModelFormatError:
        return ModelFormatError(f"{self._name} has been written over since it was loaded; load it again")


def snapshot_of(file: BinaryIO, name: str, size: int) -> Snapshot:
    """A snapshot of the first `size` bytes of `file`. If they change later, reading raises `ModelFormatError`."""
    if size < _SMALLEST_LEFT_ON_DISK or isinstance(file, io.BytesIO):
        file.seek(0)
        return Snapshot(file.read(size))
    return _FileSnapshot(file, name, size)


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array that takes no memory. `np.asarray` reads it from its file each time."""

    snapshot: Snapshot
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __array__(self, dtype: object = None, copy: object = None) -> NDArray[Any]:
        return self.snapshot.joined(self.offset, self.offset + self.nbytes).view(self.dtype).reshape(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return frozen, (np.asarray(self),)  # without the rest of the file


Frozen = NDArray[Any] | StoredArray


def chunks_of(array: Frozen) -> Iterator[NDArray[Any]]:
    """The elements in order, in flat pieces that are read one at a time."""
    for start in range(0, array.nbytes, CHUNK_BYTES):
        stop = min(start + CHUNK_BYTES, array.nbytes)
        if isinstance(array, StoredArray):
            yield array.snapshot.joined(array.offset + start, array.offset + stop).view(array.dtype)
        else:
            yield array.reshape(-1).view(np.uint8)[start:stop].view(array.dtype)


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """`array` in C order and native byte order, in a `bytes` object. It is copied unless it is like that already."""
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:  # an unpickled array writes into its `bytes`
        owner = owner.base
    return array if isinstance(owner, bytes) else np.ndarray(array.shape, array.dtype, array.tobytes())
