"""Element-wise methods over lists of tensors. With `inplace`, the results are written into the first list."""

import inspect
import typing
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cinn_py.errors import ArgumentError, DTypeError, ShapeError
from cinn_py.frontend.netbuilder.methods.definition import Anything, Tensors, method, plain
from cinn_py.graph.foreach import map_rows
from cinn_py.graph.nodes import Constant, Value
from cinn_py.ir import const, dtypes
from cinn_py.ops.definition import BUILT_IN_OPS, Op
from cinn_py.specs import numpy_dtype


def _first_list(arguments: Mapping[str, Any]) -> Sequence[Any]:
    return arguments["xs"] if arguments["inplace"] else ()


@method(targets=_first_list)
def foreach_add(xs: Tensors, ys: Tensors, alpha: Anything = 1, inplace: bool = False) -> list[Value]:
    """`x + y * alpha` for each pair, with two roundings."""
    return _map_with_scalars("add_scaled", [xs, ys], alpha)


@method(targets=_first_list)
def foreach_sub(xs: Tensors, ys: Tensors, alpha: Anything = 1, inplace: bool = False) -> list[Value]:
    """`x - y * alpha` for each pair, with two roundings."""
    return _map_with_scalars("subtract_scaled", [xs, ys], alpha)


@method(targets=_first_list)
def foreach_addcmul(xs: Tensors, ys: Tensors, zs: Tensors, scalars: Anything, inplace: bool = False) -> list[Value]:
    """`x + (y * z) * scalar`, rounded at each step. `scalars` is a number, a list or a vector."""
    return _map_with_scalars("add_product", [xs, ys, zs], scalars)


@method(targets=_first_list)
def foreach_addcdiv(xs: Tensors, ys: Tensors, zs: Tensors, scalars: Anything, inplace: bool = False) -> list[Value]:
    """`x + (y / z) * scalar`, rounded at each step. `scalars` is a number, a list or a vector."""
    return _map_with_scalars("add_quotient", [xs, ys, zs], scalars)


def _map_with_scalars(formula: str, lists: Sequence[Sequence[Value]], scalars: object) -> list[Value]:
    if len({len(tensors) for tensors in lists}) > 1:
        raise ArgumentError(f"the lists must be equally long, and have {' and '.join(str(len(xs)) for xs in lists)}")
    rows = list(zip(*lists, strict=True))
    for position, row in enumerate(rows):
        if len({x.dtype for x in row}) > 1:
            raise DTypeError(f"the tensors at position {position} are {' and '.join(x.dtype for x in row)}; cast them")
    return map_rows(formula, rows, _scalar_for_each([dtypes.widened(x.dtype) for x in lists[0]], scalars))


def _scalar_for_each(kinds: Sequence[str], scalars: object) -> list[tuple[Value, int]]:
    """For each tensor's dtype in `kinds`, a vector of that dtype and the position of the tensor's scalar in it."""
    count = len(kinds)
    if isinstance(scalars, Value):
        if scalars.shape not in ((), (1,), (count,)):
            raise ShapeError(f"the scalars must have the shape [{count}], or one element, not {list(scalars.shape)}")
        vectors = {dtype: _vector_as(scalars, dtype) for dtype in kinds}
        return [(vectors[dtype], i if scalars.shape == (count,) else 0) for i, dtype in enumerate(kinds)]
    numbers = scalars.tolist() if isinstance(scalars, np.ndarray | np.generic) else scalars
    numbers = numbers if isinstance(numbers, list) else [numbers] * count
    if len(numbers) != count:
        raise ArgumentError(f"there are {count} tensors in a list, and {len(numbers)} scalars; give one for each")
    arrays = {dtype: np.zeros(count, numpy_dtype(dtype)) for dtype in kinds}
    for i, dtype in enumerate(kinds):
        if not isinstance(number := numbers[i], int | float | np.number):
            raise ArgumentError(f"a scalar must be a number, not {number!r}; tensors go together in one vector")
        arrays[dtype][i] = typing.cast(Any, const(number, dtype)).value
    vectors = {dtype: Constant(array) for dtype, array in arrays.items()}
    return [(vectors[dtype], i) for i, dtype in enumerate(kinds)]


def _vector_as(scalars: Value, dtype: str) -> Value:
    if scalars.dtype != dtype and not {scalars.dtype, dtype} <= {*dtypes.FLOATS}:
        raise DTypeError(f"the scalars are {scalars.dtype}, which does not suit tensors that compute in {dtype}")
    return plain.reshape(scalars, [-1]).astype(dtype)


def _offer_unary(name: str, op: Op[Any]) -> None:
    """Register the method `foreach_<name>(xs, <the op's settings>, inplace=False)`."""

    def unary(xs: Sequence[Value], *rest: Any) -> list[Value]:
        *settings, inplace = rest
        results = map_rows(op.name, [[x] for x in xs], settings=settings)
        for x, result in zip(xs, results, strict=True):
            if inplace and result.dtype != x.dtype:
                raise DTypeError(f"a result of {result.dtype} cannot be written into {x}")
        return results

    x, *settings = op.signature.parameters.values()
    parameters = [x.replace(name="xs"), *settings, x.replace(name="inplace", default=False)]
    hints = typing.get_type_hints(op.function, include_extras=True) if settings else {}
    unary.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    unary.__annotations__ = hints | {"xs": Tensors, "inplace": bool}
    unary.__doc__ = f"`{name}` of each tensor of a list."
    method(f"foreach_{name}", targets=_first_list)(unary)


_UNARY_OPS = """
    abs acos acosh asin asinh atan atanh bitwise_not cast cbrt ceil celu clz cos cosh elu erf erfc exp exp2 expm1 floor
    gelu hard_sigmoid hard_swish identity is_finite is_inf is_nan leaky_relu log log10 log1p log2 log_sigmoid
    logical_not mish negative popcount reciprocal relu rint round_half_away rsqrt selu sigmoid sign silu sin sinh
    softplus softsign sqrt square tan tanh trunc
"""
_CINN_NAMES = {"round": "round_half_away", "popc": "popcount"}
for _name in [*_UNARY_OPS.split(), *_CINN_NAMES]:
    _offer_unary(_name, BUILT_IN_OPS[_CINN_NAMES.get(_name, _name)])
