"""A tensor-expression compiler: Paddle models and NetBuilder programs as native CPU code.

Every name is imported when it is first used, so that `import cinn_py` costs next to nothing.
"""

from typing import TYPE_CHECKING

from cinn_py.errors import (
    AllocationError,
    ArgumentError,
    CinnError,
    DTypeError,
    ModelFormatError,
    ModelNotFoundError,
    OutOfRangeError,
    QuantizationWarning,
    RecordWarning,
    ScheduleError,
    ShapeError,
    TuningError,
    UnsupportedError,
)
from cinn_py.support.lazy import lazy_exports

__version__ = "0.1.0"

__all__ = [
    "AllocationError",
    "ArgumentError",
    "BFloat16",
    "Bool",
    "Builder",
    "CinnError",
    "DTypeError",
    "DefaultHostTarget",
    "DefaultNVGPUTarget",
    "DefaultTarget",
    "Executable",
    "Float",
    "Float16",
    "Int",
    "ModelFormatError",
    "ModelNotFoundError",
    "NetBuilder",
    "OutOfRangeError",
    "QuantizationWarning",
    "RecordWarning",
    "ScheduleError",
    "ShapeError",
    "String",
    "Target",
    "TensorSpec",
    "TuningError",
    "Type",
    "UInt",
    "UnsupportedError",
    "Value",
    "Void",
    "__version__",
    "build",
    "built_in_strategy",
    "clear_strategies",
    "common",
    "compile",
    "framework",
    "from_torch",
    "frontend",
    "get_target",
    "host",
    "inference",
    "inspect",
    "ir",
    "is_compiled_with_cuda",
    "is_compiled_with_cudnn",
    "lang",
    "load",
    "load_paddle_model",
    "ops",
    "profile",
    "quantize",
    "reset_name_id",
    "runtime",
    "schedules",
    "set_target",
    "strategy",
    "tune",
    "type_of",
    "verify",
]

if TYPE_CHECKING:
    from cinn_py import common, framework, frontend, inference, ir, lang, ops, runtime, schedules
    from cinn_py.common import (
        BFloat16,
        Bool,
        DefaultHostTarget,
        DefaultNVGPUTarget,
        DefaultTarget,
        Float,
        Float16,
        Int,
        String,
        Target,
        Type,
        UInt,
        Void,
        get_target,
        is_compiled_with_cuda,
        is_compiled_with_cudnn,
        reset_name_id,
        set_target,
        type_of,
    )
    from cinn_py.compiler.api import build, compile, load
    from cinn_py.compiler.user_strategies import built_in_strategy, clear_strategies, strategy
    from cinn_py.frontend.builder import Builder
    from cinn_py.frontend.netbuilder import NetBuilder
    from cinn_py.frontend.paddle import load_paddle_model
    from cinn_py.frontend.torch import from_torch
    from cinn_py.graph.nodes import Value
    from cinn_py.graph.program import Program as Program  # not in `__all__`, where it would hide `frontend.Program`
    from cinn_py.insight.inspection import inspect
    from cinn_py.insight.profiling import profile
    from cinn_py.insight.verification import verify
    from cinn_py.quantization import quantize
    from cinn_py.runtime.executable import Executable
    from cinn_py.specs import TensorSpec
    from cinn_py.target import host
    from cinn_py.tuning import tune
else:  # hidden from type checkers, which would otherwise accept any misspelt name
    __getattr__, __dir__ = lazy_exports(__name__)
