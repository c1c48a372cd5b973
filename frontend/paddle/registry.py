"""The table of converters, which both file formats share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TypeAlias, TypeVar

from cinn_py.errors import UnsupportedError
from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.model import Format
from cinn_py.graph.nodes import Value
from cinn_py.runtime import model_index

Filling: TypeAlias = Value | list[Value] | None
"""What one result slot gets: a tensor, a list of them, or None if that result is not implemented."""
Convert: TypeAlias = Callable[[Builder, Call], Filling | tuple[Filling, ...]]
ConvertComplex: TypeAlias = Callable[[Builder, Call, Convert], Filling | tuple[Filling, ...]]
F = TypeVar("F", bound=Convert)
C = TypeVar("C", bound=ConvertComplex)


@dataclass(frozen=True)
class Converter:
    plain: Convert
    into: tuple[str, ...]
    results: tuple[str, ...]
    takes_complex: bool = False

    def convert(self, b: Builder, op: Call) -> Filling | tuple[Filling, ...]:
        if self.takes_complex or not op.is_complex:
            return self.plain(b, op)
        if (convert := _COMPLEX_CONVERTERS.get(op.type.removesuffix("_"))) is None:
            raise UnsupportedError("it is not implemented for complex tensors")
        return convert(b, op, self.plain)


CONVERTERS: dict[str, Converter] = model_index.CONVERTERS
"""By Paddle's op type. One that means different things in the two formats has the prefix `pir:` or `legacy:`."""
_COMPLEX_CONVERTERS: dict[str, ConvertComplex] = {}


def converter(
    *op_types: str, into: str | Sequence[str] = (), results: Sequence[str] = (), takes_complex: bool = False
) -> Callable[[F], F]:
    """Register a function of a Builder and a `Call` as the converter of Paddle's `op_types`.

    `into` names the ops that do its main work, for the operator reference. A converter that fills several result
    slots returns a tuple in PIR's order, and gives their legacy names as `results`. Only one that
    `takes_complex` is given `Complex` operands.
    """

    def register(convert: F) -> F:
        entry = Converter(convert, (into,) if isinstance(into, str) else tuple(into), tuple(results), takes_complex)
        CONVERTERS.update(dict.fromkeys(op_types, entry))
        return convert

    return register


def complex_converter(*op_types: str) -> Callable[[C], C]:
    """Register what converts these ops when an operand or their dtype is complex. It also gets the real converter."""

    def register(convert: C) -> C:
        _COMPLEX_CONVERTERS.update(dict.fromkeys(op_types, convert))
        return convert

    return register


def find_converter(op_type: str, format: Format, table: Mapping[str, Converter] | None = None) -> Converter | None:
    """PIR marks the in-place form of an op with a trailing underscore; it shares the plain form's converter."""
    spellings = [f"{prefix}{name}" for name in (op_type, op_type.removesuffix("_")) for prefix in (f"{format}:", "")]
    table = table or CONVERTERS
    return next((table[spelling] for spelling in spellings if spelling in table), None)


def paddle_ops_using(op_name: str) -> list[str]:
    """The types of the Paddle ops that map to our op `op_name`."""
    return sorted({spelling.rpartition(":")[2] for spelling, entry in CONVERTERS.items() if op_name in entry.into})


import_module("cinn_py.frontend.paddle.converters")  # they fill the table, before any user can add to it
