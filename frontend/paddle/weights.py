"""Weight files: tensor records back to back, with no names.

A record is, little-endian and unpadded:

    u32 0 | u64 levels | per level: u64 size, bytes | u32 0 | u32 size, TensorDesc | row-major data

Records follow the sorted names of the weights, so only their shapes and dtypes can show that a file
belongs to another model.
"""

import math
from collections.abc import Iterable
from pathlib import Path

from cinn_py.errors import ModelFormatError
from cinn_py.frontend.paddle.contents import Damage, errors_about, open_weight_file
from cinn_py.frontend.paddle.model import DTYPE_BY_CODE, Variable
from cinn_py.specs import numpy_dtype
from cinn_py.support.snapshots import Frozen, Snapshot

# The protobuf keys of TensorDesc's two fields.
_DTYPE_KEY = 0x08
_DIM_KEY = 0x10


def read_weights(path: Path, declared: Iterable[Variable]) -> dict[str, Frozen]:
    return weights_in(path, open_weight_file(path), declared)


def weights_in(path: Path, contents: Snapshot, declared: Iterable[Variable]) -> dict[str, Frozen]:
    """The arrays in the file's records, each checked against its declaration."""
    cursor = _Cursor(contents)
    variables = sorted(declared, key=lambda variable: variable.name)
    weights: dict[str, Frozen] = {}
    with errors_about(path):
        for variable in variables:
            if not cursor.remaining:
                raise _mismatch(path, f"it ends after {len(weights)} of {len(variables)} weights")
            try:
                stored = _read_header(cursor, variable.name)
                if not _fits(stored, variable):
                    raise _mismatch(path, f"{variable.name!r} should be {_type(variable)}, but is {_type(stored)}")
                weights[variable.name] = _read_data(cursor, stored)
            except Damage as damage:
                raise Damage(f"at the weight {variable.name!r}, {damage}") from None
    if cursor.remaining:
        raise _mismatch(path, f"{cursor.remaining:,} bytes follow the last of {len(variables)} weights")
    return weights


class _Cursor:
    """Reads bytes in order, and never past their end."""

    def __init__(self, contents: Snapshot) -> None:
        self.contents, self._position = contents, 0

    @property
    def remaining(self) -> int:
        return self.contents.size - self._position

    def skip(self, size: int) -> int:
        """Advance by `size` bytes, and give the position before them."""
        if size > self.remaining:
            raise Damage(f"the record is truncated ({size:,} more bytes are needed, and {self.remaining:,} are left)")
        self._position += size
        return self._position - size

    def take(self, size: int) -> bytes:
        return self.contents.read(self.skip(size), self._position)

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise Damage("a number in the record's header has no end")


def _read_header(cursor: _Cursor, name: str) -> Variable:
    _expect_version_zero(cursor)
    for _ in range(cursor.unsigned(8)):  # Sequence offsets, which mean nothing for a weight.
        cursor.skip(cursor.unsigned(8))
    _expect_version_zero(cursor)

    # Two fields are decoded here so that PIR models need not import protobuf.
    description = _Cursor(Snapshot(cursor.take(cursor.unsigned(4))))
    fields: dict[int, list[int]] = {}
    while description.remaining:
        key = description.varint()
        fields.setdefault(key, []).append(description.varint())
    codes, dims = fields.pop(_DTYPE_KEY, []), fields.pop(_DIM_KEY, [])
    if fields or len(codes) != 1 or codes[0] not in DTYPE_BY_CODE:
        raise Damage("the record's header does not describe a tensor of a known dtype")
    return Variable(name, DTYPE_BY_CODE[codes[0]], tuple(dims))


def _expect_version_zero(cursor: _Cursor) -> None:
    if cursor.unsigned(4) != 0:
        raise Damage("the bytes are not a tensor record")


def _read_data(cursor: _Cursor, stored: Variable) -> Frozen:
    dtype = numpy_dtype(stored.dtype)
    shape = [dim for dim in stored.dims if dim is not None]
    offset = cursor.skip(math.prod(shape) * dtype.itemsize)
    try:
        return cursor.contents.array(offset, tuple(shape), dtype)
    except ModelFormatError:  # a ValueError too, but already explained
        raise
    except ValueError as error:
        raise Damage(f"no array can have the shape {shape}") from error


def _fits(stored: Variable, declared: Variable) -> bool:
    """Paddle's quantiser leaves int8 weights declared as float32, and declares scales of any rank as vectors."""
    if declared.name.endswith(("@scale", "@zero_point")) and len(declared.dims) == 1:
        return stored.dtype == declared.dtype and math.prod(n or 0 for n in stored.dims) == declared.dims[0]
    return (
        (stored.dtype == declared.dtype or (stored.dtype, declared.dtype) == ("int8", "float32"))
        and len(stored.dims) == len(declared.dims)
        and all(wanted in (None, found) for found, wanted in zip(stored.dims, declared.dims, strict=True))
    )


def _type(variable: Variable) -> str:
    return f"{variable.dtype}{list(variable.dims)}"


def _mismatch(path: Path, evidence: str) -> ModelFormatError:
    return ModelFormatError(
        f"{path} does not fit the program: {evidence}. It holds another model's weights, or is damaged. "
        "Use the program and the weights of one export."
    )
