"""The graph: immutable values, each an input, a constant or a result of a node."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cinn_py import ir, ops
from cinn_py.errors import CinnError
from cinn_py.graph.inference import TensorType, TracedOp, infer
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import as_shape, size_of
from cinn_py.ops import Op
from cinn_py.support.float_mode import in_default_float_mode
from cinn_py.support.snapshots import Frozen, StoredArray, frozen

_LONGEST_SHOWN = 12
_is_constant, _name_of = operator.attrgetter("is_constant"), operator.attrgetter("name")

next_serial = itertools.count().__next__
"""Orders nodes by age."""


class Value:
    """A tensor of the graph. `+ - * /` and `@` apply the ops of those meanings."""

    __array_ufunc__ = None
    is_constant = False
    """Whether it can be computed at compile time."""

    def __init__(self, shape: ir.Shape, dtype: str) -> None:
        self.shape, self.dtype = shape, dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> ir.Extent:
        return size_of(self.shape)

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def astype(self, dtype: str) -> Value:
        """The `cast` op, or this value if it already has the dtype."""
        return self if self.dtype == dtype else apply(ops.cast, self, dtype)

    def reshape(self, shape: Sequence[ir.Extent]) -> Value:
        """The `reshape` op, or this value if it already has the shape."""
        return self if self.shape == tuple(shape) else apply(ops.reshape, self, shape)

    def flatten(self) -> Value:
        """The elements as a vector, in row-major order."""
        return self.reshape([self.size])

    # fmt: off
    def __add__(self, other: Any) -> Value: return apply(ops.add, self, other)
    def __radd__(self, other: Any) -> Value: return apply(ops.add, other, self)
    def __sub__(self, other: Any) -> Value: return apply(ops.subtract, self, other)
    def __rsub__(self, other: Any) -> Value: return apply(ops.subtract, other, self)
    def __mul__(self, other: Any) -> Value: return apply(ops.multiply, self, other)
    def __rmul__(self, other: Any) -> Value: return apply(ops.multiply, other, self)
    def __truediv__(self, other: Any) -> Value: return apply(ops.divide, self, other)
    def __rtruediv__(self, other: Any) -> Value: return apply(ops.divide, other, self)
    def __matmul__(self, other: Any) -> Value: return apply(ops.matmul, self, other)
    def __rmatmul__(self, other: Any) -> Value: return apply(ops.matmul, other, self)
    def __neg__(self) -> Value: return apply(ops.negative, self)
    # fmt: on


class Input(Value):
    """A tensor that the caller supplies."""

    def __init__(self, name: str, shape: Iterable[ir.Extent], dtype: str) -> None:
        super().__init__(as_shape(shape), dtypes.named(dtype))
        self.name = name

    def with_shape(self, shape: Iterable[ir.Extent]) -> Input:
        return Input(self.name, shape, self.dtype)


class State(Input):
    """An input that the executable supplies, and keeps from call to call. A program lists these after the others."""

    def __init__(self, name: str, shape: Iterable[ir.Extent], dtype: str, initial: bytes) -> None:
        super().__init__(name, shape, dtype)
        self.initial = initial.rstrip(b"\0")
        """The first bytes of its initial value. The rest are zeros, so an empty KV cache takes no room."""

    def with_shape(self, shape: Iterable[ir.Extent]) -> Input:
        return State(self.name, shape, self.dtype, self.initial)


class Constant(Value):
    """A tensor known at compile time. It keeps the elements that its array had when it was made."""

    __match_args__ = ("array",)
    is_constant = True

    def __init__(self, array: Frozen) -> None:
        super().__init__(array.shape, dtypes.named(array.dtype))
        self.contents = array if isinstance(array, StoredArray) else frozen(array)

    @property
    def nbytes(self) -> int:
        return ir.estimate(self.size) * dtypes.itemsize(self.dtype)

    @property
    def array(self) -> NDArray[Any]:
        """The elements, read-only. A large weight is read from its file each time."""
        return np.asarray(self.contents)


class Result(Value):
    """A result of a node. It matches patterns such as `Result(ops.transpose, [x, axes])`."""

    __match_args__ = ("op", "args")

    def __init__(self, node: Node, position: int, is_constant: bool) -> None:
        self.shape, self.dtype = node.traced.results[position]
        self.node, self.position, self.op, self.args = node, position, node.op, node.args
        self.is_constant = is_constant


class Node:
    """An op with one normalised argument per parameter."""

    __match_args__ = ("op", "args")

    def __init__(self, op: Op[Any], args: tuple[Any, ...], layer: str, traced: TracedOp | None = None) -> None:
        self.op, self.args, self.serial = op, args, next_serial()
        self.layer = layer
        """The part of the user's model that it comes from."""
        self.operands: tuple[Value, ...] = ()
        for arg in args:
            if isinstance(arg, Value):
                self.operands += (arg,)
            elif isinstance(arg, tuple) and arg and isinstance(arg[0], Value):
                self.operands += arg
        self.traced: TracedOp = traced or infer(op, self.arguments(_type_of))
        is_constant = self.traced.is_static and all(map(_is_constant, self.operands))
        self.results = tuple([Result(self, position, is_constant) for position in range(len(self.traced.outputs))])

    @property
    def named_args(self) -> dict[str, Any]:
        return dict(zip(self.op.signature.parameters, self.args, strict=True))

    def arguments(self, convert: Callable[[Value], Any]) -> tuple[Any, ...]:
        """The arguments, with each operand converted."""
        args = list(self.args)
        for position, arg in enumerate(args):
            if isinstance(arg, Value):
                args[position] = convert(arg)
            elif isinstance(arg, tuple) and arg and isinstance(arg[0], Value):
                args[position] = tuple(map(convert, arg))
        return tuple(args)

    def __repr__(self) -> str:
        return _describe(self.op, self.args, {}, self.layer)


def _type_of(value: Value) -> TensorType:
    return TensorType(value.shape, value.dtype)


_layer: ContextVar[str] = ContextVar("layer", default="")


class in_layer:
    """Name the nodes made inside, for error messages and profiles. It is entered for each node of each pass."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._token = _layer.set(self._name)

    def __exit__(self, *_: object) -> None:
        _layer.reset(self._token)


@in_default_float_mode
def make_node(op: Op[Any], *args: Any, **named: Any) -> Node:
    """Check a call and make its node. Numbers and arrays may stand for tensors."""
    args = tuple([Constant(arg) if isinstance(arg, np.ndarray) else arg for arg in args])
    named = named and {name: Constant(arg) if isinstance(arg, np.ndarray) else arg for name, arg in named.items()}
    try:
        bound = op.bind(args, named, Value, _scalar)
        return Node(op, bound, _layer.get())
    except CinnError as error:
        raise type(error)(f"{_describe(op, args, named, _layer.get())}: {error}") from None


def apply(op: Op[Any], *args: Any, **named: Any) -> Value:
    """Makes a node of an op with one result, and returns that result."""
    (result,) = make_node(op, *args, **named).results
    return result


def _scalar(number: Any, dtype: str) -> Value:
    return apply(ops.full, (), number, dtype)


def _describe(op: Op[Any], args: Sequence[Any], named: dict[str, Any], layer: str) -> str:
    listed = ", ".join([*map(brief, args), *(f"{name}={brief(arg)}" for name, arg in named.items())])
    return f"{op.name}({listed})" + (f" in {layer}" if layer else "")


def brief(arg: object) -> str:
    """The `repr` of `arg`, without the middle of a long list."""
    if isinstance(arg, list | tuple) and len(arg) > _LONGEST_SHOWN:
        return f"[{arg[0]!r}, ... {len(arg) - 2} more, {arg[-1]!r}]"
    return repr(arg)


def nodes_of(outputs: Iterable[Value], known: Container[Value] = ()) -> list[Node]:
    """The nodes that `outputs` need, in topological order, as far back as the `known` values."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    pending = list[Value | Node](outputs)[::-1]
    while pending:
        if type(item := pending.pop()) is Node:  # its operands are done
            ordered.append(item)
        elif type(item) is Result and (node := item.node) not in seen and item not in known:
            seen.add(node)
            pending.append(node)
            pending += node.operands[::-1]
    return ordered


def dims_in(settings: Iterable[Any]) -> list[ir.Dim]:
    """The dimensions that arguments or shapes mention, by name."""
    sources: set[Any] = set()
    pending = list(settings)
    for setting in pending:
        if isinstance(setting, tuple):
            pending += setting
        elif type(setting) is not int and isinstance(setting, ir.Expr):
            sources |= setting.free
    return sorted([source for source in sources if isinstance(source, ir.Dim)], key=_name_of)


def depends_on_data(settings: Iterable[Any]) -> bool:
    return any(dim.is_from_data for dim in dims_in(settings))
