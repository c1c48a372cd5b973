"""Ranking the scores above a threshold one at a time, so that the work follows the number that are taken."""

import math
from collections.abc import Sequence

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Mode, Tensor
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import ceil_div, size_of
from cinn_py.ops.definition import op
from cinn_py.ops.parameters import Floats, Size

_GROUP = 32
"""This many neighbouring scores share a leaf of the tree. Each has a bit in an int32."""

_Entry = tuple[Expr, Expr]
"""A score, and the number of its group."""


@op(hidden=True)
def ranked_above(scores: Floats, threshold: float, count: Size) -> Tensor:
    """The positions of the `count` best scores above `threshold` in each row, the best first, padded with -1."""
    ir.require(scores.rank > 0, "the scores need an axis to be ranked along")
    peaks, result = group_peaks(scores, threshold), ir.buffer((*scores.shape[:-1], count), "int64", "ranked")
    with ir.stage(scores.shape[:-1], name="rank") as row:
        queue = Tournament(scores, peaks, threshold, row)
        with ir.loop(0, count) as rank:
            result[*row, rank] = -1
            with ir.when(queue.has_more()):
                result[*row, rank] = queue.pop().astype("int64")
    return result


def group_peaks(scores: Tensor, threshold: float) -> Tensor:
    """The best score above `threshold` in each group along the last axis, or -inf."""
    length, k = scores.shape[-1], ir.reduce_axis(_GROUP)

    def peak(*at: Expr) -> Expr:
        i = at[-1] * _GROUP + k
        return ir.max(_passing(scores[*at[:-1], i], threshold), k, where=i < length)

    return ir.compute((*scores.shape[:-1], ceil_div(length, _GROUP)), peak, "peaks")


class Tournament:
    """A winner tree over the `group_peaks` of `scores[*at]`, a row or a matrix. Among equal scores the first wins.

    Node 1 is the root, node `n` holds the better of `2n` and `2n + 1`, and the leaves come last.
    """

    def __init__(self, scores: Tensor, peaks: Tensor, threshold: float, at: Sequence[Expr]) -> None:
        self._scores, self._threshold, self._at = scores, threshold, at
        self._per_row, self._leaves = peaks.shape[-1], size_of(peaks.shape[len(at) :])
        self._best = ir.local([2 * self._leaves + 2], scores.dtype, "best")
        self._winners = ir.local([2 * self._leaves + 2], "int64", "winners")
        self._taken = ir.local([self._leaves], "int32", "taken")
        self._best[1] = -math.inf
        with ir.loop(0, size_of(peaks.shape[len(at) : -1])) as row, ir.loop(0, self._per_row, Mode.VECTOR) as column:
            group = row * self._per_row + column
            self._set(self._leaves + group, (peaks[*self._row(row), column], group.astype("int64")))
            self._taken[group] = 0
        with ir.loop(1, ir.maximum(self._leaves, 1)) as i:
            node = self._leaves - i
            self._set(node, _better(self._entry(2 * node), self._entry(2 * node + 1)))

    def has_more(self) -> Expr:
        return self._best[1] > -math.inf

    def best_row(self) -> Expr:
        return ir.let(self._winners[1].astype(ir.INDEX) // ir.maximum(self._per_row, 1), "row")

    def pop(self, drops_group: Expr | bool = False) -> Expr:
        """Take the best score, or its whole group, and give its position in its row."""
        group, row = ir.let(self._winners[1].astype(ir.INDEX), "group"), self.best_row()
        start, taken = ir.let((group - row * self._per_row) * _GROUP, "start"), ir.let(self._taken[group], "taken")
        best, second = (ir.local((), self._scores.dtype, name) for name in ("first", "second"))
        found = ir.local((), "int32", "found")
        best[()], second[()], found[()] = -math.inf, -math.inf, 0
        with ir.loop(0, ir.select(drops_group, 0, ir.minimum(self._scores.shape[-1] - start, _GROUP))) as k:
            bit, score = k.astype("int32"), _passing(self._scores[*self._row(row), start + k], self._threshold)
            score = ir.let(ir.select((taken >> bit) & 1 == 0, score, -math.inf), "score")
            wins = ir.let(score > best[()], "wins")
            loser = ir.select(wins, best[()], score)
            second[()] = ir.select(loser > second[()], loser, second[()])
            best[()], found[()] = ir.select(wins, score, best[()]), ir.select(wins, bit, found[()])
        self._taken[group] = taken | (1 << found[()])
        self._replay(group, second[()])
        return ir.let(start + found[()].astype(ir.INDEX), "position")

    def _replay(self, group: Expr, score: Expr) -> None:
        """Give a leaf a new score, and play the matches from there to the root again."""
        node = cursor((), "node")
        node[()] = self._leaves + group
        self._set(node[()], (score, group.astype("int64")))
        with ir.repeat_while(node[()] > 1):
            parent = ir.let(node[()] // 2, "parent")
            self._set(parent, _better(self._entry(2 * parent), self._entry(2 * parent + 1)))
            node[()] = parent

    def _row(self, row: Expr) -> Sequence[Expr]:
        return (*self._at, row)[: self._scores.rank - 1]

    def _entry(self, node: Extent) -> _Entry:
        return ir.let(self._best[node]), ir.let(self._winners[node])

    def _set(self, node: Extent, entry: _Entry) -> None:
        self._best[node], self._winners[node] = entry


def _passing(score: Expr, threshold: float) -> Expr:
    return ir.select(score > threshold, score, -math.inf)


def _better(a: _Entry, b: _Entry) -> _Entry:
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return ir.select(a[0] > b[0], a[0], b[0]), ir.select(wins, a[1], b[1])
