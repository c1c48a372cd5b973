"""Paddle's two spellings of each dtype, and the NumPy names that stand for them here."""

from cinn_py.errors import DTypeError

_SPELLINGS = (
    # name, code in legacy programs and in weight files, PIR element type
    ("bool", 0, "0.t_bool"),
    ("int16", 1, "0.t_i16"),
    ("int32", 2, "0.t_i32"),
    ("int64", 3, "0.t_i64"),
    ("float16", 4, "0.t_f16"),
    ("float32", 5, "0.t_f32"),
    ("float64", 6, "0.t_f64"),
    ("uint8", 20, "0.t_ui8"),
    ("int8", 21, "0.t_i8"),
    ("bfloat16", 22, "0.t_bf16"),
    ("complex64", 23, "0.t_c64"),
    ("complex128", 24, "0.t_c128"),
)
_UNSET_CODE = -1

DTYPE_BY_CODE = {code: name for name, code, _ in _SPELLINGS}
DTYPE_BY_PIR_TYPE = {pir_type: name for name, _, pir_type in _SPELLINGS}


def dtype_of_code(code: int) -> str | None:
    """The dtype that a legacy attribute such as `out_dtype` names, or None if it is unset."""
    if code == _UNSET_CODE:
        return None
    if code not in DTYPE_BY_CODE:
        raise DTypeError(f"Paddle's dtype code {code} is not that of any of {', '.join(DTYPE_BY_CODE.values())}")
    return DTYPE_BY_CODE[code]
