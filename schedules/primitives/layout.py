"""Other orders for a tensor's elements in memory: its axes cut into digits, and those permuted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from cinn_py.errors import ScheduleError
from cinn_py.ir.computes import axis_names
from cinn_py.ir.dtypes import INDEX
from cinn_py.ir.expr import Dim, Expr, Operand, Shape, Var
from cinn_py.ir.rewriting import substitution
from cinn_py.ir.shapes import as_extent, ravel
from cinn_py.ir.tensor import Tensor
from cinn_py.ir.values import as_expr
from cinn_py.support.immutable import immutable


@immutable
class Layout:
    axes: tuple[Var, ...]
    digits: tuple[Expr, ...]
    """The stored position of the element at `axes`."""

    @classmethod
    def of(cls, tensor: Tensor, position: Callable[..., Sequence[Operand]]) -> Layout:
        axes = tuple([Var(name, Dim(name)) for name in axis_names(position, tensor.rank, tensor.name)])
        digits = position(*axes) if callable(position) else None
        if not isinstance(digits, tuple | list) or any(not isinstance(x, Expr) or x.dtype != INDEX for x in digits):
            raise ScheduleError(f"cannot lay out {tensor.name}: give a function from its indices to a tuple of indices")
        layout = cls(axes, tuple(digits))
        of_axes = [[digit for digit in layout.digits if digit.free == {axis}] for axis in axes]
        if sum(map(len, of_axes)) < len(digits) or not all(map(_are_digits_of, of_axes, axes)):
            raise ScheduleError(
                f"cannot lay out {tensor.name} as `{layout}`: each element must be sure of a place of its own; "
                "use every axis once, whole or as digits such as j // 8 and j % 8"
            )
        return layout

    def position(self, at: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(map(substitution(dict(zip(self.axes, at, strict=True))), self.digits))

    def shape(self, whole: Shape) -> Shape:
        """The stored shape. An axis that its digits do not divide is padded."""
        last = self.position([as_expr(extent) - 1 for extent in whole])
        highest = [int(digit.hi) if math.isfinite(digit.hi) else i for digit, i in zip(self.digits, last, strict=True)]
        return tuple([as_extent(i + 1) for i in highest])

    def __repr__(self) -> str:
        return f"lambda {', '.join(map(repr, self.axes))}: {self.digits}"


def _are_digits_of(digits: Sequence[Expr], axis: Var) -> bool:
    """Whether `digits`, in some order, are those of `axis` in a mixed radix."""
    for first, *rest in itertools.permutations(digits) if digits else ():
        radices = [int(digit.hi) + 1 for digit in rest if digit.lo >= 0 and math.isfinite(digit.hi)]
        if len(radices) == len(rest) and ravel([first, *rest], [1, *radices]) is axis:
            return True
    return False
