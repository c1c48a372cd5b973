"""Sorts a short row with a fixed network and no loop, so that the schedule can give each row a lane."""

from collections.abc import Iterator

from cinn_py import ir
from cinn_py.ir import Extent
from cinn_py.ops.sorting.keys import in_order
from cinn_py.ops.sorting.networks import Read, Write


def sort_short_row(length: int, read: Read, count: Extent, write: Write) -> None:
    """Emits the statements that read `length` items, and write the `count` least in order."""
    places = [ir.const(place, ir.INDEX) for place in range(length)]
    items = [tuple(map(ir.let, read(place))) for place in places]
    for low, high in odd_even_merge_sort(length):
        items[low], items[high] = (tuple(map(ir.let, item)) for item in in_order(items[low], items[high]))
    for rank, item in zip(places, items, strict=True):
        with ir.when(rank < count):
            write(rank, item)


def odd_even_merge_sort(length: int) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's network for the next power of two, less those with an end beyond `length`."""
    for run in (1 << bit for bit in range((length - 1).bit_length())):
        for distance in (run >> bit for bit in range(run.bit_length())):
            for low in range(distance % run, length - distance):
                is_lower = (low - distance % run) // distance % 2 == 0
                if is_lower and low // (2 * run) == (low + distance) // (2 * run):
                    yield low, low + distance
