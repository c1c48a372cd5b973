"""LLVM's types and constants for our dtypes."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from cinn_py.codegen.module import Type, Value
from cinn_py.ir import dtypes
from cinn_py.specs import numpy_dtype


@functools.cache
def integer_type(bits: int) -> Type:
    return Type(f"i{bits}", f"i{bits}")


I1, I8, I32, I64 = map(integer_type, (1, 8, 32, 64))
HALF = Type("half", "f16")
_FLOATS = {"float32": Type("float", "f32"), "float64": Type("double", "f64")}


def register_type(dtype: str) -> Type:
    """The type of a value in a register. A half-precision value is held as its 16 bits."""
    return I1 if dtype == dtypes.BOOL else memory_type(dtype)


@functools.cache
def memory_type(dtype: str) -> Type:
    return _FLOATS.get(dtype) or integer_type(8 * dtypes.itemsize(dtype))


def array_of(element: Type, count: int) -> Type:
    return Type(f"[{count} x {element}]")


@functools.cache
def vector_of(element: Type, lanes: int | None) -> Type:
    return element if lanes is None else Type(f"<{lanes} x {element}>", f"v{lanes}{element.suffix}", lanes, element)


def lanes_of(value: Value) -> int | None:
    return value.type.lanes


def shaped_like(value: Value, element: Type) -> Type:
    return vector_of(element, value.type.lanes)


def constant(value: Any, dtype: str) -> Value:
    if dtype in dtypes.HALVES:
        return memory_type(dtype)(int(np.array(value, numpy_dtype(dtype)).view(np.int16)))
    if dtype in dtypes.FLOATS:
        return _FLOATS[dtype](f"0x{struct.pack('>d', value).hex().upper()}")
    return register_type(dtype)(int(value))


def zeros(kind: Type) -> Value:
    return kind("zeroinitializer")


def constant_in_lanes(scalar: Value, lanes: int | None) -> Value:
    return scalar if lanes is None else vector_of(scalar.type, lanes)(f"splat ({scalar.text})")


def filled_like(value: Value, scalar: Value) -> Value:
    """The constant `scalar`, in each lane that `value` has."""
    return constant_in_lanes(scalar, value.type.lanes)


def integers(element: Type, numbers: Sequence[int]) -> Value:
    return vector_of(element, len(numbers))(f"<{', '.join([f'{element.text} {n}' for n in numbers])}>")
