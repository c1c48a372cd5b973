"""The ways into the compiler: `paddle/`, `torch/` and `netbuilder/`, which all build with `builder.py`.

The names here are those of CINN's `frontend` module. They load on first use, since a Paddle model needs none of them.
"""

from typing import TYPE_CHECKING

from cinn_py.support.lazy import lazy_exports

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
    __getattr__, __dir__ = lazy_exports(__name__)
