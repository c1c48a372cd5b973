"""The disk cache: programs, weights and kernels, one file each. Nothing that goes wrong here stops a program."""

import contextlib
import functools
import os
import stat
import time
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xxhash

from cinn_py.errors import AllocationError, ModelFormatError
from cinn_py.runtime import weights
from cinn_py.runtime.image import Image
from cinn_py.runtime.image_file import CHECKSUM_BYTES, checksum_of, read_image, write_image
from cinn_py.runtime.weights import Weight
from cinn_py.support.files import UNFINISHED_SUFFIX, atomic_writer
from cinn_py.support.snapshots import CHUNK_BYTES
from cinn_py.support.system import IMPORT_TIME

PROGRAM, WEIGHT, KERNEL = ".cinn-image", ".cinn-weight", ".cinn-kernel"
"""The suffix of each kind of entry."""

MAX_BYTES, MAX_ENTRIES = 4 << 30, 8192
"""The limits for programs and weights together."""
MAX_KERNEL_BYTES, MAX_KERNELS = 512 << 20, 16384
_SHARDS = 16
"""Kernels are bounded in shards, by the first digit of their names, so that storing one need not look at them all."""
_ABANDONED_AFTER_SECONDS = 3600


class Entry(NamedTuple):
    name: str
    bytes: int
    last_use: int  # in nanoseconds


def folder() -> Path:
    if setting := os.environ.get("CINN_PY_CACHE"):
        return Path(os.path.expanduser(setting))
    import platformdirs

    return platformdirs.user_cache_path("cinn_py")


def load(key: str) -> Image | None:
    """The image stored under `key`, unless it or one of its weights is missing or damaged."""
    name = _name_of(key, PROGRAM)
    try:
        with _opened(name) as file:
            return read_image(file, name, name.encode(), _load_weights)
    except (OSError, AllocationError, ModelFormatError):
        return None


def store_weights(wanted: Iterable[Weight]) -> None:
    """Writes those that are missing or damaged. It comes before `store`, which sees only which are missing."""
    with contextlib.suppress(OSError):  # `store` warns
        if not source_has_changed():
            _write_weights(weight for weight in wanted if not _is_stored(weight))


def _write_weights(wanted: Iterable[Weight]) -> None:
    for weight in wanted:
        with _writer(weight.digest + WEIGHT) as file:
            file.write(weight.data.data)


def store(key: str, image: Image, *, evicts: bool = True) -> None:
    """Keep `image` under `key`. Other processes see the whole entry or none of it."""
    name, files = _name_of(key, PROGRAM), {weight.digest + WEIGHT: weight for weight in image.weights.values()}
    with _warning_on_failure():
        if source_has_changed():
            return
        _write_weights(weight for its_name, weight in files.items() if not (folder() / its_name).exists())
        with _writer(name) as file:
            write_image(file, image, name.encode(), with_weights=False)
        if evicts:
            _evict([x for x in _swept_names() if x.endswith((PROGRAM, WEIGHT))], {name, *files}, MAX_BYTES, MAX_ENTRIES)


def load_kernel(key: str) -> bytes | None:
    """What `store_kernels` was given for `key`, unless it is missing or damaged."""
    name = _name_of(key, KERNEL)
    try:
        with _opened(name) as file:
            checksum, contents = file.read(CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    return contents if checksum == checksum_of(name.encode(), contents) else None


def store_kernels(kernels: Mapping[str, bytes]) -> None:
    files = {_name_of(key, KERNEL): contents for key, contents in kernels.items()}
    with _warning_on_failure():
        if not files or source_has_changed():
            return
        for name, contents in files.items():
            with _writer(name) as file:
                file.writelines([checksum_of(name.encode(), contents), contents])
        shards = defaultdict(list)
        for name in _swept_names():
            if name.endswith(KERNEL):
                shards[name[0]].append(name)
        for digit in {name[0] for name in files}:
            _evict(shards[digit], files, MAX_KERNEL_BYTES // _SHARDS, MAX_KERNELS // _SHARDS)


def entries(*kinds: str) -> list[Entry]:
    """The entries of these kinds, or of any."""
    return _entries_named(name for name in _names() if name.endswith(kinds or (PROGRAM, WEIGHT, KERNEL)))


def clear() -> int:
    """Delete the entries, and nothing else that the folder holds. Gives the number of programs."""
    doomed = entries()
    for entry in doomed:
        (folder() / entry.name).unlink(missing_ok=True)
    return sum(entry.name.endswith(PROGRAM) for entry in doomed)


@functools.cache
def source_digest() -> str:
    """A digest of the compiler itself, for keys: with it, an edit or an upgrade never serves stale code."""
    import llvmlite  # loading a model needs only the digest of the package

    return xxhash.xxh3_128_hexdigest(f"{llvmlite.__version__} {package_digest()}".encode())


@functools.cache
def package_digest() -> str:
    digest = xxhash.xxh3_128()
    for name, path in _source_files():
        with open(path, "rb", buffering=0) as file:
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


def source_has_changed() -> bool:
    """Whether the source changed after import. The process may then mix two compilers, which no digest describes."""
    return any(IMPORT_TIME < os.stat(path).st_ctime <= time.time() for _, path in _source_files())


def _name_of(key: str, kind: str) -> str:
    return xxhash.xxh3_128_hexdigest(key.encode(errors="surrogatepass")) + kind


def _opened(name: str) -> BinaryIO:
    """Opens an entry, and marks it as used."""
    file = (folder() / name).open("rb")
    status = os.fstat(file.fileno())
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        file.close()
        raise PermissionError(f"another user could have written {name}")  # and we would run its code
    with contextlib.suppress(OSError):
        os.utime(file.fileno())  # eviction reads this as the time of last use
    return file


def _writer(name: str) -> contextlib.AbstractContextManager[BinaryIO]:
    os.makedirs(parent := folder(), 0o700, exist_ok=True)
    return atomic_writer(parent / name, 0o600)


@contextlib.contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        warnings.warn(
            f"cannot write to the cache in {folder()} ({error.strerror}), so the next run will compile again; "
            "set CINN_PY_CACHE to a writable folder",
            RuntimeWarning,
            stacklevel=1,  # one place, so that Python shows it once
        )


def _load_weights(wanted: Mapping[str, int]) -> list[Weight | None]:
    """The weights that the process holds already, and the others from their files."""
    found = {digest: weights.held(digest) for digest in wanted}
    missing = [digest for digest in wanted if found[digest] is None]
    for digest, place in zip(missing, weights.reserve([wanted[digest] for digest in missing]), strict=True):
        with _opened(digest + WEIGHT) as file:
            found[digest] = weights.read(file, digest, place)
    for digest in wanted.keys() - missing:
        with contextlib.suppress(OSError):
            os.utime(folder() / (digest + WEIGHT))
    return list(found.values())


def _is_stored(weight: Weight) -> bool:
    """Whether the weight's file is there and whole."""
    running = xxhash.xxh3_128()
    with contextlib.suppress(OSError), _opened(weight.digest + WEIGHT) as file:
        while chunk := file.read(CHUNK_BYTES):
            running.update(chunk)
    return running.hexdigest() == weight.digest


def _names() -> list[str]:
    try:
        return os.listdir(folder())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _swept_names() -> list[str]:
    """The names in the folder. On the way, it deletes what killed writers left behind."""
    names = _names()
    for entry in _entries_named([name for name in names if name.endswith(UNFINISHED_SUFFIX)]):
        if time.time_ns() - entry.last_use > _ABANDONED_AFTER_SECONDS * 10**9:
            _delete(entry)
    return names


def _evict(names: Iterable[str], newest: Collection[str], most_bytes: int, most_entries: int) -> None:
    """Delete the least recently used of `names` beyond the limits."""
    total_bytes = 0
    latest_first = sorted(_entries_named(names), key=lambda entry: (entry.name in newest, entry.last_use), reverse=True)
    for count, entry in enumerate(latest_first, start=1):
        total_bytes += entry.bytes
        if entry.name not in newest and (total_bytes > most_bytes or count > most_entries):
            _delete(entry)


def _delete(entry: Entry) -> None:
    with contextlib.suppress(OSError):
        (folder() / entry.name).unlink()


def _entries_named(names: Iterable[str]) -> list[Entry]:
    found, parent = [], os.fspath(folder())
    for name in names:
        with contextlib.suppress(OSError):  # another process may be evicting
            status = os.stat(f"{parent}/{name}")
            found.append(Entry(name, status.st_size, status.st_mtime_ns))
    return found
