"""Small tensors whose elements are known at import, as numbers or as expressions of free dimensions.

Paddle computes shapes with ordinary ops on tensors. Converters build those like any others; an op that needs a
tensor as a setting asks here for its elements, and the nodes behind them are then left unused. An element that
only a run can tell becomes a dimension from data.
"""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir
from cinn_py.frontend.builder import Builder
from cinn_py.graph.nodes import Constant, Result, Value
from cinn_py.ir import dtypes
from cinn_py.ir.expr import Const

Elements: TypeAlias = NDArray[np.object_]
"""Each is a Python number, a size, a condition on sizes, a `Ratio` or a `Datum`."""

LARGEST_KNOWN = 64
_LARGEST_EXACT_DENOMINATOR = 64


@dataclass(frozen=True)
class Ratio:
    """An exact fraction of symbolic sizes, such as half of a height, which a model may cast back to an integer."""

    numerator: ir.Extent
    denominator: int = 1


@dataclass(frozen=True)
class Datum:
    """An element that is not known, and the tensor in which it first appears."""

    source: Value
    position: int

    def value(self, b: Builder) -> Value:
        x = self.source
        flat: Value = x if x.size == 1 else b.strided_slice(b.reshape(x, [x.size]), 0, self.position, 1, 1)
        return b.reshape(flat, ()) if flat.rank else flat


class _Unknown(Exception):
    """The element is not known before run time."""


class Evaluator:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._elements: dict[Value, Elements | None] = {}
        self._sizes: dict[tuple[Datum, bool], ir.Expr] = {}

    def numbers(self, value: Value) -> list[Any] | None:
        """The elements in row-major order, if each is a Python number or a size."""
        elements = self.elements(value)
        return None if elements is None or _has_data(elements) else elements

    def elements(self, value: Value) -> list[Any] | None:
        """The elements of a small tensor, with a `Datum` for each that is known only at run time."""
        if (elements := self._elements_of(value)) is None:
            return None
        numbers = [x.numerator if isinstance(x, Ratio) and x.denominator == 1 else x for x in elements.flat]
        return [x if _is_plain(x) else Datum(value, position) for position, x in enumerate(numbers)]

    def size(self, datum: Datum, is_signed: bool) -> ir.Expr:
        """Make a symbolic size of `datum`. All ops that read it get the same one, so their shapes agree."""
        if (datum, is_signed) not in self._sizes:
            b = self._builder
            self._sizes[datum, is_signed] = (b.offset_from if is_signed else b.size_from)(datum.value(b))
        return self._sizes[datum, is_signed]

    def _elements_of(self, value: Value) -> Elements | None:
        if value not in self._elements:
            is_small = all(isinstance(n, int) for n in value.shape) and math.prod(value.shape) <= LARGEST_KNOWN
            try:
                self._elements[value] = self._evaluate(value) if is_small else None
            except (_Unknown, ArithmeticError, IndexError, ValueError):  # Run time defines or reports these cases.
                self._elements[value] = _array((Datum(value, i) for i in range(ir.estimate(value.size))), value)
        return self._elements[value]

    def _evaluate(self, value: Value) -> Elements:
        if isinstance(value, Constant):
            return _array(value.array.ravel().tolist(), value)
        if not isinstance(value, Result) or not value.op.is_built_in:
            raise _Unknown
        if value.op.name not in _MOVES and value.op.name not in _ARITHMETIC:
            raise _Unknown
        args = value.node.arguments(self._require_elements)
        if value.op.name in _MOVES:
            return _array(np.ravel(_MOVES[value.op.name](*args)), value)
        operands = np.broadcast_arrays(*(arg for arg in args if isinstance(arg, np.ndarray)))
        formula = _ARITHMETIC[value.op.name]
        only_widens = value.op.name == "cast" and (value.node.operands[0].dtype, value.dtype) == ("int32", "int64")
        rows = enumerate(zip(*(x.flat for x in operands), strict=True))
        elements = [Datum(value, i) if _has_data(row) and not only_widens else formula(*row) for i, row in rows]
        return _array(elements, value)

    def _require_elements(self, value: Value) -> Elements:
        if (elements := self._elements_of(value)) is None:
            raise _Unknown
        return elements


def _is_plain(x: Any) -> bool:
    return isinstance(x, int | float | Datum) or (isinstance(x, ir.Expr) and x.dtype == ir.INDEX)


def _has_data(elements: Iterable[Any]) -> bool:
    return any(isinstance(x, Datum) for x in elements)


def _array(elements: Iterable[Any], like: Value) -> Elements:
    return np.fromiter((_cast(x, like.dtype) for x in elements), object).reshape(like.shape)  # type: ignore[arg-type]


def _cast(x: Any, dtype: str) -> Any:
    if isinstance(x, Datum):
        return x
    if isinstance(x, Const):
        x = x.value
    if isinstance(x, Ratio):
        return x if dtype in ("float32", "float64") else _cast(_truncate(x), dtype)
    if isinstance(x, ir.Expr):
        if dtype == "bool":
            return x if x.dtype == "bool" else _cast(x != 0, dtype)
        size = ir.select(x, 1, 0) if x.dtype == "bool" else x
        if dtype not in ("int32", "int64", "float32", "float64"):
            raise _Unknown
        return Ratio(size) if dtype in dtypes.FLOATS else size
    number = x if dtype in dtypes.FLOATS else bool(x) if dtype == "bool" else int(x)
    least, greatest = dtypes.limits(dtype)
    if not least <= number <= greatest:
        raise _Unknown
    return ir.const(number, dtype).value  # type: ignore[attr-defined]


def _ratio(x: Any) -> Ratio:
    """A float as an exact fraction. Only halves, quarters and the like are sure to be free of rounding errors."""
    ratio = x if isinstance(x, Ratio) else Ratio(*float(x).as_integer_ratio())
    if _LARGEST_EXACT_DENOMINATOR % ratio.denominator:
        raise _Unknown
    return ratio


def _floor(x: Ratio) -> ir.Extent:
    return x.numerator // x.denominator


def _ceil(x: Ratio) -> ir.Extent:
    return -(-x.numerator // x.denominator)


def _truncate(x: Ratio) -> ir.Extent:
    return ir.select(x.numerator >= 0, _floor(x), _ceil(x))


def _plain(formula: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap an operation that is implemented for numbers and sizes, but not for a `Ratio`."""

    def apply(*operands: Any) -> Any:
        if any(isinstance(x, Ratio) for x in operands):
            raise _Unknown
        return formula(*operands)

    return apply


def _add(x: Any, y: Any) -> Any:
    if not isinstance(x, Ratio) and not isinstance(y, Ratio):
        return x + y
    a, b = _ratio(x), _ratio(y)
    return Ratio(a.numerator * b.denominator + b.numerator * a.denominator, a.denominator * b.denominator)


def _multiply(x: Any, y: Any) -> Any:
    if not isinstance(x, Ratio) and not isinstance(y, Ratio):
        return x * y
    a, b = _ratio(x), _ratio(y)
    return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)


def _divide(x: Any, y: Any) -> Any:
    if isinstance(y, Ratio | ir.Expr) or y <= 0:
        raise _Unknown
    if isinstance(x, Ratio):
        a, b = _ratio(x), _ratio(y)
        return Ratio(a.numerator * b.denominator, a.denominator * int(b.numerator))  # type: ignore[arg-type]
    return x / y if isinstance(y, float) else _truncate(Ratio(x, y))


def _rounding(of_number: Callable[[float], int], of_ratio: Callable[[Ratio], ir.Extent]) -> Callable[[Any], Any]:
    return lambda x: of_ratio(x) if isinstance(x, Ratio) else x if isinstance(x, ir.Expr) else of_number(x)


def _extreme(of_numbers: Callable[..., Any], of_sizes: Callable[..., ir.Expr]) -> Callable[..., Any]:
    return _plain(lambda x, y: (of_sizes if isinstance(x, ir.Expr) or isinstance(y, ir.Expr) else of_numbers)(x, y))


def _where(condition: Any, x: Any, y: Any) -> Any:
    if isinstance(condition, bool):
        return x if condition else y
    if any(isinstance(side, float | Ratio) for side in (x, y)):
        raise _Unknown
    return ir.select(condition, x, y)


def _slice(x: Elements, axes: tuple[int, ...], *ranges: tuple[Any, ...]) -> Elements:
    for axis, start, count, step in zip(axes, *ranges, strict=True):
        if not isinstance(start, int):
            raise _Unknown
        x = x.take(start + step * np.arange(count), axis)
    return x


def _take(x: Elements, indices: Elements, axis: int) -> Elements:
    if not all(isinstance(index, int) for index in indices.flat):
        raise _Unknown
    return x.take(np.ravel(indices).astype(np.int64), axis)


def _product(x: Elements, axes: tuple[int, ...], _: bool) -> Elements:
    if any(isinstance(element, Ratio | float | Datum) for element in x.flat):
        raise _Unknown
    return np.asarray(x.prod(axes, keepdims=True))


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "cast": lambda x: x,
    "add": _add,
    "subtract": lambda x, y: _add(x, _multiply(y, -1)),
    "multiply": _multiply,
    "negative": lambda x: _multiply(x, -1),
    "divide": _divide,
    "floor_divide": _plain(operator.floordiv),
    "remainder": _plain(operator.mod),
    "abs": _plain(abs),
    "sqrt": _plain(math.sqrt),
    "floor": _rounding(math.floor, _floor),
    "ceil": _rounding(math.ceil, _ceil),
    "maximum": _extreme(max, ir.maximum),
    "minimum": _extreme(min, ir.minimum),
    "equal": _plain(operator.eq),
    "not_equal": _plain(operator.ne),
    "less": _plain(operator.lt),
    "less_equal": _plain(operator.le),
    "greater": _plain(operator.gt),
    "greater_equal": _plain(operator.ge),
    "where": _where,
}

_MOVES: dict[str, Callable[..., Elements]] = {
    "full": lambda shape, value, _: np.fromiter([value] * math.prod(shape), object),
    "identity": lambda x: x,
    "reshape": lambda x, _: x,
    "transpose": np.transpose,
    "broadcast_to": np.broadcast_to,
    "concat": np.concatenate,
    "flip": np.flip,
    "strided_slice": _slice,
    "take": _take,
    "reduce_prod": _product,
}
