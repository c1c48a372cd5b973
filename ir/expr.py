"""The one expression language of shapes, indices and values.

    Expr = Const(value)                 a number
         | Dim(name)                    a size known only at run time
         | Var(name, extent)            a loop's position, or the value of a `Let`
         | Affine(terms, constant)      the canonical form of an index: sum of coefficient * atom
         | Prim(op, args)               an operation of `values.py` or `indices.py`
         | Load(tensor, indices)        an element of a tensor
         | Checked(value, extent)       an index that is checked at run time; data first wraps once if negative
         | Reduce(reducer, values, axes)  exists only until `compute` turns it into a stage

Nodes are immutable and interned, so `a is b` says whether two are the same. `a == b` builds a
condition. Make nodes with the operators and the functions of `cinn_py.ir`, which simplify as they go.
"""

from __future__ import annotations

import itertools
import math
import struct
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

from cinn_py.errors import ArgumentError
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.interning import DEAD, Interned

if TYPE_CHECKING:
    from cinn_py.ir.reductions import Reducer
    from cinn_py.ir.tensor import Tensor

Number: TypeAlias = bool | int | float

_interned = Interned()
_reference = _interned.reference
_next_serial = itertools.count().__next__
_NOTHING: frozenset[Any] = frozenset()


class Expr:
    """A value of one dtype. Python's operators work on it, with numbers on either side."""

    __slots__ = (
        "__weakref__",
        "args",
        "depth",
        "dtype",
        "free",
        "has_check",
        "has_reduction",
        "hi",
        "lo",
        "reads_data",
        "serial",
    )
    __array_ufunc__ = None  # makes NumPy scalars defer to the reflected operators

    dtype: str
    args: tuple[Expr, ...]
    free: frozenset[Var | Dim | Tensor]
    """Everything the value depends on."""
    reads_data: bool
    has_check: bool
    has_reduction: bool
    lo: float
    hi: float
    """Inclusive bounds of an index; infinite where none is known."""
    depth: int
    """The most operations on a path to a leaf."""
    serial: int
    """The order of creation, which puts terms in a canonical order."""

    @classmethod
    def _make(cls, dtype: str, args: tuple[Expr, ...] = (), lo: float = -math.inf, hi: float = math.inf) -> Self:
        node = object.__new__(cls)
        node.dtype, node.args, node.lo, node.hi, node.serial = dtype, args, lo, hi, _next_serial()
        free, reads_data, has_check, has_reduction, depth = _NOTHING, False, False, False, 0
        for arg in args:
            if arg.depth >= depth:
                depth = arg.depth + 1
            if not (its := arg.free) <= free:  # sharing a set is cheaper than making one
                free = its if free <= its else free | its
            if arg.reads_data:
                reads_data, has_check = True, has_check or arg.has_check
            if arg.has_reduction:
                has_reduction = True
        node.free, node.depth = free, depth
        node.reads_data, node.has_check, node.has_reduction = reads_data, has_check, has_reduction
        return node

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        from cinn_py.ir.printer import show_expr

        return show_expr(self)

    def __bool__(self) -> bool:
        """Constants have a truth value, and two sizes are equal if they are the same expression."""
        match self:
            case Const(value):
                return bool(value)
            case Prim("eq" | "ne" as op, (difference, _)) if difference.dtype == INDEX and is_size(difference):
                return op == "ne"
        raise ArgumentError(
            f"`{self}` has no value until run time, so Python cannot branch on it; "
            "use ir.select, and & | ~ in place of and, or, not"
        )

    if not TYPE_CHECKING:  # or a type checker would take an expression for a number

        def __index__(self) -> NoReturn:
            raise ArgumentError(
                f"`{self}` has no value until run time, so Python cannot count or index by it; "
                "use ir.reduce_axis or ir.loop for a range, and ir.table for a list"
            )

        def __float__(self) -> NoReturn:
            raise ArgumentError(f"`{self}` has no value until run time; use astype, or a function such as ir.exp")

    def astype(self, dtype: str) -> Expr:
        """The value converted to `dtype`: see `cast`."""
        return values.cast(self, dtype)

    # fmt: off
    def __add__(self, other: Operand) -> Expr: return values.apply("add", self, other)
    def __radd__(self, other: Operand) -> Expr: return values.apply("add", other, self)
    def __sub__(self, other: Operand) -> Expr: return values.apply("sub", self, other)
    def __rsub__(self, other: Operand) -> Expr: return values.apply("sub", other, self)
    def __mul__(self, other: Operand) -> Expr: return values.apply("mul", self, other)
    def __rmul__(self, other: Operand) -> Expr: return values.apply("mul", other, self)
    def __truediv__(self, other: Operand) -> Expr: return values.apply("div", self, other)
    def __rtruediv__(self, other: Operand) -> Expr: return values.apply("div", other, self)
    def __floordiv__(self, other: Operand) -> Expr: return operators.floor_divide(self, other)
    def __rfloordiv__(self, other: Operand) -> Expr: return operators.floor_divide(other, self)
    def __mod__(self, other: Operand) -> Expr: return operators.remainder(self, other)
    def __rmod__(self, other: Operand) -> Expr: return operators.remainder(other, self)
    def __divmod__(self, other: Operand) -> tuple[Expr, Expr]: return self // other, self % other
    def __pow__(self, other: Operand) -> Expr: return operators.power(self, other)
    def __rpow__(self, other: Operand) -> Expr: return operators.power(other, self)
    def __and__(self, other: Operand) -> Expr: return values.apply("and", self, other)
    def __rand__(self, other: Operand) -> Expr: return values.apply("and", other, self)
    def __or__(self, other: Operand) -> Expr: return values.apply("or", self, other)
    def __ror__(self, other: Operand) -> Expr: return values.apply("or", other, self)
    def __xor__(self, other: Operand) -> Expr: return values.apply("xor", self, other)
    def __rxor__(self, other: Operand) -> Expr: return values.apply("xor", other, self)
    def __lshift__(self, other: Operand) -> Expr: return values.apply("shl", self, other)
    def __rlshift__(self, other: Operand) -> Expr: return values.apply("shl", other, self)
    def __rshift__(self, other: Operand) -> Expr: return values.apply("shr", self, other)
    def __rrshift__(self, other: Operand) -> Expr: return values.apply("shr", other, self)
    def __lt__(self, other: Operand) -> Expr: return values.apply("lt", self, other)
    def __le__(self, other: Operand) -> Expr: return values.apply("le", self, other)
    def __gt__(self, other: Operand) -> Expr: return values.apply("lt", other, self)
    def __ge__(self, other: Operand) -> Expr: return values.apply("le", other, self)
    def __eq__(self, other: Any) -> Expr: return values.compare("eq", self, other)  # type: ignore[override]
    def __ne__(self, other: Any) -> Expr: return values.compare("ne", self, other)  # type: ignore[override]
    def __pos__(self) -> Expr: return self
    def __neg__(self) -> Expr: return values.apply("neg", self)
    def __round__(self) -> Expr: return values.apply("rint", self)
    def __abs__(self) -> Expr: return values.apply("abs", self)
    def __invert__(self) -> Expr: return values.apply("not", self)
    # fmt: on


Operand: TypeAlias = Expr | Number
Extent: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Extent, ...]


class Const(Expr):
    """A number that `dtype` holds exactly. Floats are told apart by their bits."""

    __slots__ = __match_args__ = ("value",)
    value: Any

    def __new__(cls, value: Number, dtype: str = INDEX) -> Const:
        if dtype == INDEX and (node := _small_indices.get(value)) is not None:
            return node
        key = (dtype, struct.pack("d", value) if isinstance(value, float) else value)
        node = _reference(key, DEAD)()
        if node is None:
            node = cls._make(dtype, (), value, value) if dtype == INDEX else cls._make(dtype)
            node.value = value
            node = _interned.setdefault(key, node)
        return node


_small_indices: dict[Number, Const] = {}
"""These are kept alive, as they would otherwise be made over and over."""
_small_indices.update({number: Const(number) for number in range(-16, 513)})


class Dim(Expr):
    """A free (symbolic) dimension: any size from 0 up. Strategies choose their tiles for `hint`."""

    __slots__ = __match_args__ = ("name", "hint")
    name: str
    hint: int

    def __new__(cls, name: str, hint: int = 64) -> Dim:
        if not isinstance(name, str) or not isinstance(hint, int) or hint < 1:
            raise ArgumentError(f"a Dim takes a name and a positive hint, not Dim({name!r}, hint={hint!r})")
        node: Dim | None = _reference(key := (cls, name, hint), DEAD)()
        if node is None:
            node = cls._make(INDEX, lo=0)
            node.name, node.hint, node.free = name, hint, frozenset([node])
            node = _interned.setdefault(key, node)
        return node

    @property
    def is_from_data(self) -> bool:
        """Whether the program computes the dimension, rather than an input's shape giving it."""
        return self.name.startswith("?")


class Var(Expr):
    """A variable. One with an extent is an index in [0, extent), and the extent depends on Dims alone."""

    __slots__ = __match_args__ = ("name", "extent")
    name: str
    extent: Expr | None

    def __new__(cls, name: str, extent: Extent | None = None, dtype: str = INDEX) -> Var:
        bound = Const(extent) if isinstance(extent, int) else extent
        node = cls._make(dtype) if bound is None else cls._make(INDEX, (), 0, max(bound.hi - 1, 0))
        node.name, node.extent, node.free = name, bound, frozenset([node])
        return node


class Affine(Expr):
    """`constant` plus the sum of `coefficients` times `args`, which are atoms in order of age."""

    __slots__ = ("coefficients", "constant")
    coefficients: tuple[int, ...]
    constant: int

    def __new__(cls, atoms: tuple[Expr, ...], coefficients: tuple[int, ...], constant: int) -> Affine:
        key = (coefficients, constant, *map(id, atoms))
        node: Affine | None = _reference(key, DEAD)()
        if node is None:
            lo: float = constant
            hi: float = constant
            for position, atom in enumerate(atoms):
                if (coefficient := coefficients[position]) > 0:
                    lo, hi = lo + coefficient * atom.lo, hi + coefficient * atom.hi
                else:
                    lo, hi = lo + coefficient * atom.hi, hi + coefficient * atom.lo
            node = cls._make(INDEX, atoms, lo, hi)
            node.coefficients, node.constant = coefficients, constant
            node = _interned.setdefault(key, node)
        return node


class Prim(Expr):
    """An operation on values."""

    __slots__ = ("op",)
    __match_args__ = ("op", "args")
    op: str

    def __new__(cls, op: str, args: tuple[Expr, ...], dtype: str, lo: float = -math.inf, hi: float = math.inf) -> Prim:
        key = (op, dtype, *map(id, args))
        node: Prim | None = _reference(key, DEAD)()
        if node is None:
            node = cls._make(dtype, args, lo, hi)
            node.op = op
            node = _interned.setdefault(key, node)
        return node


class Load(Expr):
    """The element of `tensor` at the indices in `args`."""

    __slots__ = ("tensor",)
    __match_args__ = ("tensor", "args")
    tensor: Tensor

    def __new__(cls, tensor: Tensor, indices: tuple[Expr, ...]) -> Load:
        key = (cls, id(tensor), *map(id, indices))
        node: Load | None = _reference(key, DEAD)()
        if node is None:
            node = cls._make(tensor.dtype, indices)
            node.tensor, node.free, node.reads_data = tensor, node.free | {tensor}, True
            node = _interned.setdefault(key, node)
        return node


class Checked(Expr):
    """A bounds-checked index. If it is out of range, the call ends in an error that names `op_name`."""

    __slots__ = ("op_name",)
    __match_args__ = ("args", "op_name")
    op_name: str

    def __new__(cls, value: Expr, extent: Expr, op_name: str) -> Checked:
        node = cls._make(INDEX, (value, extent), 0, max(extent.hi - 1, 0))
        node.op_name, node.has_check, node.reads_data = op_name, True, True
        interned: Checked = _interned.setdefault((cls, op_name, *map(id, node.args)), node)
        return interned


class Reduce(Expr):
    """Result number `position` of combining tuples over `axes`. `args` is the condition, then the tuple."""

    __slots__ = ("axes", "position", "reducer")
    reducer: Reducer
    axes: tuple[Var, ...]
    position: int

    def __new__(cls, reducer: Reducer, axes: tuple[Var, ...], args: tuple[Expr, ...], position: int) -> Reduce:
        node = cls._make(args[1 + position].dtype, args)
        node.reducer, node.axes, node.position, node.free = reducer, axes, position, node.free - set(axes)
        node.has_reduction = True
        interned: Reduce = _interned.setdefault((cls, id(reducer), position, axes, *map(id, args)), node)
        return interned


def is_size(e: Expr) -> bool:
    """Whether `e` is known as soon as the free dimensions are."""
    return {*map(type, e.free)} <= {Dim}


from cinn_py.ir import operators, values  # noqa: E402  (the operators need them, and they need the classes above)
