"""Ops that write only part of a result of `shape`. The rest is whatever its buffer held before.

Given `old`, they copy that first, unless the result comes to lie over it.
"""

from collections.abc import Callable

from cinn_py import ir
from cinn_py.ir import Tensor
from cinn_py.ir.expr import Checked
from cinn_py.ir.values import as_expr
from cinn_py.ops.definition import op
from cinn_py.ops.movement import sliced_shape
from cinn_py.ops.parameters import Axes, Indices, Ints, Shape, Sizes
from cinn_py.ops.scattering import Combination, scatter_elements, scatter_nd, scatter_slices


def _old_value(old: object, **_: object) -> list[list[object]]:
    return [[] if old is None else [old]]


@op(internal=True, overwrites=_old_value, in_place={"old": None})
def write_slice(
    values: Tensor, shape: Shape, axes: Axes, starts: Sizes, steps: Ints, old: Tensor | None = None
) -> Tensor:
    """`slice_assign` without its copy. The values have the shape of the slice."""
    result, message = ir.buffer(shape, values.dtype, "written"), f"{list(values.shape)} does not fit in {list(shape)}"
    part = sliced_shape(result, axes, starts, tuple(values.shape[axis] for axis in axes), steps)
    ir.require(ir.all_of(a == b for a, b in zip(values.shape, part, strict=True)), message)
    if old is not None:
        with ir.stage(shape, name="copy") as at:
            result[at] = old[at]
    with ir.stage(values.shape, name="write") as at:
        moved = {axis: start + at[axis] * step for axis, start, step in zip(axes, starts, steps, strict=True)}
        result[[moved.get(axis, i) for axis, i in enumerate(at)]] = values[at]
    return result


@op(internal=True, overwrites=_old_value, in_place={"old": None})
def write_scattered(
    index: Indices,
    updates: Tensor,
    shape: Shape,
    name: str,
    axes: Ints,
    reduce: Combination | None,
    old: Tensor | None = None,
) -> Tensor:
    """The scatter called `name` without its first stage, the copy. `axes` holds its axis, if it takes one."""
    source = ir.placeholder(shape, updates.dtype) if old is None else old
    form: Callable[..., Tensor] = {scatter_nd.name: scatter_nd, scatter_slices.name: scatter_slices}.get(
        name, scatter_elements
    )
    result = form(source, index, updates, *axes, reduce)
    if old is None:
        del result.stages[0]
    return result


@op(internal=True)
def checked_positions(index: Indices, extents: Sizes, name: str) -> Tensor:
    """Raises as the scatter called `name` would for `index`. With several `extents`, its last axis has one for each."""
    result = ir.buffer(index.shape, index.dtype, "positions")
    with ir.stage(index.shape[:-1] if extents[1:] else index.shape, name="check") as at:
        for axis, extent in enumerate(extents):
            place = (*at, axis) if extents[1:] else at
            result[place] = Checked(index[place], as_expr(extent), name).astype(index.dtype)
    return result


PARTIAL_WRITES = (write_slice, write_scattered)
