"""Shape inference: an op's result types and requirements, found by running its function on placeholders."""

import struct
from collections.abc import Callable, Hashable, Sequence
from dataclasses import field
from functools import cached_property, wraps
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from cinn_py import ir
from cinn_py.ir.tracing import Requirement, tracing
from cinn_py.ops import Op
from cinn_py.support.immutable import immutable

T = TypeVar("T")

_INEXACT = (tuple, float, bool)


class TensorType(NamedTuple):
    shape: ir.Shape
    dtype: str


@immutable
class TracedOp:
    """An op traced on placeholders. Nodes with equal operand types and settings share one."""

    operands: tuple[ir.Tensor, ...]
    outputs: tuple[ir.Tensor, ...]
    returns_list: bool
    requirements: tuple[Requirement, ...]
    is_static: bool
    """It is no control op and no setting is symbolic, so it can be folded if its operands are constant."""
    has_own_kernel: bool
    analyses: dict[object, Any] = field(default_factory=dict, repr=False)

    @cached_property
    def results(self) -> list[tuple[ir.Shape, str]]:
        return [(tensor.shape, tensor.dtype) for tensor in self.outputs]


def cached_analysis(analyse: Callable[[TracedOp], T]) -> Callable[[TracedOp], T]:
    """Caches an analysis on the `TracedOp` itself, so that the result is freed with the last graph that uses it."""

    @wraps(analyse)
    def remembered(traced: TracedOp) -> T:
        if analyse not in traced.analyses:
            traced.analyses[analyse] = analyse(traced)
        result: T = traced.analyses[analyse]
        return result

    return remembered


_traced_ops: WeakValueDictionary[Hashable, TracedOp] = WeakValueDictionary()


def infer(op: Op[Any], args: Sequence[Any]) -> TracedOp:
    key = (op, exact_key(tuple(args)))
    if (traced := _traced_ops.get(key)) is None:
        traced = _traced_ops[key] = _trace(op, args)
    return traced


def exact_key(arg: Any) -> Hashable:
    """A key that tells 1 from True and 1.0, and floats by their bits."""
    if isinstance(arg, tuple):
        for item in arg if type(arg) is not TensorType else ():
            if type(item) is not int and isinstance(item, _INEXACT):
                return tuple([exact_key(item) if isinstance(item, _INEXACT) else item for item in arg])
        return arg
    return struct.pack("d", arg) if isinstance(arg, float) else repr(arg) if isinstance(arg, bool) else arg


def _trace(op: Op[Any], args: Sequence[Any]) -> TracedOp:
    operands: list[ir.Tensor] = []
    with tracing(op.name) as trace:
        result = op.function(*[_stand_in(arg, operands) for arg in args])
    outputs = (result,) if isinstance(result, ir.Tensor) else tuple(result)
    is_list = not isinstance(result, ir.Tensor)
    is_static = not op.is_control and not _mentions_dims(tuple(args))
    return TracedOp(tuple(operands), outputs, is_list, tuple(trace.requirements), is_static, op.has_own_kernel)


def _stand_in(arg: Any, operands: list[ir.Tensor]) -> Any:
    if isinstance(arg, TensorType):
        operands.append(ir.placeholder(arg.shape, arg.dtype, f"operand{len(operands)}"))
        return operands[-1]
    return tuple([_stand_in(item, operands) for item in arg]) if isinstance(arg, tuple) else arg


def _mentions_dims(arg: Any) -> bool:
    if isinstance(arg, tuple) and not isinstance(arg, TensorType):
        return any(map(_mentions_dims, arg))
    return isinstance(arg, ir.Expr)
