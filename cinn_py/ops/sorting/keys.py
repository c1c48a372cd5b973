"""Sort keys: maps any dtype to signed integers in the same order, so that a sort compares only integers."""

from dataclasses import dataclass

from cinn_py import ir
from cinn_py.ir import Expr, Extent, dtypes

Item = tuple[Expr, ...]
"""One element to be sorted: one or two integers, the most significant first."""

_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}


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
        return "int64" if dtypes.itemsize(self.dtype) == 8 else "int32"

    @property
    def ranked_dtypes(self) -> tuple[str, ...]:
        """The words of an item that holds a key and a position. A 32-bit key shares one word with its position."""
        is_narrow = self.key_dtype == "int32" and isinstance(self.length, int) and self.length < 2**32
        return ("int64",) if is_narrow else ("int64", "int64")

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

    def ranked(self, key: Expr, position: Expr) -> Item:
        """An item in which the position breaks ties, also those between two zeros or two NaNs."""
        if self.dtype in dtypes.FLOATS:
            key, zero, first_nan = self._directed(key), -self._nans, -self._sign_bit - 2 * self._nans
            key = self._directed(ir.select(key == zero - 1, zero, ir.minimum(key, first_nan)))
        high, low = key.astype("int64"), position.astype("int64")
        return ((high << 32) | low,) if len(self.ranked_dtypes) == 1 else (high, low)

    def position(self, item: Item) -> Expr:
        return item[0] & (2**32 - 1) if len(item) == 1 else item[1]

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
        return self.dtype in ("uint32", "uint64")


def _magnitude_flipped(bits: Expr) -> Expr:
    """Converts between sign-and-magnitude and two's complement, in either direction."""
    return bits ^ ((bits >> (8 * dtypes.itemsize(bits.dtype) - 1)) & dtypes.limits(bits.dtype)[1])
