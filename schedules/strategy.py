"""A strategy schedules the kernel around one op, using nothing but the public primitives."""

from __future__ import annotations

import functools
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
_WIDEST_RANGE, _LARGEST_SMALL_SIZE = 16, 16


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
    built_in: BuiltIn | None = field(default=None, repr=False)
    """For `built_in_strategy`: schedules the whole kernel as if no user had a strategy for it."""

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
        """One of `options`: the first, unless tuning has found a better one. The tuner tries them in order."""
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
        """A positive count: `default`, unless tuning has found a better one, which may be up to 16 times as large.

        Its options are the default and the sizes around the one taken, so a search reaches any size step by step.
        A symbolic count is recorded by its value at the hints, and scales with `default`.
        """
        usual = max(estimate(default), 1)
        while True:
            wanted = self.settings.get(name)
            taken = wanted if type(wanted) is int and 0 < wanted <= _WIDEST_RANGE * usual else usual
            if self.declared.setdefault(name, sizes := _sizes_around(taken, usual)) == sizes:
                break
            name += "'"
        self.chosen[name] = taken
        if not isinstance(default, Expr):
            return taken
        return at_least(default if taken == usual else default * taken // usual, 1)

    @property
    def ignored(self) -> dict[str, Any]:
        """The settings that no knob has taken."""
        return {name: wanted for name, wanted in self.settings.items() if (name, wanted) not in self.chosen.items()}


@functools.lru_cache(maxsize=1024)
def _sizes_around(size: int, default: int) -> tuple[int, ...]:
    """The default, then `size` and its neighbours. Small counts go by ones; large ones keep most factors of two."""
    ones = (size + 1, size - 1, size + 2, size - 2) if size <= _LARGEST_SMALL_SIZE else ()
    scaled = [size * eighths // 8 for eighths in (16, 4, 12, 6, 32, 2, 10, 7)]
    is_power_of_two = size & (size - 1) == 0  # probably for a reason, so its like come first
    sizes = dict.fromkeys((default, size, *(() if is_power_of_two else ones[:2]), *scaled, *ones))
    return tuple([n for n in sizes if 0 < n <= _WIDEST_RANGE * default])


def _label(option: Any) -> Any:
    """The form in which a tuning record stores an option."""
    if isinstance(option, Expr) and option.dtype == INDEX and is_size(option):
        return estimate(option)
    plain = option.item() if isinstance(option, np.generic) else option
    return plain if type(plain) in (bool, int, float, str, NoneType) else getattr(plain, "__name__", str(plain))


Strategy = Callable[[Schedule, Call, Knobs, Target], None]
BuiltIn = Callable[[Schedule, Knobs, Target], None]
