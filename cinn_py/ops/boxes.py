"""Pooling a feature map inside boxes."""

import itertools
import math

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Mode, Tensor
from cinn_py.ops.broadcasting import agree, same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.gathering import require_indexable
from cinn_py.ops.parameters import Floats, Indices, Shape

_MOST_SAMPLES = 4096
"""The limit on samples along each side of a bin, so that an infinite box takes finite time."""


def box_count(boxes: Tensor, per_box: Tensor) -> Extent:
    message = f"{list(boxes.shape)} must hold four sides for each of {list(per_box.shape)}"
    ir.require(boxes.rank == per_box.rank + 1 > 1, message)
    return [agree(*pair, message) for pair in zip(boxes.shape, (*per_box.shape, 4), strict=True)][-2]


@op(hidden=True)
def average_in_boxes(x: Floats, boxes: Floats, images: Indices, bins: Shape, samples: int) -> Tensor:
    """ROI align: cut each box of [batch, rows, columns, channels] into `bins`, and average bilinear samples in each.

    Here a box is (left, top, width, height). A bin has `samples` along each side, or with 0, one for each element.
    """
    ir.require(x.rank == 4 and len(bins) == 2 and images.rank == 1, "it takes images, and two numbers of bins")
    count, dtype, channels = box_count(boxes, images), same_dtype(x, boxes), x.shape[-1]
    for axis in range(3):
        require_indexable(x, axis, count)
    result = ir.buffer((count, *bins, channels), dtype, "averages")
    with ir.stage((count, *bins), name="roi_align") as (box, *place):
        image = ir.let(ir.checked(images[box], x.shape[0]), "image")
        corner = [boxes[box, 1], boxes[box, 0]]
        size = [boxes[box, 3] / bins[0], boxes[box, 2] / bins[1]]
        counts = [ir.let(samples or ir.clamp(ir.ceil(side), 0, _MOST_SAMPLES).astype(ir.INDEX)) for side in size]

        def sample(axis: int, i: Expr) -> tuple[Expr, list[tuple[Expr, Expr]]]:
            """Whether sample `i` is near enough to the image, and its two neighbours with their weights."""
            within, extent = (i.astype(dtype) + 0.5) / counts[axis], x.shape[1 + axis]
            position = corner[axis] + size[axis] * (place[axis] + within)
            inside = ir.clamp(position, 0, extent - 1)
            low, fraction = ir.clamp(inside.astype(ir.INDEX), 0, extent - 1), ir.let(inside - ir.floor(inside))
            neighbours = [(ir.let(low), 1 - fraction), (ir.let(ir.minimum(low + 1, extent - 1)), fraction)]
            return (position >= -1) & (position <= extent), neighbours

        with ir.loop(0, channels, Mode.VECTOR) as c:
            result[box, *place, c] = 0
        with ir.loop(0, counts[0]) as i:
            has_row, rows = sample(0, i)
            with ir.when(has_row), ir.loop(0, counts[1]) as j:
                has_column, columns = sample(1, j)
                with ir.when(has_column), ir.loop(0, channels, Mode.VECTOR) as c:
                    total: Expr = result[box, *place, c]
                    for (row, down), (column, across) in itertools.product(rows, columns):
                        total = ir.fma(down * across, x[image, row, column, c], total)
                    result[box, *place, c] = total
        with ir.loop(0, channels, Mode.VECTOR) as c:
            result[box, *place, c] /= counts[0].astype(dtype) * counts[1]
    return result


@op(hidden=True)
def largest_in_boxes(x: Floats, boxes: Floats, images: Indices, bins: Shape) -> Tensor:
    """ROI pool: cut each box of [batch, rows, columns, channels] into `bins`, and take the maximum in each.

    Here a box is (left, top, width, height), in whole elements. A bin that lies outside the image gives 0.
    """
    ir.require(x.rank == 4 and len(bins) == 2 and images.rank == 1, "it takes images, and two numbers of bins")
    count, dtype, channels = box_count(boxes, images), same_dtype(x, boxes), x.shape[-1]
    require_indexable(x, 0, count)
    result = ir.buffer((count, *bins, channels), dtype, "maxima")
    with ir.stage((count, *bins), name="roi_pool") as (box, *place):
        image = ir.let(ir.checked(images[box], x.shape[0]), "image")

        def edges(axis: int) -> list[Expr]:
            step = boxes[box, 3 - axis].astype("float32") / bins[axis]
            offsets = ir.floor(step * place[axis]), ir.ceil(step * (place[axis] + 1))
            ends = [ir.clamp(boxes[box, 1 - axis] + n.astype(dtype), 0, x.shape[1 + axis]) for n in offsets]
            return [ir.let(ir.clamp(end.astype(ir.INDEX), 0, x.shape[1 + axis])) for end in ends]

        (top, bottom), (left, right) = edges(0), edges(1)
        with ir.loop(0, channels, Mode.VECTOR) as c:
            result[box, *place, c] = ir.select((top < bottom) & (left < right), ir.const(-math.inf, dtype), 0)
        with ir.loop(top, bottom) as row, ir.loop(left, right) as column, ir.loop(0, channels, Mode.VECTOR) as c:
            result[box, *place, c] = ir.maximum(result[box, *place, c], x[image, row, column, c])
    return result
