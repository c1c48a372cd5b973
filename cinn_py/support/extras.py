"""Libraries that only some features need."""

import shlex
from importlib.util import find_spec

from cinn_py.errors import UnsupportedError

REQUIREMENTS = {
    "tune": {"cloudpickle": "cloudpickle>=3", "optuna": "optuna>=4"},
    "cluster": {"distributed": "dask[distributed]>=2025.1"},
    "torch": {"torch": "torch>=2.13"},
    "plot": {"matplotlib": "matplotlib>=3.8"},
}
"""For each extra in `pyproject.toml`, its modules and what installs them."""


def require(extra: str) -> None:
    """Raises unless an extra is installed. It names the libraries, as pip cannot look up this project's extras."""
    if missing := {name: wanted for name, wanted in REQUIREMENTS[extra].items() if find_spec(name) is None}:
        raise UnsupportedError(f"this needs {' and '.join(missing)}; run pip install {shlex.join(missing.values())}")
