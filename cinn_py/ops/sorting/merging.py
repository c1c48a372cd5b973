"""A vectorised merge sort that moves one register tile of items at a time.

Of two runs that are to be merged, the first rises and the second falls, so together they are bitonic, with the least
items at the two ends. A merge takes them from there, and needs neither a reversal nor a test for the end of a run. To
make a run fall, its items are complemented while it is sorted, and complemented back as it is written.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

from cinn_py import ir
from cinn_py.ir import Expr, Extent, Mode, dtypes
from cinn_py.ir.routines import cursor
from cinn_py.ir.shapes import ceil_div
from cinn_py.ops.sorting.keys import Item, complemented, in_order, precedes
from cinn_py.ops.sorting.networks import Items, Network, Read, Write
from cinn_py.support.immutable import immutable

_MOST_REGISTERS = 8
"""The registers for one tile: half of what every CPU has."""
_PIECES, _PIECE_BYTES = 16, (2**14, 2**17)
"""A thread sorts one piece of a row inside its L2. A row has this many pieces, within this range of sizes."""


def merge_sort(
    length: Extent, words: tuple[str, ...], read: Read, count: Extent, write: Write, vector_bytes: int
) -> None:
    """Emits the statements that read `length` items, and write the `count` least in order."""
    network = _network_for(length, words, vector_bytes)
    tiles = ceil_div(length, network.size)
    tile_bytes = network.size * sum(map(dtypes.itemsize, words))
    piece_bytes = min(max(ir.estimate(tiles) * tile_bytes // _PIECES, _PIECE_BYTES[0]), _PIECE_BYTES[1])
    own_levels = (piece_bytes // tile_bytes).bit_length() - 1
    pieces, levels = ceil_div(tiles, 2**own_levels), _levels_for(tiles)
    last_round = ir.maximum(levels - own_levels, 0)
    row = _Row(network, Items((2, tiles * network.size), words, "items"), tiles)

    # The first round sorts each piece. Each later one is a level of merges, of which a piece is a part of the output.
    mode = Mode.SERIAL if pieces == 1 else Mode.PARALLEL
    with ir.loop(0, last_round + 1, name="round") as round_, ir.loop(0, pieces, mode, "piece") as piece:
        first, stop = piece * 2**own_levels, ir.minimum((piece + 1) * 2**own_levels, tiles)
        with ir.when(round_ == 0):
            row.load(first, stop, length, read)
            row.sort_tiles(first, stop)
        if tiles != 1:
            end_level = ir.minimum(own_levels + round_, levels)
            with ir.loop(ir.select(round_ == 0, 0, end_level - 1), end_level, name="level") as level:
                row.merge(first, stop, level)
        with ir.when(round_ == last_round), _each_place(first * network.size, stop * network.size, count) as rank:
            write(rank, row.sides[levels % 2, rank])


def _network_for(length: Extent, words: tuple[str, ...], vector_bytes: int) -> Network:
    lanes, vectors = vector_bytes // dtypes.itemsize(words[0]), _MOST_REGISTERS // len(words)
    while isinstance(length, int) and lanes * vectors >= 2 * length and max(lanes, vectors) > 2:
        lanes, vectors = (lanes, vectors // 2) if vectors > 2 else (lanes // 2, vectors)
    return Network(words, lanes, vectors)


def _levels_for(tiles: Extent) -> Extent:
    if isinstance(tiles, int):
        return max(tiles - 1, 0).bit_length()
    return ir.let((64 - ir.clz(ir.maximum(tiles - 1, 0).astype("int64"))).astype(ir.INDEX), "levels")


def _each_place(begin: Expr, end: Expr, limit: Extent) -> AbstractContextManager[Expr]:
    return ir.loop(begin, ir.maximum(begin, ir.minimum(end, limit)), Mode.VECTOR, "place")


@immutable
class _Row:
    """A row being sorted. Each level merges from one of two `sides` into the other, tiles `first` to `stop`."""

    network: Network
    sides: Items
    tiles: Extent

    def load(self, first: Expr, stop: Expr, length: Extent, read: Read) -> None:
        size = self.network.size
        with ir.when((stop * size > length) if length % size != 0 else False), ir.loop(0, size, Mode.VECTOR) as place:
            padding = [ir.const(dtypes.limits(dtype)[1], dtype) for dtype in self.network.words]
            self.sides[0, (self.tiles - 1) * size + place] = tuple(padding)
        with _each_place(first * size, stop * size, length) as place:
            self.sides[0, place] = read(place)

    def sort_tiles(self, first: Expr, stop: Expr) -> None:
        with ir.loop(first, stop, name="tile") as tile:
            # A tile is complemented once for each enclosing run that is the second of its pair.
            turns = ir.let(ir.popcount(tile.astype("int64")).astype(ir.INDEX), "turns")
            start = tile * self.network.size
            self.network.sort(lambda at: complemented(self.sides[0, start + at], turns), self._writer(0, start, tile))

    def merge(self, first: Expr, stop: Expr, level: Expr) -> None:
        """Merges runs of `2**level` tiles into runs twice as long."""
        size, shift = self.network.size, level.astype("int64")
        half, source = ir.let((1 << shift).astype(ir.INDEX), "half"), ir.let(level % 2, "source")
        foot = cursor((), "foot")
        with ir.loop(first, stop, name="tile") as tile:
            run = ir.let((tile.astype("int64") >> (shift + 1)).astype(ir.INDEX), "run")
            begin = ir.let(run * 2 * half, "begin")
            end = ir.let(ir.minimum(begin + 2 * half, self.tiles), "end")
            width = (end - tile) * size  # what is left of the bitonic sequence
            with ir.when((tile == first) | (tile == begin)):
                peak = ir.minimum(begin + half, end) * size
                bounds = ir.maximum(begin * size, peak - width), ir.minimum(tile * size, peak)
                _find_first(foot, *bounds, lambda at: ~precedes(self.sides[source, at], self.sides[source, at + width]))
            least = self._take_least(source, foot, width)
            self.network.merge(least.__getitem__, self._writer(1 - source, tile * size, run))

    def _take_least(self, side: Expr, foot: ir.Tensor, width: Expr) -> Items:
        """The lesser half of the two tiles at a bitonic run's ends. `foot` advances past those from the left."""
        network, counter = self.network, self.network.words[0]
        left = ir.let(foot[()], "left")
        least, reach = Items((network.size,), network.words, "least"), ir.local((network.lanes,), counter, "reach")
        with network.each_lane(1) as (_, lane):
            reach[lane] = 0
        with network.each_lane(network.vectors) as (vector, lane):
            at = vector * network.lanes + lane
            a, b = self.sides[side, left + at], self.sides[side, left + width - network.size + at]
            least[at] = in_order(a, b)[0]
            # Find the last place where the left wins. Counting its wins would go wrong among equal items.
            reach[lane] = ir.select(precedes(a, b), (at + 1).astype(counter), reach[lane])
        foot[()] = left + _greatest(reach, network.lanes).astype(ir.INDEX)
        return least

    def _writer(self, side: Extent, start: Expr, run: Expr) -> Write:
        def write(rank: Expr, item: Item) -> None:
            self.sides[side, start + rank] = complemented(item, run)

        return write


def _find_first(low: ir.Tensor, begin: Expr, end: Expr, holds: Callable[[Expr], Expr]) -> None:
    """Set `low` to the first position from which `holds` is true, by bisection."""
    high = cursor((), "high")
    low[()], high[()] = begin, end
    with ir.repeat_while(low[()] < high[()]):
        middle = ir.let((low[()] + high[()]) // 2, "middle")
        with ir.when(holds(middle)):
            high[()] = middle
        with ir.otherwise():
            low[()] = middle + 1


def _greatest(vector: ir.Tensor, lanes: int) -> Expr:
    distance = lanes
    while distance := distance // 2:
        folded = ir.local((lanes,), vector.dtype, "folded")
        with ir.loop(0, lanes, Mode.VECTOR, "lane") as lane:
            folded[lane] = ir.maximum(vector[lane], vector[lane + distance - lane // distance % 2 * 2 * distance])
        vector = folded
    return vector[0]
