"""What it means for a result to be Paddle's."""

import numpy as np


def differences(results, expected, labels):
    """One line for each result that differs."""
    rows = zip(results, expected, labels, strict=True)
    return [f"{label}: {fault}" for got, want, label in rows if (fault := _difference(got, want))]


def _difference(got, want):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{list(got.shape)} instead of {want.dtype}{list(want.shape)}"
    rtol, atol = (2e-3, 1e-3) if want.dtype == np.float16 else (1e-4, 1e-5)
    is_close = np.isclose(got, want, rtol, atol, equal_nan=True) if want.dtype.kind in "fc" else got == want
    return None if np.all(is_close) else f"{got[~is_close][:3]} instead of {want[~is_close][:3]}"
