"""Compiled images on disk, one file for each key. Nothing that goes wrong here stops a program from running."""

import contextlib
import functools
import os
import stat
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import xxhash

from cinn_py.errors import AllocationError, ModelFormatError
from cinn_py.runtime.image import Image
from cinn_py.runtime.image_file import read_image, write_image
from cinn_py.support.files import UNFINISHED_SUFFIX, atomic_writer
from cinn_py.support.system import IMPORT_TIME

MAX_BYTES = 4 << 30
MAX_ENTRIES = 2048

_ENTRY = ".cinn-image"
_ABANDONED_AFTER_SECONDS = 3600


class Entry(NamedTuple):
    path: Path
    bytes: int
    last_use: int  # in nanoseconds


def folder() -> Path:
    if setting := os.environ.get("CINN_PY_CACHE"):
        return Path(os.path.expanduser(setting))
    import platformdirs

    return platformdirs.user_cache_path("cinn_py")


def load(key: str) -> Image | None:
    """The image stored under `key`, unless it is missing or damaged."""
    path = _entry_path(key)
    try:
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None  # it holds code that we would run, and someone else could have written it
            image = read_image(file, path.name, path.name.encode())
    except (OSError, AllocationError, ModelFormatError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # eviction reads this as the time of last use
    return image


def store(key: str, image: Image, *, evicts: bool = True) -> None:
    """Keep `image` under `key`. Other processes see the whole entry or none of it."""
    path = _entry_path(key)
    try:
        if _source_has_changed():
            return
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_writer(path, 0o600) as file:
            write_image(file, image, path.name.encode())
        if evicts:
            _evict(newest=path)
    except OSError as error:
        warnings.warn(
            f"cannot write to the cache in {path.parent} ({error.strerror}), so the next run will compile again; "
            "set CINN_PY_CACHE to a writable folder",
            RuntimeWarning,
            stacklevel=1,  # one place, so that Python shows it once
        )


def entries() -> list[Entry]:
    return _files_ending(_ENTRY)


def clear() -> int:
    """Delete the entries, and nothing else that the folder holds. Gives their number."""
    doomed = entries()
    for entry in doomed:
        entry.path.unlink(missing_ok=True)
    return len(doomed)


@functools.cache
def source_digest() -> str:
    """A digest of the compiler itself, for keys: with it, an edit or an upgrade never serves stale code."""
    import llvmlite  # loading a model needs only the digest of the package

    return xxhash.xxh3_128_hexdigest(f"{llvmlite.__version__} {package_digest()}".encode())


@functools.cache
def package_digest() -> str:
    digest = xxhash.xxh3_128()
    for name, path in _source_files():
        with open(path, "rb") as file:
            digest.update(os.fsencode(name) + b"\0" + file.read() + b"\0")
    return digest.hexdigest()


def _source_files() -> Iterator[tuple[str, str]]:
    """Yields each source file's name within the package, and its path."""
    package = os.path.dirname(os.path.dirname(__file__))
    for parent, children, names in os.walk(package, followlinks=True):
        children[:] = sorted(set(children) - {"__pycache__"})
        for name in sorted(names):
            if name.endswith((".py", ".ll")) and not name.startswith("."):
                yield f"{parent.removeprefix(package)}/{name}", f"{parent}/{name}"


def _source_has_changed() -> bool:
    """Whether the source changed after import. The process may then mix two compilers, which no digest describes."""
    return any(IMPORT_TIME < os.stat(path).st_ctime <= time.time() for _, path in _source_files())


def _entry_path(key: str) -> Path:
    return folder() / (xxhash.xxh3_128_hexdigest(key.encode(errors="surrogatepass")) + _ENTRY)


def _evict(newest: Path) -> None:
    """Delete the least recently used entries beyond the limits, and whatever killed writers left behind."""
    for entry in _files_ending(UNFINISHED_SUFFIX):
        if time.time_ns() - entry.last_use > _ABANDONED_AFTER_SECONDS * 10**9:
            with contextlib.suppress(OSError):
                entry.path.unlink()
    total_bytes = 0
    latest_first = sorted(entries(), key=lambda entry: (entry.path == newest, entry.last_use), reverse=True)
    for count, entry in enumerate(latest_first, start=1):
        total_bytes += entry.bytes
        if entry.path != newest and (total_bytes > MAX_BYTES or count > MAX_ENTRIES):
            with contextlib.suppress(OSError):
                entry.path.unlink()


def _files_ending(suffix: str) -> list[Entry]:
    found = []
    for path in folder().glob(f"*{suffix}"):
        with contextlib.suppress(OSError):  # another process may be evicting
            status = path.stat()
            found.append(Entry(path, status.st_size, status.st_mtime_ns))
    return found
