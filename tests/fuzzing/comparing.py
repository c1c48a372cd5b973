"""Whether a result is as close to the reference as other right results are."""

import ml_dtypes
import numpy as np

from tests.ops.table import widened

_SPREAD = 3e-4
"""How much of the largest result float32 sums can lose anywhere. Winograd's method moves errors between pixels."""


def difference(got, want, disturbed):
    """What is wrong with `got`, if anything. Without `disturbed` results, as good as `want`, it must be equal."""
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    precision = ml_dtypes.finfo(want.dtype) if disturbed else None
    got, want = widened(got), widened(want)
    is_right, slack = (got == want) | ((got != got) & (want != want)), np.zeros(want.shape)
    if others := [widened(other) for other in disturbed if other.shape == want.shape]:
        slack = _slack(want, np.stack(others), precision)
        is_right |= np.isfinite(want) & (np.abs(got - want) <= slack)
        for other in others:  # Whether it is finite may itself hang on a rounding.
            is_right |= (np.isnan(other) != np.isnan(want)) | (np.isinf(other) != np.isinf(want))
            is_right |= np.isinf(want) & (other != want)
    if not np.all(is_right):
        at = tuple(map(int, np.argwhere(~is_right)[0]))
        return f"has {np.sum(~is_right)} of {want.size} wrong: {got[at]} at {at}, not {want[at]} ± {slack[at]:.2g}"
    return _bias(got, want, others, precision) if others else None


def _slack(want, others, precision):
    """Each element has a margin of its own, as the rounding of a large half would hide 1% of a small one."""
    gaps, sizes = (np.nan_to_num(np.abs(x), posinf=0) for x in (others - want, want))
    margin = np.minimum(6 * gaps.max(initial=0), 4 * gaps.max(0) + _SPREAD * sizes.max(initial=0))
    return margin + float(precision.eps) * sizes + max(float(precision.smallest_subnormal), 1e-37)


def _bias(got, want, others, precision):
    """Roundings go both ways, so a wrong factor shows in the slope of `got` over `want`, even below one ULP."""
    counts = np.isfinite([got, want, *others]).all(0) & (np.abs(want) > 1e-30) & (np.abs(want) < 1e150)
    if not counts.any():
        return None
    weights = want[counts] / np.sum(want[counts] ** 2)
    ours, *theirs = (np.sum((x - want)[counts] * weights) for x in (got, *others))
    one_miss = float(precision.eps) * np.max(weights * want[counts])
    allowed = 3 * np.abs(theirs).max() + one_miss + _SPREAD
    return f"is too large by a factor of {1 + ours:.5f}, not 1 ± {allowed:.2g}" if abs(ours) > allowed else None
