"""Fourier transforms as products with the DFT matrix, and window functions, all in float64."""

from __future__ import annotations

import math
from functools import partial

from hotshoe.graph import Node, apply, build
from hotshoe.graph.build import narrow, reshape
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F64, I64, require
from hotshoe.graph.sizes import Dim
from hotshoe.readers.composites.movement import number, positions, stack, unstack
from hotshoe.readers.onnx.operators.call import CONVERTERS, Call, converts
from hotshoe.readers.onnx.problems import UnsupportedAttributeError
from hotshoe.readers.onnx.tensors import dtype_of


def _transform(x: Node, length: Dim, count: Dim) -> Node:
    """Gives the first `count` frequencies of a real or complex signal, [..., time, 1 or 2]."""
    require(length > 0 and x.shape[-1] in (1, 2), "cannot transform {} by {}", x.shape, length)
    x = narrow(cast(x, F64), -2, 0, min(x.shape[-2], length))
    turns = apply("mod", positions(x.shape[-2], 0, 2) * positions(count, 1, 2), number(length, I64))
    angles = cast(turns, F64) * apply("div", -2 * math.pi, number(length, F64))
    cos, sin = apply("cos", angles), apply("sin", angles)
    real, *imaginary = unstack(x, x.rank - 1)
    parts = [build.matmul(real, cos), build.matmul(real, sin)]
    for other in imaginary:
        parts = [parts[0] - build.matmul(other, sin), parts[1] + build.matmul(other, cos)]
    return stack(parts, -1)


@converts("DFT")
def _dft(call: Call) -> Node:
    x, is_halved = call[0], call.integer("onesided", 0)
    if call.integer("inverse", 0):
        raise UnsupportedAttributeError("inverse")
    (axis,) = call.dims(2) or [call.integer("axis", 1 if call.opset < 20 else -2)]
    axis = build.axis_of(axis, x.rank)
    (length,) = call.dims(1) or [x.shape[axis]]
    count = length // 2 + 1 if is_halved else length
    result = _transform(build.move_axis(x, axis, -2), length, count)
    return cast(build.move_axis(result, -2, axis), x.dtype)


@converts("STFT")
def _stft(call: Call) -> Node:
    x, (hop,), window = call[0], call.dims(1), call.optional(2)
    # PyTorch's TorchScript exporter leaves out the last axis of a real signal.
    x = build.unsqueeze(x, [2]) if x.rank == 2 else x
    require(x.rank == 3, "its signal has shape {}, not [batch, length, 1 or 2]", x.shape)
    (length,) = call.dims(3) or (window.shape if window else x.shape[1:2])
    require(hop > 0 and length <= x.shape[1], "frames of {} do not fit {}", length, x.shape)
    count: Dim = (x.shape[1] - length) // hop + 1
    places = positions(count, 0, 2) * build.sizes([hop], ()) + positions(length, 1, 2)
    frames = cast(build.gather(x, places, 1), F64)
    frames = frames * reshape(cast(window, F64), (length, 1)) if window else frames
    kept = length // 2 + 1 if call.integer("onesided", 1) else length
    return cast(_transform(frames, length, kept), x.dtype)


def _window(terms: tuple[float, ...], call: Call) -> Node:
    """Builds a cosine-sum window, whose terms alternate in sign."""
    (size,) = call.dims(0)
    period = size if call.integer("periodic", 1) else size - 1
    angles = cast(apply("iota", count=size), F64) * (2 * math.pi) / number(period, F64)
    first, *rest = (apply("cos", angles * i) * ((-1) ** i * term) for i, term in enumerate(terms))
    return cast(sum(rest, first), dtype_of(call.integer("output_datatype", 1)))


@converts("HammingWindow")
def _hamming_window(call: Call) -> Node:
    alpha = 25 / 46 if call.opset < 29 else 0.54
    return _window((call.real("alpha", alpha), call.real("beta", 1 - alpha)), call)


CONVERTERS["HannWindow"] = partial(_window, (0.5, 0.5))
CONVERTERS["BlackmanWindow"] = partial(_window, (0.42, 0.5, 0.08))
