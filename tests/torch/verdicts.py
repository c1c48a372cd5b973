"""Runs samples through `torch.export` and `from_torch`, and compares the outcome with eager mode's."""

import warnings

import torch
from torch.testing._comparison import default_tolerances
from torch.utils._pytree import tree_leaves, tree_unflatten

import cinn_py as cinn
from cinn_py.frontend.torch.tensors import as_array, as_tensor

_UNDEFINED = {"empty", "empty_strided", "rand_like", "randn", "resize_"}
"""Their elements are random or uninitialised, so only types are compared."""
_HALVES = (torch.float16, torch.bfloat16)
_ROUNDED_MIDWAY = {
    *("add", "sub", "adaptive_avg_pool3d", "native_batch_norm", "_native_batch_norm_legit", "batch_norm"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "interpolate", "upsample_bilinear", "instance_norm"),
    *("grid_sample", "grid_sampler_2d", "log_softmax", "native_layer_norm"),
}
"""Eager mode rounds their partial sums or weights to the half type, in an order that depends on its kernel.

We round once, so they may instead match what eager mode gives in float32, rounded to the half type.
"""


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
    failure = "not exported"
    try:
        groups = [[_on_its_own(x.detach()) for x in case.tensors] for case in cases]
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


def _on_its_own(x):
    """Samples may share a tensor, but the inputs of an export must not. Strides and offset are kept."""
    return x.clone() if x.is_contiguous() and not x.storage_offset() else x


def _verdict(case, expected, arrays):
    expected = [torch.as_tensor(x, dtype=torch.float64 if isinstance(x, float) else None) for x in expected]
    actual = [as_tensor(array, x.dtype) for array, x in zip(arrays, expected, strict=True)]
    if not (difference := _difference(case, actual, expected)):
        return "matches", ""
    if case.info.name.removeprefix("nn.functional.") in _ROUNDED_MIDWAY and case.tensors[0].dtype in _HALVES:
        wide = case.run([x.detach().float() if x.dtype in _HALVES else x for x in case.tensors])
        if not _difference(case, actual, [x.to(like.dtype) for x, like in zip(wide, expected, strict=True)]):
            return "matches float32", ""
    return "wrong", f"{case}: {difference}"


def _difference(case, actual, expected):
    if [(x.shape, x.dtype) for x in actual] != [(x.shape, x.dtype) for x in expected]:
        return "the types differ"
    if case.info.name in ("sort", "topk") and case.tensors[0].dim():  # equal elements may come in any order
        actual, expected = ([y, case.tensors[0].gather(_axis_of(case), at)] for y, at in (actual, expected))
    try:
        for got, wanted in zip(actual, expected, strict=True):
            if case.info.name not in _UNDEFINED:
                torch.testing.assert_close(got, wanted, equal_nan=True, **_tolerance(case, wanted))
    except AssertionError as error:
        return " ".join(str(error).split())
    return ""


def _axis_of(case):
    args, named = tree_unflatten(case.leaves, case.spec)
    position = 1 if case.info.name == "sort" else 2
    return args[position] if len(args) > position else named.get("dim", -1)


def _tolerance(case, wanted):
    """PyTorch's default, but a convolution, whose long sums cancel, may be off by 1e-5 of its largest result."""
    if ".conv" not in case.info.name or wanted.dtype not in (torch.float32, *_HALVES) or not wanted.numel():
        return {}
    rtol = 1e-5 if wanted.dtype == torch.float32 else default_tolerances(wanted)[0]
    return {"rtol": rtol, "atol": 1e-5 * max(1.0, wanted.abs().nan_to_num(0, 0, 0).max().item())}


def error_verdict(case):
    """For a sample that eager mode refuses: `raises` if we or the export do too, else `wrong` or `crashed`."""
    with warnings.catch_warnings(action="ignore"):
        try:
            exported = torch.export.export(_Together([case]), ([case.tensors],)).run_decompositions({})
        except Exception:
            return "export raises", ""
        try:
            program, arrays = cinn.from_torch(exported), [as_array(x) for x in case.tensors]
            cinn.compile(program, threads=1)(*arrays, *[0] * (len(program.inputs) - len(arrays)))
        except cinn.CinnError:
            return "raises", ""
        except Exception as error:
            return "crashed", f"{case}: {error!r:.400}"
    return "wrong", f"{case}: it gave a result"
