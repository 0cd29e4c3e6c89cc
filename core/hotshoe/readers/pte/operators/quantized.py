"""The operators that PyTorch's quantizers leave in a graph that is not lowered to a delegate."""

from __future__ import annotations

import numpy as np

from hotshoe.graph import Node, apply, build, constant, fold
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, I32
from hotshoe.graph.ops.quantized import I8, U8, Quantization
from hotshoe.readers.composites.quantization import dequantized, dequantized_weights, quantized
from hotshoe.readers.pte.operators.call import Context, Dim, as_tensor, converts
from hotshoe.signature import DType

_DECOMPOSED = "quantized_decomposed"
_FOUR_BITS = range(-8, 8)


def _shaped(values: Node | None, shape: list[Dim]) -> Node:
    return fold(build.reshape(values, shape)) if values else constant(0, I32)


def _quantize(
    x: Node, scales: Node, zeros: Node | None, shape: list[Dim], low: int, high: int
) -> Node:
    return quantized(x, _shaped(scales, shape), _shaped(zeros, shape), low, high)


def _dequantize(
    x: Node,
    scales: Node,
    zeros: Node | None,
    shape: list[Dim],
    low: int,
    high: int,
    context: Context,
) -> Node:
    source, axis = context.ranges.get(scales.inputs[0] if scales.op == "cast" else scales, (x, -1))
    if axis >= 0 and _quantized_from(x, source):
        return apply("round_to_int8", source, axis=axis)
    scales, zeros = _shaped(scales, shape), _shaped(zeros, shape)
    if x.constant and scales.constant and zeros.constant:
        bits = 4 if low in _FOUR_BITS and high in _FOUR_BITS else 8
        if bits == 4 and not np.isin(x.constant.array(), _FOUR_BITS).all():
            bits = 8
        return dequantized_weights(x.constant, scales.constant, zeros.constant, bits)
    return dequantized(x, scales, zeros)


def _quantized_from(x: Node, source: Node) -> bool:
    """Tells whether `x` is the result of `_quantize` on `source`."""
    for op in ("cast", "clamp", "add", "round", "mul"):
        if x.op != op:
            return False
        x = x.inputs[0]
    return x is source


@converts("quantize_per_tensor.out quantize_per_tensor.Tensor_out", _DECOMPOSED)
def _quantize_tensor(
    x: Node, scale: float | Node, zero: int | Node, low: int, high: int, _: object, *, dtype: DType
) -> Node:
    if isinstance(scale, Node) or isinstance(zero, Node) or dtype not in (I8, U8):
        return _quantize(x, as_tensor(scale, F32), as_tensor(zero, F32), [1] * x.rank, low, high)
    if (low, high) != (np.iinfo(dtype).min, np.iinfo(dtype).max):
        x = fold(apply("clamp", x, bounds=((low - zero) * scale, (high - zero) * scale)))
    return apply("quantize", x, result=Quantization(float(np.float32(scale)), zero), dtype=dtype)


@converts("dequantize_per_tensor.out dequantize_per_tensor.Tensor_out", _DECOMPOSED)
def _dequantize_tensor(
    x: Node,
    scale: float | Node,
    zero: int | Node,
    low: int,
    high: int,
    _: object,
    __: object,
    *,
    context: Context,
) -> Node:
    if isinstance(scale, Node) or isinstance(zero, Node) or x.constant or x.dtype not in (I8, U8):
        scales = scale if isinstance(scale, Node) else constant(scale, F32)
        return _dequantize(x, scales, as_tensor(zero, F32), [1] * x.rank, low, high, context)
    return apply("dequantize", x, first=Quantization(float(np.float32(scale)), zero))


def _along(x: Node, axis: int) -> list[Dim]:
    return [size if i == build.axis_of(axis, x.rank) else 1 for i, size in enumerate(x.shape)]


@converts("quantize_per_channel.out", _DECOMPOSED)
def _quantize_channels(
    x: Node, scales: Node, zeros: Node, axis: int, low: int, high: int, _: object
) -> Node:
    return _quantize(x, scales, zeros, _along(x, axis), low, high)


@converts("dequantize_per_channel.out", _DECOMPOSED)
def _dequantize_channels(
    x: Node,
    scales: Node,
    zeros: Node | None,
    axis: int,
    low: int,
    high: int,
    _: object,
    __: object,
    *,
    context: Context,
) -> Node:
    return _dequantize(x, scales, zeros, _along(x, axis), low, high, context)


@converts("quantize_per_token.out", _DECOMPOSED)
def _quantize_rows(x: Node, scales: Node, zeros: Node, low: int, high: int, _: object) -> Node:
    return _quantize(x, scales, zeros, [*x.shape[:-1], 1], low, high)


@converts("dequantize_per_token.out", _DECOMPOSED)
def _dequantize_rows(
    x: Node,
    scales: Node,
    zeros: Node,
    low: int,
    high: int,
    _: object,
    __: object,
    *,
    context: Context,
) -> Node:
    return _dequantize(x, scales, zeros, [*x.shape[:-1], 1], low, high, context)


def _choose_qparams(
    x: Node, axis: int, low: int, high: int, smallest: float, context: Context
) -> list[Node]:
    """Chooses scales and zero points whose range covers 0 and the axes from `axis` on."""
    axes = range(axis, x.rank)
    bottom = apply("min", build.reduce("reduce_min", x, axes), 0)
    top = apply("max", build.reduce("reduce_max", x, axes), 0)
    scales = apply("max", (top - bottom) / (high - low), smallest)
    zeros = apply(
        "clamp",
        apply("sub", low, apply("round", bottom / scales)),
        bounds=(float(low), float(high)),
    )
    if not axis:
        scales, zeros = build.reshape(scales, [1]), build.reshape(zeros, [1])
    if high - low == 255:
        context.ranges[scales] = x, axis
    return [scales, zeros]


@converts("choose_qparams.Tensor_out", _DECOMPOSED)
def _tensor_range(
    x: Node, low: int, high: int, smallest: float, _: object, *, context: Context
) -> list[Node]:
    return _choose_qparams(x, 0, low, high, smallest, context)


@converts("choose_qparams_per_token_asymmetric.out", _DECOMPOSED)
def _row_ranges(x: Node, _: object, *, context: Context) -> list[Node]:
    return _choose_qparams(x, x.rank - 1, -128, 127, float(np.finfo(F32).eps), context)


def _unpacked(rows: Node, bits: int) -> Node:
    if bits == 8:
        return rows
    # Four-bit values start in the high half of a byte, and two-bit values at its low end.
    divisors = constant([16, 1] if bits == 4 else [1, 4, 16, 64], I32)
    values = apply("mod", build.unsqueeze(cast(rows, I32), [-1]) / divisors, 1 << bits)
    return build.reshape(values - (1 << bits - 1), (*rows.shape[:-1], rows.shape[-1] * 8 // bits))


def _register_embedding(name: str, bits: int) -> None:
    def look_up(
        table: Node, scales: Node, zeros: Node | None, low: int, high: int, indices: Node
    ) -> Node:
        """Only the rows that are asked for are dequantized."""
        shape = [table.shape[0], scales.shape[1] if scales.rank > 1 else 1]
        own = [
            build.gather(_shaped(x, shape), indices, 0) if x else constant(0, I32)
            for x in (scales, zeros)
        ]
        return dequantized(_unpacked(build.gather(table, indices, 0), bits), *own)

    def typed(
        table: Node, scales: Node, zeros: Node | None, low: int, high: int, indices: Node, _: object
    ) -> Node:
        return look_up(table, scales, zeros, low, high, indices)

    converts(f"{name}.out", _DECOMPOSED)(look_up)
    converts(f"{name}.dtype_out", _DECOMPOSED)(typed)


for _name, _bits in {"embedding_byte": 8, "embedding_4bit": 4, "embedding_2bit": 2}.items():
    _register_embedding(_name, _bits)
