"""Bitonic networks on a tile of items that fits in vector registers.

A layer of a network orders each two items whose ranks in the tile differ in one bit. That is cheap if the bit
chooses between registers, and impossible if it chooses between lanes. So the tile is not kept in order: a *layout*
says which bit of the rank each bit of the place stands for, and a layer shuffles its own bit out of the lanes.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from cinn_py import ir
from cinn_py.ir import Expr, Mode, Operand, dtypes
from cinn_py.ops.sorting.keys import Item, complemented, in_order
from cinn_py.support.immutable import immutable

Layout = tuple[int, ...]
"""The bit of the rank behind each bit of the place, from the lowest: first the lane's, then the register's."""
Read = Callable[[Expr], Item]
Write = Callable[[Expr, Item], None]

_SEGMENT_BYTES = 16
"""Wider registers are made of segments, which shuffles either move whole or stay inside."""


class Items:
    """A local array of items: one array for each of their words."""

    def __init__(self, shape: ir.Shape, words: tuple[str, ...], name: str) -> None:
        self._arrays = [ir.local(shape, dtype, name) for dtype in words]

    def __getitem__(self, at: Operand | tuple[Operand, ...]) -> Item:
        return tuple([array[at] for array in self._arrays])

    def __setitem__(self, at: Operand | tuple[Operand, ...], item: Item) -> None:
        for array, word in zip(self._arrays, item, strict=True):
            array[at] = word


@dataclass(frozen=True)
class _Tile:
    items: Items
    layout: Layout

    def at(self, rank_bits: Mapping[int, Operand]) -> Item:
        return self.items[sum(rank_bits[bit] * 2**place for place, bit in enumerate(self.layout))]


@immutable
class Network:
    """A sorting network for tiles of `vectors` registers of `lanes` items, both powers of two from 2 up."""

    words: tuple[str, ...]
    lanes: int
    vectors: int

    @property
    def size(self) -> int:
        return self.lanes * self.vectors

    def sort(self, read: Read, write: Write) -> None:
        """Sorts one tile: reads each place, and writes each rank."""
        # Any layout describes unsorted items. In this one the bits that are compared most often choose registers.
        vector_bits = _log2(self.vectors)
        tile = self._loaded(read, (*range(_log2(self.size) - 1, vector_bits - 1, -1), *range(vector_bits)))
        for top in range(_log2(self.size)):
            for bit in range(top, -1, -1):
                tile = self._layer(tile, bit, turns=bit == top)
        self._store(tile, write)

    def merge(self, read: Read, write: Write) -> None:
        """Sorts one tile that is already bitonic: it rises and then falls, or would after a rotation."""
        tile = self._loaded(read, tuple(range(_log2(self.size))))
        for bit in reversed(tile.layout):
            tile = self._layer(tile, bit)
        self._store(tile, write)

    @contextmanager
    def each_lane(self, vectors: int) -> Iterator[tuple[Expr, Expr]]:
        with (
            ir.loop(0, vectors, Mode.UNROLLED, "vector") as vector,
            ir.loop(0, self.lanes, Mode.VECTOR, "lane") as lane,
        ):
            yield vector, lane

    def _loaded(self, read: Read, layout: Layout) -> _Tile:
        tile = _Tile(Items((self.size,), self.words, "tile"), layout)
        with self.each_lane(self.vectors) as (vector, lane):
            tile.items[vector * self.lanes + lane] = read(vector * self.lanes + lane)
        return tile

    def _store(self, tile: _Tile, write: Write) -> None:
        with self.each_lane(self.vectors) as (vector, lane):
            rank_bits = _digits(lane, self.lanes) + _digits(vector, self.vectors)
            write(vector * self.lanes + lane, tile.at(dict(enumerate(rank_bits))))

    def _layer(self, old: _Tile, bit: int, turns: bool = False) -> _Tile:
        """Order the pairs that differ in `bit`.

        A run that a bitonic sort wants falling is complemented and sorted upwards. Where it `turns` to runs twice as
        long, the next bit of the rank takes over from `bit` in saying which those are.
        """
        new = _Tile(Items((self.size,), self.words, "tile"), self._with_pairs_in_registers(old.layout, bit))
        with self.each_lane(self.vectors // 2) as (pair, lane):
            digits = _digits(lane, self.lanes) + _digits(pair, self.vectors // 2)
            others = dict(zip([other for other in new.layout if other != bit], digits, strict=True))
            items = [old.at({**others, bit: side}) for side in (0, 1)]
            if turns:
                falls = others.get(bit + 1, ir.const(0, ir.INDEX))
                items = [complemented(item, falls + (side if bit else 0)) for side, item in enumerate(items)]
            for side, item in enumerate(in_order(*items)):
                new.items[(2 * pair + side) * self.lanes + lane] = item
        return new

    def _with_pairs_in_registers(self, layout: Layout, bit: int) -> Layout:
        """Makes `bit` the lowest register bit. If it was a lane bit, the last layer's bit takes its place."""
        in_lanes, in_registers = list(layout[: _log2(self.lanes)]), list(layout[_log2(self.lanes) :])
        if bit in in_lanes:
            place = in_lanes.index(bit)
            # Interleaving two segments takes one instruction, and so does swapping whole segments.
            is_inside_segment = dtypes.itemsize(self.words[0]) << place < _SEGMENT_BYTES
            in_lanes.remove(bit)
            in_lanes.insert(0 if is_inside_segment else place, in_registers.pop(0))
        return (*in_lanes, bit, *(other for other in in_registers if other != bit))


def _log2(count: int) -> int:
    return count.bit_length() - 1


def _digits(index: Expr, extent: int) -> list[Expr]:
    return [index // 2**place % 2 for place in range(_log2(extent))]
