"""Paddle inference models, read without Paddle: `reading.py` decodes the files, `importer.py` builds the graph.

The names here load on first use, since `loading.py` needs none of them for a model that the cache knows.
"""

from typing import TYPE_CHECKING

from cinn_py.support.lazy import lazy_exports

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
    __getattr__, __dir__ = lazy_exports(__name__)
