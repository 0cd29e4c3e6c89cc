"""What the host does to a float32 input or weight before HTP gets it as float16."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from hotshoe import InputError
from hotshoe_qnn.description import Source
from hotshoe_qnn.limits import LARGEST, LOWEST_MASK

Array = npt.NDArray[Any]

# Added to a float32 of this size, an ordinary attention score is rounded away.
_ABSORBING = 2.0**26


def _shifted_mask(mask: Array) -> Any:
    """Softmax ignores a shift of a row. One that is all -inf becomes NaN, as its softmax is."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.maximum(mask - mask.max(-1, keepdims=True), LOWEST_MASK)


def _rows_that_keep_scores(mask: Array) -> Any:
    """Under a mask that is -3e38 throughout, float32 weighs all keys alike."""
    return np.abs(mask.max(-1, keepdims=True)) < _ABSORBING


PREPARATIONS: dict[str, Callable[[Array], Any]] = {
    "plain": lambda x: x,
    "transposed": lambda x: x.swapaxes(-1, -2),
    "filters": lambda x: x.transpose(0, 3, 1, 2),
    "transposed_filters": lambda x: x.transpose(3, 0, 1, 2),
    "shifted_mask": _shifted_mask,
    "rows_that_keep_scores": _rows_that_keep_scores,
}


def prepare(source: Source, array: Array) -> Array:
    values = np.asarray(PREPARATIONS[source.preparation](array.reshape(source.viewed_as)))
    for extreme in (values.max(), values.min()):
        if not abs(float(extreme)) <= LARGEST:
            raise InputError(
                f"{source.label} holds {extreme:g}, and HTP computes in float16, which needs "
                f"finite values within ±{LARGEST:g}; scale the data or use another backend"
            )
    return values.astype(np.float16, order="C").reshape(source.shape)
