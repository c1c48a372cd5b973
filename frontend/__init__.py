"""The ways into the compiler: `paddle/`, `torch/` and `netbuilder/`, which all build with `builder.py`.

The names here are those of CINN's `frontend` module. They load on first use, since a Paddle model needs none of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Computation",
    "Instruction",
    "Interpreter",
    "NetBuilder",
    "PaddleModelConvertor",
    "Placeholder",
    "Program",
    "Variable",
    "get_default_graph_pass",
    "get_default_opfusion_pass",
    "get_default_program_pass",
]

if TYPE_CHECKING:
    from cinn_py.frontend.netbuilder import (
        Computation,
        Instruction,
        Interpreter,
        NetBuilder,
        PaddleModelConvertor,
        Placeholder,
        Program,
        Variable,
        get_default_graph_pass,
        get_default_opfusion_pass,
        get_default_program_pass,
    )
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("cinn_py.frontend.netbuilder"), name)

    def __dir__():
        return __all__
