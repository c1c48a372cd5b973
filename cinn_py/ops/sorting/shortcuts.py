"""Sorts in O(n) a row that is in order already, or in reverse order, or whose keys are few or lie in a small range.

A survey of order and range reads blocks of growing size, and stops at the first that rules both out.
"""

from collections.abc import Callable

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Mode, dtypes
from cinn_py.ir.reductions import Reducer, Values
from cinn_py.ir.routines import accumulate, cursor
from cinn_py.ir.shapes import at_most
from cinn_py.ops.reducing import position_dtype
from cinn_py.support.immutable import immutable

_SHORTEST_ROW = 256
"""A shorter row is sorted in registers, in about the time that a survey takes."""
_FIRST_BLOCK = 64
_MOST_BUCKETS = 2**16
_SHORTEST_RUN = 8
"""Writing a run of equal keys costs about as much as merging this many."""
_SAMPLE, _SHORTEST_SAMPLED_ROW = 256, 4096
_FEW_KEYS = 16
"""A vector pass for each of this many distinct keys is quicker than counting or merging."""
_RISES, _FALLS = 1, 2

_SURVEY = Reducer(
    "survey",
    lambda key, *_: (*reversed(dtypes.limits(key)), 0, 0),
    lambda a, b: (ir.minimum(a[0], b[0]), ir.maximum(a[1], b[1]), a[2] | b[2], a[3] | b[3]),
)
"""The least and greatest keys, the bits that vary among them, and the directions of the steps between neighbours."""
_TALLY = Reducer("tally", lambda _, key: (0, dtypes.limits(key)[1]), lambda a, b: (a[0] + b[0], ir.minimum(a[1], b[1])))
"""The count of one key, and the next greater key."""


@immutable
class Row:
    """A row of which the first `count` results are wanted."""

    length: Extent
    count: Extent
    key: Callable[[Expr], Expr]
    key_span: int
    """The number of keys that the dtype has."""
    place: Callable[[Expr, Expr], None]
    """Writes the result at a rank, given the position that it comes from."""
    fill: Callable[[Expr, Expr], None] | None = None
    """Writes the result at a rank given only its key, if that is enough."""

    @property
    def buckets(self) -> Extent:
        """The most buckets with which counting beats merging."""
        return at_most(self.length // _SHORTEST_RUN if self.fill else self.length, min(self.key_span, _MOST_BUCKETS))


def sort_row(row: Row, merge: Callable[[], None]) -> None:
    """Emits the shortcuts, and `merge` for the rows that none of them suits."""
    if isinstance(row.length, int) and row.length < _SHORTEST_ROW:
        merge()
        return
    is_sorted = ir.local((), "bool", "is_sorted")
    is_sorted[()] = False
    with ir.when(row.length >= _SHORTEST_ROW):
        survey = _Survey(row)
        with ir.when(survey.is_ordered):
            _copy_in_order(row, survey.directions == _FALLS)
        is_sorted[()] = survey.is_ordered
        if row.fill and ir.estimate(row.length) >= _SHORTEST_SAMPLED_ROW:
            is_open = ~is_sorted[()] & (row.length >= _SHORTEST_SAMPLED_ROW)
            with ir.when(is_open), ir.when(_sort_key_by_key(_SAMPLE, row.key, _FEW_KEYS)):
                is_sorted[()] = _sort_key_by_key(row.length, row.key, 2 * _FEW_KEYS, row)
        with ir.when(~is_sorted[()] & survey.has_small_range):
            _sort_by_counting(row, survey)
            is_sorted[()] = True
    if not isinstance(row.buckets, int) or row.buckets < row.key_span:
        with ir.when(~is_sorted[()]):
            merge()


class _Survey:
    """Keys that differ only in their high bits, as whole numbers do as floats, are `2**shift` apart."""

    def __init__(self, row: Row) -> None:
        first = ir.let(row.key(ir.const(0, ir.INDEX)), "first")
        findings = [ir.local((), first.dtype, name) for name in ("least", "greatest", "varying", "directions")]
        for finding, start in zip(findings, [first, first, *[ir.const(0, first.dtype)] * 2], strict=True):
            finding[()] = start
        self.least, greatest, varying, self.directions = totals = [finding[()] for finding in findings]
        self.shift = _unsigned(ir.popcount(~varying & (varying - 1)))
        self.last_bucket = _unsigned(greatest - self.least) >> self.shift
        self.has_small_range = self.last_bucket.astype("uint64") < ir.cast(row.buckets, "uint64")
        self.is_ordered = self.directions != (_RISES | _FALLS)

        def findings_at(i: Expr) -> Values:
            key = row.key(i)  # A tie counts as a rise, since reversing it would not be stable.
            return key, key, key ^ first, ir.select(row.key(i - 1) <= key, ir.const(_RISES, key.dtype), _FALLS)

        done = cursor((), "done")
        done[()] = 1
        with ir.repeat_while((done[()] < row.length) & (self.is_ordered | self.has_small_range)):
            start = ir.let(done[()], "start")
            size = ir.let(ir.minimum(2 * (start - 1) + _FIRST_BLOCK, row.length - start), "size")
            accumulate(_SURVEY, totals, size, lambda i: findings_at(start + i))
            done[()] = start + size


def _unsigned(key: Expr) -> Expr:
    return ir.bitcast(key, f"u{key.dtype}")


def _copy_in_order(row: Row, falls: Expr) -> None:
    with ir.when(falls), ir.loop(0, row.count, Mode.VECTOR, "rank") as rank:
        row.place(rank, row.length - 1 - rank)
    with ir.otherwise(), ir.loop(0, row.count, Mode.VECTOR, "rank") as rank:
        row.place(rank, rank)


def _sort_key_by_key(length: Extent, key: Callable[[Expr], Expr], most_passes: int, row: Row | None = None) -> Expr:
    """Each pass counts one key, and finds the next. Returns whether all were counted. They are written to `row`."""
    dtype = key(ir.const(0, ir.INDEX)).dtype
    least, greatest = dtypes.limits(dtype)
    counted, passes = cursor((), "counted"), cursor((), "passes")
    count, following = ir.local((), position_dtype(length + 1, "int64"), "count"), ir.local((), dtype, "following")
    counted[()], passes[()], following[()] = 0, 0, least
    with ir.repeat_while((counted[()] < length) & (passes[()] <= most_passes)):
        start, current = ir.let(counted[()], "start"), ir.let(following[()], "current")
        count[()], following[()] = 0, greatest

        def tally_at(i: Expr) -> Values:
            return (key(i) == current).astype(count.dtype), ir.select(key(i) > current, key(i), greatest)

        accumulate(_TALLY, [count[()], following[()]], length, tally_at)
        counted[()], passes[()] = start + count[()].astype(ir.INDEX), passes[()] + 1
        if row and row.fill:
            _fill_run(row, start, counted[()], current)
    return ir.let(counted[()] >= length, "is_whole")


def _fill_run(row: Row, start: Expr, stop: Expr, key: Expr) -> None:
    assert row.fill
    with ir.loop(start, ir.let(ir.minimum(stop, row.count), "stop"), Mode.VECTOR, "rank") as rank:
        row.fill(rank, key)


def _sort_by_counting(row: Row, survey: _Survey) -> None:
    least, shift = ir.let(survey.least, "least"), ir.let(survey.shift, "shift")
    last = ir.let(survey.last_bucket, "last")
    buckets = cursor((row.length,), "buckets", "uint16")
    with ir.loop(0, row.length, Mode.VECTOR, "i") as i:
        # The limit keeps the indices in range even if one of the caller's threads has changed a key since the survey.
        buckets[i] = ir.minimum(_unsigned(row.key(i) - least) >> shift, last).astype("uint16")
    used, total = ir.let(ir.minimum(last.astype(ir.INDEX) + 1, row.buckets), "used"), cursor((), "total")
    counts = cursor((row.buckets,), "counts", position_dtype(row.length + 1, "int64"))
    with ir.loop(0, used, Mode.VECTOR, "bucket") as bucket:
        counts[bucket] = 0
    with ir.loop(0, row.length, name="i") as i:
        counts[ir.let(buckets[i].astype(ir.INDEX), "bucket")] += 1
    total[()] = 0
    with ir.loop(0, used, name="bucket") as bucket:
        start = ir.let(total[()], "start")
        total[()] = start + counts[bucket].astype(ir.INDEX)
        if row.fill:
            key = ir.let(least + (bucket.astype(least.dtype) << ir.bitcast(shift, least.dtype)), "key")
            _fill_run(row, start, total[()], key)
        else:
            counts[bucket] = start.astype(counts.dtype)
    if not row.fill:
        with ir.loop(0, row.length, name="i") as i:
            bucket = ir.let(buckets[i].astype(ir.INDEX), "bucket")
            rank = ir.let(counts[bucket].astype(ir.INDEX), "rank")
            counts[bucket] = (rank + 1).astype(counts.dtype)
            with ir.when((row.count == row.length) | (rank < row.count)):
                row.place(rank, i)
