"""Moves weights that are mapped from a file, as `from_pretrained` leaves them, into PyTorch's own memory.

Nothing tells when a mapping is written to, or when its file is, so a mapped weight could never be a constant.
"""

import weakref
from collections.abc import Iterable
from pathlib import Path

import torch

_OUR_REFERENCES = 2
"""The weight refers to its storage, and so does the storage's Python object."""

_mappings: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = weakref.WeakKeyDictionary()
"""The former memory of each moved storage that a NumPy array might still point into."""


def move_out_of_files(weights: Iterable[torch.Tensor]) -> None:
    """Each storage keeps its identity, so tied weights, views and state dicts stay aliases of each other."""
    storages = dict.fromkeys(tensor.untyped_storage() for tensor in weights)
    foreign = [storage for storage in storages if not storage.resizable()]
    ranges = _private_file_mappings() if foreign else []
    for storage in foreign:
        if any(storage.data_ptr() in addresses for addresses in ranges):
            storage._swap_data_ptr_(former := storage.clone())
            if torch._C._storage_Use_Count(storage._cdata) > _OUR_REFERENCES:
                _mappings[storage] = former


def _private_file_mappings() -> list[range]:
    """A shared mapping is left alone, since writes to it are meant to reach the file and other processes."""
    rows = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines()]
    spans = [span.split(b"-") for span, access, _, _, inode, *_ in rows if access.endswith(b"p") and int(inode)]
    return [range(int(start, 16), int(end, 16)) for start, end in spans]
