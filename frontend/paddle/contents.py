"""Reading a file's bytes, and saying what is wrong when they are not a model's."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cinn_py import limits
from cinn_py.errors import ModelFormatError

COPY_AGAIN = "Download or copy it again, or export the model again."
EXPORT_CHECKPOINT = "Load it into its network in Paddle, and export that with paddle.jit.save."

# A mapping holds a file descriptor, and a model may have thousands of small files, one per weight.
_SMALLEST_MAPPED = 1 << 18

_PICKLE = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_GZIP = (b"\x1f\x8b",)
_UNPACK = "is a compressed archive. Unpack it, and pass the model's folder."
_LOOKALIKES: dict[tuple[bytes, ...], str] = {
    (b"version https://git-lfs",): "is a Git LFS pointer, not the file itself. Run `git lfs pull` in its repository.",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "is a web page, as a failed download leaves. Download the raw file.",
    (b"PK\x03\x04",): _UNPACK,
    _GZIP: _UNPACK,
    _PICKLE: f"is a pickle, such as a .pdparams training checkpoint, not an inference file. {EXPORT_CHECKPOINT}",
}


class Damage(Exception):
    """What a decoder found wrong with some bytes. `blaming` adds whose they are, and the remedy."""


class Excess(Exception):
    """The limit that a program goes beyond."""


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        raise ModelFormatError(f"{path} is damaged: {damage}. {COPY_AGAIN}") from damage
    except Excess as excess:
        raise ModelFormatError(f"{path} is damaged, or is beyond the limit of {excess} for a program.") from excess


def check_limits(ops: int, depth: int) -> None:
    if ops > limits.OPS:
        raise Excess(f"{limits.OPS:,} ops")
    if depth > limits.NESTING:
        raise Excess(f"{limits.NESTING} levels of branches and loops")


def read_contents(path: Path, *, is_archive: bool = False) -> memoryview:
    """A read-only view of the file. All but small files are mapped, so their bytes cost nothing until used."""
    with path.open("rb") as file:
        if path.stat().st_size < _SMALLEST_MAPPED:
            contents = memoryview(file.read())
        else:
            contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    check_kind(path, contents, is_archive=is_archive)
    return contents


def check_kind(path: Path, contents: bytes | memoryview, *, is_archive: bool = False) -> None:
    """Refuse an empty file, and the kinds of file that are often mistaken for a model's."""
    if not contents:
        raise ModelFormatError(f"{path} is empty. {COPY_AGAIN}")
    start = bytes(contents[:64])
    for signatures, explanation in _LOOKALIKES.items():
        if start.startswith(signatures) and not (is_archive and signatures is _GZIP):
            raise ModelFormatError(f"{path} {explanation}")
