"""Ops that move elements without changing them."""

from typing import Literal

from cinn_py import ir
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.ir import Expr, Tensor
from cinn_py.ir.indices import divide
from cinn_py.ir.shapes import as_extent, ravel, replaced, size_of, unravel
from cinn_py.ir.values import as_expr
from cinn_py.ops.broadcasting import agree, broadcast_position, is_one, require_broadcast, same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import ALL_AXES, Axes, Axis, Ints, Paddings, Scalar, Shape, Sizes, Tensors
from cinn_py.ops.windows import under_window, window_axes


@op
def identity(x: Tensor) -> Tensor:
    """A copy."""
    return ir.compute(x.shape, lambda *at: x[at], "identity")


@op
def reshape(x: Tensor, shape: Sizes) -> Tensor:
    """The same elements in row-major order. One extent may be -1, for whatever is left."""
    unknown = [axis for axis, extent in enumerate(shape) if isinstance(extent, int) and extent < 0]
    if unknown:
        rest = size_of(replaced(shape, unknown[0], 1))
        if len(unknown) > 1 or shape[unknown[0]] != -1 or rest == 0:
            raise ShapeError(f"{list(shape)} does not settle the shape; use at most one -1, and no 0 beside it")
        shape = replaced(shape, unknown[0], as_extent(x.size // rest))
    ir.require(size_of(shape) == x.size, f"{list(x.shape)} and {list(shape)} differ in their number of elements")
    return ir.compute(shape, lambda *at: x[_reshaped_position(at, shape, x.shape)], "reshape")


def _reshaped_position(at: tuple[Expr, ...], new: ir.Shape, old: ir.Shape) -> tuple[Expr, ...]:
    """Maps a position through a reshape. Independent runs of axes are mapped apart, which keeps indices simple."""
    for new_end in range(1, len(new)):
        for old_end in range(1, len(old)):
            if size_of(new[:new_end]) == size_of(old[:old_end]):
                head = unravel(ravel(at[:new_end], new[:new_end]), old[:old_end])
                return head + _reshaped_position(at[new_end:], new[new_end:], old[old_end:])
    return unravel(ravel(at, new), old)


@op
def transpose(x: Tensor, axes: Axes) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    if len(axes) != x.rank:
        raise ShapeError(f"{list(axes)} is no permutation of {x.rank} axes")
    shape = [x.shape[axis] for axis in axes]
    return ir.compute(shape, lambda *at: x[[at[axes.index(axis)] for axis in range(x.rank)]], "transpose")


@op
def broadcast_to(x: Tensor, shape: Shape) -> Tensor:
    """`x` repeated along new leading axes, and along those of extent 1."""
    require_broadcast(x.shape, shape)
    return ir.compute(shape, lambda *at: x[broadcast_position(x.shape, at)], "broadcast_to")


@op
def stretch(x: Tensor, shape: Shape) -> Tensor:
    """`broadcast_to`, but a free dimension broadcasts too, in the calls in which it is 1. That costs some speed."""
    message = f"{list(x.shape)} does not broadcast to {list(shape)}"
    ir.require(x.rank <= len(shape), message)
    axes = list(zip(x.shape, shape[len(shape) - x.rank :], strict=True))
    ir.require(ir.all_of((extent == 1) | (extent == wanted) for extent, wanted in axes), message)

    def element(*at: Expr) -> Expr:
        positions = zip(at[len(at) - x.rank :], axes, strict=True)
        source = [i if extent == wanted else ir.minimum(i, extent - 1) for i, (extent, wanted) in positions]
        if not axes or isinstance(x.shape[-1], int) or x.shape[-1] == shape[-1] or x.dtype == "int64":
            return x[source]
        # Clamping the last axis would make every load a gather. Only int64, mostly indices, is left to do that.
        return ir.select(x.shape[-1] == shape[-1], x[(*source[:-1], at[-1])], x[(*source[:-1], 0)])

    return ir.compute(shape, element, "stretch")


@op(axiswise=True, hidden=True)
def stretch_axes(x: Tensor, axes: Axes, sizes: Sizes) -> Tensor:
    """`stretch` along `axes` alone. Naming them lets it work in any layout."""
    wanted = dict(zip(axes, sizes, strict=True))
    return stretch(x, [wanted.get(axis, extent) for axis, extent in enumerate(x.shape)])


@op(axiswise=True)
def strided_slice(x: Tensor, axes: Axes, starts: Sizes, counts: Sizes, steps: Ints) -> Tensor:
    """Along each of `axes`, `count` elements from `start`, `step` apart. All of them must lie inside `x`."""
    shape = sliced_shape(x, axes, starts, counts, steps)

    def element(*at: Expr) -> Expr:
        for axis, start, step in zip(axes, starts, steps, strict=True):
            at = replaced(at, axis, start + at[axis] * step)
        return x[at]

    return ir.compute(shape, element, "slice")


@op
def slice_assign(x: Tensor, values: Tensor, axes: Axes, starts: Sizes, counts: Sizes, steps: Ints) -> Tensor:
    """A copy of `x` in which `values` replace what `strided_slice` would take. They broadcast to its shape."""
    same_dtype(x, values)
    if 0 in steps:
        raise ArgumentError("a step cannot be 0")
    require_broadcast(values.shape, sliced_shape(x, axes, starts, counts, steps))

    def element(*at: Expr) -> Expr:
        source, inside = at, []
        for axis, start, count, step in zip(axes, starts, counts, steps, strict=True):
            distance = at[axis] - start if step > 0 else start - at[axis]
            inside += [distance >= 0, distance < count * abs(step), distance % abs(step) <= 0]
            source = replaced(source, axis, distance // abs(step))
        return ir.select(ir.all_of(inside), values[broadcast_position(values.shape, source)], x[at])

    return ir.compute(x.shape, element, "slice_assign")


def sliced_shape(x: Tensor, axes: Axes, starts: Sizes, counts: Sizes, steps: Ints) -> ir.Shape:
    if not len(axes) == len(starts) == len(counts) == len(steps):
        raise ArgumentError("give one start, count and step for each axis")
    shape = list(x.shape)
    for axis, start, count, step in zip(axes, starts, counts, steps, strict=True):
        ends = (start, start + (count - 1) * step)
        fits = ir.all_of((end >= 0) & (end < x.shape[axis]) for end in ends)
        ir.require((count == 0) | ((count > 0) & fits), f"the slice leaves axis {axis} of {list(x.shape)}")
        shape[axis] = count
    return tuple(shape)


@op(axiswise=True)
def concat(xs: Tensors, axis: Axis = 0) -> Tensor:
    """The tensors one after another along `axis`."""
    message = f"{', '.join(str(list(x.shape)) for x in xs)} must agree on every axis but {axis}"
    shape = replaced(xs[0].shape, axis, 0)
    for x in xs:
        ir.require(x.rank == len(shape), message)
        pairs = enumerate(zip(shape, x.shape, strict=True))
        shape = tuple([a + b if i == axis else agree(a, b, message) for i, (a, b) in pairs])
    result = ir.buffer(shape, same_dtype(*xs), "concat")
    start: ir.Extent = 0
    for x in xs:
        with ir.stage(x.shape, name="concat") as at:
            result[replaced(at, axis, start + at[axis])] = x[at]
        start += x.shape[axis]
    return result


@op(axiswise=True)
def repeat(x: Tensor, repeats: int, axis: Axis) -> Tensor:
    """Each element `repeats` times in a row along `axis`."""
    if repeats < 0:
        raise ArgumentError(f"`repeats` cannot be negative, and is {repeats}")
    shape = replaced(x.shape, axis, x.shape[axis] * repeats)
    return ir.compute(shape, lambda *at: x[replaced(at, axis, at[axis] // max(repeats, 1))], "repeat")


@op
def tile(x: Tensor, repeats: Shape) -> Tensor:
    """The whole of `x`, `repeats[i]` times along axis `i`. The shorter of the two gains leading ones."""
    rank = max(x.rank, len(repeats))
    extents, times = ((1,) * (rank - len(sizes)) + sizes for sizes in (x.shape, repeats))

    def element(*at: Expr) -> Expr:
        source = [i if is_one(count) else _wrapped(i, n) for i, n, count in zip(at, extents, times, strict=True)]
        return x[source[rank - x.rank :]]

    return ir.compute([n * count for n, count in zip(extents, times, strict=True)], element, "tile")


@op(axiswise=True)
def flip(x: Tensor, axes: Axes = ALL_AXES) -> Tensor:
    """The elements in reverse order along each of `axes`."""

    def element(*at: Expr) -> Expr:
        return x[[x.shape[axis] - 1 - i if axis in axes else i for axis, i in enumerate(at)]]

    return ir.compute(x.shape, element, "flip")


@op(axiswise=True)
def roll(x: Tensor, shifts: Sizes, axes: Axes) -> Tensor:
    """The elements moved `shifts[i]` places along `axes[i]`; those that leave at one end enter at the other."""
    if len(shifts) != len(axes):
        raise ArgumentError("give one shift for each axis")

    def element(*at: Expr) -> Expr:
        for axis, shift in zip(axes, shifts, strict=True):
            at = replaced(at, axis, _wrapped(at[axis] - shift, x.shape[axis]))
        return x[at]

    return ir.compute(x.shape, element, "roll")


def _wrapped(i: Expr, extent: ir.Extent) -> Expr:
    """`i` modulo `extent`. An empty axis is never read, so it needs no division."""
    return i if extent == 0 else divide(i, as_expr(extent))[1]


@op
def unfold(
    x: Tensor, window: Shape, strides: Ints = (1,), paddings: Paddings = ((0, 0),), dilations: Ints = (1,)
) -> Tensor:
    """The windows that `conv` sees in [batch, *spatial, channels], as [batch, *positions, *window, channels]."""
    axes = window_axes(x.shape, window, strides, paddings, dilations)

    def element(*at: Expr) -> Expr:
        value, inside = under_window(x, axes, at[: x.rank - 1], at[x.rank - 1 : -1], at[-1])
        return ir.select(inside, value, 0)

    shape = (x.shape[0], *(axis.count() for axis in axes), *(axis.size for axis in axes), x.shape[-1])
    return ir.compute(shape, element, "unfold")


@op(axiswise=True)
def pad(
    x: Tensor,
    axes: Axes,
    paddings: Paddings,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    value: Scalar = 0,
) -> Tensor:
    """Extend each of `axes` at both ends, as `np.pad` does. A negative padding crops."""
    if len(axes) != len(paddings):
        raise ArgumentError("give one (before, after) pair for each axis")
    shape = list(x.shape)
    for axis, (before, after) in zip(axes, paddings, strict=True):
        shape[axis] += before + after
        ir.require(shape[axis] >= 0, f"the padding crops more than axis {axis} of {list(x.shape)} holds")
        if mode != "constant":
            least = ir.maximum(before, after) + 1 if mode == "reflect" else 1
            ir.require(x.shape[axis] >= least, f"axis {axis} of {list(x.shape)} is too short for {mode} padding")

    def element(*at: Expr) -> Expr:
        inside = []
        for axis, (before, _) in zip(axes, paddings, strict=True):
            i, last = at[axis] - before, x.shape[axis] - 1
            inside += [i >= 0, i <= last]
            if mode == "wrap":
                i = _wrapped(i, last + 1)
            elif mode != "constant":
                i = ir.clamp(i, 0, last) if mode == "edge" else _reflected(i, last)
            at = replaced(at, axis, i)
        return ir.select(ir.all_of(inside), x[at], value) if mode == "constant" else x[at]

    return ir.compute(shape, element, "pad")


def _reflected(i: Expr, last: ir.Extent) -> Expr:
    return last - abs(last - abs(i))
