"""CINN's element types. Everywhere else in cinn_py a dtype is just its name."""

from dataclasses import dataclass

from cinn_py.errors import DTypeError
from cinn_py.ir import dtypes

_ALIASES = {"float": "float32", "double": "float64", "half": "float16", "int": "int32"}
_WITHOUT_SIZE = ("unk", "void", "string")


@dataclass(frozen=True, repr=False)
class Type:
    """Make one with `Float(32)`, `Int(64)`, `type_of("bool")` and the like."""

    _name: str = "unk"
    _lanes: int = 1

    def __post_init__(self) -> None:
        if self._name not in (*dtypes.ALL, *_WITHOUT_SIZE):
            raise DTypeError(f"there is no type {self._name}; the dtypes are {', '.join(dtypes.ALL)}")

    def __repr__(self) -> str:
        return self._name if self._lanes == 1 else f"{self._name}<{self._lanes}>"

    def bits(self) -> int:
        return 0 if self._name in _WITHOUT_SIZE else 1 if self.is_bool() else 8 * dtypes.itemsize(self._name)

    def lanes(self) -> int:
        return self._lanes

    def is_bool(self) -> bool:
        return self._name == dtypes.BOOL

    def is_int(self, bits: int = -1) -> bool:
        return self._name in dtypes.SIGNED and bits in (-1, self.bits())

    def is_uint(self, bits: int = -1) -> bool:
        return self._name in dtypes.UNSIGNED and bits in (-1, self.bits())

    def is_float(self, bits: int = -1) -> bool:
        return self._name in dtypes.FLOATS and bits in (-1, self.bits())


def Float(bits: int, lanes: int = 1) -> Type:
    return Type(f"float{bits}", lanes)


def Int(bits: int, lanes: int = 1) -> Type:
    return Type(f"int{bits}", lanes)


def UInt(bits: int, lanes: int = 1) -> Type:
    return Bool(lanes) if bits == 1 else Type(f"uint{bits}", lanes)


def Float16(lanes: int = 1) -> Type:
    return Type("float16", lanes)


def BFloat16(lanes: int = 1) -> Type:
    return Type("bfloat16", lanes)


def Bool(lanes: int = 1) -> Type:
    return Type("bool", lanes)


def Void() -> Type:
    return Type("void")


def String() -> Type:
    return Type("string")


def type_of(name: str) -> Type:
    """The type called `name`. `float`, `double`, `half` and `int` mean what they do in C."""
    return Type(name if name in _WITHOUT_SIZE else dtype_name(name))


def dtype_name(dtype: object) -> str:
    """The name of a tensor's dtype, given as a Type, a string or one of NumPy's dtypes."""
    name = str(dtype) if isinstance(dtype, Type | str) else dtypes.named(dtype)
    name = _ALIASES.get(name, name)
    if name not in dtypes.ALL:
        raise DTypeError(f"a tensor cannot hold {name or repr(name)}; use one of {', '.join(dtypes.ALL)}")
    return name
