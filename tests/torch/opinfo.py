"""Holds the converters to PyTorch's own samples. `python -m tests.torch.opinfo [cap] [op ...]` surveys them all."""

import random
import sys
import warnings
from collections import Counter
from dataclasses import dataclass

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import cinn_py as cinn
from cinn_py.frontend.torch.tensors import as_array, as_tensor
from docs.generate_aten_coverage import core_ops

DTYPES = (torch.float32, torch.int64, torch.bool)
_PER_PROGRAM = 24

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
_UNDEFINED = {"empty", "empty_strided", "rand_like", "randn", "resize_"}
"""Their elements are random or uninitialised, so only types are compared."""


def core_infos():
    names = {op.overloadpacket.__name__ for op in core_ops()}
    return [info for info in op_db if info.name in _OTHER_NAMES or info.name.removeprefix("nn.functional.") in names]


@dataclass
class Case:
    info: object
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


def cases_of(info, dtype, cap, seed=0):
    """At most `cap` samples, chosen by `seed`."""
    if dtype not in info.supported_dtypes("cpu"):
        return []
    torch.manual_seed(seed)
    samples = list(iter(info.sample_inputs_func(info, "cpu", dtype, False)))
    chosen = random.Random(seed).sample(samples, min(cap, len(samples)))
    return [Case(info, *tree_flatten(((sample.input, *sample.args), sample.kwargs))) for sample in chosen]


class _Together(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, groups):
        return [case.run(tensors) for case, tensors in zip(self.cases, groups, strict=True)]


def verdicts(cases):
    """For each case `matches`, `refused`, `wrong`, `crashed` or `not exported`, and why.

    They share one program, as exporting is slow. If that fails, each half gets one of its own.
    """
    groups = [
        [x.detach().clone() if x.is_contiguous() and not x.storage_offset() else x.detach() for x in case.tensors]
        for case in cases
    ]
    failure = "not exported"
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = _Together(cases)(groups)
            exported = torch.export.export(_Together(cases), (groups,))
            failure = "crashed"
            program = cinn.from_torch(exported)
        arrays = [as_array(x) for x in tree_leaves(groups)]
        results = iter(cinn.compile(program, threads=1)(*arrays, *[0] * (len(program.inputs) - len(arrays))))
    except Exception as error:
        if len(cases) > 1:
            return verdicts(cases[: len(cases) // 2]) + verdicts(cases[len(cases) // 2 :])
        return [("refused" if isinstance(error, cinn.CinnError) else failure, f"{cases[0]}: {error!r:.400}")]
    return [
        _verdict(case, wanted, [next(results) for _ in wanted]) for case, wanted in zip(cases, expected, strict=True)
    ]


def _verdict(case, expected, arrays):
    expected = [torch.as_tensor(x, dtype=torch.float64 if isinstance(x, float) else None) for x in expected]
    actual = [as_tensor(array, x.dtype) for array, x in zip(arrays, expected, strict=True)]
    try:
        assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected], "the types differ"
        if case.info.name in ("sort", "topk") and case.tensors[0].dim():  # equal elements may come in any order
            axis = _axis_of(case)
            actual[1], expected[1] = (case.tensors[0].gather(axis, results[1]) for results in (actual, expected))
        for got, wanted in zip(actual, expected, strict=True):
            if case.info.name not in _UNDEFINED:
                torch.testing.assert_close(got, wanted, equal_nan=True, **_tolerance(case, wanted))
    except AssertionError as error:
        return "wrong", f"{case}: {' '.join(str(error).split())}"
    return "matches", ""


def _axis_of(case):
    args, named = tree_unflatten(case.leaves, case.spec)
    position = 1 if case.info.name == "sort" else 2
    return args[position] if len(args) > position else named.get("dim", -1)


def _tolerance(case, wanted):
    """PyTorch's default, but a convolution, whose long sums cancel, may be off by 1e-5 of its largest result."""
    if ".conv" not in case.info.name or not wanted.is_floating_point() or not wanted.numel():
        return {}
    return {"rtol": 1e-5, "atol": 1e-5 * max(1.0, wanted.abs().nan_to_num(0, 0, 0).max().item())}


def survey(cap, names):
    totals, infos = Counter(), [info for info in core_infos() if not names or info.name in names]
    # In order, samples that need the same kernel share a program, which compiles it once.
    cases = [case for info in infos for dtype in DTYPES for case in sorted(cases_of(info, dtype, cap), key=str)]
    for start in range(0, len(cases), _PER_PROGRAM):
        for verdict, reason in verdicts(cases[start : start + _PER_PROGRAM]):
            totals[verdict] += 1
            if reason:
                print(f"{verdict}: {reason}")
        print(f"{totals.total()} of {len(cases)} samples from {len(infos)} entries: {dict(totals)}", flush=True)


if __name__ == "__main__":
    survey(int(sys.argv[1]) if sys.argv[1:] else sys.maxsize, sys.argv[2:])
