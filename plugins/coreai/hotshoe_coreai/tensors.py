"""Small helpers over the SDK's values, which the rules of several operators share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from coreai import authoring as ai
from coreai.authoring.constant import constant

__all__ = [
    "Result",
    "clamp",
    "constant",
    "dtype_of",
    "like",
    "pad",
    "reshape",
    "shape_of",
    "unsigned",
]


class Result(NamedTuple):
    """The type and the shape of the value that a rule must give."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]


def shape_of(x: Any) -> list[int]:
    return list(x.type.shape)


def dtype_of(x: Any) -> Any:
    return x.type.dtype.numpy


def like(x: Any, number: float) -> ai.Value:
    """Makes a scalar of the type of `x`."""
    with np.errstate(over="ignore"):
        return constant(np.array(number, dtype_of(x)))


def unsigned(numbers: int | Sequence[int]) -> ai.Value:
    return constant(np.array(numbers, np.uint32))


def reshape(x: ai.Value, shape: Sequence[int]) -> ai.Value:
    return ai.reshape(x, np.array(shape, np.int32))


def clamp(x: ai.Value, bounds: Sequence[float]) -> ai.Value:
    low, high = bounds
    if low > -np.inf:
        x = ai.broadcasting_maximum(x, like(x, low))
    return ai.broadcasting_minimum(x, like(x, high)) if high < np.inf else x


def pad(x: ai.Value, before: Sequence[int], after: Sequence[int], fill: ai.Value) -> ai.Value:
    widths = [width for pair in zip(before, after, strict=True) for width in pair]
    return ai.pad(x, unsigned(widths), fill) if any(widths) else x
