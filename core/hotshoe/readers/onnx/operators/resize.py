"""Resize, one axis at a time: each output is a weighted sum of a few gathered inputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hotshoe.errors import UnsupportedError
from hotshoe.graph import Node, constant
from hotshoe.graph.build import axes_of, gather
from hotshoe.graph.ops.definition import I64, require
from hotshoe.readers.onnx.operators.call import Call, converts
from hotshoe.signature import Array

_LONGEST_AXIS = 1 << 24

# Where output position `i` lies in the input, given the scale and the two sizes.
_COORDINATES: dict[str, Callable[[Array, float, int, int], Any]] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (i + 0.5 - new / 2) / scale + old / 2 - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: ((i + 0.5) / scale - 0.5) * (new > 1),
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
    "tf_half_pixel_for_nn": lambda i, scale, old, new: (i + 0.5) / scale,
}
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _cubic(distance: Array, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _resized(call: Call, x: Node, axis: int, scale: float, size: int) -> Node:
    mode, old = call.choice("mode", "nearest", "linear", "cubic"), int(x.shape[axis])
    require(0 < size <= _LONGEST_AXIS and old > 0, "cannot resize {} to {}", old, size)
    locate = _COORDINATES[call.choice("coordinate_transformation_mode", *_COORDINATES)]
    if mode == "nearest":
        # In float32, as in the runtimes that models come from: a tie must round the same way.
        places = locate(np.arange(size, dtype=np.float32), scale, old, size)
        nearest = _ROUNDINGS[call.choice("nearest_mode", *_ROUNDINGS)](places)
        return gather(x, constant(np.clip(nearest, 0, old - 1), I64), axis)
    if x.dtype.kind != "f":
        raise UnsupportedError(f"mode={mode!r} on {x.dtype}")

    places = locate(np.arange(size, dtype=np.float64), scale, old, size)
    sharpness = min(scale, 1) if call.integer("antialias", 0) else 1
    reach = math.ceil((1 if mode == "linear" else 2) / sharpness)
    taps = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(taps - places) * sharpness
    if mode == "linear":
        weights = np.maximum(1 - distances, 0)
    else:
        weights = _cubic(distances, call.real("cubic_coeff_a", -0.75))
    if call.integer("exclude_outside", 0):
        weights *= (taps >= 0) & (taps < old)
    weights = (weights / weights.sum(0)).reshape(-1, size, *[1] * (x.rank - axis - 1))
    first, *others = (
        gather(x, constant(np.clip(tap, 0, old - 1), I64), axis) * constant(weight, x.dtype)
        for tap, weight in zip(taps, weights, strict=True)
    )
    return sum(others, first)


@converts("Resize")
def _resize(call: Call) -> Node:
    require(call.opset >= 11, "its inputs are those of opset 10")
    call.choice("coordinate_transformation_mode", *_COORDINATES)
    # Each of these matters in some modes only.
    call.ignore(
        "mode",
        "nearest_mode",
        "antialias",
        "cubic_coeff_a",
        "exclude_outside",
        "extrapolation_value",
    )
    x, scales, sizes = call[0], call.numbers(2), call.dims(3)
    axes = axes_of(call.integers("axes", range(x.rank)), x.rank)
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if not sizes:
        # An axis that stays as it is keeps its symbol, so a new batch size needs no new graph.
        sizes = [
            x.shape[axis] if scale == 1 else math.floor(np.float32(scale) * int(x.shape[axis]))
            for axis, scale in zip(axes, scales, strict=True)
        ]
    else:
        pairs = zip([x.shape[axis] for axis in axes], sizes, strict=True)
        scales = [1 if new == old else int(new) / int(old) for old, new in pairs]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [math.floor(scales[0] * int(x.shape[axis]) + 0.5) for axis in axes]
    # Shrinking first leaves less for the other axes to do.
    for scale, axis, size in sorted(zip(scales, axes, sizes, strict=True)):
        if scale != 1:
            x = _resized(call, x, axis, scale, int(size))
    return x
