"""The enums of `paddle.inference`, with Paddle's values."""

from enum import IntEnum

from cinn_py.errors import DTypeError
from cinn_py.specs import numpy_dtype


class DataType(IntEnum):
    FLOAT32 = 0
    INT64 = 1
    INT32 = 2
    UINT8 = 3
    INT8 = 4
    FLOAT16 = 5
    BOOL = 6
    FLOAT64 = 7
    BFLOAT16 = 8


class PlaceType(IntEnum):
    UNK = -1
    CPU = 0
    GPU = 1
    XPU = 2
    CUSTOM = 4


class PrecisionType(IntEnum):
    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


def data_type_of(dtype: str) -> DataType:
    if dtype.upper() not in DataType.__members__:
        raise DTypeError(f"DataType has no member for {dtype}; read the dtype of the array from copy_to_cpu")
    return DataType[dtype.upper()]


def get_num_bytes_of_data_type(dtype: DataType) -> int:
    return numpy_dtype(DataType(dtype).name.lower()).itemsize
