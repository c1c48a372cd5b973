"""A strategy schedules the kernel around one op, using nothing but the public primitives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any, TypeVar

import numpy as np

from cinn_py.errors import ArgumentError
from cinn_py.ir import INDEX, Expr, Extent, Tensor, estimate
from cinn_py.ir.expr import is_size
from cinn_py.ir.shapes import at_least
from cinn_py.ir.tensor import Stage
from cinn_py.ops import Op
from cinn_py.schedules.schedule import Schedule
from cinn_py.target import Target

T = TypeVar("T")
Size = TypeVar("Size", int, Extent)


@dataclass(frozen=True, eq=False)
class Call:
    """The anchor op of a kernel, as it was traced."""

    op: Op[Any]
    arguments: Mapping[str, Any]
    stages: Sequence[Stage]
    """The stages that the op itself made, in running order."""
    feeder: Call | None = None
    """An earlier anchor op of the same kernel, whose result leads to this one's first operand."""
    producers: Mapping[str, Call] = field(default_factory=dict)
    """All the earlier anchor ops of the kernel, by the roles that its implementation gave them."""
    outgrows_cache: bool = False
    """The kernel's results are too large to stay in the caches and overwrite no operand, so `stream` pays."""

    @property
    def reductions(self) -> list[Stage]:
        return [stage for stage in self.stages if stage.init]

    def tensor(self, name: str) -> Tensor:
        """One of the op's own tensors."""
        return next(tensor for stage in self.stages for tensor in stage.outputs if tensor.name == name)


@dataclass
class Knobs:
    """The free choices of a strategy. It declares each where it uses it, with the default first."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    declared: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """The options of each knob so far. Here, in `settings` and in `chosen`, an option appears as its label."""
    chosen: dict[str, Any] = field(default_factory=dict)

    def choose(self, name: str, options: Sequence[T]) -> T:
        """One of `options`: the first, unless tuning has found a better one."""
        by_label: dict[Any, T] = {}
        for option in options:
            by_label.setdefault(_label(option), option)
        if not isinstance(name, str) or not by_label:
            raise ArgumentError(f"a knob takes a name and one or more options, not {name!r} and {options!r}")
        labels = tuple(by_label)
        while self.declared.setdefault(name, labels) != labels:
            name += "'"  # another stage has used the name, with other options
        wanted = self.settings.get(name, labels[0])
        self.chosen[name] = next((label for label in labels if label == wanted), labels[0])
        return by_label[self.chosen[name]]

    def flag(self, name: str, default: bool) -> bool:
        return self.choose(name, (default, not default))

    def size(self, name: str, default: Size) -> Size:
        """A positive count, near `default`. A symbolic one is recorded by its value at the hints."""
        options = (default, default // 2, default * 2, default // 4, default * 4)
        return self.choose(name, [at_least(n, 1) if isinstance(n, Expr) else max(n, 1) for n in options])

    @property
    def ignored(self) -> dict[str, Any]:
        """The settings that no knob has taken."""
        return {name: wanted for name, wanted in self.settings.items() if (name, wanted) not in self.chosen.items()}


def _label(option: Any) -> Any:
    """The form in which a tuning record stores an option."""
    if isinstance(option, Expr) and option.dtype == INDEX and is_size(option):
        return estimate(option)
    plain = option.item() if isinstance(option, np.generic) else option
    return plain if type(plain) in (bool, int, float, str, NoneType) else getattr(plain, "__name__", str(plain))


Strategy = Callable[[Schedule, Call, Knobs, Target], None]
