"""`compile` for programs. `api.py` has `build` for single kernels and `load`, and `custom.py` has `strategy`."""

from cinn_py.compiler.programs import compile

__all__ = ["compile"]
