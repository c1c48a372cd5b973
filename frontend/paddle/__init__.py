"""Paddle inference models, read without Paddle: `reading.py` decodes the files, `importer.py` builds the graph.

The names here load on first use, since `loading.py` needs none of them for a model that the cache knows.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "CONVERTERS": "registry",
    "Call": "call",
    "Importer": "importer",
    "PaddleModel": "model",
    "converter": "registry",
    "load_paddle_model": "loading",
    "paddle_ops_using": "registry",
    "read_model": "reading",
}

__all__ = [
    "CONVERTERS",
    "Call",
    "Importer",
    "PaddleModel",
    "converter",
    "load_paddle_model",
    "paddle_ops_using",
    "read_model",
]

if TYPE_CHECKING:
    from cinn_py.frontend.paddle.call import Call
    from cinn_py.frontend.paddle.importer import Importer
    from cinn_py.frontend.paddle.loading import load_paddle_model
    from cinn_py.frontend.paddle.model import PaddleModel
    from cinn_py.frontend.paddle.reading import read_model
    from cinn_py.frontend.paddle.registry import CONVERTERS, converter, paddle_ops_using
else:

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
