"""The annotations of an op's parameters, which check and normalise its arguments before its function runs."""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, DTypeError, ShapeError
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import as_extent, as_shape

__all__ = [
    "ALL_AXES", "Axes", "Axis", "Bits", "Bools", "DType", "Floats", "Indices", "Integers", "Ints", "NewAxis", "Numbers",
    "Paddings", "Scalar", "Shape", "Size", "Sizes", "Tensors",
]  # fmt: skip


class Typed(Protocol):
    """A tensor of the IR or a value of the graph."""

    @property
    def shape(self) -> ir.Shape: ...
    @property
    def dtype(self) -> str: ...


@dataclass(frozen=True)
class Holds:
    """Marks a tensor parameter, and lists its dtypes. A number may stand for the tensor."""

    dtypes: tuple[str, ...]
    many: bool = False


@dataclass(frozen=True)
class Setting:
    """Marks any other parameter. `normalise` also gets the rank of the op's first tensor."""

    normalise: Callable[[Any, int], Any]
    names_axes: bool = False
    is_geometry: bool = True


def _whole(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ArgumentError(f"expected a whole number, not {value!r}") from None


def as_list(values: Any) -> list[Any]:
    """`values` as a list. A single item becomes a list of one."""
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


def normal_axis(axis: Any, rank: int) -> int:
    """An axis counted from the front."""
    if not -rank <= _whole(axis) < rank:
        choices = f"use one from {-rank} to {rank - 1}" if rank else "a 0-d tensor has none"
        raise ShapeError(f"axis {axis} is out of range for rank {rank}; {choices}")
    return _whole(axis) % rank


def normal_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given. None means all of them."""
    result = tuple(range(rank)) if axes is None else tuple([normal_axis(axis, rank) for axis in as_list(axes)])
    if len(set(result)) < len(result):
        raise ShapeError(f"the axes {as_list(axes)} name one axis twice")
    return result


def _dtype(value: Any, _: int) -> str:
    if (name := dtypes.named(value)) not in dtypes.ALL:
        raise DTypeError(f"a tensor cannot hold {name}; use one of {', '.join(dtypes.ALL)}")
    return name


def _scalar(value: Any, _: int) -> ir.Operand:
    number = value.item() if isinstance(value, np.generic) else value
    return number if isinstance(number, bool | int | float) else as_extent(number)


def _real(value: Any, _: int) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise ArgumentError(f"expected a number, not {value!r}")
    return float(value)


def _text(value: Any, _: int) -> str:
    if not isinstance(value, str):
        raise ArgumentError(f"expected a string, not {value!r}")
    return value


def _pairs(values: Any, _: int) -> tuple[tuple[ir.Extent, ir.Extent], ...]:
    pairs = [as_list(pair) for pair in as_list(values)]
    if any(len(pair) not in (1, 2) for pair in pairs):
        raise ArgumentError(f"expected a number or a (before, after) pair for each axis, not {values!r}")
    return tuple([(as_extent(pair[0]), as_extent(pair[-1])) for pair in pairs])


def one_of(choices: tuple[Any, ...]) -> Setting:
    def normalise(value: Any, _: int) -> Any:
        if value not in choices:
            raise ArgumentError(f"expected one of {', '.join(map(repr, choices))}, not {value!r}")
        return value

    return Setting(normalise)


Floats = Annotated[ir.Tensor, Holds(dtypes.FLOATS)]
Numbers = Annotated[ir.Tensor, Holds(dtypes.NUMBERS)]
Integers = Annotated[ir.Tensor, Holds(dtypes.INTEGERS)]
Bits = Annotated[ir.Tensor, Holds((dtypes.BOOL, *dtypes.INTEGERS))]
Bools = Annotated[ir.Tensor, Holds((dtypes.BOOL,))]
Indices = Annotated[ir.Tensor, Holds(("int32", "int64"))]
Tensors = Annotated[Sequence[ir.Tensor], Holds(dtypes.ALL, many=True)]

Axis = Annotated[int, Setting(normal_axis, names_axes=True)]
Axes = Annotated[tuple[int, ...], Setting(normal_axes, names_axes=True)]
ALL_AXES: Any = None
"""The default of an `Axes` parameter that means every axis."""
NewAxis = Annotated[int, Setting(lambda axis, rank: normal_axis(axis, rank + 1))]
"""An axis of a result that has one more than the operand."""
DType = Annotated[str, Setting(_dtype, is_geometry=False)]
Shape = Annotated[tuple[int | ir.Expr, ...], Setting(lambda shape, _: as_shape(shape))]
Size = Annotated[int | ir.Expr, Setting(lambda size, _: as_extent(size))]
Sizes = Annotated[
    tuple[int | ir.Expr, ...], Setting(lambda sizes, _: tuple([as_extent(size) for size in as_list(sizes)]))
]
"""A list of sizes, which unlike a shape may be negative."""
Ints = Annotated[tuple[int, ...], Setting(lambda values, _: tuple([_whole(value) for value in as_list(values)]))]
Paddings = Annotated[tuple[tuple[int | ir.Expr, int | ir.Expr], ...], Setting(_pairs)]
"""(before, after) for each axis; one number serves for both."""
Scalar = Annotated[float | ir.Expr, Setting(_scalar, is_geometry=False)]
"""A Python number, or a size."""

PLAIN: dict[Any, Holds | Setting] = {
    ir.Tensor: Holds(dtypes.ALL),
    int: Setting(lambda value, _: _whole(value)),
    float: Setting(_real, is_geometry=False),
    str: Setting(_text),
    bool: Setting(lambda value, _: bool(value), is_geometry=False),
}
"""The meaning of each plain annotation. `Literal[...]` and `... | None` work too."""
