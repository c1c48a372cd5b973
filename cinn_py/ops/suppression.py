"""Non-maximum suppression. A box is (left, top, right, bottom)."""

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Mode, Tensor
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import as_extent, ceil_div
from cinn_py.ops.boxes import box_count
from cinn_py.ops.broadcasting import same_dtype
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Bools, Floats
from cinn_py.ops.sorting.tournament import Tournament, group_peaks

Measure = Literal["plain", "normalised", "pixels"]
"""With `pixels`, a box includes its right and bottom edges. The others differ only for boxes with no area."""

_LANES = 16
"""How many boxes one box is compared with at a time."""


def at_most(count: Extent, limit: int) -> Extent:
    """`count` capped at `limit`, unless that is negative."""
    return count if limit < 0 else as_extent(ir.minimum(count, limit))


@op(hidden=True)
def greedy_suppression(
    boxes: Floats, is_candidate: Bools, threshold: float, decay: float, measure: Measure, most: int = -1
) -> Tensor:
    """Greedy NMS: keeps each candidate, in order, unless it overlaps a kept one by more than `threshold`.

    While the threshold is above 0.5, each kept box multiplies it by `decay`. It stops once `most` are kept.
    """
    count = box_count(boxes, is_candidate)
    is_kept = ir.buffer(is_candidate.shape, "bool", "is_kept")
    with ir.stage(is_candidate.shape[:-1], name="suppress") as at:
        kept = _Survivors(1, at_most(count, most), boxes.dtype, measure, threshold, decay)
        with ir.loop(0, count) as i:
            is_kept[*at, i] = False
            has_room = kept.counts[0] < at_most(count, most)
            with ir.when(is_candidate[*at, i] & has_room), kept.admitting(0, _sides(boxes, *at, i)):
                is_kept[*at, i] = True
    return is_kept


@op(hidden=True)
def multiclass_suppression(
    boxes: Floats,
    scores: Floats,
    least_score: float,
    background: int,
    most_ranked: int,
    most_kept: int,
    threshold: float,
    decay: float,
    measure: Measure,
) -> Tensor:
    """Greedy suppression within each class of [image, class, box] scores, of which each image keeps its best results.

    `boxes` is [image, box, 4], or [image, class, box, 4]. The candidates of a class are its `most_ranked` best above
    `least_score`. Each image gets a row of `class * boxes + box`, by class and then by score, and padded with -1.

    Only better boxes decide whether a box survives. So all classes are visited together from the best score down,
    and whatever lies below the last of the `most_kept` results is neither ranked nor compared.
    """
    ir.require(scores.rank == 3 and boxes.rank in (3, 4), "it takes scores for each image, class and box")
    (images, classes, count), dtype = scores.shape, same_dtype(boxes, scores)
    box_count(boxes, scores if boxes.rank == 4 else ir.placeholder((images, count), dtype))
    ranked = at_most(count, most_ranked)
    per_class, per_image = at_most(ranked, most_kept), at_most(classes * ranked, most_kept)
    peaks, result = group_peaks(scores, least_score), ir.buffer((images, per_image), "int64", "detections")
    with ir.stage([images], name="suppress") as (image,):
        queue = Tournament(scores, peaks, least_score, [image])
        kept = _Survivors(classes, per_class, dtype, measure, threshold, decay)
        places, seen = cursor((classes, per_class), "places"), cursor([classes], "seen")
        total = cursor((), "total")
        total[()] = 0
        with ir.loop(0, classes) as label:
            seen[label] = ir.select(label == background, ranked, 0)
        with ir.repeat_while(queue.has_more() & (total[()] < per_image)):
            label = queue.best_row()
            is_wanted = ir.let(seen[label] < ranked, "is_wanted")
            place = queue.pop(drops_group=~is_wanted)
            with ir.when(is_wanted):
                seen[label] += 1
                box = _sides(boxes, image, label, place) if boxes.rank == 4 else _sides(boxes, image, place)
                with kept.admitting(label, box) as rank:
                    places[label, rank] = place
                    total[()] += 1
        with ir.loop(0, per_image, Mode.VECTOR) as i:
            result[image, i] = -1
        total[()] = 0
        with ir.loop(0, classes) as label, ir.loop(0, ir.let(kept.counts[label])) as rank:
            result[image, total[()]] = (label * count + places[label, rank]).astype("int64")
            total[()] += 1
    return result


@op(hidden=True)
def matrix_decay(boxes: Floats, is_candidate: Bools, sigma: float | None, measure: Measure) -> Tensor:
    """Matrix NMS: the factor by which earlier boxes lower each score, Gaussian with `sigma` and else linear."""
    count = box_count(boxes, is_candidate)
    factors = ir.buffer(is_candidate.shape, boxes.dtype, "factors")
    with ir.stage(is_candidate.shape[:-1], name="decay") as at:
        earlier = _BoxLists(1, count, boxes.dtype, measure)
        worst = ir.local([earlier.capacity], boxes.dtype, "worst_overlap")
        with ir.loop(0, count) as i:
            factors[*at, i] = 1
            with ir.when(is_candidate[*at, i]):
                box, least, most = _sides(boxes, *at, i), _per_lane(1, boxes.dtype), _per_lane(0, boxes.dtype)
                with earlier.overlaps(0, box) as (lane, j, shared):
                    linear = (1 - shared) / (1 - worst[j])
                    factor = linear if sigma is None else ir.exp((worst[j] * worst[j] - shared * shared) * sigma)
                    least[lane] = ir.select(factor < least[lane], factor, least[lane])  # passes over NaN
                    most[lane] = ir.select(shared > most[lane], shared, most[lane])
                factors[*at, i] = functools.reduce(ir.minimum, _lanes_of(least))
                worst[earlier.append(0, box)] = functools.reduce(ir.maximum, _lanes_of(most))
    return factors


class _BoxLists:
    """Growing lists of boxes, stored side by side so that a box is compared with a vector of them."""

    def __init__(self, lists: Extent, longest: Extent, dtype: str, measure: Measure) -> None:
        self.capacity, self._measure = ceil_div(longest, _LANES) * _LANES, measure
        self._sides, self.counts = ir.local((lists, 4, self.capacity), dtype, "kept"), cursor([lists], "counts")
        with ir.loop(0, lists) as which:
            self.counts[which] = 0

    def append(self, which: Extent, box: Sequence[Expr]) -> Expr:
        """Adds `box` to a list, and returns its position there."""
        position = ir.let(self.counts[which], "position")
        for side in range(4):
            self._sides[which, side, position] = box[side]
        self.counts[which] = position + 1
        return position

    @contextmanager
    def overlaps(self, which: Extent, box: Sequence[Expr]) -> Iterator[tuple[Expr, Expr, Expr]]:
        """Run the body for each box of a list, with its lane, its position and its overlap with `box`."""
        count = ir.let(self.counts[which], "count")
        with ir.loop(0, (count + _LANES - 1) // _LANES) as vector, ir.loop(0, _LANES, Mode.VECTOR, "lane") as lane:
            position = vector * _LANES + lane
            with ir.when(position < count):
                other = [self._sides[which, side, position] for side in range(4)]
                yield lane, position, ir.let(_overlap(box, other, self._measure), "overlap")


class _Survivors(_BoxLists):
    """The boxes that greedy suppression has kept so far, and the threshold of each list."""

    def __init__(
        self, lists: Extent, longest: Extent, dtype: str, measure: Measure, threshold: float, decay: float
    ) -> None:
        super().__init__(lists, longest, dtype, measure)
        self._limits, self._decay = ir.local([lists], dtype, "limits"), min(decay, 1.0)
        with ir.loop(0, lists) as which:
            self._limits[which] = threshold

    @contextmanager
    def admitting(self, which: Extent, box: Sequence[Expr]) -> Iterator[Expr]:
        """If `box` survives, add it to a list and run the body with its position."""
        limit, clashes = ir.let(self._limits[which], "limit"), _per_lane(0, "int32")
        with self.overlaps(which, box) as (lane, _, shared):
            clashes[lane] = ir.select(shared <= limit, clashes[lane], 1)
        with ir.when(functools.reduce(operator.or_, _lanes_of(clashes)) == 0):
            self._limits[which] = ir.select(limit > 0.5, limit * self._decay, limit)
            yield self.append(which, box)


def _sides(boxes: Tensor, *at: Expr) -> list[Expr]:
    return [ir.let(boxes[*at, side], "side") for side in range(4)]


def _per_lane(start: int, dtype: str) -> Tensor:
    totals = ir.local([_LANES], dtype, "per_lane")
    with ir.loop(0, _LANES, Mode.VECTOR, "lane") as lane:
        totals[lane] = start
    return totals


def _lanes_of(totals: Tensor) -> list[Expr]:
    return [totals[lane] for lane in range(_LANES)]


def _overlap(a: Sequence[Expr], b: Sequence[Expr], measure: Measure) -> Expr:
    """Intersection over union."""
    edge = int(measure == "pixels")

    def area(box: Sequence[Expr]) -> Expr:
        is_valid = (box[0] <= box[2]) & (box[1] <= box[3])
        return ir.select(is_valid, (box[2] - box[0] + edge) * (box[3] - box[1] + edge), 0)

    width, height = (ir.minimum(a[i + 2], b[i + 2]) - ir.maximum(a[i], b[i]) + edge for i in (0, 1))
    are_apart = (b[0] > a[2]) | (b[2] < a[0]) | (b[1] > a[3]) | (b[3] < a[1])
    if measure == "plain":
        are_apart = ~((width > 0) & (height > 0))
    return ir.select(are_apart, 0, width * height / (area(a) + area(b) - width * height))
