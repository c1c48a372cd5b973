"""The part of Paddle 2's protobuf schema that inference needs.

It is built at run time, in a pool of its own. Generated code would be tied to one version of
protobuf, and would clash with Paddle's in a process that imports both.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from cinn_py.frontend.paddle.contents import Damage, check_op_count

_Field = descriptor_pb2.FieldDescriptorProto

# Protobuf's wire types.
_VARINT, _LENGTH_DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}

# Enums are read as ints. Attribute text is read as bytes, since call stacks need not be UTF-8.
_MESSAGES = {
    "Program": {1: "repeated Block blocks"},
    "Block": {3: "repeated Variable variables", 4: "repeated Op ops"},
    "Variable": {1: "string name", 2: "VariableType type", 3: "bool persistable"},
    "VariableType": {1: "int32 kind", 3: "DenseTensor dense"},
    "DenseTensor": {1: "Tensor tensor"},
    "Tensor": {1: "int32 dtype", 2: "repeated int64 dims"},
    "Op": {1: "repeated Slot inputs", 2: "repeated Slot outputs", 3: "string type", 4: "repeated Attribute attributes"},
    "Slot": {1: "string name", 2: "repeated string variables"},
    "Scalar": {1: "int32 kind", 2: "bool boolean", 3: "int64 integer", 4: "double real", 5: "Complex complex"},
    "Complex": {1: "double real", 2: "double imaginary"},
    "Attribute": {
        1: "string name",
        2: "int32 kind",
        3: "int32 int",
        4: "float float",
        5: "bytes string",
        6: "repeated int32 ints",
        7: "repeated float floats",
        8: "repeated bytes strings",
        10: "bool bool",
        11: "repeated bool bools",
        12: "int32 block",
        13: "int64 long",
        14: "repeated int32 blocks",
        15: "repeated int64 longs",
        16: "repeated double doubles",
        17: "string variable",
        18: "repeated string variables",
        19: "double double",
        20: "Scalar scalar",
        21: "repeated Scalar scalars",
    },
}


def parse_program(contents: bytes) -> Any:
    """The `Program` message in the bytes. Its ops are counted before any is decoded."""
    try:
        check_op_count(op for block in _submessages(memoryview(contents), 1) for op in _submessages(block, 4))
        return _program_class().FromString(contents)
    except (DecodeError, UnicodeDecodeError) as error:
        raise Damage("it is truncated, or is not a Paddle program") from error


def _submessages(message: memoryview, number: int) -> Iterator[memoryview]:
    """The bytes of each field with this number, found without decoding the others."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = 0
        for length, byte in enumerate(message[position : position + 10]):
            value |= (byte & 0x7F) << 7 * length
            if byte < 0x80:
                position += length + 1
                return value
        raise DecodeError

    while position < len(message):
        field, wire_type = divmod(varint(), 8)
        if wire_type == _VARINT:
            varint()
        elif wire_type == _LENGTH_DELIMITED:
            size = varint()
            if field == number:
                yield message[position : position + size]
            position += size
        elif wire_type in _FIXED_BYTES:
            position += _FIXED_BYTES[wire_type]
        else:
            raise DecodeError


@cache
def _program_class() -> Any:
    # Paddle writes proto2. The wire format is the same, and proto3 also checks that names are UTF-8.
    schema = descriptor_pb2.FileDescriptorProto(name="paddle_legacy.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        schema.message_type.add(name=name, field=[_field(number, text) for number, text in fields.items()])
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Program"))


def _field(number: int, declaration: str) -> _Field:
    *repeated, type_name, name = declaration.split()
    field = _Field(name=name, number=number, label=_Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL)
    if type_name in _MESSAGES:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{type_name}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{type_name.upper()}")
    return field
