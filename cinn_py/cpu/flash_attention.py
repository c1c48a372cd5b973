"""The `attention` op as one kernel, with an online softmax over blocks of keys. Keys that a mask hides are skipped.

It has two forms. For a few queries, as in decoding, the lanes run along the features, and keys and values are read
once, where they lie. For many, each lane holds one query of a tile: the softmax then combines no lanes, and both
products only broadcast keys and values, so those need no packing.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from cinn_py import ir, ops
from cinn_py.cpu.gemm import pack_matrix, rounded_up
from cinn_py.graph.implementation import Implementation
from cinn_py.graph.nodes import Node, Result, Value, apply, make_node
from cinn_py.graph.rewriting import Context, Rules
from cinn_py.ir import Expr, Extent, Mode, Tensor, dtypes, estimate
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import as_extent, ceil_div
from cinn_py.ops.attending import attention, finite_shift, query_heads_per_key_head
from cinn_py.ops.broadcasting import broadcast_position, is_one, widen
from cinn_py.ops.definition import op
from cinn_py.ops.normalisation import normal_exp
from cinn_py.ops.parameters import Floats, Indices
from cinn_py.schedules.schedule import Schedule
from cinn_py.schedules.strategies.common import inline_all_but, share_out, steps_in
from cinn_py.schedules.strategy import Call, Knobs
from cinn_py.support.immutable import immutable
from cinn_py.target import CACHE_LINE, Target

RULES = Rules()
_MOST_SINGLE_QUERIES = 4
"""With more queries than this, a tile is faster even if most of its lanes are idle."""
_KEYS_PER_BLOCK = 48
"""A block of keys, its scores and a tile's queries and sums fit in L1 together."""
_CYCLES_PER_VECTOR = {3: 1.0, 2: 1.05, 1: 1.4}
"""By the vectors in a tile. A narrow tile broadcasts a key for fewer multiply-adds."""


# ---- Selection ----


@RULES.at(attention)
def attend_by_blocks(node: Node, context: Context) -> Value | None:
    q, k, v, mask, scale, causal = node.args
    if not all(isinstance(x.shape[3], int) and x.shape[3] for x in (q, v)):
        return None
    if (distinct_keys := _unrepeated(k)).shape[1] == (distinct_values := _unrepeated(v)).shape[1]:
        k, v = distinct_keys, distinct_values
    real, queries = dtypes.widened(q.dtype), q.shape[2]
    lanes = context.cpu.lanes(dtypes.itemsize(real))
    width = lanes * min(
        _CYCLES_PER_VECTOR, key=lambda n: estimate(rounded_up(queries, n * lanes)) * _CYCLES_PER_VECTOR[n]
    )
    panels = first = end = None
    if mask is not None:
        mask = mask.astype(real).reshape((1,) * (4 - mask.rank) + mask.shape)
        mask = apply(ops.broadcast_to, mask, (*mask.shape[:3], k.shape[2]))
        first, end = make_node(visible_keys, mask).results
        if not is_one(mask.shape[2]) and _split_queries(queries)[1] != 0:
            panels = apply(pack_matrix, apply(ops.transpose, mask, (0, 1, 3, 2)), width)
    tile = (lanes, width, context.cpu.registers // 4)
    return apply(
        ops.transpose, apply(flash_attention, q, k, v, mask, panels, first, end, scale, causal, *tile), (0, 2, 1, 3)
    )


def _unrepeated(x: Value) -> Value:
    """Undoes `expand` and `reshape` of the heads, as transformers spells grouped-query attention under a mask."""
    match x:
        case Result(ops.reshape, [Result(ops.broadcast_to, [Value() as shared, _]) as spread, _]) if shared.rank == 5:
            batch, heads, _, *rest = spread.shape
            is_fixed = isinstance(heads, int) and isinstance(x.shape[1], int)
            if is_fixed and shared.shape == (batch, heads, 1, *rest) and x.shape == (batch, x.shape[1], *rest):
                return shared.reshape((batch, heads, *rest))
    return x


def _split_queries(count: Extent) -> tuple[Extent, Extent]:
    """How many of the queries go one by one, and how many in tiles. One of the two is 0."""
    singly = as_extent(ir.select(count <= _MOST_SINGLE_QUERIES, count, 0)) if isinstance(count, Expr) else count
    singly = 0 if isinstance(singly, int) and singly > _MOST_SINGLE_QUERIES else singly
    return singly, as_extent(count - singly)


# ---- Ops ----


@op(internal=True)
def visible_keys(mask: Floats) -> list[Tensor]:
    """For each row of an additive mask, the first key that it does not hide, and one past the last."""
    key = ir.reduce_axis(mask.shape[-1], "key")

    def bound(extreme: Callable[..., Expr], position: Expr, otherwise: int, name: str) -> Tensor:
        def element(*at: Expr) -> Expr:
            return extreme(ir.select(mask[(*at, key)] == -math.inf, otherwise, position.astype("int32")), key)

        return ir.compute(mask.shape[:-1], element, name)

    ir.require(mask.shape[-1] < 2**31, "attention takes fewer than 2**31 keys")
    return [bound(ir.min, key, 2**31 - 1, "first"), bound(ir.max, key + 1, 0, "end")]


@op(internal=True)
def flash_attention(
    q: Floats,
    k: Floats,
    v: Floats,
    mask: Floats | None,
    panels: Floats | None,
    first: Indices | None,
    end: Indices | None,
    scale: float,
    causal: bool,
    lanes: int,
    width: int,
    height: int,
) -> Tensor:
    """`attention` as [batch, queries, heads, features], which is how the next layer reads it.

    `panels` is the mask transposed and packed, and `first` and `end` are its `visible_keys`. A register tile is `width`
    queries by `height` keys or features.
    """
    batch, heads, queries, _ = q.shape
    result = ir.buffer((batch, queries, heads, v.shape[3]), q.dtype, "attended")
    head = functools.partial(_Head, q, k, v, mask, panels, first, end, result, scale, causal, lanes)
    singly, tiled = _split_queries(queries)
    if singly != 0 or tiled == 0:
        with ir.stage((batch, heads, singly), name="single") as (n, h, i):
            _attend_one(head(n, h), i)
    if tiled != 0:
        with ir.stage((batch, heads, ceil_div(tiled, width)), name="tiled") as (n, h, tile):
            _attend_tile(head(n, h), tile, width, height)
    return result


@immutable
class _Head:
    """The operands of `flash_attention`, as seen from query head `h` of sequence `n`."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    panels: Tensor | None
    first: Tensor | None
    end: Tensor | None
    result: Tensor
    scale: float
    causal: bool
    lanes: int
    n: Expr
    h: Expr

    @property
    def real(self) -> str:
        return dtypes.widened(self.q.dtype)

    @property
    def is_first_reader(self) -> Expr:
        """Whether no earlier query head has brought these keys and values into the cache."""
        return self.h % query_heads_per_key_head(self.q.shape[1], self.k.shape[1]) == 0

    def features(self, x: Tensor) -> int:
        """The features of `x`, rounded up to whole vectors."""
        return estimate(rounded_up(x.shape[3], self.lanes))

    def read(self, x: Tensor, position: Expr, feature: Expr) -> Expr:
        """An element of the queries, keys or values, which are padded with zeros."""
        h = self.h // query_heads_per_key_head(self.q.shape[1], x.shape[1])
        return ir.select(feature < x.shape[3], widen(x[self.n, h, position, feature]), 0)

    @contextmanager
    def each(self, count: int) -> Iterator[Expr]:
        """A loop over whole vectors. Each is one register, since LLVM takes apart a vector of three."""
        with ir.loop(0, count // self.lanes, Mode.UNROLLED, "vector") as vector, _vectors(self.lanes) as lane:
            yield vector * self.lanes + lane

    def filled(self, count: int, value: float, name: str) -> Tensor:
        row = ir.local((count,), self.real, name)
        with self.each(count) as i:
            row[i] = value
        return row

    def prefetch(self, x: Tensor, position: Expr) -> None:
        """The rows of a head lie too far apart for the processor's own prefetcher."""
        h = self.h // query_heads_per_key_head(self.q.shape[1], x.shape[1])
        for feature in range(0, estimate(x.shape[3]), CACHE_LINE // dtypes.itemsize(x.dtype)):
            ir.prefetch(x[self.n, h, ir.minimum(position, x.shape[2] - 1), feature])

    def shared(self, x: Tensor, *at: Expr) -> Expr:
        """An element of something derived from the mask, whose first three axes broadcast."""
        return x[(*broadcast_position(x.shape[:3], (self.n, self.h, at[0])), *at[1:])]

    def keys_for(self, top: Expr, bottom: Expr) -> tuple[Expr, Expr]:
        """The range of keys outside which the queries from `top` up to `bottom` see none."""
        count = self.k.shape[2]
        limit = ir.minimum(bottom, count) if self.causal else count
        if self.first is None or self.end is None:
            return ir.let(top * 0), ir.let(top * 0 + limit, "end")
        first, end = cursor((), "first"), cursor((), "end")
        first[()], end[()] = count, 0
        with ir.loop(top, bottom, name="i") as i:
            first[()] = ir.minimum(first[()], self.shared(self.first, i).astype(ir.INDEX))
            end[()] = ir.maximum(end[()], self.shared(self.end, i).astype(ir.INDEX))
        return ir.let(ir.maximum(first[()], 0), "first"), ir.let(ir.minimum(end[()], limit), "end")


def _vectors(count: Extent) -> AbstractContextManager[Expr]:
    return ir.loop(0, count, Mode.VECTOR, "lane")


def _parts(count: Expr, size: int) -> Expr:
    """`ceil_div` of a count that comes from data."""
    return (count + (size - 1)) // size


def _across_lanes(vector: Tensor, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Combines the lanes in halves, which overwrites them."""
    width = estimate(vector.shape[0])
    while width := width // 2:
        with _vectors(width) as i:
            vector[i] = combine(vector[i], vector[i + width])
    return ir.let(vector[0])


def _attend_one(head: _Head, i: Expr) -> None:
    lanes, real, depth, columns = head.lanes, head.real, head.features(head.q), head.features(head.v)
    begin, end = head.keys_for(i, i + 1)
    query, peak = ir.local((depth,), real, "query"), ir.local((), real, "peak")
    with _vectors(depth) as c:
        query[c] = head.read(head.q, i, c) * head.scale
    peak[()], totals, sums = -math.inf, head.filled(lanes, 0, "totals"), head.filled(columns, 0, "sums")
    with ir.loop(0, _parts(ir.maximum(end - begin, 0), _KEYS_PER_BLOCK), name="block") as block:
        start = ir.let(begin + block * _KEYS_PER_BLOCK, "start")
        count = ir.let(ir.minimum(end - start, _KEYS_PER_BLOCK), "count")
        scores, peaks = ir.local((_KEYS_PER_BLOCK,), real, "scores"), head.filled(lanes, -math.inf, "peaks")
        with ir.loop(0, _parts(count, lanes), name="group") as group:
            with ir.when(head.is_first_reader), ir.loop(0, lanes, name="j") as j:
                head.prefetch(head.v, start + group * lanes + j)
                head.prefetch(head.k, start + group * lanes + j + lanes)
            square = ir.local((lanes, lanes), real, "square")  # a vector of partial sums for each key
            with ir.loop(0, lanes, Mode.UNROLLED, "j") as j, _vectors(lanes) as lane:
                key, total = ir.minimum(start + group * lanes + j, end - 1), ir.const(0, real)
                for first in range(0, depth, lanes):
                    total = ir.fma(query[first + lane], head.read(head.k, key, first + lane), total)
                square[j, lane] = total
            with _vectors(lanes) as j:
                key = start + group * lanes + j
                score: Expr = functools.reduce(operator.add, [square[j, c] for c in range(lanes)])
                score = score if head.mask is None else score + head.shared(head.mask, i, key)
                scores[group * lanes + j] = ir.select(key < end, score, -math.inf)
                peaks[j] = ir.maximum(peaks[j], scores[group * lanes + j])
        highest = ir.let(ir.maximum(peak[()], _across_lanes(peaks, ir.maximum)), "highest")
        shift = ir.let(finite_shift(highest), "shift")
        decay, peak[()] = ir.let(normal_exp(peak[()] - shift), "decay"), highest
        added = head.filled(lanes, 0, "added")
        with ir.loop(0, _parts(count, lanes), name="group") as group, _vectors(lanes) as j:
            scores[group * lanes + j] = normal_exp(scores[group * lanes + j] - shift)
            added[j] += scores[group * lanes + j]
        weighted = head.filled(columns, 0, "weighted")
        with ir.loop(0, count, name="j") as j, head.each(columns) as c:
            weighted[c] = ir.fma(scores[j], head.read(head.v, start + j, c), weighted[c])
        for running, new in ((totals, added), (sums, weighted)):
            with head.each(estimate(running.size)) as c:
                running[c] = ir.fma(running[c], decay, new[c])
    factor = ir.let(_inverse(_across_lanes(totals, operator.add)), "factor")
    with _vectors(head.v.shape[3]) as c:
        head.result[head.n, i, head.h, c] = (sums[c] * factor).astype(head.result.dtype)


def _inverse(total: Expr) -> Expr:
    """A query that sees no key has a total of 0, and gives zeros."""
    return ir.select(total == 0, 0, 1 / total)


def _attend_tile(head: _Head, tile: Expr, width: int, height: int) -> None:
    real, depth = head.real, head.features(head.q)
    columns = estimate(rounded_up(head.features(head.v), height))
    top = tile * width
    bottom = ir.minimum(top + width, head.q.shape[2])
    begin, end = head.keys_for(top, bottom)
    # `rows` holds the queries at first, then each block of keys and of values in turn, and at last the results.
    rows = ir.local((max(width, _KEYS_PER_BLOCK), max(depth, columns)), real, "rows")
    queries, sums = ir.local((depth, width), real, "queries"), ir.local((columns, width), real, "sums")
    with ir.loop(0, width, name="i") as i, _vectors(depth) as c:
        rows[i, c] = head.read(head.q, ir.minimum(top + i, bottom - 1), c) * head.scale
    _transpose(rows, queries, width, depth, head.lanes)
    with ir.loop(0, columns, name="c") as c, head.each(width) as i:
        sums[c, i] = 0
    peaks, totals = head.filled(width, -math.inf, "peaks"), head.filled(width, 0, "totals")

    with ir.loop(0, _parts(ir.maximum(end - begin, 0), _KEYS_PER_BLOCK), name="block") as block:
        start = ir.let(begin + block * _KEYS_PER_BLOCK, "start")
        count = ir.let(ir.minimum(end - start, _KEYS_PER_BLOCK), "count")
        scores, highest = ir.local((_KEYS_PER_BLOCK, width), real, "scores"), ir.local((width,), real, "highest")
        with head.each(width) as i:
            highest[i] = peaks[i]
        # The last key fills up its register tile, which leaves the largest scores as they are.
        with ir.loop(0, _parts(count, height) * height, name="j") as j, _vectors(depth) as c:
            rows[j, c] = head.read(head.k, ir.minimum(start + j, end - 1), c)
        with ir.loop(0, _parts(count, height), name="group") as group:
            with ir.loop(0, height, name="j") as j:
                head.prefetch(head.v, start + group * height + j)
            products = _product(head, lambda j, c: rows[group * height + j, c], queries, head.q.shape[3], height)
            with ir.loop(0, height, Mode.UNROLLED, "j") as j, head.each(width) as i:
                key = ir.minimum(start + group * height + j, end - 1)
                scores[group * height + j, i] = _masked(head, products[j, i], tile, width, i, key)
                score = scores[group * height + j, i]
                highest[i] = ir.select(score > highest[i], score, highest[i])  # a NaN spreads through the sums

        shifts, decays = ir.local((width,), real, "shifts"), ir.local((width,), real, "decays")
        added = head.filled(width, 0, "added")
        with head.each(width) as i:
            shifts[i] = finite_shift(highest[i])
            decays[i], peaks[i] = normal_exp(peaks[i] - shifts[i]), highest[i]
        with ir.loop(0, count, name="j") as j:
            with _vectors(columns) as c:
                rows[j, c] = head.read(head.v, start + j, c)
            head.prefetch(head.k, start + _KEYS_PER_BLOCK + j)
            with head.each(width) as i:
                scores[j, i] = normal_exp(scores[j, i] - shifts[i])
                added[i] += scores[j, i]
        with head.each(width) as i:
            totals[i] = ir.fma(totals[i], decays[i], added[i])
        with ir.loop(0, columns // height, name="group") as group:
            products = _product(head, lambda c, j: rows[j, group * height + c], scores, count, height)
            with ir.loop(0, height, Mode.UNROLLED, "c") as c, head.each(width) as i:
                sums[group * height + c, i] = ir.fma(sums[group * height + c, i], decays[i], products[c, i])

    with head.each(width) as i:
        totals[i] = _inverse(totals[i])
    _transpose(sums, rows, head.features(head.v), width, head.lanes)
    with ir.loop(0, bottom - top, name="i") as i, _vectors(head.v.shape[3]) as c:
        head.result[head.n, top + i, head.h, c] = (rows[i, c] * totals[i]).astype(head.result.dtype)


def _masked(head: _Head, score: Expr, tile: Expr, width: int, lane: Expr, key: Expr) -> Expr:
    if head.panels is not None:
        score += head.shared(head.panels, tile, key, lane)
    elif head.mask is not None:
        score += head.shared(head.mask, tile, key)  # one row serves all the queries
    if not head.causal:
        return score
    hidden_lanes = ir.clamp(key - tile * width, 0, width).astype("int32")
    return ir.select(lane.astype("int32") < hidden_lanes, -math.inf, score)


def _product(head: _Head, left: Callable[[Expr, Expr], Expr], right: Tensor, steps: Extent, height: int) -> Tensor:
    """The micro-kernel: a register tile of the sums over `k` of `left(row, k) * right[k, lane]`."""
    width = estimate(right.shape[1])
    tile = ir.local((height, width), right.dtype, "tile")
    with ir.loop(0, height, Mode.UNROLLED, "row") as row, head.each(width) as lane:
        tile[row, lane] = 0
    with ir.loop(0, steps) as k, ir.loop(0, height, Mode.UNROLLED, "row") as row, head.each(width) as lane:
        tile[row, lane] = ir.fma(left(row, k), right[k, lane], tile[row, lane])
    return tile


def _transpose(source: Tensor, target: Tensor, rows: int, columns: int, lanes: int) -> None:
    """Transposes the first `rows` and `columns` of `source`, a square of registers at a time."""
    with ir.loop(0, rows // lanes, name="down") as down, ir.loop(0, columns // lanes, name="across") as across:
        square = ir.local((lanes, lanes), source.dtype, "square")
        with ir.loop(0, lanes, Mode.UNROLLED, "row") as row, _vectors(lanes) as column:
            square[row, column] = source[down * lanes + row, across * lanes + column]
        with ir.loop(0, lanes, Mode.UNROLLED, "column") as column, _vectors(lanes) as row:
            target[across * lanes + column, down * lanes + row] = square[row, column]


# ---- Strategy ----


def by_heads(s: Schedule, call: Call, _: Knobs, cpu: Target) -> None:
    """Each query or tile of each head is a task. A thread's tasks are neighbours, so it reads its keys from L2."""
    inline_all_but(s, call.stages)
    _, _, keys, features = call.arguments["k"].shape
    for stage in call.stages:
        loops, queries = s.loops(stage), call.arguments["width"] if stage.name == "tiled" else 4
        share_out(s, [s.fuse(*loops)], steps_in(loops) * 2 * queries * estimate(keys * features) / cpu.lanes(4))


def _flops(node: Node) -> list[ir.Shape]:
    """It counts hidden keys too."""
    q, k, v = node.operands[:3]
    return [(2, *q.shape[:3], *x.shape[2:]) for x in (k, v)]


FLASH_ATTENTION = Implementation(RULES, (flash_attention,), by_heads, fuses_only_views=True, flops=_flops)
