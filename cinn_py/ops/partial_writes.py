"""Ops that write only part of a result of `shape`. The rest is whatever its buffer held before."""

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ops.definition import op
from cinn_py.ops.movement import sliced_shape
from cinn_py.ops.parameters import Axes, Indices, Ints, Shape, Sizes
from cinn_py.ops.scattering import Combination, scatter, scatter_nd, scatter_slices


@op(internal=True)
def write_slice(values: Tensor, shape: Shape, axes: Axes, starts: Sizes, steps: Ints) -> Tensor:
    """`slice_assign` without its copy. The values have the shape of the slice."""
    result, message = ir.buffer(shape, values.dtype, "written"), f"{list(values.shape)} does not fit in {list(shape)}"
    part = sliced_shape(result, axes, starts, tuple(values.shape[axis] for axis in axes), steps)
    ir.require(ir.all_of(a == b for a, b in zip(values.shape, part, strict=True)), message)
    with ir.stage(values.shape, name="write") as at:
        moved = {axis: start + at[axis] * step for axis, start, step in zip(axes, starts, steps, strict=True)}
        result[[moved.get(axis, i) for axis, i in enumerate(at)]] = values[at]
    return result


@op(internal=True)
def write_scattered(
    index: Indices, updates: Tensor, shape: Shape, name: str, axes: Ints, reduce: Combination | None
) -> Tensor:
    """The scatter called `name` without its first stage, the copy. `axes` holds its axis, if it takes one."""
    (form,) = (form for form in (scatter, scatter_nd, scatter_slices) if form.name == name)
    result = form(ir.placeholder(shape, updates.dtype), index, updates, *axes, reduce)
    del result.stages[0]
    return result
