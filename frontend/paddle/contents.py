"""Reading a file's bytes, and saying what is wrong when they are not a model's."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cinn_py.errors import ModelFormatError
from cinn_py.support import limits
from cinn_py.support.files import refuse_lfs_pointer
from cinn_py.support.snapshots import Snapshot, snapshot_of

COPY_AGAIN = "Download or copy it again, or export the model again."
EXPORT_CHECKPOINT = "Load it into its network in Paddle, and export that with paddle.jit.save."

TELLING_BYTES = 64
"""How much of a file `check_kind` looks at."""

_PICKLE = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_GZIP = (b"\x1f\x8b",)
_UNPACK = "is a compressed archive. Unpack it, and pass the model's folder."
_LOOKALIKES: dict[tuple[bytes, ...], str] = {
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "is a web page, as a failed download leaves. Download the raw file.",
    (b"PK\x03\x04",): _UNPACK,
    _GZIP: _UNPACK,
    _PICKLE: f"is a pickle, such as a .pdparams training checkpoint, not an inference file. {EXPORT_CHECKPOINT}",
}


class Damage(Exception):
    """What a decoder found wrong with some bytes. `errors_about` adds whose they are, and the remedy."""


class Excess(Exception):
    """A program exceeds a limit, which the message names."""


@contextmanager
def errors_about(path: Path) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        raise ModelFormatError(f"{path} is damaged: {damage}. {COPY_AGAIN}") from damage
    except Excess as excess:
        raise ModelFormatError(f"{path} is damaged, or is beyond the limit of {excess} for a program.") from excess


def check_op_count(ops: Iterable[object]) -> None:
    """Refuse a program with too many ops, without counting beyond the limit."""
    check_limits(sum(1 for _ in itertools.islice(ops, limits.OPS + 1)), 0)


def check_limits(ops: int, depth: int) -> None:
    if ops > limits.OPS:
        raise Excess(f"{limits.OPS:,} ops")
    if depth > limits.NESTING:
        raise Excess(f"{limits.NESTING} levels of branches and loops")


def read_program_file(path: Path) -> bytes:
    check_program_size(path, path.stat().st_size)
    check_kind(path, contents := path.read_bytes())
    return contents


def open_weight_file(path: Path) -> Snapshot:
    with path.open("rb") as file:
        check_kind(path, file.read(TELLING_BYTES))
        return snapshot_of(file, str(path), os.fstat(file.fileno()).st_size)


def check_program_size(path: Path, size: int) -> None:
    with errors_about(path):
        if size > limits.PROGRAM_BYTES:
            raise Excess(f"{limits.PROGRAM_BYTES >> 20} MiB")


def check_kind(path: Path, contents: bytes, *, is_archive: bool = False) -> None:
    """Refuse an empty file, and the kinds of file that are often mistaken for a model's."""
    if not contents:
        raise ModelFormatError(f"{path} is empty. {COPY_AGAIN}")
    start = contents[:TELLING_BYTES]
    refuse_lfs_pointer(path, start)
    for signatures, explanation in _LOOKALIKES.items():
        if start.startswith(signatures) and not (is_archive and signatures is _GZIP):
            raise ModelFormatError(f"{path} {explanation}")
