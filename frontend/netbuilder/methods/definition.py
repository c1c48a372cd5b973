"""A method is one function of graph values. Its annotations check its arguments, as those of an op do."""

import difflib
import functools
import inspect
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Protocol, TypeVar

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, DTypeError, ShapeError
from cinn_py.frontend.builder import OpCalls, method_for
from cinn_py.frontend.netbuilder.instructions import Targets, describe_call, no_targets
from cinn_py.frontend.netbuilder.types import dtype_name
from cinn_py.graph.nodes import Constant, Value
from cinn_py.ir import dtypes
from cinn_py.ops import OPS, Op
from cinn_py.ops.definition import BUILT_IN_OPS, Parameter
from cinn_py.ops.parameters import DType, Holds, Setting

F = TypeVar("F", bound=Callable[..., Any])

_AS_GIVEN = Setting(lambda value, _: value)
_DTYPE = typing.get_args(DType)[-1]

Tensor = Annotated[Value, Holds(dtypes.ALL)]
Tensors = Annotated[Sequence[Value], Holds(dtypes.ALL, many=True)]
Numbers = Annotated[Value, Holds(dtypes.NUMBERS)]
Floats = Annotated[Value, Holds(dtypes.FLOATS)]
Integers = Annotated[Value, Holds(dtypes.INTEGERS)]
Bools = Annotated[Value, Holds((dtypes.BOOL,))]
Anything = Annotated[object, _AS_GIVEN]
Layout = Literal["NCHW", "NHWC", "AnyLayout"]
"""`AnyLayout` is Paddle's default, and means NCHW."""


class _PlainOps(Protocol):
    def __getattr__(self, name: str) -> Callable[..., Value]: ...


plain: _PlainOps = OpCalls()
"""The ops under their own names and with NumPy's semantics, from which the methods are built."""


class Method:
    """A NetBuilder method, which calls `function` with the parameters of `op`. `synonyms` are alternative keywords."""

    def __init__(
        self,
        name: str,
        op: Op[Any],
        function: Callable[..., Any],
        synonyms: Mapping[str, str] | None = None,
        targets: Targets = no_targets,
    ) -> None:
        self.targets = targets
        self._name, self._op, self._function, self._synonyms = name, op, function, synonyms or {}
        self.names_its_result = name in ("constant", "fill_constant") and "name" in op.signature.parameters

    def describe(self, call: F) -> F:
        """Give `call` this method's name, signature and documentation, for `help`."""
        call.__name__ = call.__qualname__ = self._name
        call.__doc__, call.__signature__ = self._op.__doc__, self._signature()  # type: ignore[attr-defined]
        return call

    def arguments(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """One argument for each parameter, by its name."""
        keywords = {self._synonyms.get(keyword, keyword): arg for keyword, arg in named.items()}
        try:
            if len(keywords) < len(named):
                raise TypeError("two keywords name the same argument")
            bound = self._op.signature.bind(*args, **keywords)
        except TypeError as error:
            call = describe_call(self._name, args, named)
            raise ArgumentError(f"{call}: {error}; the parameters are {self._signature()}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def lower(self, arguments: dict[str, Any]) -> Value | list[Value]:
        args = [_translate_argument(parameter, arguments[parameter.name]) for parameter in self._op.parameters]
        bound = self._op.bind(args, {}, Value, _scalar)
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in self._op.signature.parameters.values()):
            bound = (*bound[:-1], *bound[-1])
        results: Value | list[Value] = self._function(*bound)
        return results

    def _signature(self) -> inspect.Signature:
        return inspect.Signature([p.replace(annotation=p.empty) for p in self._op.signature.parameters.values()])


def _scalar(number: Any, dtype: str) -> Value:
    return plain.full((), number, dtype)


def _translate_argument(parameter: Parameter, arg: Any) -> Any:
    """Arrays become constants or plain settings, and CINN's spellings of a dtype become ours."""
    if isinstance(parameter.kind, Holds):
        if isinstance(arg, list):
            return [_translate_argument(parameter, item) for item in arg]
        return Constant(arg) if isinstance(arg, np.ndarray) else arg
    setting = arg.tolist() if isinstance(arg, np.ndarray) and parameter.kind is not _AS_GIVEN else arg
    if parameter.kind is _DTYPE:
        return None if parameter.is_optional and setting in (None, "") else dtype_name(setting)
    return setting


_METHODS: dict[str, Method] = {}


def method(*names: str, targets: Targets = no_targets, **synonyms: str) -> Callable[[F], F]:
    """Offer a function as the methods `names`, or under its own name. `synonyms` are other keywords that it takes."""

    def register(function: F) -> F:
        for name in names or [function.__name__]:
            _METHODS[name] = Method(name, Op(function, is_axiswise=False), function, synonyms, targets)
        return function

    return register


def alias(name: str, op_name: str, **synonyms: str) -> None:
    """Offer a plain op under CINN's name for it, or with CINN's keywords too."""
    _METHODS[name] = Method(name, BUILT_IN_OPS[op_name], getattr(plain, op_name), synonyms)


def composite(function: Callable[..., Any], **kinds: object) -> None:
    """Offer a composite op as it is. `kinds` are the annotations that check its tensors and lists."""
    checked = functools.wraps(function)(lambda *args: function(*args))
    checked.__annotations__ = typing.get_type_hints(function) | kinds
    method()(checked)


def method_names() -> list[str]:
    return sorted({*_METHODS, *OPS})


def find_method(name: str, op: Op[Any] | None) -> Method:
    """Find the method `name`. A user's `op` of that name comes first, then CINN's method, then a built-in `op`."""
    if name in _METHODS and (op is None or op.is_built_in):
        return _METHODS[name]
    if op:
        return Method(name, op, method_for(op))
    nearest = difflib.get_close_matches(name, method_names(), 1)
    raise AttributeError(f"NetBuilder has no method {name}" + (f"; the nearest is {nearest[0]}" if nearest else ""))


def c_cast(number: float | ir.Expr, dtype: str) -> float | ir.Expr:
    """`number` as C converts it: an integer dtype truncates and wraps, where a plain op would refuse."""
    if isinstance(number, ir.Expr) or dtype in dtypes.FLOATS:
        return number
    if dtype == dtypes.BOOL:
        return bool(number)
    if isinstance(number, float) and not math.isfinite(number):
        raise DTypeError(f"{dtype} cannot hold {number}")
    return dtypes.wrap(number, dtype)


def require_shape(name: str, x: Value, shape: ir.Shape) -> None:
    """Refuse an operand that has neither `shape` nor rank 0. Symbolic extents are compared at run time."""
    pairs = zip(x.shape, shape, strict=False)
    if x.rank and (x.rank != len(shape) or any(a != b for a, b in pairs if isinstance(a, int) and isinstance(b, int))):
        raise ShapeError(f"`{name}` must have the shape {list(shape)}, not {list(x.shape)}")
