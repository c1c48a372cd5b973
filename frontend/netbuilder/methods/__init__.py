"""What NetBuilder's methods mean. Only those that differ from the plain op of their name are spelled out here."""

from cinn_py.frontend.netbuilder.methods import (  # noqa: F401  (importing them fills the table)
    creation,
    elementwise,
    lists,
    movement,
    reducing,
    training,
    updates,
    windows,
)
from cinn_py.frontend.netbuilder.methods.definition import find_method, method_names

__all__ = ["find_method", "method_names"]
