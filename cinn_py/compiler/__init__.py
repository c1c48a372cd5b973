"""The driver. `pipeline.py` lists the steps from a graph to native code."""

from cinn_py.compiler.api import compile

__all__ = ["compile"]
