"""One description of a Paddle model, whichever format it was read from.

Values are known by name. Feeds and weights have their own names in both formats. Other PIR values are
called `%7`, or `%7.0`, `%7.1`, ... for the tensors of a list, and are assigned once. Legacy variables
keep their names and may be assigned many times, also from inside a block.

The shapes that Paddle declares for intermediate values are left out, because some of them are wrong.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import DTypeError
from cinn_py.support.immutable import immutable
from cinn_py.support.snapshots import Frozen

Format: TypeAlias = Literal["pir", "legacy"]

Slot: TypeAlias = int | str
"""Where an op takes an operand or leaves a result: a position in PIR, a name such as "X" in legacy."""

Slots: TypeAlias = Mapping[Slot, tuple[str, ...]]
"""The values in each slot: one for a tensor, several for a list. Empty slots are left out."""

_SPELLINGS = (
    # name, code in legacy programs and in weight files, PIR element type
    ("bool", 0, "0.t_bool"),
    ("int16", 1, "0.t_i16"),
    ("int32", 2, "0.t_i32"),
    ("int64", 3, "0.t_i64"),
    ("float16", 4, "0.t_f16"),
    ("float32", 5, "0.t_f32"),
    ("float64", 6, "0.t_f64"),
    ("uint8", 20, "0.t_ui8"),
    ("int8", 21, "0.t_i8"),
    ("bfloat16", 22, "0.t_bf16"),
    ("complex64", 23, "0.t_c64"),
    ("complex128", 24, "0.t_c128"),
)
_UNSET_CODE = -1

DTYPE_BY_CODE = {code: name for name, code, _ in _SPELLINGS}
DTYPE_BY_PIR_TYPE = {pir_type: name for name, _, pir_type in _SPELLINGS}


def dtype_of_code(code: int) -> str | None:
    """The dtype that a legacy attribute such as `out_dtype` names, or None if it is unset."""
    if code == _UNSET_CODE:
        return None
    if code not in DTYPE_BY_CODE:
        raise DTypeError(f"Paddle's dtype code {code} is not that of any of {', '.join(DTYPE_BY_CODE.values())}")
    return DTYPE_BY_CODE[code]


@dataclass(frozen=True)
class Variable:
    """A feed, a fetch or a weight, as the program declares it. A free dimension is None."""

    name: str
    dtype: str
    dims: tuple[int | None, ...]


@dataclass(frozen=True)
class Fetch:
    """An output of the model: the name that its users know, and the value that it returns."""

    name: str
    value: str
    declared: Variable | None = field(default=None, compare=False)
    """The dtype and shape that the file declares, if the output is a tensor."""


@dataclass(frozen=True)
class Op:
    """One op, spelled as in its file but without a dialect prefix.

    Attributes are bools, ints, floats, strings and tuples of those. A PIR dtype is its name, or None
    when unset. Legacy does not mark dtypes, so they stay ints: see `dtypes.dtype_of_code`.
    """

    type: str
    layer: str
    """Tells this op from the others of its type, in error messages."""
    operands: Slots
    results: Slots
    attributes: Mapping[str, Any]
    blocks: tuple[Block, ...] = ()

    def operands_in(self, *slots: Slot) -> tuple[str, ...]:
        """The values in the first filled slot. `operands_in(0, "X")` serves both formats."""
        return _first_filled(self.operands, slots)

    def results_in(self, *slots: Slot) -> tuple[str, ...]:
        """The values in the first filled slot. `results_in(0, "Out")` serves both formats."""
        return _first_filled(self.results, slots)


@dataclass(frozen=True)
class Block:
    """A branch or a loop body, which may read the values around it.

    Only PIR blocks have arguments and results; legacy ones assign to the variables around them.
    """

    ops: tuple[Op, ...]
    arguments: tuple[str, ...] = ()
    results: tuple[str, ...] = ()


@immutable
class ProgramFile:
    """What the program file says on its own: the weights are declared, but not yet read."""

    format: Format
    feeds: tuple[Variable, ...]
    fetches: tuple[Fetch, ...]
    ops: tuple[Op, ...]
    weights: tuple[Variable, ...]


@immutable
class StoredWeights(Mapping[str, NDArray[Any]]):
    """A model's weights. A large one stays in its file until it is looked up."""

    stored: Mapping[str, Frozen]

    def __getitem__(self, name: str) -> NDArray[Any]:
        return np.asarray(self.stored[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)


@dataclass(frozen=True, eq=False)
class PaddleModel:
    """A program with its weights. Feeds and fetches are in calling order, and are not among the ops."""

    path: Path
    """The program file."""
    format: Format
    feeds: tuple[Variable, ...]
    fetches: tuple[Fetch, ...]
    ops: tuple[Op, ...]
    weights: Mapping[str, NDArray[Any]]
    """Read-only arrays."""

    def all_ops(self) -> Iterator[Op]:
        """Every op in file order, including those inside branches and loops."""
        return _walk(self.ops)


def names_in(slots: Slots) -> list[str]:
    return [name for names in slots.values() for name in names]


def _walk(ops: tuple[Op, ...]) -> Iterator[Op]:
    for op in ops:
        yield op
        for block in op.blocks:
            yield from _walk(block.ops)


def _first_filled(values: Slots, slots: tuple[Slot, ...]) -> tuple[str, ...]:
    return next((values[slot] for slot in slots if slot in values), ())
