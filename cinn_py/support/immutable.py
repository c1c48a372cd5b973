"""A dataclass that is quick to define and to make. The first compile waits for a hundred of them to be imported."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def immutable(cls: type[T]) -> type[T]:
    """Generates only `__init__`. Instances compare by identity, and it is mypy that keeps them from being changed."""
    return dataclass(eq=False, repr=False)(cls)
