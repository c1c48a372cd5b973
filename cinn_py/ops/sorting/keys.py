"""Sort keys: maps any dtype to signed integers in the same order, so that a sort compares only integers."""

from dataclasses import dataclass

from cinn_py import ir
from cinn_py.ir import Expr, Extent, dtypes

Item = tuple[Expr, ...]
"""One element to be sorted: one or two integers, the most significant first."""

_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}
_LONGEST_ROW = 2**48
"""The scratch for a longer one could not be allocated."""


def precedes(a: Item, b: Item) -> Expr:
    return a[0] < b[0] if len(a) == 1 else (a[0] < b[0]) | ((a[0] == b[0]) & precedes(a[1:], b[1:]))


def in_order(a: Item, b: Item) -> tuple[Item, Item]:
    if len(a) == 1:
        return (ir.minimum(*a, *b),), (ir.maximum(*a, *b),)
    keep = precedes(a, b)
    return pick(keep, a, b), pick(keep, b, a)


def pick(condition: Expr, a: Item, b: Item) -> Item:
    return tuple([ir.select(condition, x, y) for x, y in zip(a, b, strict=True)])


def complemented(item: Item, odd: Expr) -> Item:
    """Inverts every bit of `item` if the index `odd` is odd, which reverses the order of items."""
    return tuple([word ^ (-(odd % 2)).astype(word.dtype) for word in item])


@dataclass(frozen=True)
class Order:
    """The keys of the elements of `dtype`, on an axis of `length`. Sorting them upwards gives the wanted order."""

    dtype: str
    descending: bool
    length: Extent

    @property
    def key_dtype(self) -> str:
        """Bytes get 16 bits too, since few CPUs shuffle them quickly across a register."""
        return f"int{max(8 * dtypes.itemsize(self.dtype), 16)}"

    @property
    def key_span(self) -> int:
        return 2 if self.dtype == dtypes.BOOL else 1 << (8 * dtypes.itemsize(self.dtype))

    @property
    def ranked_dtypes(self) -> tuple[str, ...]:
        """The words of an item that holds a key and a position. They share the narrowest word that they fit."""
        length = self.length if isinstance(self.length, int) else _LONGEST_ROW
        bits = 8 * dtypes.itemsize(self.key_dtype) + max(length - 1, 1).bit_length()
        return ("int32",) if bits <= 32 else ("int64",) if bits <= 64 else ("int64", "int64")

    def key(self, element: Expr) -> Expr:
        """The key of an element. No two bit patterns share one, so NaNs and zeros can be restored exactly."""
        if self.dtype in dtypes.FLOATS:
            # NaNs with a sign bit would come first. Subtracting their number wraps them round to the top.
            key = _magnitude_flipped(ir.bitcast(element, self._signed)) - self._nans
        else:
            key = ir.bitcast(element, self._signed) ^ self._sign_bit if self._fills_unsigned else element
        return self._directed(key.astype(self.key_dtype))

    def element(self, key: Expr) -> Expr:
        key = self._directed(key)
        if self.dtype in dtypes.FLOATS:
            return ir.bitcast(_magnitude_flipped(key.astype(self._signed) + self._nans), self.dtype)
        return ir.bitcast(key ^ self._sign_bit, self.dtype) if self._fills_unsigned else key.astype(self.dtype)

    def tied(self, key: Expr) -> Expr:
        """A key that the two zeros share, and so do all NaNs."""
        if self.dtype not in dtypes.FLOATS:
            return key
        key, zero, first_nan = self._directed(key), -self._nans, -self._sign_bit - 2 * self._nans
        return self._directed(ir.select(key == zero - 1, zero, ir.minimum(key, first_nan)))

    def ranked(self, key: Expr, position: Expr) -> Item:
        """An item in which the position breaks ties."""
        high, low = (x.astype(self.ranked_dtypes[0]) for x in (self.tied(key), position))
        return ((high << self._position_bits) | low,) if len(self.ranked_dtypes) == 1 else (high, low)

    def position(self, item: Item) -> Expr:
        return item[0] & ((1 << self._position_bits) - 1) if len(item) == 1 else item[1]

    @property
    def _position_bits(self) -> int:
        return 8 * (dtypes.itemsize(self.ranked_dtypes[0]) - dtypes.itemsize(self.key_dtype))

    def _directed(self, key: Expr) -> Expr:
        return ~key if self.descending else key

    @property
    def _signed(self) -> str:
        return f"int{8 * dtypes.itemsize(self.dtype)}"

    @property
    def _sign_bit(self) -> int:
        return int(dtypes.limits(self._signed)[0])

    @property
    def _nans(self) -> int:
        """The number of NaN bit patterns of each sign."""
        return (1 << _FRACTION_BITS[self.dtype]) - 1

    @property
    def _fills_unsigned(self) -> bool:
        return self.dtype in ("uint16", "uint32", "uint64")


def _magnitude_flipped(bits: Expr) -> Expr:
    """Converts between sign-and-magnitude and two's complement, in either direction."""
    return bits ^ ((bits >> (8 * dtypes.itemsize(bits.dtype) - 1)) & dtypes.limits(bits.dtype)[1])
