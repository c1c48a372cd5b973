"""What PyTorch is asked to rewrite into simpler ops before a graph is converted."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._decomp.decompositions import index_add

from cinn_py.frontend.torch import fused_layers
from cinn_py.frontend.torch.preconditions import with_checks
from cinn_py.frontend.torch.registry import find_converter
from cinn_py.frontend.torch.tensors import dtype_of
from cinn_py.ir.dtypes import HALVES

aten = torch.ops.aten

_BEYOND_CORE = (
    *("native_batch_norm_backward", "_batch_norm_with_update_functional", "batch_norm_backward"),
    *("upsample_bicubic2d", "_upsample_nearest_exact2d", "addmv", "dist", "linalg_vector_norm"),
    *("as_strided_copy", "narrow_copy", "permute_copy", "unbind_copy", "view_copy", "bucketize"),
    *("cauchy", "exponential", "geometric", "log_normal", "rrelu_with_noise_backward"),
)

_FOR_EACH: dict[str, Callable[..., Any]] = {
    "addcdiv": lambda x, y, z, value=1: x + value * (y / z),
    "addcmul": lambda x, y, z, value=1: x + value * y * z,
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "norm": aten.linalg_vector_norm,
    "zero": aten.zeros_like,
}
"""What `_foreach_<name>` does to each tensor, where that is not just the op `name`."""


def decompositions(usual: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """PyTorch's `usual` table and a few more, for the ops that have no converter."""
    table = {**get_decompositions([getattr(aten, name) for name in _BEYOND_CORE]), **dict(usual.items())}
    table[aten._native_multi_head_attention.default] = fused_layers.multi_head_attention
    table[aten._transformer_encoder_layer_fwd.default] = fused_layers.encoder_layer
    table[aten.mkldnn_rnn_layer.default] = fused_layers.lstm_layer
    table[aten.index_add.default] = _index_add
    return {op: with_checks(op, rewrite) for op, rewrite in (table | _list_ops()).items() if not find_converter(op)}


def _index_add(x: torch.Tensor, axis: int, index: torch.Tensor, slices: torch.Tensor, **named: Any) -> torch.Tensor:
    """Eager mode totals slices of a half type in float32, though not single elements."""
    wide = torch.float32 if x.dim() > 1 and x.dtype == slices.dtype and dtype_of(x) in HALVES else None
    return index_add(x.to(dtype=wide), axis, index, slices.to(dtype=wide), **named).to(x.dtype)


@functools.cache
def _list_ops() -> dict[Any, Callable[..., Any]]:
    """The `_foreach_` ops of the optimisers. Those that write in place have been made functional by now."""
    table: dict[Any, Callable[..., Any]] = {}
    for name in (name.removeprefix("_foreach_") for name in dir(torch) if name.startswith("_foreach_")):
        name = name.removesuffix("_")
        if single := _FOR_EACH.get(name) or getattr(aten, name, None):
            packet = getattr(aten, f"_foreach_{name}")
            overloads = [getattr(packet, overload) for overload in packet.overloads()]
            table |= {op: functools.partial(_one_by_one, single) for op in overloads if not op._schema.is_mutable}
    return table


def _one_by_one(single: Callable[..., Any], *args: Any, **named: Any) -> list[torch.Tensor]:
    """Apply `single` to each tensor. A list or a vector has one item for each; other arguments are shared."""
    count = next(len(arg) for arg in args if isinstance(arg, Sequence))

    def item(arg: Any, i: int) -> Any:
        is_vector = isinstance(arg, torch.Tensor) and arg.dim() > 0
        return arg[i] if isinstance(arg, Sequence) else arg[i % len(arg)] if is_vector else arg

    return [single(*(item(arg, i) for arg in args), **named) for i in range(count)]
