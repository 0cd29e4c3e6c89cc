"""Measures the error of a backend's results against `portable`'s, and sets its tolerance."""

from __future__ import annotations

import math

import numpy as np

from hotshoe.comparing.messages import Trial
from hotshoe.signature import Array

# One flipped rounding is a whole quantization step, and later layers spread it.
_QUANTIZED = 0.25
_FLOAT16 = 3e-2
_FLOAT32 = 1e-3


def usual_tolerance(reference: Trial, trial: Trial) -> float:
    if reference.is_quantized:
        return _QUANTIZED
    has_float16 = trial.is_float16 or any(array.dtype == np.float16 for array in trial.outputs)
    return _FLOAT16 if has_float16 else _FLOAT32


def difference(result: Array, expected: Array, *, is_quantized: bool) -> float:
    """Gives the largest error over the largest value, or for labels the fraction that differ."""
    if (result.shape, result.dtype) != (expected.shape, expected.dtype):
        return math.inf
    is_numeric = expected.dtype.kind == "f" or (
        is_quantized and expected.dtype.name.endswith("int8")
    )
    if not is_numeric:
        return float(np.count_nonzero(result != expected) / max(expected.size, 1))
    finite = np.isfinite(expected)
    if not np.array_equal(result[~finite], expected[~finite], equal_nan=True):
        return math.inf
    got, wanted = (array[finite].astype(np.float64) for array in (result, expected))
    with np.errstate(all="ignore"):
        error = np.abs(got - wanted).max(initial=0)
        share = float(error / np.abs(wanted).max()) if error else 0.0
    return math.inf if math.isnan(share) else share
