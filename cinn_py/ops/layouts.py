"""Named layouts. In `NCHW16c`, a capital is an axis, and `16c` is a block of 16 that is split off `C`."""

import math
import re

from cinn_py import ir
from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.ir import Expr, Tensor
from cinn_py.ir.shapes import as_extent, ravel, size_of, unravel
from cinn_py.ops.definition import op
from cinn_py.support.immutable import immutable

_PART = re.compile(r"[A-Z]|[1-9][0-9]*[a-z]")


@immutable
class _Layout:
    rank: int
    axes: dict[str, list[int]]
    """For each capital, its own axis and then those of its blocks."""
    blocks: dict[int, int]
    """The extent of each axis that is a block."""


def _parse(text: str) -> _Layout:
    parts = _PART.findall(text)
    axes = {part: [axis] for axis, part in enumerate(parts) if part.isupper()}
    blocks = {axis: int(part[:-1]) for axis, part in enumerate(parts) if not part.isupper()}
    has_strays = any(parts[axis][-1].upper() not in axes for axis in blocks)
    if "".join(parts) != text or len(axes) + len(blocks) < len(parts) or has_strays:
        raise ArgumentError(f"{text!r} is no layout; write each capital once and any blocks of them, as in NCHW16c")
    for axis in blocks:
        axes[parts[axis][-1].upper()].append(axis)
    return _Layout(len(parts), axes, blocks)


def unblocking_order(src: str, dst: str) -> list[int] | None:
    """The permutation of `src` that a reshape turns into `dst`, or None if `dst` has blocks."""
    return [axis for letter in dst for axis in _parse(src).axes[letter]] if dst.isalpha() else None


@op
def layout_transform(x: Tensor, src: str, dst: str) -> Tensor:
    """Permute, block or unblock axes, as from `NCHW` to `NHWC` or `NCHW16c`. A block must divide its axis."""
    old, new = _parse(src), _parse(dst)
    if old.axes.keys() != new.axes.keys():
        raise ArgumentError(f"the layouts {src} and {dst} must have the same capitals")
    if old.rank != x.rank:
        raise ShapeError(f"{src} has {old.rank} axes, and {list(x.shape)} has {x.rank}")
    for axis, block in old.blocks.items():
        ir.require(x.shape[axis] == block, f"axis {axis} of {list(x.shape)} is not the block of {block} in {src}")
    shape: dict[int, ir.Extent] = {**new.blocks}
    for letter, (outer, *inner) in new.axes.items():
        extent = size_of(x.shape[axis] for axis in old.axes[letter])
        block = math.prod(new.blocks[axis] for axis in inner)
        ir.require(extent % block == 0, f"blocks of {block} do not divide {letter}, which is {extent}; pad it first")
        shape[outer] = as_extent(extent // block)

    def element(*at: Expr) -> Expr:
        source: dict[int, Expr] = {}
        for letter, axes in old.axes.items():
            position = ravel([at[axis] for axis in new.axes[letter]], [shape[axis] for axis in new.axes[letter]])
            source.update(zip(axes, unravel(position, [x.shape[axis] for axis in axes]), strict=True))
        return x[[source[axis] for axis in range(x.rank)]]

    return ir.compute([shape[axis] for axis in range(new.rank)], element, "layout_transform")
