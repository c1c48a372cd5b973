"""The ops. Each is one function that states its mathematics as computes, and knows nothing of schedules.

`ops.add`, `ops.conv` and so on are looked up in the registries that `@op` fills: see `op_for_attribute`.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from cinn_py.ops import parameters
from cinn_py.ops.definition import OPS, Op, op, op_for_attribute

if TYPE_CHECKING:
    from cinn_py.ops.names import *  # noqa: F403

__all__ = ["OPS", "Op", "op", "parameters"]

for _module in pkgutil.iter_modules(__path__):  # noqa: F405
    importlib.import_module(f"{__name__}.{_module.name}")


def __getattr__(name: str) -> Op[Any]:
    if (found := op_for_attribute(name)) is None:
        raise AttributeError(f"there is no op called {name}")
    if found is OPS[name] and found.is_built_in:
        globals()[name] = found  # the passes ask for ops at every node, and coming here is slow
    return found


def __dir__() -> list[str]:
    return [*__all__, *OPS]
