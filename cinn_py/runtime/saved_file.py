"""The layout of a `.cinn` file.

    header    the magic, the version of this layout, and the sizes of the next three parts
    label     JSON: which compiler made the image, and for which processor
    program   JSON: what was compiled
    weights   the program's constants
    checksum  of all the above
    image     native code and packed constants, with a checksum of their own

Every later release must read all but the image, whose form is private to the compiler that wrote it.
"""

import itertools
import json
import os
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from cinn_py.errors import ArgumentError, ModelFormatError, UnsupportedError
from cinn_py.runtime.image import Image
from cinn_py.runtime.image_file import CHECKSUM_BYTES, write_image
from cinn_py.support.files import atomic_writer, refuse_lfs_pointer
from cinn_py.support.immutable import immutable
from cinn_py.support.snapshots import Frozen, Snapshot, snapshot_of

MAGIC = b"\x89CINN\r\n\x1a"  # like PNG's, it does not survive a transfer as text
VERSION, VERSION_WITH_STATE = 1, 2
"""Both have one layout. The second keeps a release that knows no state from taking it for inputs."""

_HEADER = struct.Struct("<8sQQQQ")


@immutable
class SavedFile:
    """The part of a `.cinn` file before its checksum, which has been verified."""

    contents: Snapshot
    label: dict[str, Any]
    program_start: int
    weights_start: int

    def program(self) -> Any:
        return json.loads(self.contents.read(self.program_start, self.weights_start))

    def write_again(self, file: BinaryIO, image: Image) -> None:
        file.writelines(self.contents.pieces(0, self.contents.size))
        _finish(file, self.contents.digest, image)


def write_saved(file: BinaryIO, label: object, program: object, weights: Sequence[Frozen], image: Image) -> None:
    texts = [json.dumps(part, separators=(",", ":")).encode() for part in (label, program)]
    checksum, version = xxhash.xxh3_128(), VERSION_WITH_STATE if image.state else VERSION

    def write(part: bytes | memoryview) -> None:
        file.write(part)
        checksum.update(part)

    write(_HEADER.pack(MAGIC, version, *map(len, texts), sum(array.nbytes for array in weights)))
    write(b"".join(texts))
    for array in weights:
        write(np.asarray(array).reshape(-1).view(np.uint8).data)
    _finish(file, checksum.digest(), image)


def _finish(file: BinaryIO, checksum: bytes, image: Image) -> None:
    file.write(checksum)
    write_image(file, image, checksum)


def read_saved(file: BinaryIO, name: str) -> SavedFile:
    """Reads and verifies a `.cinn` file up to its image, and leaves `file` positioned there."""
    start = file.read(_HEADER.size)
    refuse_lfs_pointer(name, start)
    if not start.startswith(MAGIC) or len(start) < _HEADER.size:
        raise ModelFormatError(
            f"{name} is not a saved executable, or is damaged; for a Paddle model, use load_paddle_model and compile"
        )
    _, version, *sizes = _HEADER.unpack(start)
    if version not in (VERSION, VERSION_WITH_STATE):
        raise UnsupportedError(f"{name} has version {version} of the format: it is damaged, or needs a later cinn_py")
    program_start, weights_start, end = itertools.accumulate([_HEADER.size + sizes[0], *sizes[1:]])
    if end <= file.seek(0, os.SEEK_END):
        contents = snapshot_of(file, name, end)
        file.seek(end)
        if file.read(CHECKSUM_BYTES) == contents.digest and contents.read(0, _HEADER.size) == start:
            label = json.loads(contents.read(_HEADER.size, program_start))
            return SavedFile(contents, label, program_start, weights_start)
    raise ModelFormatError(f"{name} is damaged: its checksum does not match; copy or save it again")


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Writes `path` so that, whatever happens, it holds either its old contents or all that `write` gives."""
    destination = Path(os.path.realpath(path))
    try:
        if destination.exists() and not destination.is_file():
            raise ArgumentError(f"cannot write {path}: it is not a regular file")
        with atomic_writer(destination) as file:
            if destination.exists():
                os.fchmod(file.fileno(), destination.stat().st_mode)
            write(file)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror or error}") from error
