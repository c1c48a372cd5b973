"""The ops that PyTorch's modules use in place of a whole layer for inference, spelled out again."""

from typing import Any

import torch
from torch.nn import functional

from cinn_py.errors import UnsupportedError


def multi_head_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    width: int,
    heads: int,
    in_weight: torch.Tensor,
    in_bias: torch.Tensor,
    out_weight: torch.Tensor,
    out_bias: torch.Tensor,
    mask: torch.Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The fused op that `nn.MultiheadAttention` runs for inference. Its mask hides whatever is not 0."""
    if query.is_nested:
        raise UnsupportedError("cinn_py takes no nested tensors; pass enable_nested_tensor=False")
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    scores = q * (width // heads) ** -0.5 @ k.transpose(2, 3)
    if mask is not None:
        is_for_keys = mask_type == 1 and mask.dim() == 2
        scores = scores.masked_fill((mask[:, None, None] if is_for_keys else mask) != 0, -torch.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_weights else weights) if need_weights else query.new_empty(0)


def encoder_layer(x: torch.Tensor, width: int, heads: int, *settings: Any) -> torch.Tensor:
    """The fused op that `nn.TransformerEncoderLayer` runs for inference."""
    projections, (uses_gelu, norm_first, epsilon) = settings[:4], settings[4:7]
    first_norm, second_norm, expansion, contraction = (settings[i : i + 2] for i in range(7, 15, 2))
    mask, mask_type = (*settings[15:], None, None)[:2]

    def attend(y: torch.Tensor) -> torch.Tensor:
        return multi_head_attention(y, y, y, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(y: torch.Tensor) -> torch.Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(y, *expansion)), *contraction)

    for block, (weight, bias) in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], weight, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], weight, bias, epsilon)
    return x


def lstm_layer(x: torch.Tensor, *settings: Any) -> tuple[torch.Tensor, ...]:
    """One direction of one layer of `nn.LSTM`, with time first. The last result is a workspace for oneDNN."""
    in_weight, state_weight, in_bias, state_bias, first_h, first_c, is_reversed, *_, has_biases = settings[:12]
    inputs = functional.linear(x, in_weight, in_bias + state_bias if has_biases else None).unbind()
    h, c, outputs = first_h, first_c, []
    for step in inputs[::-1] if is_reversed else inputs:
        admit, keep, candidate, emit = (step + functional.linear(h, state_weight)).chunk(4, -1)
        c = keep.sigmoid() * c + admit.sigmoid() * candidate.tanh()
        h = emit.sigmoid() * c.tanh()
        outputs.append(h.reshape(x.shape[1], h.shape[-1]))
    return torch.stack(outputs[::-1] if is_reversed else outputs), h, c, x.new_empty(0, dtype=torch.uint8)
