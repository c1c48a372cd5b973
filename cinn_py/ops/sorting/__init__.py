"""Sorting along an axis. NaN is the largest value, and sorts that give positions are stable in both directions."""

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ops.definition import op
from cinn_py.ops.gathering import take_along_axis
from cinn_py.ops.parameters import Axis, DType, Size
from cinn_py.ops.sorting.rows import sorted_positions, sorted_values

_NARROWEST_VECTOR = 16
"""The vector width in bytes that every CPU has. `cpu/sort.py` replaces it with the target's."""


@op(axiswise=True)
def sort(x: Tensor, axis: Axis = -1, descending: bool = False) -> Tensor:
    """The elements in order along `axis`. -0.0 comes below 0.0."""
    return sorted_values(x, axis, descending, x.shape[axis], _NARROWEST_VECTOR)


@op(axiswise=True)
def argsort(x: Tensor, axis: Axis = -1, descending: bool = False, dtype: DType = "int64") -> Tensor:
    """The position along `axis` that each element of `sort` comes from. Equal elements keep their order."""
    return sorted_positions(x, axis, descending, x.shape[axis], dtype, _NARROWEST_VECTOR)


@op(axiswise=True)
def top_k(x: Tensor, k: Size, axis: Axis = -1, largest: bool = True) -> list[Tensor]:
    """The `k` largest or smallest elements along `axis`, the most extreme first, and their int64 positions."""
    ir.require((k >= 0) & (k <= x.shape[axis]), f"axis {axis} of {list(x.shape)} does not have {k} elements")
    positions = sorted_positions(x, axis, largest, k, "int64", _NARROWEST_VECTOR)
    return [take_along_axis(x, positions, axis), positions]
