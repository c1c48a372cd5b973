"""Tensors, and the stages that fill them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import DTypeError, ShapeError
from cinn_py.ir import dtypes, indices
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Checked, Expr, Extent, Load, Operand, Prim, Shape, Var
from cinn_py.ir.rewriting import accesses, expressions, written
from cinn_py.ir.shapes import as_shape, size_of, strides_of
from cinn_py.ir.stmt import Body, If
from cinn_py.ir.tracing import Requirement, current_trace
from cinn_py.ir.values import as_expr, minimum


class Tensor:
    """A named array. Indexing it gives an expression; an index that is integer data is checked."""

    def __init__(self, shape: Iterable[Extent], dtype: str, name: str) -> None:
        self.shape: Shape = as_shape(shape)
        self.dtype = dtypes.named(dtype)
        self.name = name
        self.stages: list[Stage] = []
        """The stages that write it, in order: none for a placeholder, and one for the result of `compute`."""
        self.requirements: list[Requirement] = []
        """What the op that made it asks of the free dimensions, if that op was called outside a graph."""

    @cached_property
    def strides(self) -> Shape:
        """The strides in elements: row-major, unless the compiler places the tensor inside a larger one."""
        return strides_of(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Extent:
        return size_of(self.shape)

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"

    def positions(self, at: Any) -> Sequence[Any]:
        """The index for each axis in the subscript `at`."""
        positions = at if isinstance(at, (tuple, list)) else (at,)
        if len(positions) != len(self.shape):
            raise ShapeError(f"{self} takes {self.rank} indices, not {len(positions)}")
        return positions

    def __getitem__(self, at: Any) -> Load:
        return Load(self, tuple(map(self._index, self.positions(at), self.shape)))

    def __setitem__(self, at: Any, value: Operand) -> None:
        from cinn_py.ir.routines import store

        store(self[at], value)

    __iter__ = None  # without this, Python would iterate for ever through __getitem__

    def _index(self, position: Operand, extent: Extent) -> Expr:
        if not isinstance(position, Expr):
            is_negative = isinstance(position, int | np.integer) and position < 0
            position = as_expr(position + extent if is_negative else position)
        if position.dtype != INDEX:
            return checked(position, extent, self.name)
        return indices.ZERO if position.lo == position.hi == 0 and not position.has_check else position


class Table(Tensor):
    """A constant. Nothing writes it, and the caller does not supply it."""

    def __init__(self, contents: NDArray[Any], digest: str) -> None:
        super().__init__(contents.shape, contents.dtype.name, "table")
        self.contents, self.digest = contents, digest


def tables_in(body: Body) -> list[Table]:
    found = {source for e in expressions(body) for source in e.free if isinstance(source, Table)}
    return sorted(found, key=lambda table: table.digest)


def as_position(value: Operand) -> Expr:
    """An index or an integer as an index, which keeps the limits of any narrow integer that it was widened from."""
    e = as_expr(value)
    if e.dtype not in (INDEX, *dtypes.INTEGERS):
        raise DTypeError(f"an index must be an integer, not {e.dtype}; cast it")
    while isinstance(e, Prim) and e.op == "cast" and _holds(e.dtype, e.args[0].dtype):
        e = e.args[0]
    return (minimum(e, dtypes.limits("int64")[1]) if e.dtype == "uint64" else e).astype(INDEX)


def _holds(wide: str, narrow: str) -> bool:
    (least, greatest), (first, last) = dtypes.limits(wide), dtypes.limits(narrow)
    return wide in dtypes.INTEGERS and narrow in dtypes.INTEGERS and least <= first and last <= greatest


def checked(value: Expr, extent: Extent, culprit: str = "index") -> Expr:
    """Turn data into an index on an axis of `extent`. A negative value wraps once, and is then bounds-checked.

    An unsigned value that cannot exceed the axis, such as a uint8 on one of 256, needs no check.
    """
    if value.dtype == INDEX:
        raise DTypeError("an index is checked only if it is integer data, such as int32; cast it")
    position = as_position(value)
    if position.lo >= 0 and position.hi < as_expr(extent).lo:
        return position
    value = value if value.dtype in ("int32", "int64") else position.astype("int64")
    trace = current_trace()
    return Checked(value, as_expr(extent), trace.op_name if trace else culprit)


def placeholder(shape: Iterable[Extent], dtype: str = "float32", name: str = "input") -> Tensor:
    """A tensor that the caller supplies."""
    return Tensor(shape, dtype, name)


class Role(Enum):
    """What a schedule may do with an axis."""

    SPATIAL = "spatial"
    """Its steps are independent: any order, lane or thread will do."""
    REDUCTION = "reduction"
    """Its steps accumulate: any order will do, but only one thread."""
    ORDERED = "ordered"
    """Each step may depend on the earlier ones."""


_serials = itertools.count()


@dataclass(frozen=True, eq=False)
class Stage:
    """A block of statements that runs once for each position on its axes."""

    name: str
    axes: dict[Var, Role]
    body: Body
    init: Body = ()
    """For a reduction: runs once per spatial position, before the first step."""
    where: Expr = indices.TRUE
    """For a reduction: the steps that take part."""
    is_routine: bool = False
    """A routine writes wherever it likes. Any other stage writes the element at its spatial axes."""
    serial: int = field(default_factory=lambda: next(_serials))
    """Stages run in the order in which they were made."""

    @cached_property
    def outputs(self) -> list[Tensor]:
        return [tensor for tensor in written(self.body) if self in tensor.stages]

    @cached_property
    def inputs(self) -> list[Tensor]:
        tensors = dict.fromkeys(access.tensor for access in accesses((If(self.where, self.body),)))
        own = set(written(self.body))
        return [tensor for tensor in tensors if tensor not in own]

    def axes_with(self, role: Role) -> list[Var]:
        return [axis for axis, its_role in self.axes.items() if its_role is role]


def stages_of(outputs: Iterable[Tensor]) -> list[Stage]:
    """Every stage that `outputs` need, in running order."""
    found: set[Stage] = set()
    pending = list(outputs)
    while pending:
        for stage in pending.pop().stages:
            if stage not in found:
                found.add(stage)
                pending += stage.inputs + stage.outputs
    return sorted(found, key=lambda stage: stage.serial)
