"""Resize, one axis at a time: each output is a weighted sum of a few gathered inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, constant
from hotshoe.graph.build import (
    gather,
)
from hotshoe.graph.ops.definition import I64, require
from hotshoe.signature import Array

_LONGEST_AXIS = 1 << 20
_WIDEST_REACH = 512

# Where output position `i` lies in the input, given the scale and the two sizes.
COORDINATES: dict[str, Callable[[Array, float, int, int], Any]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (i + 0.5 - new / 2) / scale + old / 2 - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: ((i + 0.5) / scale - 0.5) * (new > 1),
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
}
ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Sampling(NamedTuple):
    mode: str
    """One of "nearest", "linear" and "cubic"."""
    coordinates: str
    rounding: str = "floor"
    antialias: bool = False
    cubic_coefficient: float = -0.75
    excludes_outside: bool = False


def _cubic(distance: Array, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def resized(x: Node, axis: int, scale: float, size: int, how: Sampling) -> Node:
    mode, old = how.mode, int(x.shape[axis])
    require(0 < size <= _LONGEST_AXIS and old > 0, "cannot resize {} to {}", old, size)
    locate = COORDINATES[how.coordinates]
    if mode == "nearest":
        # In float32, as in the runtimes that models come from: a tie must round the same way.
        places = locate(np.arange(size, dtype=np.float32), scale, old, size)
        nearest = ROUNDINGS[how.rounding](places)
        return gather(x, constant(np.clip(nearest, 0, old - 1), I64), axis)
    if x.dtype.kind != "f":
        raise UnsupportedError(f"mode={mode!r} on {x.dtype}")

    places = locate(np.arange(size, dtype=np.float64), scale, old, size)
    sharpness = min(scale, 1) if how.antialias else 1
    reach = math.ceil((1 if mode == "linear" else 2) / sharpness)
    if reach > _WIDEST_REACH or reach * size > _LONGEST_AXIS:
        raise UnsupportedError(f"{2 * reach} samples for each of {size} outputs")
    taps = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(taps - places) * sharpness
    if mode == "linear":
        weights = np.maximum(1 - distances, 0)
    else:
        weights = _cubic(distances, how.cubic_coefficient)
    if how.excludes_outside:
        weights *= (taps >= 0) & (taps < old)
    weights = (weights / weights.sum(0)).reshape(-1, size, *[1] * (x.rank - axis - 1))
    first, *others = (
        gather(x, constant(np.clip(tap, 0, old - 1), I64), axis) * constant(weight, x.dtype)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return sum(others, first)
