"""What the host does to a float32 input or weight before HTP gets it as float16."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from hotshoe import InputError
from hotshoe_qnn.description import Source
from hotshoe_qnn.limits import ABSORBING, LARGEST, LOWEST_MASK

Array = npt.NDArray[Any]

RANGE_HINT = "scale the data or use another backend"


def _as_added(mask: Array) -> Array:
    """A boolean mask is added too. That equals a selection, as a score out of range is an error."""
    return np.where(mask, np.float32(0), np.float32(-np.inf)) if mask.dtype == bool else mask


def _row_maxima(mask: Array) -> Any:
    return _as_added(mask).max(-1, keepdims=True)


def _shifted_mask(mask: Array) -> Any:
    """Softmax ignores a shift of a row. One that is all -inf becomes NaN, as its softmax is."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.maximum(_as_added(mask) - _row_maxima(mask), LOWEST_MASK)


def _open_rows(mask: Array) -> Any:
    return _row_maxima(mask) != -np.inf


def _rows_that_keep_scores(mask: Array) -> Any:
    """Under a mask that is -3e38 throughout, float32 weighs all keys alike."""
    return np.abs(_row_maxima(mask)) < ABSORBING


PREPARATIONS: dict[str, Callable[[Array], Any]] = {
    "plain": lambda x: x,
    "transposed": lambda x: x.swapaxes(-1, -2),
    "filters": lambda x: x.transpose(0, 3, 1, 2),
    "transposed_filters": lambda x: x.transpose(3, 0, 1, 2),
    "shifted_mask": _shifted_mask,
    "shifted_open_rows": lambda x: np.where(_open_rows(x), _shifted_mask(x), 0),
    "open_rows": _open_rows,
    "rows_that_keep_scores": _rows_that_keep_scores,
}


def prepare(source: Source, array: Array) -> Array:
    values = np.asarray(PREPARATIONS[source.preparation](array.reshape(source.viewed_as)))
    for extreme in (values.max(), values.min()):
        if not abs(float(extreme)) <= LARGEST:
            raise InputError(
                f"{source.label} holds {extreme:g}, and HTP computes in float16, which needs "
                f"finite values within ±{LARGEST:g}",
                hint=RANGE_HINT,
            )
    return values.astype(np.float16, order="C").reshape(source.shape)
