"""An image as a file.

The file holds the constants, the code, a JSON description of the rest, a trailer and a checksum. The constants come
first so that one read aligns them. The checksum also covers a key, which says what the image is for and is not stored:
an image that is copied into another's place is therefore damaged.
"""

import itertools
import json
import os
import struct
from typing import Any, BinaryIO

import numpy as np
import xxhash

from cinn_py.errors import ModelFormatError
from cinn_py.runtime import memory
from cinn_py.runtime.image import Fault, Image, Step
from cinn_py.specs import TensorSpec
from cinn_py.support.snapshots import CHUNK_BYTES

_FORMAT = b"cinnpy04"  # change it with the layout: the cached support code outlives releases
_TRAILER = struct.Struct("<QQ8s")  # the sizes of the constants and of the code, and the format
CHECKSUM_BYTES = 16


def write_image(file: BinaryIO, image: Image, key: bytes) -> None:
    description = {
        "inputs": [vars(spec) for spec in image.inputs],
        "outputs": [vars(spec) for spec in image.outputs],
        "dims": image.dims,
        "faults": [vars(fault) for fault in image.faults],
        "steps": [vars(step) for step in image.steps],
        "handed_over": image.handed_over,
        "updated": image.updated,
        "hints": image.hints,
        "parts": [len(part) for part in image.parts],
    }
    code = b"".join([*image.parts, image.code])
    checksum = xxhash.xxh3_128(key)
    for part in (
        np.ascontiguousarray(image.constants).data,
        code,
        json.dumps(description, default=int).encode(),  # `default` is for NumPy's integers
        _TRAILER.pack(image.constants.size, len(code), _FORMAT),
    ):
        file.write(part)
        checksum.update(part)
    file.write(checksum.digest())


def read_image(file: BinaryIO, name: str, key: bytes) -> Image:
    """The image in the rest of `file`. It gets memory of its own, so no later write to the file disturbs it."""
    start = file.tell()
    contents = memory.aligned_bytes(max(file.seek(0, os.SEEK_END) - start, 0), name)
    file.seek(start)
    body, checksum = contents[:-CHECKSUM_BYTES], xxhash.xxh3_128(key)
    for offset in range(0, body.size, CHUNK_BYTES):
        chunk = body[offset : offset + CHUNK_BYTES].data
        file.readinto(chunk)  # type: ignore[attr-defined]
        checksum.update(chunk)
    if body.size < _TRAILER.size or checksum.digest() != file.read(CHECKSUM_BYTES):
        raise ModelFormatError(f"{name} is damaged: its checksum does not match")
    constant_bytes, code_bytes, file_format = _TRAILER.unpack(body[-_TRAILER.size :].data)
    if file_format != _FORMAT:
        raise ModelFormatError(f"{name} was written by another version of cinn_py")

    constants, code, text = np.split(body[: -_TRAILER.size], [constant_bytes, constant_bytes + code_bytes])
    description = json.loads(text.tobytes(), object_hook=_lists_as_tuples)
    *parts, main = (piece.tobytes() for piece in np.split(code, list(itertools.accumulate(description["parts"]))))
    return Image(
        inputs=tuple(TensorSpec(**fields) for fields in description["inputs"]),
        outputs=tuple(TensorSpec(**fields) for fields in description["outputs"]),
        dims=description["dims"],
        code=main,
        constants=constants,
        faults=tuple(Fault(**fields) for fields in description["faults"]),
        steps=tuple(Step(**fields) for fields in description["steps"]),
        handed_over=description["handed_over"],
        updated=description["updated"],
        parts=tuple(parts),
        hints=tuple(map(tuple, description["hints"])),
    )


def _lists_as_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
