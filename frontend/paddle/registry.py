"""The table of converters, which both file formats share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TypeAlias, TypeVar

from cinn_py.frontend.builder import Builder
from cinn_py.frontend.paddle.call import Call
from cinn_py.frontend.paddle.model import Format
from cinn_py.graph.nodes import Value

Filling: TypeAlias = Value | list[Value] | None
"""What one result slot gets: a tensor, a list of them, or None if that result is not implemented."""
Convert: TypeAlias = Callable[[Builder, Call], Filling | tuple[Filling, ...]]
F = TypeVar("F", bound=Convert)


@dataclass(frozen=True)
class Converter:
    convert: Convert
    into: tuple[str, ...]
    results: tuple[str, ...]


CONVERTERS: dict[str, Converter] = {}
"""By Paddle's op type. One that means different things in the two formats has the prefix `pir:` or `legacy:`."""


def converter(*op_types: str, into: str | Sequence[str] = (), results: Sequence[str] = ()) -> Callable[[F], F]:
    """Register a function of a Builder and a `Call` as the converter of Paddle's `op_types`.

    `into` names the ops that do its main work, for the operator reference. A converter that fills several result
    slots returns a tuple in PIR's order, and gives their legacy names as `results`.
    """

    def register(convert: F) -> F:
        entry = Converter(convert, (into,) if isinstance(into, str) else tuple(into), tuple(results))
        CONVERTERS.update(dict.fromkeys(op_types, entry))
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
