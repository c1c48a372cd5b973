"""The Python interface of `paddle.inference`, as a thin layer over `load_paddle_model` and `compile`."""

from typing import NoReturn

from cinn_py import __version__
from cinn_py.errors import UnsupportedError
from cinn_py.inference.config import Config, XpuConfig
from cinn_py.inference.installing import PADDLE_VERSION, install
from cinn_py.inference.predictor import Predictor, PredictorPool, create_predictor
from cinn_py.inference.tensor import DataType, PlaceType, PrecisionType, Tensor, get_num_bytes_of_data_type

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "XpuConfig",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
    "install",
]


def get_version() -> str:
    """In Paddle's layout. The first line, which scripts parse, has the release whose interface this is."""
    return f"version: {PADDLE_VERSION}\ncommit: cinn_py {__version__}\nbranch: cinn_py\n"


def get_trt_compile_version() -> tuple[int, int, int]:
    """Zeros, as in a build of Paddle without TensorRT."""
    return 0, 0, 0


get_trt_runtime_version = get_trt_compile_version


def convert_to_mixed_precision(*arguments: object, **options: object) -> NoReturn:
    raise UnsupportedError("cinn_py.inference writes no models; call convert_to_mixed_precision in Paddle itself")
