"""Resize, one axis at a time: each output is a weighted sum of a few gathered inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, constant
from hotshoe.graph.build import gather, narrow
from hotshoe.graph.ops.definition import F32, F64, I64, require
from hotshoe.signature import Array

_LONGEST_AXIS = 1 << 20
_LARGEST_SUPPORT = 512
# ONNX Runtime takes a float32 coordinate this close to a half for a tie.
_TIE_TOLERANCE = 1e-6

# Each gives the input coordinate of output `i`. It takes the scale as the quotient of `new_span`
# and `old_span`, and the two sizes. Dividing once, and last, makes a tie of integers exact.
COORDINATES: dict[str, Callable[[Array, float, float, int, int], Any]] = {
    "half_pixel": lambda i, new_span, old_span, old, new: (i + 0.5) * old_span / new_span - 0.5,
    "half_pixel_symmetric": lambda i, new_span, old_span, old, new: (
        (i + 0.5 - new / 2) * old_span / new_span + (old / 2 - 0.5)
    ),
    "pytorch_half_pixel": lambda i, new_span, old_span, old, new: (
        ((i + 0.5) * old_span / new_span - 0.5) * (new > 1)
    ),
    "align_corners": lambda i, new_span, old_span, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, new_span, old_span, old, new: i * old_span / new_span,
    "tf_half_pixel_for_nn": lambda i, new_span, old_span, old, new: (i + 0.5) * old_span / new_span,
}
ROUNDINGS: dict[str, Callable[[Array, float], Any]] = {
    "round_prefer_floor": lambda place, tolerance: np.ceil(place - 0.5 - tolerance),
    "round_prefer_ceil": lambda place, tolerance: np.floor(place + 0.5 + tolerance),
    "floor": lambda place, _: np.floor(place),
    "ceil": lambda place, _: np.ceil(place),
}


class Sampling(NamedTuple):
    mode: str
    """It is one of "nearest", "linear" and "cubic"."""
    coordinates: str
    rounding: str = "floor"
    antialias: bool = False
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False


def _cubic(distance: Array, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _coordinates(how: Sampling, scale: Fraction | float, old: int, new: int, dtype: Any) -> Array:
    new_span, old_span = scale.as_integer_ratio() if isinstance(scale, Fraction) else (scale, 1)
    places = COORDINATES[how.coordinates](np.arange(new, dtype=dtype), new_span, old_span, old, new)
    return np.asarray(places, np.float64)


def _nearest(how: Sampling, scale: Fraction | float, old: int, new: int) -> Any:
    """A ratio of sizes is exact. A float32 scale is not, so its ties fall as in ONNX Runtime.

    The symmetric mode is always exact, since ONNX Runtime mixes float32 and float64 there.
    """
    is_exact = isinstance(scale, Fraction) or how.coordinates == "half_pixel_symmetric"
    dtype, tolerance = (F64, 0) if is_exact else (F32, _TIE_TOLERANCE)
    return ROUNDINGS[how.rounding](_coordinates(how, scale, old, new, dtype), tolerance)


def _without_zero_weights(taps: Array, weights: Array) -> tuple[Array, Array]:
    """Taps of weight 0 share the heaviest tap instead, since 0 times an infinity is NaN."""
    heaviest = weights.argmax(0, keepdims=True)
    shares = (weights == 0) | (np.arange(len(taps))[:, None] == heaviest)
    share = weights.max(0) / shares.sum(0)
    taps = np.where(shares, np.take_along_axis(taps, heaviest, 0), taps)
    return taps, np.where(shares, share, weights)


def resized(x: Node, axis: int, scale: Fraction | float, size: int, how: Sampling) -> Node:
    """Resizes one axis. `scale` is a `Fraction` where the model gives sizes and no scale."""
    mode, old = how.mode, int(x.shape[axis])
    if not size:
        return narrow(x, axis, 0, 0)
    require(0 < size <= _LONGEST_AXIS and old > 0, "cannot resize {} to {}", old, size)
    if mode == "nearest":
        return gather(x, constant(np.clip(_nearest(how, scale, old, size), 0, old - 1), I64), axis)
    if x.dtype.kind != "f":
        raise UnsupportedError(f"mode={mode!r} on {x.dtype}")

    places = _coordinates(how, scale, old, size, F64)
    filter_scale = min(float(scale), 1) if how.antialias else 1
    support = math.ceil((1 if mode == "linear" else 2) / filter_scale)
    if support > _LARGEST_SUPPORT or support * size > _LONGEST_AXIS:
        raise UnsupportedError(f"{2 * support} samples for each of {size} outputs")
    taps = np.floor(places) + np.arange(1 - support, support + 1)[:, None]
    distances = np.abs(taps - places) * filter_scale
    if mode == "linear":
        weights = np.maximum(1 - distances, 0)
    else:
        weights = _cubic(distances, how.cubic_coefficient)
    if how.excludes_outside:
        weights *= (taps >= 0) & (taps < old)
    taps, weights = _without_zero_weights(taps, weights / weights.sum(0))
    weights = weights.reshape(-1, size, *[1] * (x.rank - axis - 1))
    first, *others = (
        gather(x, constant(np.clip(tap, 0, old - 1), I64), axis) * constant(weight, x.dtype)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return sum(others, first)
