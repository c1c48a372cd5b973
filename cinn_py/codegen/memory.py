"""LLVM instructions that read and write one element, or a vector of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cinn_py.codegen import llvm
from cinn_py.codegen.builder import Builder
from cinn_py.codegen.llvm import I1, I8, I32, I64
from cinn_py.codegen.module import POINTER, VOID, Module, Type, Value
from cinn_py.ir import dtypes
from cinn_py.target import CACHE_LINE

WIDEST_SPREAD = 4
"""Lanes up to this many elements apart, on average, are always loaded in one piece and shuffled."""
_SEGMENT_BYTES = 16
"""A shuffle is one instruction if it moves whole segments of a register, or interleaves the insides of two."""


@dataclass(slots=True)
class Place:
    """The addresses of an access: `pointer` plus `offsets`, which are numbers, a vector, or None for a scalar."""

    pointer: Value
    dtype: str
    offsets: list[int] | Value | None = None
    is_private: bool = False
    """Every lane is inside thread-private memory, so a blend can replace a masked access."""
    start: int | None = None
    """The offset of `pointer`, if that is constant and in a private array of whole vectors."""
    element: Type = field(init=False)
    alignment: int = field(init=False)
    pattern: list[int] | None = field(init=False)
    """The offsets, if they are numbers."""
    is_run: bool = field(init=False)

    def __post_init__(self) -> None:
        self.element, self.alignment = llvm.memory_type(self.dtype), dtypes.itemsize(self.dtype)
        self.pattern = self.offsets if isinstance(self.offsets, list) else None
        self.is_run = self.pattern is not None and self.pattern == [*range(len(self.pattern))]

    @property
    def can_stream(self) -> bool:
        size = len(self.pattern or ()) * self.alignment
        return self.is_run and self.dtype != dtypes.BOOL and size >= _SEGMENT_BYTES and size.bit_count() == 1

    def lane_pointer(self, b: Builder, offset: int) -> Value:
        return b.element_at(self.pointer, self.element, offset)

    def lane_pointers(self, b: Builder) -> Value:
        assert self.offsets is not None
        offsets = self.offsets if isinstance(self.offsets, Value) else llvm.integers(I64, self.offsets)
        return b.element_pointer(self.pointer, self.element, offsets)


def words_at(place: Place) -> Place | None:
    """The same addresses as those of int32s, unless the lanes do not lie whole int32s apart."""
    per_word = 4 // place.alignment
    if isinstance(place.offsets, Value) or any(offset % per_word for offset in place.offsets or ()):
        return None
    return Place(place.pointer, "int32", place.offsets and [offset // per_word for offset in place.offsets])


def load(b: Builder, place: Place, mask: Value | None) -> Value:
    """Loads a scalar or a vector. Lanes outside `mask` cannot fault, and their values are undefined."""
    value = _load(b, place, None if place.is_private else mask)
    return b.icmp_unsigned("!=", value, llvm.filled_like(value, I8(0))) if place.dtype == dtypes.BOOL else value


def _load(b: Builder, place: Place, mask: Value | None) -> Value:
    if place.offsets is None:
        return b.load(place.pointer, place.element, place.alignment)
    pattern = place.pattern
    lanes = llvm.lanes_of(place.offsets) if isinstance(place.offsets, Value) else len(place.offsets)
    vector = llvm.vector_of(place.element, lanes)
    if pattern and place.start is not None and not place.is_run:
        return _from_registers(b, place, place.start, pattern)
    if pattern and mask is None:
        if place.is_run:
            return b.load(place.pointer, vector, place.alignment)
        if max(pattern) < _spread_worth_shuffling(place, len(pattern)) * len(pattern):
            return _load_and_shuffle(b, place, pattern)
        result = vector("undef")
        for lane, offset in enumerate(pattern):
            scalar = b.load(place.lane_pointer(b, offset), place.element, place.alignment)
            result = b.insert_element(result, scalar, lane)
        return result
    name, address = ("masked.load", place.pointer) if place.is_run else ("masked.gather", place.lane_pointers(b))
    mask = llvm.constant_in_lanes(I1(1), lanes) if mask is None else mask
    return b.intrinsic(name, [vector, address.type], vector, [address, I32(place.alignment), mask, llvm.zeros(vector)])


def _spread_worth_shuffling(place: Place, lanes: int) -> int:
    """Each register that the lanes span costs a shuffle, so the more lanes it has, the further apart they may be."""
    return min(max(lanes * 5 // (2 * max(place.alignment, 4)), WIDEST_SPREAD), 3 * WIDEST_SPREAD)


def _load_and_shuffle(b: Builder, place: Place, pattern: list[int]) -> Value:
    """Covers the lanes with two overlapping loads of a power of two. LLVM would piece together any other number."""
    span = max(pattern) + 1
    size = 1 << (span.bit_length() - 1)
    kind = llvm.vector_of(place.element, size)
    first = b.load(place.pointer, kind, place.alignment)
    last = b.load(place.lane_pointer(b, span - size), kind, place.alignment) if span > size else None
    return b.shuffle(first, [offset if offset < size else offset - span + 2 * size for offset in pattern], last)


def load_in(b: Builder, place: Place, window: range) -> Value:
    """Loads the lanes of a pattern by way of the offsets in `window`, all of which may be read."""
    pattern = place.pattern
    assert pattern is not None
    run = Place(place.lane_pointer(b, window.start), place.dtype, list(range(len(window))))
    return b.shuffle(load(b, run, None), [offset - window.start for offset in pattern])


def _from_registers(b: Builder, place: Place, start: int, pattern: list[int]) -> Value:
    """Shuffles the lanes out of whole vectors. LLVM keeps an array in registers if no access straddles those."""
    lanes = len(pattern)
    sources = [divmod(start + offset, lanes) for offset in pattern]
    kind = llvm.vector_of(place.element, lanes)
    vectors = {
        row: b.load(place.lane_pointer(b, row * lanes - start), kind, place.alignment)
        for row in dict.fromkeys(row for row, _ in sources)
    }
    if len(vectors) == lanes and len({column for _, column in sources}) == 1 and lanes.bit_count() == 1:
        return _column(b, list(vectors.values()), sources[0][1], _SEGMENT_BYTES // place.alignment)
    return _picked(b, vectors, sources)


def _picked(b: Builder, vectors: Mapping[int, Value], sources: Sequence[tuple[int, int]]) -> Value:
    """A vector of the same size, from the number of a vector and of a lane in it for each lane."""
    lanes, (first, *others) = len(sources), dict.fromkeys(row for row, _ in sources)
    result, picks = vectors[first], [column if row == first else 0 for row, column in sources]
    for other in others:
        picks = [lanes + column if row == other else pick for (row, column), pick in zip(sources, picks, strict=True)]
        result, picks = b.shuffle(result, picks, vectors[other]), list(range(lanes))
    return result if others else b.shuffle(result, picks)


def _column(b: Builder, rows: list[Value], column: int, segment: int) -> Value:
    """One column of an in-register transpose. Each step halves the rows, and LLVM shares steps among columns."""
    lanes = width = len(rows)
    while width > 1:  # the columns that are left
        half, keeps_upper = width // 2, column % width >= width // 2
        if width > segment:
            picks = [i - i % width + keeps_upper * half + i % half + lanes * (i % width >= half) for i in range(lanes)]
        else:
            block = min(segment, lanes)
            picks = [i - i % block + (keeps_upper * block + i % block) // 2 + lanes * (i % 2) for i in range(lanes)]
        rows, width = [b.shuffle(rows[i], picks, rows[i + half]) for i in range(half)], half
    return rows[0]


def store(b: Builder, place: Place, value: Value, mask: Value | None) -> None:
    """Stores a scalar or a vector. Where lanes have the same address, the last one wins."""
    if place.dtype == dtypes.BOOL:
        value = b.zext(value, llvm.shaped_like(value, I8))
    pattern = place.pattern
    if mask is not None and place.is_private and place.is_run:
        value, mask = b.select(mask, value, _load(b, place, None)), None
    if place.is_run and value.opcode == "select":
        value = b.freeze(value)  # or LLVM turns a blend with the old contents into a masked store, which is slow
    if place.offsets is None or (place.is_run and mask is None):
        b.store(value, place.pointer, place.alignment)
    elif pattern and mask is None and sorted(pattern) == list(range(len(pattern))):
        in_order = b.shuffle(value, [pattern.index(offset) for offset in range(len(pattern))])
        b.store(in_order, place.pointer, place.alignment)
    else:
        name, address = ("masked.store", place.pointer) if place.is_run else ("masked.scatter", place.lane_pointers(b))
        mask = llvm.filled_like(value, I1(1)) if mask is None else mask
        b.intrinsic(name, [value.type, address.type], VOID, [value, address, I32(place.alignment), mask])


def store_interleaved(b: Builder, first: Place, values: Sequence[Value], patterns: Sequence[list[int]]) -> None:
    """Stores vectors whose `patterns` together fill a run from `first`, as whole vectors of that run."""
    lanes = len(patterns[0])
    sources = {offset: (row, lane) for row, pattern in enumerate(patterns) for lane, offset in enumerate(pattern)}
    for start in range(0, len(sources), lanes):
        vector = _picked(b, dict(enumerate(values)), [sources[start + lane] for lane in range(lanes)])
        store(b, Place(first.lane_pointer(b, start), first.dtype, list(range(lanes))), vector, None)


def stream(b: Builder, place: Place, value: Value) -> None:
    """Stores a whole vector with a non-temporal store if it is aligned, and with an ordinary one if not."""
    alignment = min(len(place.pattern or ()) * place.alignment, CACHE_LINE)
    aligned, unaligned, after = (b.function.append_block() for _ in range(3))
    excess = b.and_(b.ptrtoint(place.pointer, I64), I64(alignment - 1))
    b.cbranch(b.icmp_unsigned("==", excess, I64(0)), aligned, unaligned)
    with b.inside(aligned, after):
        b.store_non_temporal(value, place.pointer, alignment)
    with b.inside(unaligned, after):
        store(b, place, value, None)


def prefetch(b: Builder, place: Place) -> None:
    """Prefetches into L2 every cache line that a run of lanes covers."""
    read, into_l2, data = I32(0), I32(2), I32(1)
    for offset in range(0, len(place.pattern or [0]), CACHE_LINE // place.alignment):
        b.intrinsic("prefetch", [POINTER], VOID, [place.lane_pointer(b, offset), read, into_l2, data])


def zero_buffer(module: Module) -> Value:
    """A buffer of zeros, for a predicated load to read when it is switched off."""
    return module.variable("harmless", llvm.zeros(llvm.array_of(I8, 64 * 8 * WIDEST_SPREAD)), 64, is_constant=False)


def opaque_mask(b: Builder, place: Place, mask: Value, module: Module, register_bytes: int) -> Value:
    """Hides the lanes of a mask from LLVM, for a masked load that spans several registers.

    If LLVM 22 finds late that one register's lanes are all off, it loads them all. If they are all on, it may abort.
    """
    lanes = len(place.pattern or ())
    if mask.is_constant or place.is_private or not place.is_run or lanes * place.alignment <= register_bytes:
        return mask
    words = llvm.vector_of(llvm.integer_type(8 * place.alignment), lanes)
    return b.xor(mask, b.icmp_signed("<", b.load(zero_buffer(module), words, place.alignment), llvm.zeros(words)))


def load_if(b: Builder, place: Place, is_active: Value, module: Module) -> Value:
    """A load under a scalar condition. Selecting the address needs neither a branch nor a slow gather."""
    pattern = place.pattern
    if pattern is None or max(pattern) < WIDEST_SPREAD * len(pattern):
        pointer = b.select(is_active, place.pointer, zero_buffer(module))
        return load(b, Place(pointer, place.dtype, place.offsets), None)
    result = llvm.vector_of(llvm.register_type(place.dtype), len(pattern))("undef")
    for lane, offset in enumerate(pattern):
        scalar = load_if(b, Place(place.lane_pointer(b, offset), place.dtype), is_active, module)
        result = b.insert_element(result, scalar, lane)
    return result
