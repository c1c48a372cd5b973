"""Element types, known by their NumPy names."""

from typing import Final

from cinn_py.errors import DTypeError

INDEX: Final = "index"
"""The type of positions and extents: a whole number that never wraps. `overflow.py` fits it into native code."""

BOOL: Final = "bool"
SIGNED: Final = ("int8", "int16", "int32", "int64")
UNSIGNED: Final = ("uint8", "uint16", "uint32", "uint64")
INTEGERS: Final = SIGNED + UNSIGNED
HALVES: Final = ("float16", "bfloat16")
FLOATS: Final = (*HALVES, "float32", "float64")
NUMBERS: Final = INTEGERS + FLOATS
ALL: Final = (BOOL, *NUMBERS)

_SIZES = {BOOL: 1, INDEX: 8} | {name: int(name.lstrip("bfilnoatu")) // 8 for name in NUMBERS}


def named(dtype: object) -> str:
    """The name of a dtype given as a string, a NumPy dtype or a NumPy scalar type."""
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None) or getattr(dtype, "__name__", None)
    if name not in _SIZES:
        raise DTypeError(f"{dtype!r} is not a dtype; use one of {', '.join(ALL)}")
    return str(name)


def itemsize(dtype: str) -> int:
    """The bytes in one element."""
    return _SIZES[dtype]


def limits(dtype: str) -> tuple[int | float, int | float]:
    """The least and the greatest value: infinities, for floats."""
    if dtype in FLOATS:
        return -float("inf"), float("inf")
    if dtype == BOOL:
        return False, True
    bits = 8 * itemsize(dtype)
    return (0, 2**bits - 1) if dtype in UNSIGNED else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def wrap(number: float, dtype: str) -> int:
    """Convert a number to an integer dtype as C does: truncate it, and keep the low bits."""
    least, greatest = map(int, limits(dtype))
    return (int(number) - least) % (greatest - least + 1) + least


def widened(dtype: str) -> str:
    """The dtype in which arithmetic on `dtype` is done: float32 for the half types."""
    return "float32" if dtype in HALVES else dtype
