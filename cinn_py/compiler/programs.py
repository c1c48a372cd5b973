"""Pickles from the first release name `_unpickled` in this module."""

from cinn_py.compiler.api import unpickled as _unpickled  # noqa: F401
