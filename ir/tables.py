"""NumPy arrays as constant tensors, whose elements become part of the kernel's code."""

import contextlib
from collections.abc import Callable, Iterator
from types import CellType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from cinn_py.errors import ArgumentError, CinnError
from cinn_py.ir import dtypes
from cinn_py.ir.expr import Expr
from cinn_py.ir.tensor import Table, Tensor
from cinn_py.specs import numpy_dtype

_tables: WeakValueDictionary[str, Table] = WeakValueDictionary()


def table(values: ArrayLike, dtype: str | None = None) -> Tensor:
    """A constant tensor with a copy of `values`. Without a `dtype`, Python's floats become float32."""
    try:
        array = np.asarray(values, dtype and numpy_dtype(dtypes.named(dtype)))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ArgumentError(f"a table takes an array of numbers that its dtype can hold: {error}") from None
    is_plain = dtype is None and array.dtype == np.float64 and not hasattr(values, "dtype")
    kind = "float32" if is_plain else dtypes.named(array.dtype)
    contents = np.array(array, numpy_dtype(kind), order="C")
    digest = xxhash.xxh3_128_hexdigest(f"{kind}{contents.shape}".encode() + contents.tobytes())
    return _tables.setdefault(digest, Table(contents, digest))


def called_with_tables(function: Callable[..., Any], *args: Expr) -> Any:
    """Calls `function`, in which an array that is indexed by an expression stands for a table.

    NumPy has no hook for such an index. So if it refuses one, a copy of the function runs, which sees its global and
    enclosed arrays as views that take them.
    """
    try:
        return function(*args)
    except IndexError as error:
        if not _is_refusal_of_index(error):
            raise
    with tables_advised():
        return _Rebinding()(function)(*args)


@contextlib.contextmanager
def tables_advised() -> Iterator[None]:
    """Rewords NumPy's refusal of an expression as an index."""
    try:
        yield
    except IndexError as error:
        if not _is_refusal_of_index(error):
            raise
        raise ArgumentError("NumPy cannot index this array by an expression; index ir.table(array) instead") from error


def _is_refusal_of_index(error: IndexError) -> bool:
    return not isinstance(error, CinnError) and "are valid indices" in str(error)


class _Indexable(np.ndarray[Any, Any]):
    def __getitem__(self, at: Any) -> Any:
        is_symbolic = any(isinstance(i, Expr) for i in (at if isinstance(at, tuple) else [at]))
        return table(self)[at] if is_symbolic else super().__getitem__(at)


class _Rebinding:
    """Copies a function, and the helpers in its module and its closure, with `_Indexable` views for their arrays."""

    def __init__(self) -> None:
        self._globals: dict[int, dict[str, Any]] = {}
        self._cells: dict[int, CellType] = {}

    def __call__(self, thing: Any) -> Any:
        if isinstance(thing, np.ndarray):
            return thing.view(_Indexable)
        if not isinstance(thing, FunctionType):
            return thing
        defaults = thing.__defaults__ and tuple(map(self, thing.__defaults__))
        closure = tuple(map(self._cell, thing.__closure__ or ()))
        copy = FunctionType(thing.__code__, self._namespace(thing.__globals__), thing.__name__, defaults, closure)
        copy.__kwdefaults__ = thing.__kwdefaults__
        return copy

    def _namespace(self, names: dict[str, Any]) -> dict[str, Any]:
        if id(names) not in self._globals:
            copy = self._globals[id(names)] = dict(names)
            own = [name for name, x in names.items() if not isinstance(x, FunctionType) or x.__globals__ is names]
            copy.update({name: self(names[name]) for name in own})
        return self._globals[id(names)]

    def _cell(self, cell: CellType) -> CellType:
        if id(cell) not in self._cells:
            copy = self._cells[id(cell)] = CellType()
            with contextlib.suppress(ValueError):  # its variable is not assigned yet
                copy.cell_contents = self(cell.cell_contents)
        return self._cells[id(cell)]
