"""Dynamic quantization, and the integer layers that go with it.

Each operator is exact by itself. A quantizer writes a layer as DynamicQuantizeLinear, an integer
operator, a cast and a multiplication by the two scales. That pattern becomes a float layer on
rounded inputs, which the quantization pass recognizes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from hotshoe.graph import Node, apply, build, constant
from hotshoe.graph.folding import fold_deeply
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, I32
from hotshoe.graph.ops.quantized import I8, U8
from hotshoe.graph.sizes import product, same_shape
from hotshoe.readers.composites.functions import clamp
from hotshoe.readers.onnx.operators.call import Call, converts
from hotshoe.readers.onnx.operators.quantization import along, dequantize, signed
from hotshoe.readers.onnx.operators.windows import convolution


class _Rounding(NamedTuple):
    """Annotates the integers that DynamicQuantizeLinear gives."""

    source: Node
    scale: Node
    zero: Node


class _Layer(NamedTuple):
    """Annotates the result of an integer layer whose input is dynamically quantized."""

    scale: Node
    in_floats: Callable[[Node], Node | None]
    """Builds the float layer from the weights' scales, or gives None if it cannot."""


@converts("DynamicQuantizeLinear")
def _quantize_dynamically(call: Call) -> list[Node]:
    x = call[0]
    low, high = (
        apply(end, build.reduce(f"reduce_{end}", x, range(x.rank), keep=False), 0)
        for end in ("min", "max")
    )
    scale = apply("where", apply("equal", low, high), 1, (high - low) / 255)
    zero = apply("round", clamp(-low / scale, 0, 255))
    integers = cast(clamp(apply("round", x / scale) + zero, 0, 255), U8)
    call.notes[integers] = note = _Rounding(x, scale, cast(zero, U8))
    return [integers, scale, note.zero]


def _centred(x: Node, zeros: Node | None, axis: int) -> Node:
    return cast(x, I32) - cast(along(zeros, x, axis), I32)


def _noted(call: Call, result: Node, in_floats: Callable[[Call, Node, Node], Node | None]) -> Node:
    note = call.notes.get(call[0])
    if isinstance(note, _Rounding) and call.optional(2) is note.zero and call[1].constant:
        call.notes[result] = _Layer(note.scale, partial(in_floats, call, note.source))
    return result


def _float_product(call: Call, x: Node, scales: Node) -> Node | None:
    weights = call[1]
    if x.rank < 2 or weights.rank != 2 or scales.rank > 1:
        return None
    zeros = signed(along(call.optional(3), weights, 1))
    symmetric = dequantize(signed(weights), scales, None)
    rounded = apply("round_to_int8", x, axis=0)
    result = apply("matmul", rounded, symmetric)
    if zeros.constant and not zeros.constant.array().any():
        return result
    # Integer kernels take no zero points for weights, so their share is subtracted afterwards.
    # A product with a column of ones sums each row just as the same kernel has rounded it.
    ones = dequantize(constant(np.ones((weights.shape[0], 1), I8)), constant(1, F32), None)
    return result - apply("matmul", rounded, ones) * (cast(zeros, F32) * scales)


def _float_convolution(call: Call, x: Node, scales: Node) -> Node | None:
    if product(scales.shape) != 1:
        return None
    weights = dequantize(call[1], scales, call.optional(3), 0)
    return convolution(call, apply("round_to_int8", x, axis=0), weights, None)


@converts("MatMulInteger")
def _integer_product(call: Call) -> Node:
    a, b = _centred(call[0], call.optional(2), -2), _centred(call[1], call.optional(3), -1)
    return _noted(call, build.matmul(a, b), _float_product)


@converts("ConvInteger")
def _integer_convolution(call: Call) -> Node:
    x, weights = _centred(call[0], call.optional(2), 1), _centred(call[1], call.optional(3), 0)
    return _noted(call, convolution(call, x, weights, None), _float_convolution)


def _rescaled_layer(call: Call, sums: Node, factor: Node) -> Node | None:
    note = call.notes.get(sums.inputs[0]) if sums.op == "cast" and sums.dtype == F32 else None
    if not isinstance(note, _Layer):
        return None
    if factor is note.scale:
        return note.in_floats(constant(1, F32))
    if factor.op != "mul" or note.scale not in factor.inputs:
        return None
    scales = fold_deeply(factor.inputs[factor.inputs[0] is note.scale])
    fits = same_shape(scales.shape, sums.shape[-1:]) or product(scales.shape) == 1
    return note.in_floats(scales) if scales.constant and fits and scales.rank <= sums.rank else None


@converts("Mul")
def _multiply(call: Call) -> Node:
    a, b = call.inputs()
    return _rescaled_layer(call, a, b) or _rescaled_layer(call, b, a) or a * b
