"""Reductions over axes. `axes=None` means all of them."""

from collections.abc import Callable, Sequence

from cinn_py import ir
from cinn_py.errors import DTypeError
from cinn_py.ir import Expr, Tensor, Var, dtypes
from cinn_py.ir.reductions import WIDENED_SUM
from cinn_py.ir.shapes import size_of, without
from cinn_py.ops.broadcasting import widen
from cinn_py.ops.conditions import truth
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import ALL_AXES, Axes, Axis, DType, Floats, Numbers

LONGEST_PLAIN_SUM = 256
"""Beyond this many terms, the relative rounding error of a float32 sum may exceed 1e-5."""


def accurate_sum(
    value: Expr, axes: Sequence[Var], where: Expr | bool = True, longest_plain: int = LONGEST_PLAIN_SUM
) -> Expr:
    """`ir.sum`, but floats accumulate in a dtype wide enough for the number of terms. The result is widened."""
    term = widen(value)
    count = size_of(axis.extent for axis in axes if axis.extent is not None)
    if term.dtype == "float32" and not (isinstance(count, int) and count <= longest_plain):
        return ir.reduce(WIDENED_SUM, [term.astype("float64")], axes, where)[0].astype(term.dtype)
    return ir.sum(term, axes, where)


def reduced(
    name: str, x: Tensor, axes: Sequence[int], keepdims: bool, formula: Callable[[Expr, list[Var]], Expr]
) -> Tensor:
    """Reduces `x` over `axes` with `formula(element, reduction_axes)`."""
    over = {axis: ir.reduce_axis(x.shape[axis], f"r{axis}") for axis in sorted(axes)}
    shape = [1 if axis in over else n for axis, n in enumerate(x.shape)] if keepdims else without(x.shape, *over)

    def element(*at: Expr) -> Expr:
        kept = iter(without(at, *over) if keepdims else at)
        return formula(x[[over[axis] if axis in over else next(kept) for axis in range(x.rank)]], list(over.values()))

    return ir.compute(shape, element, name)


def require_elements(x: Tensor, axes: Sequence[int]) -> None:
    for axis in axes:
        ir.require(x.shape[axis] > 0, f"axis {axis} of {list(x.shape)} is empty, so it has no extreme")


@op(axiswise=True)
def reduce_sum(x: Numbers, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """The sum, in the dtype of `x`."""
    return reduced("sum", x, axes, keepdims, lambda v, r: accurate_sum(v, r).astype(x.dtype))


@op(axiswise=True)
def reduce_mean(x: Floats, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """The mean; NaN of no elements."""
    count = size_of(x.shape[axis] for axis in axes)
    return reduced("mean", x, axes, keepdims, lambda v, r: (accurate_sum(v, r) / count).astype(x.dtype))


@op(axiswise=True)
def reduce_max(x: Tensor, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one."""
    require_elements(x, axes)
    return reduced("max", x, axes, keepdims, lambda v, r: ir.max(widen(v), r).astype(x.dtype))


@op(axiswise=True)
def reduce_min(x: Tensor, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one."""
    require_elements(x, axes)
    return reduced("min", x, axes, keepdims, lambda v, r: ir.min(widen(v), r).astype(x.dtype))


@op(axiswise=True)
def reduce_prod(x: Numbers, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """The product, in the dtype of `x`."""
    return reduced("prod", x, axes, keepdims, lambda v, r: ir.prod(widen(v), r).astype(x.dtype))


@op(axiswise=True)
def reduce_all(x: Tensor, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """Whether no element is zero."""
    return reduced("all", x, axes, keepdims, lambda v, r: ir.min(truth(v), r))


@op(axiswise=True)
def reduce_any(x: Tensor, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """Whether some element is other than zero."""
    return reduced("any", x, axes, keepdims, lambda v, r: ir.max(truth(v), r))


@op(axiswise=True)
def logsumexp(x: Floats, axes: Axes = ALL_AXES, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""

    def finite_peak(v: Expr, over: list[Var]) -> Expr:
        peak = ir.max(widen(v), over)
        return ir.select(ir.is_finite(peak), peak, 0)  # subtracting an infinite one would give NaN

    shift = reduced("shift", x, axes, False, finite_peak)
    powers = ir.compute(x.shape, lambda *at: ir.exp(widen(x[at]) - shift[without(at, *axes)]), "powers")
    total = reduced("total", powers, axes, keepdims, accurate_sum)

    def element(*at: Expr) -> Expr:
        return (ir.log(total[at]) + shift[without(at, *axes) if keepdims else at]).astype(x.dtype)

    return ir.compute(total.shape, element, "logsumexp")


@op(axiswise=True)
def argmax(x: Tensor, axis: Axis, keepdims: bool = False, dtype: DType = "int64") -> Tensor:
    """The position along `axis` of the first NaN, or else of the first largest element."""
    return _position_of("argmax", ir.first_max, x, axis, keepdims, dtype)


@op(axiswise=True)
def argmin(x: Tensor, axis: Axis, keepdims: bool = False, dtype: DType = "int64") -> Tensor:
    """The position along `axis` of the first NaN, or else of the first smallest element."""
    return _position_of("argmin", ir.first_min, x, axis, keepdims, dtype)


def position_dtype(extent: ir.Extent, wanted: str) -> str:
    """The dtype to count positions in: int32 where that is enough, since it fills vectors like float32."""
    if wanted not in dtypes.INTEGERS:
        raise DTypeError(f"positions are integers, not {wanted}; use int32 or int64")
    greatest = int(dtypes.limits(wanted)[1])
    if greatest < 2**62:
        ir.require(extent - 1 <= greatest, f"{wanted} cannot hold every position up to {extent}; use int64")
    return "int32" if greatest < 2**31 or (isinstance(extent, int) and extent < 2**31) else "int64"


def _position_of(
    name: str, first: Callable[..., tuple[Expr, Expr]], x: Tensor, axis: int, keepdims: bool, dtype: str
) -> Tensor:
    require_elements(x, [axis])
    counter = position_dtype(x.shape[axis], dtype)
    return reduced(name, x, [axis], keepdims, lambda v, r: first(widen(v), r[0].astype(counter), r)[1].astype(dtype))
