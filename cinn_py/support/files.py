"""Paths, atomic writes and Git LFS pointers."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cinn_py.errors import ArgumentError, ModelFormatError

UNFINISHED_SUFFIX = ".cinn-unfinished"


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a path must be a string or a Path, not {type(path).__name__}")
    if "\0" in os.fsdecode(path):
        raise ArgumentError(f"a path cannot hold a null character, as {path!r} does")
    return Path(os.path.expanduser(os.fsdecode(path)))


def refuse_lfs_pointer(name: object, first_bytes: bytes) -> None:
    if first_bytes.startswith(b"version https://git-lfs"):
        raise ModelFormatError(f"{name} is a Git LFS pointer, not the file itself; run `git lfs pull`")


@contextlib.contextmanager
def atomic_writer(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` if the block succeeds, so that no reader sees a partial write."""
    unfinished = path.parent / f".{os.urandom(8).hex()}{UNFINISHED_SUFFIX}"
    try:
        with open(unfinished, "xb", opener=functools.partial(os.open, mode=mode)) as file:
            yield file
        unfinished.replace(path)
    finally:
        with contextlib.suppress(OSError):
            unfinished.unlink()
