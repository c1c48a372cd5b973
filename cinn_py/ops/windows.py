"""The geometry that convolution and pooling share. Their tensors are channels-last: [batch, *spatial, channels]."""

from collections.abc import Sequence
from typing import TypeVar

from cinn_py import ir
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.ir import Expr, Extent, Tensor
from cinn_py.ir.shapes import as_extent, ceil_div
from cinn_py.support.immutable import immutable

T = TypeVar("T")


@immutable
class WindowAxis:
    """How a window of `size` taps moves along one spatial axis of `extent`."""

    extent: Extent
    size: Extent
    stride: int
    dilation: int
    before: Extent
    after: Extent

    @property
    def span(self) -> Extent:
        return as_extent((self.size - 1) * self.dilation + 1)

    def count(self, ceil_mode: bool = False) -> Extent:
        """The number of windows. With `ceil_mode`, the last may overhang the padding."""
        room = as_extent(self.extent + self.before + self.after - self.span)
        count = as_extent((ceil_div(room, self.stride) if ceil_mode else room // self.stride) + 1)
        ir.require(count > 0, f"a window of {self.span} does not fit an axis of {self.extent} and its padding")
        return count

    def source(self, position: Expr, tap: Extent) -> Expr:
        return position * self.stride + tap * self.dilation - self.before

    def holds(self, source: Expr) -> Expr:
        return (source >= 0) & (source < self.extent)

    def counted(self, position: Expr, count_padding: bool) -> Expr:
        """How many taps of an undilated window lie on the axis, or with `count_padding` on it or its padding."""
        start = self.source(position, 0)
        lo, hi = (-self.before, self.extent + self.after) if count_padding else (0, self.extent)
        return ir.maximum(ir.minimum(start + self.size, hi) - ir.maximum(start, lo), 0)


def per_axis(name: str, values: Sequence[T], rank: int) -> Sequence[T]:
    """One entry for each spatial axis; a single one serves them all."""
    if len(values) not in (1, rank):
        raise ArgumentError(f"`{name}` needs one entry, or one for each of {rank} spatial axes, not {len(values)}")
    return list(values) * (rank // len(values))


def window_axes(
    shape: ir.Shape,
    window: Sequence[Extent],
    strides: Sequence[int],
    paddings: Sequence[tuple[Extent, Extent]],
    dilations: Sequence[int],
) -> list[WindowAxis]:
    rank = len(shape) - 2
    if rank < 1:
        raise ShapeError(f"{list(shape)} has no spatial axis beside its batch and channels")
    if min((*strides, *dilations, *(size for size in window if isinstance(size, int))), default=1) < 1:
        raise ArgumentError("windows, strides and dilations must be at least 1")
    settings = (per_axis("window", window, rank), per_axis("strides", strides, rank))
    columns = zip(shape[1:-1], *settings, per_axis("dilations", dilations, rank), strict=True)
    return [
        WindowAxis(*row, *padding) for row, padding in zip(columns, per_axis("paddings", paddings, rank), strict=True)
    ]


def taps_of(axes: Sequence[WindowAxis]) -> list[ir.Var]:
    return [ir.reduce_axis(axis.size, f"tap{i}") for i, axis in enumerate(axes)]


def under_window(
    x: Tensor, axes: Sequence[WindowAxis], at: Sequence[Expr], taps: Sequence[Extent], channel: Extent
) -> tuple[Expr, Expr]:
    """The element of `x` under `taps` of the window at [batch, *spatial], and whether that is inside `x`."""
    sources = [axis.source(i, tap) for axis, i, tap in zip(axes, at[1:], taps, strict=True)]
    return x[(at[0], *sources, channel)], ir.all_of(map(WindowAxis.holds, axes, sources))
