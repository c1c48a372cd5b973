"""PyTorch's own samples of its ops (OpInfo): valid ones in each dtype, and those on which eager mode raises."""

import random
from dataclasses import dataclass

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from docs.generate_aten_coverage import core_ops

DTYPES = ("float32", "int64", "bool", "float16", "bfloat16", "float64")
ERRORS = "errors"
GROUPS = (*DTYPES, ERRORS)

_OTHER_NAMES = {
    *("cdist", "fft.irfft", "fft.irfftn", "fft.rfft", "fft.rfftn", "log_softmax", "softmax", "to", "__getitem__"),
    *("alias_copy", "fft.irfft2", "fft.rfft2", "item", "native_batch_norm", "rand_like", "nn.functional.instance_norm"),
    *("nn.functional.upsample_bilinear", "nn.functional.upsample_nearest"),
    *("nn.functional.pdist", "nn.functional.embedding_bag", "nn.functional.pad", "nn.functional.grid_sample"),
    *(f"nn.functional.{name}" for name in ("batch_norm", "group_norm", "layer_norm", "interpolate")),
    *(
        f"nn.functional.{name}{n}d"
        for name in ("conv", "conv_transpose", "max_pool", "adaptive_avg_pool")
        for n in "123"
    ),
}
"""The entries that reach a core op under another name."""


def core_infos():
    names = {op.overloadpacket.__name__ for op in core_ops()}
    return [info for info in op_db if info.name in _OTHER_NAMES or info.name.removeprefix("nn.functional.") in names]


@dataclass
class Case:
    info: object
    group: str
    leaves: list
    spec: object

    @property
    def tensors(self):
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def run(self, tensors):
        """Norms with running statistics and `resize_` change their operands, so they get copies."""
        changes = self.info.name.endswith(("batch_norm", "_legit", "instance_norm", "resize_")) or "max_norm" in str(
            self.spec
        )
        given = iter([x.clone() for x in tensors] if changes else tensors)
        args, named = tree_unflatten(
            [next(given) if isinstance(x, torch.Tensor) else x for x in self.leaves], self.spec
        )
        return tree_leaves(self.info.op(*args, **named))

    def __str__(self):
        shown = [f"{x.dtype}{list(x.shape)}" if isinstance(x, torch.Tensor) else x for x in self.leaves]
        return f"{self.info.full_name}{tree_unflatten(shown, self.spec)}"


def cases_of(info, group, cap, seed=0):
    """At most `cap` samples of one of the `GROUPS`, chosen by `seed`."""
    torch.manual_seed(seed)
    if group == ERRORS:
        samples = (
            [error.sample_input for error in info.error_inputs_func(info, "cpu")] if info.error_inputs_func else []
        )
    elif (dtype := getattr(torch, group)) in info.supported_dtypes("cpu"):
        samples = list(iter(info.sample_inputs_func(info, "cpu", dtype, False)))
    else:
        samples = []
    chosen = random.Random(seed).sample(samples, min(cap, len(samples)))
    return [Case(info, group, *tree_flatten(((sample.input, *sample.args), sample.kwargs))) for sample in chosen]
