"""CINN's handles on the tensors of a program."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError
from cinn_py.frontend.netbuilder.types import dtype_name
from cinn_py.graph.nodes import Input, State
from cinn_py.ir.shapes import as_shape

if TYPE_CHECKING:
    from cinn_py.frontend.netbuilder.net_builder import NetBuilder

_serials = itertools.count()


def reset_name_id() -> None:
    """Number unnamed Variables from `var_0` again."""
    global _serials
    _serials = itertools.count()


def unused_id(wanted: str, taken: Container[str]) -> str:
    """`wanted` if that is free, or else a numbered id."""
    found = wanted
    while not found or found in taken:
        found = f"{wanted or 'var'}_{next(_serials)}"
    return found


def _operator(method: str, is_reflected: bool = False) -> Callable[[Variable, Any], Variable]:
    def apply(self: Variable, other: Any) -> Any:
        if not isinstance(other, Variable | int | float | np.generic | np.ndarray | ir.Expr):
            return NotImplemented
        return _call(method, other, self) if is_reflected else _call(method, self, other)

    return apply


def _call(method: str, *operands: Any) -> Variable:
    """Call the method of the builder that the operands belong to."""
    for operand in operands:
        if isinstance(operand, Variable) and operand._builder is not None:
            result: Variable = getattr(operand._builder, method)(*operands)
            return result
    raise ArgumentError(f"{method}{operands} has no NetBuilder to go to; pass an operand to `create_input` first")


class Variable:
    """A tensor of a program. It prints as its id. Python's operators call the methods of its NetBuilder."""

    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    def __init__(self, id: str = "") -> None:
        if not isinstance(id, str):
            raise ArgumentError(f"a Variable's name must be a string, not {id!r}")
        self._id = unused_id(id, ())
        self._dtype = "unk"
        self._shape: ir.Shape = ()
        self._builder: NetBuilder | None = None
        self._initial: bytes | None = None
        """What it starts as, if it is state."""

    def id(self) -> str:
        return self._id

    def name(self) -> str:
        return self._id

    def shape(self) -> list[ir.Extent]:
        return list(self._shape)

    def type(self) -> str:
        return self._dtype

    def set_type(self, type: object) -> Self:
        return self._declare(dtype_name(type), self._shape)

    def set_shape(self, shape: Iterable[ir.Extent]) -> Self:
        return self._declare(self._dtype, as_shape(shape))

    def _as_input(self) -> Input:
        kind = self._id, self._shape, self._dtype
        return Input(*kind) if self._initial is None else State(*kind, self._initial)

    def _declare(self, dtype: str, shape: ir.Shape) -> Self:
        if self._builder is not None and (dtype, shape) != (self._dtype, self._shape):
            raise ArgumentError(f"{self!r} is part of a program, so its type is settled; use cast or reshape")
        self._dtype, self._shape = dtype, shape
        return self

    def __str__(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"{self._id}: {self._dtype}{self.shape()}"

    def __bool__(self) -> bool:
        raise ArgumentError(f"{self!r} has no value until the program runs, so Python cannot branch on it; use select")

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", is_reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", is_reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", is_reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", is_reflected=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", is_reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", is_reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", is_reflected=True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", is_reflected=True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", is_reflected=True)
    __lt__, __le__ = _operator("less_than"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater_than"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __pos__(self) -> Variable:
        return self

    def __neg__(self) -> Variable:
        return _call("negative", self)

    def __abs__(self) -> Variable:
        return _call("abs", self)

    def __invert__(self) -> Variable:
        return _call("bitwise_not", self)


class Placeholder(Variable):
    """A Variable that becomes an input of the first NetBuilder to use it."""

    def __init__(self, type: object, shape: Iterable[ir.Extent], id: str = "") -> None:
        super().__init__(id)
        self.set_type(type).set_shape(shape)
