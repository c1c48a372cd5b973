"""Packages whose names are imported on first use."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


def lazy_exports(package: str) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of `package`, which carry out the imports in its `if TYPE_CHECKING:` block.

    As for a type checker, a name is exported if it is in `__all__`, or is imported with `as`.
    """
    module = sys.modules[package]

    @cache
    def sources() -> dict[str, str]:
        import ast  # here, since it takes longer to import than the rest of `import cinn_py`

        with open(str(module.__file__), "rb") as file:
            (block,) = [node for node in ast.parse(file.read()).body if isinstance(node, ast.If)]
        imports = [(name, node) for node in block.body if isinstance(node, ast.ImportFrom) for name in node.names]
        return {name.name: str(node.module) for name, node in imports if name.asname or name.name in module.__all__}

    def load(name: str) -> Any:
        if (source := sources().get(name)) is None:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        from cinn_py.support.gc_pause import collector_paused

        with collector_paused():
            value = import_module(f"{package}.{name}") if source == package else getattr(import_module(source), name)
        setattr(module, name, value)
        return value

    return load, lambda: sorted({*module.__all__, *sources()})
