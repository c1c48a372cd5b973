"""An op is one function from tensors to tensors.

Its result's shape and dtype, how it fuses, and its builder method all follow from that function.
"""

from __future__ import annotations

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, TypeVar, overload

import numpy as np

from cinn_py import ir
from cinn_py.errors import ArgumentError, CinnError, DTypeError
from cinn_py.ir.tracing import current_trace, tracing
from cinn_py.ops.parameters import PLAIN, Holds, Setting, Typed, one_of
from cinn_py.support.immutable import immutable

R = TypeVar("R", bound=ir.Tensor | Sequence[ir.Tensor], covariant=True)
Overwrites = Callable[..., Sequence[Sequence[Any]]]

_LISTS = (list, tuple)

BUILT_IN_OPS: dict[str, Op[Any]] = {}
"""The built-in ops by name, hidden and internal ones included. A user's op never replaces one."""
USER_OPS: dict[str, Op[Any]] = {}
"""The latest op of each name that the user has defined."""
OPS: dict[str, Op[Any]] = {}
"""The ops that builders offer to the user, whose own come before the built-in ones."""


@immutable
class Parameter:
    name: str
    kind: Holds | Setting
    is_optional: bool


class Op(Generic[R]):
    """Called on IR tensors, an op gives IR tensors; `graph.apply` puts it in a graph."""

    has_own_kernel = False
    """The op anchors a kernel even if it is injective, as when a user has a strategy for it."""
    is_control = False
    """The op is control flow, and never becomes a kernel."""
    is_internal = False
    """Only the graph passes create the op, so no saved program names it."""
    overwrites: Overwrites | None = None
    in_place: Mapping[str, Any] | None = None

    def __init__(self, function: Callable[..., R], is_axiswise: bool) -> None:
        self.function = function
        self.name = function.__name__
        self.is_axiswise = is_axiswise
        """The op treats all axes alike but those that its Axis and Axes arguments name, so any layout suits it."""
        self.__doc__ = function.__doc__

    def __repr__(self) -> str:
        """Tuning records hash this text, so a user's op must differ from a built-in one of the same name."""
        return f"{self.name}@user" if self.name in BUILT_IN_OPS and not self.is_built_in else self.name

    @property
    def is_built_in(self) -> bool:
        return BUILT_IN_OPS.get(self.name) is self

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        hints = typing.get_type_hints(self.function, include_extras=True)
        return tuple([self._parameter(name, hints.get(name)) for name in self.signature.parameters])

    @functools.cached_property
    def sets_geometry(self) -> bool:
        """Whether a parameter may be an axis, a size, a count or a layout: anything but a number, flag or dtype."""
        return any(isinstance(p.kind, Setting) and p.kind.is_geometry for p in self.parameters)

    def _parameter(self, name: str, hint: Any) -> Parameter:
        members = typing.get_args(hint)
        if is_optional := type(None) in members:
            hint = functools.reduce(lambda a, b: a | b, [member for member in members if member is not type(None)])
        if typing.get_origin(hint) is Annotated:
            return Parameter(name, hint.__metadata__[-1], is_optional)
        if typing.get_origin(hint) is Literal:
            return Parameter(name, one_of(typing.get_args(hint)), is_optional)
        if hint not in PLAIN:
            raise ArgumentError(f"annotate `{name}` of the op {self.name} with a type from cinn_py.ops.parameters")
        return Parameter(name, PLAIN[hint], is_optional)

    def __call__(self, *args: Any, **named: Any) -> R:
        arguments = self.bind(args, named, ir.Tensor, _scalar_tensor)
        if current_trace() is not None:
            return self.function(*arguments)
        with tracing(self.name) as trace:  # in a user's own kernel, the results carry the op's requirements
            result = self.function(*arguments)
        for tensor in flattened([result]):
            tensor.requirements += trace.requirements
        return result

    def bind(
        self, args: Sequence[Any], named: Mapping[str, Any], tensor_type: type, wrap: Callable[[Any, str], Typed]
    ) -> tuple[Any, ...]:
        """One normalised argument per parameter. `wrap` makes a tensor of a given dtype from a number."""
        if named or len(args) != len(self.parameters):
            try:
                bound = self.signature.bind(*args, **named)
            except TypeError as error:
                raise ArgumentError(f"{error}; the parameters are {', '.join(self.signature.parameters)}") from None
            bound.apply_defaults()
            args = bound.args
        given: list[tuple[Holds | Setting, Any]] = []
        for position, arg in enumerate(args):
            for item in arg if isinstance(arg, _LISTS) else (arg,):
                if isinstance(item, tensor_type):
                    given.append((self.parameters[position].kind, item))
        rank = len(given[0][1].shape) if given else 0

        def as_tensor(arg: Any, holds: Holds) -> Any:
            if not isinstance(arg, tensor_type):
                if not isinstance(arg, bool | int | float | np.generic | ir.Expr):
                    raise ArgumentError(f"expected a tensor, not {type(arg).__name__}")
                peers = [tensor.dtype for kind, tensor in given if kind == holds]
                arg = wrap(arg, peers[0] if peers else _natural_dtype(arg, holds))
            if arg.dtype not in holds.dtypes:
                raise DTypeError(f"{arg.dtype} is not supported; cast it to one of {', '.join(holds.dtypes)}")
            return arg

        normal = list(args)
        for position, parameter in enumerate(self.parameters):
            arg, kind = args[position], parameter.kind
            try:
                if arg is None and parameter.is_optional:
                    continue
                if isinstance(kind, Setting):
                    normal[position] = kind.normalise(arg, rank)
                elif not kind.many:
                    normal[position] = as_tensor(arg, kind)
                elif isinstance(arg, _LISTS) and arg:
                    normal[position] = tuple([as_tensor(item, kind) for item in arg])
                else:
                    raise ArgumentError("expected a list of one or more tensors")
            except CinnError as error:
                raise type(error)(f"`{parameter.name}`: {error}") from None
        return tuple(normal)


def flattened(args: Sequence[Any]) -> list[Any]:
    """The arguments, with each list replaced by its items."""
    return [item for arg in args for item in (arg if isinstance(arg, _LISTS) else (arg,))]


def _natural_dtype(number: Any, holds: Holds) -> str:
    natural = "bool" if isinstance(number, bool) else "float32" if isinstance(number, float) else "int64"
    return natural if natural in holds.dtypes else "float32" if "float32" in holds.dtypes else holds.dtypes[-1]


def _scalar_tensor(number: Any, dtype: str) -> ir.Tensor:
    return ir.compute((), lambda: ir.cast(number, dtype), name="number")


@overload
def op(function: Callable[..., R], /) -> Op[R]: ...
@overload
def op(
    *,
    axiswise: bool = ...,
    internal: bool = ...,
    hidden: bool = ...,
    overwrites: Overwrites | None = ...,
    in_place: Mapping[str, Any] | None = ...,
) -> Callable[[Callable[..., R]], Op[R]]: ...
def op(
    function: Any = None,
    /,
    *,
    axiswise: bool = False,
    internal: bool = False,
    hidden: bool = False,
    overwrites: Overwrites | None = None,
    in_place: Mapping[str, Any] | None = None,
) -> Any:
    """Make a function an op. Builders offer it as a method, unless it is `hidden`, or `internal` to the passes.

    `overwrites` takes the arguments by name, and lists for each result the operands whose memory it may take. That is
    an unchecked promise to read no element of them after storing the result's. An element-wise op needs none.
    `in_place` holds settings that replace the call's when every result does lie over such an operand.
    """
    registry = BUILT_IN_OPS if _is_our_code(1) else USER_OPS

    def define(function: Callable[..., R]) -> Op[R]:
        defined = registry[function.__name__] = Op(function, axiswise)
        defined.is_internal, defined.overwrites, defined.in_place = internal, overwrites, in_place
        if not (internal or hidden):
            if (package := vars(sys.modules["cinn_py.ops"])).get(defined.name, defined) is OPS.get(defined.name):
                del package[defined.name]  # its `__getattr__` kept the op while the name had only one meaning
            OPS[defined.name] = defined
        return defined

    return define if function is None else define(function)


def op_for_attribute(name: str) -> Op[Any] | None:
    """Looks up an op for a `__getattr__`, according to whose code asks for the attribute.

    Passes, importers and compositions always mean the built-in op. The user's code means the user's op if there is
    one, so that an op which a later release adds cannot take its place.
    """
    found = OPS.get(name)
    return BUILT_IN_OPS.get(name) if found and not found.is_built_in and _is_our_code(2) else found


def _is_our_code(depth: int) -> bool:
    """Whether the code `depth` frames above the caller is in this package."""
    return str(sys._getframe(depth + 1).f_globals.get("__name__")).startswith("cinn_py.")
