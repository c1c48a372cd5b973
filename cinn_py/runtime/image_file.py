"""An image as a file.

The file holds a header, a JSON description, the code, the small constants and a checksum. The checksum also covers a
key, which says what the image is for and is not stored: an image that is copied into another's place is therefore
damaged. The description names each weight by its digest. The weights follow, unless the cache keeps them apart.
"""

import base64
import itertools
import json
import os
import struct
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np
import xxhash

from cinn_py.errors import ModelFormatError
from cinn_py.runtime import weights
from cinn_py.runtime.image import Fault, Image, Step
from cinn_py.runtime.weights import Weight
from cinn_py.specs import TensorSpec

_FORMAT = b"cinnpy06"  # change it with the layout: the cached support code outlives releases
_HEADER = struct.Struct("<8sQQQ")  # the format, and the sizes of the description, the code and the constants
CHECKSUM_BYTES = 16

FindWeights = Callable[[Mapping[str, int]], list[Weight | None]]
"""Gives the weights that have these digests and sizes, with None for one that is missing or damaged."""


def write_image(file: BinaryIO, image: Image, key: bytes, *, with_weights: bool = True) -> None:
    description = {
        "inputs": [vars(spec) for spec in image.inputs],
        "outputs": [vars(spec) for spec in image.outputs],
        "dims": image.dims,
        "faults": [vars(fault) for fault in image.faults],
        "steps": [vars(step) for step in image.steps],
        "handed_over": image.handed_over,
        "updated": image.updated,
        "hints": image.hints,
        "state": [base64.b64encode(initial).decode() for initial in image.state],
        "parts": [len(part) for part in image.parts],
        "weights": [(slot, weight.digest, weight.data.size) for slot, weight in image.weights.items()],
    }
    text = json.dumps(description, default=int).encode()  # `default` is for NumPy's integers
    parts = text, b"".join([*image.parts, image.code]), image.constants.tobytes()
    body = b"".join([_HEADER.pack(_FORMAT, *map(len, parts)), *parts])
    file.writelines([body, checksum_of(key, body)])
    if with_weights:
        file.writelines(data.data for data in dict(image.weights.values()).values())


def read_image(file: BinaryIO, name: str, key: bytes, find_weights: FindWeights | None = None) -> Image:
    """The image in the rest of `file`. It gets memory of its own, so no later write to the file disturbs it."""
    damaged = ModelFormatError(f"{name} is damaged: its checksum does not match")
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    file.seek(start)
    header = file.read(_HEADER.size).ljust(_HEADER.size)
    file_format, *sizes = _HEADER.unpack(header)
    if start + _HEADER.size + sum(sizes) > end:
        raise damaged
    text, code, constants = map(file.read, sizes)
    if checksum_of(key, header, text, code, constants) != file.read(CHECKSUM_BYTES):
        raise damaged
    if file_format != _FORMAT:
        raise ModelFormatError(f"{name} was written by another version of cinn_py")

    description = json.loads(text, object_hook=_lists_as_tuples)
    wanted = {digest: size for _, digest, size in description["weights"]}
    found = {x.digest: x for x in (find_weights(wanted) if find_weights else _weights_in(file, wanted)) if x}
    if len(found) < len(wanted) or file.read(1):
        raise damaged
    cuts = [0, *itertools.accumulate(description["parts"])]
    return Image(
        inputs=tuple(TensorSpec(**fields) for fields in description["inputs"]),
        outputs=tuple(TensorSpec(**fields) for fields in description["outputs"]),
        dims=description["dims"],
        code=code[cuts[-1] :],
        constants=np.frombuffer(constants, np.uint8),
        faults=tuple(Fault(**fields) for fields in description["faults"]),
        steps=tuple(Step(**fields) for fields in description["steps"]),
        handed_over=description["handed_over"],
        updated=description["updated"],
        parts=tuple([code[first:last] for first, last in itertools.pairwise(cuts)]),
        state=tuple(map(base64.b64decode, description["state"])),
        hints=tuple(map(tuple, description["hints"])),
        weights={slot: found[digest] for slot, digest, _ in description["weights"]},
    )


def checksum_of(*parts: bytes) -> bytes:
    checksum = xxhash.xxh3_128()
    for part in parts:
        checksum.update(part)
    return checksum.digest()


def _weights_in(file: BinaryIO, wanted: Mapping[str, int]) -> list[Weight | None]:
    places = weights.reserve(list(wanted.values()))[::-1]
    return [weights.read(file, digest, places.pop()) for digest in wanted]  # a place that is not needed is freed


def _lists_as_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
