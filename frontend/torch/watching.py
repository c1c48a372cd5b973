"""Tells whether weights still have the elements they were compiled with. Version counters miss writes to `.data`.

A small weight is simply read. The storage of a large parameter is marked as copy-on-write, with no second owner:
PyTorch clears that mark, and copies nothing, whenever it hands out the memory for writing. It forgets to when it
resizes a storage, which can then never be written again, so buffers are not marked.
"""

import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray

from cinn_py.errors import ArgumentError
from cinn_py.frontend.torch.tensors import Memory, dtype_of
from cinn_py.specs import numpy_dtype
from cinn_py.support.snapshots import Snapshot, StoredArray

_MOST_BYTES_TO_READ = 16 << 10

_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, bytes] = weakref.WeakKeyDictionary()
"""The hash of each marked storage. All graphs share it, or one that renews a mark would hide a change from others."""
_latest_marking = object()

_is_marked, _address = torch._C._is_cow_tensor, torch.Tensor.const_data_ptr


def obstacle_to_watching(tensor: torch.Tensor) -> str | None:
    """Why a change to `tensor` could not be seen cheaply, if that is so."""
    storage = tensor.untyped_storage()
    if _is_small(tensor):
        return None
    if not isinstance(tensor, torch.nn.Parameter):
        return "a large buffer"
    if not storage.resizable() or storage.is_shared() or _digest(storage) is None:
        return "its memory is shared with NumPy, a buffer or another process"
    return None


class Watch:
    """The weights that one graph was compiled with, by their positions among its arguments."""

    def __init__(self, weights: Mapping[int, torch.Tensor]) -> None:
        self._fingerprints = {position: _fingerprint(tensor) for position, tensor in weights.items()}
        self._positions = sorted(weights, key=lambda position: _is_small(weights[position]))
        self._marked = sum(not _is_small(tensor) for tensor in weights.values())
        self._remember([weights[position] for position in self._positions])

    def changed(self, args: Sequence[Any]) -> list[int]:
        """The positions of the weights that differ. A model has hundreds, so the usual case has no loop in Python."""
        weights = list(map(args.__getitem__, self._positions))
        if (
            self._marking is _latest_marking
            and list(map(_address, weights)) == self._addresses  # Dynamo checks their shapes and strides
            and all(map(_is_marked, weights[: self._marked]))
            and list(map(xxhash.xxh3_128_digest, self._views)) == self._small_digests
        ):
            return []
        changed = [position for position, known in self._fingerprints.items() if _fingerprint(args[position]) != known]
        if not changed:
            self._remember(weights)
        return changed

    def _remember(self, weights: Sequence[torch.Tensor]) -> None:
        self._views = [_elements(tensor) for tensor in weights[self._marked :]]
        self._small_digests = list(map(xxhash.xxh3_128_digest, self._views))
        self._addresses = list(map(_address, weights))
        self._marking = _latest_marking


def left_in_place(tensor: torch.Tensor) -> StoredArray | None:
    """A marked weight as a constant that takes no memory of its own, if its layout allows that."""
    storage = tensor.untyped_storage()
    is_plain = tensor.is_contiguous() and not (tensor.is_complex() or tensor.is_neg())
    if _is_small(tensor) or not is_plain or (digest := _digest(storage)) is None:
        return None
    offset, dtype = tensor.storage_offset() * tensor.itemsize, numpy_dtype(dtype_of(tensor))
    return StoredArray(_MarkedStorage(storage, digest), offset, tuple(tensor.shape), dtype)


class _MarkedStorage(Snapshot):
    def __init__(self, storage: torch.UntypedStorage, digest: bytes) -> None:
        self._storage, self.digest, self.size = weakref.ref(storage), digest, storage.nbytes()

    def pieces(self, start: int, stop: int) -> Iterator[memoryview]:
        yield self.joined(start, stop).data

    def joined(self, start: int, stop: int) -> NDArray[np.uint8]:
        storage = self._storage()
        if storage is None or _digest(storage) != self.digest:
            raise ArgumentError("a weight has changed since its graph was compiled; call the model again")
        held = torch._lazy_clone(_bytes_in(storage))  # while it lives, a writer gets a copy
        memory = Memory.from_address(_address(held))
        memory.tensor = held
        return np.frombuffer(memoryview(memory).toreadonly(), np.uint8, stop - start, start)


def _is_small(tensor: torch.Tensor) -> bool:
    return bool(tensor.untyped_storage().nbytes() <= _MOST_BYTES_TO_READ)


def _fingerprint(tensor: torch.Tensor) -> Hashable:
    """Equal fingerprints mean equal elements."""
    if obstacle_to_watching(tensor):
        return None
    contents = bytes(_elements(tensor)) if _is_small(tensor) else _digest(tensor.untyped_storage())
    return contents, _is_small(tensor) or tensor.storage_offset(), tensor.stride(), tensor.shape


def _elements(tensor: torch.Tensor) -> memoryview:
    """The memory from the first element to the last. Taking it clears no mark."""
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.itemsize if tensor.numel() else 0
    return memoryview(Memory.from_address(_address(tensor))).cast("B")[:size] if size else memoryview(b"")


def _bytes_in(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def _digest(storage: torch.UntypedStorage) -> bytes | None:
    """The hash of a storage, which is marked from here on. None if it is not from PyTorch's own allocator."""
    global _latest_marking
    contents = _bytes_in(storage)
    if not (_is_marked(contents) and storage in _digests):
        _latest_marking = object()
        try:
            held = torch._lazy_clone(contents)
        except RuntimeError:
            return None
        _digests[storage] = xxhash.xxh3_128_digest(_elements(held))
    return _digests[storage]
