"""Runs a loop tree one element at a time: slow, plain and strict, as the oracle for the tests.

Where native code would go silently wrong, it raises: on an access outside a tensor, a read of an
element that was never written, and an output that is left incomplete.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py.errors import OutOfRangeError, ScheduleError
from cinn_py.ir import dtypes
from cinn_py.ir.dtypes import FLOATS, INDEX, INTEGERS
from cinn_py.ir.expr import Affine, Checked, Const, Dim, Expr, Load, Prim, Var
from cinn_py.ir.overflow import GREATEST, LEAST
from cinn_py.ir.recursion import below, with_room
from cinn_py.ir.stmt import Accumulate, Allocate, Body, For, Function, If, Let, Store, While
from cinn_py.ir.tensor import Tensor, tables_in
from cinn_py.ir.values import TRANSCENDENTALS, as_expr, is_lazy
from cinn_py.specs import numpy_dtype

Array = NDArray[Any]

_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "neg", "abs", "xor", "eq", "ne", "lt", "le")},
    **{"and": operator.and_, "or": operator.or_, "min": min, "max": max},
    "mul": lambda *factors: math.prod(factors),
    "div": lambda a, b: b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "floordiv": lambda a, b: b and a // b,
    "mod": lambda a, b: b and a % b,
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    "shl": lambda a, n: a << n if 0 <= n < 64 else 0,
    "shr": lambda a, n: a >> (n if n >= 0 else 64),
    "nonnegative": lambda a: a >= 0,
    "dot": lambda *sides: sum(map(operator.mul, sides, sides[len(sides) // 2 :])),
    "word": lambda *parts: sum(x % 2 ** (32 // len(parts)) << 32 // len(parts) * i for i, x in enumerate(parts)),
    "within": lambda a, least, greatest: min(max(a, least), greatest),
}
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, op) for op in (*TRANSCENDENTALS, "sqrt", "floor", "ceil", "trunc", "rint") if hasattr(np, op)},
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le")},
    **{"div": operator.truediv, "min": np.minimum, "max": np.maximum, "erf": math.erf, "erfc": math.erfc},
    "fma": lambda a, b, c: a * b + c,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "normal_cdf": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
}


def interpret(function: Function, *arrays: Array) -> tuple[Array, ...]:
    """The outputs of `function` for these inputs."""
    machine = _Machine()
    tables = [(table, table.contents) for table in tables_in(function.body)]
    for tensor, array in (*zip(function.inputs, arrays, strict=True), *tables):
        machine.memory[tensor] = {at: _from_numpy(array[at], tensor.dtype) for at in np.ndindex(array.shape)}
        machine.bindings |= {dim: n for dim, n in zip(tensor.shape, array.shape, strict=True) if isinstance(dim, Dim)}
    machine.memory |= {tensor: {} for tensor in function.outputs}
    with np.errstate(all="ignore"):
        machine.run(function.body)
    return tuple([machine.array(tensor) for tensor in function.outputs])


def _from_numpy(value: Any, dtype: str) -> Any:
    return np.float64(value) if dtype in FLOATS else value.item()


def _fit(value: Any, dtype: str) -> Any:
    """Round or wrap a value into `dtype`. Floats are held as float64, the others as Python values."""
    if dtype in FLOATS:
        exact = float(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value
        return np.float64(np.asarray(exact).astype(numpy_dtype(dtype)))
    if dtype in INTEGERS:
        return dtypes.wrap(value, dtype)
    return int(value) if dtype == INDEX else bool(value)


def _operate(e: Prim, operands: Sequence[Any]) -> Any:
    source = e.args[0].dtype
    bits = 8 * dtypes.itemsize(source)
    match e.op, operands:
        case "cast", [x] if source in FLOATS and e.dtype in (*INTEGERS, INDEX):
            least, greatest = dtypes.limits(e.dtype)
            return 0 if np.isnan(x) else min(max(float(x), least), greatest)
        case "cast", [x]:
            return _fit(x, "int64") if e.dtype == INDEX else x
        case "bitcast", [x]:
            return _from_numpy(np.array(x, numpy_dtype(source)).view(numpy_dtype(e.dtype))[()], e.dtype)
        case "clz", [x]:
            return bits - (x % 2**bits).bit_length()
        case "popcount", [x]:
            return (x % 2**bits).bit_count()
        case "floordiv" | "mod" as op, [x, divisor] if source == INDEX:
            return _ON_INTEGERS[op](x, max(divisor, 1))
    return (_ON_FLOATS if source in FLOATS else _ON_INTEGERS)[e.op](*operands)


@functools.lru_cache(maxsize=64)
def _combined(step: Accumulate) -> Sequence[Expr]:
    return step.reducer.combine(step.targets, step.values)


class _Machine:
    def __init__(self) -> None:
        self.bindings: dict[Expr, Any] = {}
        self.memory: dict[Tensor, dict[tuple[int, ...], Any]] = {}

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple([n if isinstance(n, int) else self.value(as_expr(n)) for n in tensor.shape])

    def array(self, tensor: Tensor) -> Array:
        shape = self.shape(tensor)
        elements = [self.read(tensor, at) for at in np.ndindex(shape)]
        return np.array(elements, numpy_dtype(tensor.dtype)).reshape(shape)

    def position(self, element: Load) -> tuple[int, ...]:
        at = tuple([self.value(index) for index in element.args])
        if not all(0 <= i < n for i, n in zip(at, self.shape(element.tensor), strict=True)):
            raise ScheduleError(f"`{element}` reaches {list(at)}, outside {element.tensor}")
        return at

    def read(self, tensor: Tensor, at: tuple[int, ...]) -> Any:
        if at not in self.memory[tensor]:
            raise ScheduleError(f"{tensor.name}{list(at)} is needed but was never written")
        return self.memory[tensor][at]

    def value(self, e: Expr, known: dict[Expr, Any] | None = None) -> Any:
        known = {} if known is None else known
        if e not in known:
            known[e] = below(e, self._evaluate)(e, known)
        return known[e]

    def kept(self, e: Expr) -> Any:
        """The value of `e` as a variable or element stores it: an index saturates at 64 bits."""
        value = self.value(e)
        return min(max(value, LEAST), GREATEST) if e.dtype == INDEX else value

    def _evaluate(self, e: Expr, known: dict[Expr, Any]) -> Any:
        match e:
            case Const(value):
                return np.float64(value) if e.dtype in FLOATS else value
            case Var() | Dim():
                return self.bindings[e]
            case Affine():
                return e.constant + sum(n * self.value(x, known) for x, n in zip(e.args, e.coefficients, strict=True))
            case Load(tensor):
                return self.read(tensor, self.position(e))
            case Checked((data, size), op_name):
                index, extent = self.value(data, known), self.value(size, known)
                if not (0 if data.dtype == INDEX else -extent) <= index < extent:
                    raise OutOfRangeError(f"{op_name}: index {index} is out of range for an axis of {extent}")
                return index % extent
            case Prim("select", (condition, if_true, if_false)):
                chosen, other = (if_true, if_false) if self.value(condition, known) else (if_false, if_true)
                if not is_lazy(e):
                    self.value(other, known)
                return self.value(chosen, known)
        assert isinstance(e, Prim)
        return _fit(_operate(e, [self.value(arg, known) for arg in e.args]), e.dtype)

    def run(self, body: Body) -> None:
        for stmt in body:
            match stmt:
                case Store(target, value):
                    self.memory[target.tensor][self.position(target)] = self.kept(value)
                case Accumulate(targets):
                    known: dict[Expr, Any] = {}
                    results = [self.value(e, known) for e in _combined(stmt)]
                    for target, result in zip(targets, results, strict=True):
                        self.memory[target.tensor][self.position(target)] = result
                case Let(var, value):
                    self.bindings[var] = self.kept(value)
                case If(condition, inner, otherwise):
                    self.run(inner if self.value(condition) else otherwise)
                case For(var, begin, end, _, inner):
                    for position in range(self.value(begin), self.value(end)):
                        self.bindings[var] = position
                        self.run(inner)
                case While(condition, inner):
                    while self.value(condition):
                        self.run(inner)
                case Allocate(tensor, inner):
                    self.memory[tensor] = {}
                    with_room(self.run, inner)
