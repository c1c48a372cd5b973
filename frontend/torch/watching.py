"""Tells whether a weight still has the elements it was compiled with. Its version counter misses writes to `.data`.

A small weight is simply read. The storage of a large parameter is marked as copy-on-write, with no second owner:
PyTorch clears that mark, and copies nothing, whenever it hands out the memory for writing. It forgets to when it
resizes a storage, which can then never be written again, so buffers are not marked.
"""

import ctypes
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import numpy as np
import torch
import xxhash

_MOST_BYTES_TO_READ = 16 << 10
"""Comparing this many takes about as long as looking at a mark."""

_digests: WeakKeyDictionary[torch.UntypedStorage, int] = WeakKeyDictionary()
"""The hash of each marked storage. All graphs share it, or one that renews a mark would hide a change from others."""


def fingerprint(tensor: torch.Tensor) -> Hashable | None:
    """Equal fingerprints mean equal elements. None for a tensor that cannot be watched cheaply."""
    storage = tensor.untyped_storage()
    size = storage.nbytes()
    contents = ctypes.string_at(storage.data_ptr(), size) if size <= _MOST_BYTES_TO_READ else _digest(tensor, storage)
    return None if contents is None else (contents, tensor.storage_offset(), tensor.stride(), tensor.shape)


def _digest(tensor: torch.Tensor, storage: torch.UntypedStorage) -> int | None:
    """Hash a parameter's storage. It gives None for a buffer, and for memory shared with NumPy, a file or a process."""
    if not storage.resizable():
        return None
    if not (torch._C._is_cow_tensor(tensor) and storage in _digests):
        if storage.is_shared() or not isinstance(tensor, torch.nn.Parameter):
            return None
        contents = torch.empty(0, dtype=torch.uint8).set_(storage)
        _digests[storage] = xxhash.xxh3_128_intdigest(np.from_dlpack(contents).data)
        try:
            torch._lazy_clone(contents)
        except RuntimeError:  # the memory is not from PyTorch's own allocator
            return None
    return _digests[storage]
