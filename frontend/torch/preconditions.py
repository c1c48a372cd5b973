"""The checks on elements and numbers that PyTorch's kernels make, and that its tracing and decompositions leave out."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cinn_py.errors import ArgumentError, ShapeError
from cinn_py.frontend.torch.tensors import dtype_of
from cinn_py.ir import dtypes
from cinn_py.ir.shapes import without

torch.library.define("cinn_py::refusing", "(Tensor x, Tensor is_wrong, str message) -> Tensor")
torch.library.register_fake("cinn_py::refusing", lambda x, *_: torch.empty_like(x))
_refusing = torch.ops.cinn_py.refusing


def require_fit(name: str, number: Any, dtype: str) -> Any:
    """Refuse a Python number that overflows `dtype`. An unsigned dtype takes negative numbers too, which wrap."""
    if isinstance(number, int | float) and dtype != dtypes.BOOL:
        limits = (torch.finfo if dtype in dtypes.FLOATS else torch.iinfo)(getattr(torch, dtype))
        is_special = dtype in dtypes.FLOATS and not math.isfinite(number)
        if not is_special and not (limits.min or -limits.max) <= number <= limits.max:
            raise ArgumentError(f"{name}: {number} overflows {dtype}; use a number from {limits.min} to {limits.max}")
    return number


def _check_fill(name: str, x: torch.Tensor, *rest: Any) -> Sequence[Any]:
    return x, *rest[:-1], require_fit(name, rest[-1], dtype_of(x))


def _check_index_fill(name: str, x: torch.Tensor, axis: int, index: torch.Tensor, value: Any) -> Sequence[Any]:
    """`index_fill` counts a negative index from the end, but decomposes into `index_copy`, which does not."""
    extent = x.shape[axis] if x.dim() else 1
    return _check_fill(name, x, axis, _within(name, index, -extent, extent) % torch.sym_max(extent, 1), value)


def _probabilities(name: str, p: torch.Tensor) -> torch.Tensor:
    return _refusing(p, ~((p >= 0) & (p <= 1)), f"{name}: a probability lies outside [0, 1]")


def _within(name: str, index: torch.Tensor, least: int, end: int) -> torch.Tensor:
    return _refusing(index, (index < least) | (index >= end), f"{name}: index {{value}} is out of range")


def _slices(name: str, x: torch.Tensor, axis: int, index: torch.Tensor, slices: torch.Tensor) -> Sequence[Any]:
    if x.dim() and slices.dim() and without(x.shape, axis % x.dim()) != without(slices.shape, axis % x.dim()):
        raise ShapeError(f"{name}: {list(slices.shape)} must equal {list(x.shape)} off axis {axis}")
    return x, axis, _within(name, index, 0, x.shape[axis] if x.dim() else 1), slices


def _check_unpool(name: str, x: torch.Tensor, index: torch.Tensor, size: Sequence[int], *rest: Any) -> Sequence[Any]:
    return x, _within(name, index, 0, math.prod(size)), size, *rest


def _labels(name: str, x: torch.Tensor, labels: torch.Tensor, *rest: Any) -> Sequence[Any]:
    return x, _within(name, labels, -1, x.shape[-1] if x.dim() else 1), *rest


_CHECKS: dict[str, Callable[..., Sequence[Any]]] = {
    **dict.fromkeys(("index_add", "index_copy"), _slices),
    **dict.fromkeys(("masked_fill", "threshold"), _check_fill),
    "index_fill": _check_index_fill,
    **dict.fromkeys(("max_unpool2d", "max_unpool3d"), _check_unpool),
    "multilabel_margin_loss_forward": _labels,
    "bernoulli": lambda name, p: [_probabilities(name, p)],
    "binary_cross_entropy": lambda name, x, y, *rest: (_probabilities(name, x), _probabilities(name, y), *rest),
}
"""Each takes the op's name and its arguments, and gives the arguments with the checks attached."""


def with_checks(op: Any, rewrite: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap the decomposition `rewrite` so that it checks the arguments of `op` first."""
    if (check := _CHECKS.get(name := getattr(op, "_opname", "").removesuffix("_"))) is None:
        return rewrite
    return lambda *args, **named: rewrite(*check(name, *args), **named)
