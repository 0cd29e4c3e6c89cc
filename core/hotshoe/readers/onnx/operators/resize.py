"""Resize, and Upsample, which it replaced."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from hotshoe.graph import Node
from hotshoe.graph.build import axes_of
from hotshoe.graph.ops.definition import require
from hotshoe.readers.composites.resize import COORDINATES, ROUNDINGS, Sampling, resized
from hotshoe.readers.onnx.operators.call import Call, converts


def _resized(
    call: Call, x: Node, axis: int, scale: Fraction | float, size: int, how: Sampling
) -> Node:
    # The tables of indices and weights are computed now, so they count against the reader's limit.
    call.spend(4 * max(size, int(x.shape[axis]) * how.antialias))
    return resized(x, axis, scale, size, how)


@converts("Resize")
def _resize(call: Call) -> Node:
    require(call.opset >= 11, "its inputs are those of opset 10")
    call.ignore("extrapolation_value")  # It concerns a mode that is refused.
    how = Sampling(
        call.choice("mode", "nearest", "linear", "cubic"),
        call.choice("coordinate_transformation_mode", *COORDINATES),
        call.choice("nearest_mode", *ROUNDINGS),
        bool(call.integer("antialias", 0)),
        call.real("cubic_coeff_a", -0.75),
        bool(call.integer("exclude_outside", 0)),
    )
    x, sizes = call[0], call.dims(3)
    scales: list[Fraction | float] = [*call.numbers(2)]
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
        scales = [1 if new == old else Fraction(int(new), int(old)) for old, new in pairs]
        if policy != "stretch":
            scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
            sizes = [math.floor(scales[0] * int(x.shape[axis]) + Fraction(1, 2)) for axis in axes]
    # Shrinking first leaves less for the other axes to do.
    for scale, axis, size in sorted(zip(scales, axes, sizes, strict=True)):
        if scale != 1:
            x = _resized(call, x, axis, scale, int(size), how)
    return x


@converts("Upsample")
def _upsample(call: Call) -> Node:
    x, how = call[0], Sampling(call.choice("mode", "nearest", "linear"), "asymmetric")
    for axis, scale in zip(range(x.rank), call.reals("scales") or call.numbers(1), strict=True):
        if scale != 1:
            x = _resized(
                call, x, axis, scale, math.floor(np.float32(scale) * int(x.shape[axis])), how
            )
    return x
