"""Makes `paddle.inference` resolve to `cinn_py.inference`."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

PADDLE_VERSION = "3.3.1"


def install() -> None:
    """From now on, every import of `paddle.inference` in this process gives `cinn_py.inference`.

    Paddle need not be installed. If it is, the rest of it works as before, and this call does not import it.
    """
    inference = sys.modules["paddle.inference"] = sys.modules["cinn_py.inference"]
    if sys.modules.get("paddle") is None and not _is_paddle_installed():
        sys.modules["paddle"] = _paddle_stub()
    # Paddle binds this attribute itself when it is imported later, and takes it from `sys.modules`.
    if paddle := sys.modules.get("paddle"):
        vars(paddle)["inference"] = inference


def _is_paddle_installed() -> bool:
    try:
        spec = importlib.util.find_spec("paddle")
    except ImportError:  # from an import hook that hides it
        return False
    return spec is not None and spec.origin is not None  # a mere folder called paddle has no origin


def _paddle_stub() -> ModuleType:
    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"paddle.{name} needs Paddle, which is not installed; cinn_py gives only paddle.inference")

    stub = importlib.util.module_from_spec(ModuleSpec("paddle", None, is_package=True))
    vars(stub).update(__version__=PADDLE_VERSION, __getattr__=refuse)
    return stub
