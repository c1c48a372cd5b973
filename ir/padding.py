"""Tensors that may be read outside their shapes, as stencils do."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias, get_args

from cinn_py.errors import ArgumentError
from cinn_py.ir import indices
from cinn_py.ir.expr import Expr, Operand
from cinn_py.ir.tensor import Tensor, as_position
from cinn_py.ir.values import all_of, as_expr, clamp, maximum, minimum, select
from cinn_py.support.immutable import immutable

Padding: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]


def _mirrored(i: Expr, n: Expr, repeats_edge: bool) -> Expr:
    period = maximum(2 * n - (0 if repeats_edge else 2), 1)
    far_side = 2 * n - (1 if repeats_edge else 2)
    distance = maximum(i, -i - int(repeats_edge))
    if all(indices.is_nonnegative(far_side - x) for x in (i, -i - int(repeats_edge))):
        return minimum(distance, far_side - distance)
    # An axis may be shorter than the padding. The clamp changes nothing, but tells `compute_at` where the result lies.
    phase = indices.divide(distance, period)[1]
    beyond = clamp(minimum(phase, far_side - phase), maximum(far_side - distance, 0), n - 1)
    return select(distance < n, distance, beyond)


_POSITIONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "edge": lambda i, n: clamp(i, 0, n - 1),
    "reflect": lambda i, n: _mirrored(i, n, repeats_edge=False),
    "symmetric": lambda i, n: _mirrored(i, n, repeats_edge=True),
    "wrap": lambda i, n: indices.divide(i, n if n.hi > 0 else indices.ONE)[1],
}


@immutable
class Padded:
    tensor: Tensor
    mode: Padding
    value: Operand

    __iter__ = None

    def __getitem__(self, at: Any) -> Expr:
        given = [as_position(i) for i in self.tensor.positions(at)]
        extents = [as_expr(n) for n in self.tensor.shape]
        tests = [(i >= 0) & (i < n) for i, n in zip(given, extents, strict=True)]
        if self.mode == "constant":
            return select(all_of(tests), self.tensor[given], self.value)
        axes = zip(given, extents, tests, strict=True)
        return self.tensor[[i if test is indices.TRUE else _POSITIONS[self.mode](i, n) for i, n, test in axes]]


def padded(tensor: Tensor, mode: Padding = "constant", value: Operand = 0) -> Padded:
    """`tensor`, to be indexed at any position. Nothing is stored, and its own elements keep their positions.

    The modes are those of `numpy.pad`: "edge" clamps, "reflect" and "symmetric" mirror, and "constant" gives `value`.
    """
    if not isinstance(tensor, Tensor) or mode not in get_args(Padding):
        raise ArgumentError(f"padded takes a tensor and one of {get_args(Padding)}, not {tensor!r} and {mode!r}")
    return Padded(tensor, mode, value)
