"""Writes the quantized operators in XNNPACK's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from hotshoe.graph import Constant, Node, constant
from hotshoe_xnnpack.subgraph import Datatype, Kind, Quantization, Subgraph, flattened
from hotshoe_xnnpack.support import BINARY

_CONVERT = 5


def _convert(graph: Subgraph, x: int, node: Node, quantization: Quantization | None = None) -> int:
    result = graph.add(Kind.UNARY, node.shape, [x], _CONVERT)
    return graph.typed(result, node.dtype, quantization) if quantization else result


def read_as(graph: Subgraph, x: Node, wanted: Quantization) -> int:
    """The integers of `x`, as a value that XNNPACK takes to have this scale and zero point."""
    value = graph[x]
    scale, zero_point = graph.settle(value, wanted)
    if (scale, zero_point) == wanted:
        return value
    # A value has one quantization, so the same integers are made again by way of floats.
    floats = graph.add(Kind.UNARY, x.shape, [value], _CONVERT)
    for op, number in (("mul", wanted[0] / scale), ("add", (zero_point - wanted[1]) * wanted[0])):
        floats = graph.add(Kind.BINARY, x.shape, [floats, graph.literal(number)], BINARY[op])
    return _convert(graph, floats, x, wanted)


def _pair(graph: Subgraph, node: Node) -> int:
    a, b = (
        read_as(graph, x, node.attrs[name])
        for x, name in zip(node.inputs, ("first", "second"), strict=True)
    )
    kind = BINARY[node.op.removeprefix("quantized_")]
    result = graph.add(Kind.BINARY, node.shape, [a, b], kind, *node.attrs["bounds"])
    return graph.typed(result, node.dtype, node.attrs["result"])


def _conv(graph: Subgraph, node: Node) -> int:
    x, weight, scales, bias = node.inputs
    inputs = [
        read_as(graph, x, node.attrs["first"]),
        graph.scaled(graph.packed(weight), Datatype.INT8_CHANNELS, scales),
        graph.scaled(graph.packed(bias), Datatype.INT32_CHANNELS, scales),
    ]
    result = graph.add(Kind.CONVOLUTION, node.shape, inputs, *flattened(node.attrs))
    return graph.typed(result, node.dtype, node.attrs["result"])


def _to_bfloat16(scales: np.ndarray) -> np.ndarray:
    bits = np.ascontiguousarray(scales).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def _dynamic_matmul(graph: Subgraph, node: Node) -> int:
    x, weight, scales, bias = node.inputs
    assert scales.constant
    (columns, groups), depth = scales.shape, x.shape[-1]
    filters = graph.packed(weight, (columns, depth))
    if groups > 1:
        halves = Constant.derived(_to_bfloat16, [scales.constant], np.dtype("u2"), scales.shape)
        graph.scaled(filters, Datatype.INT4_BLOCKS, constant(halves), depth // groups)
    else:
        is_small = weight.dtype == np.uint8
        graph.scaled(
            filters, Datatype.INT4_CHANNELS if is_small else Datatype.INT8_CHANNELS, scales
        )
    # XNNPACK leaves this bias out of the key that it asks the cache with, so it must be there.
    inputs = [graph.dynamic_int8(x, _CONVERT), filters, graph[bias]]
    return graph.add(Kind.FULLY_CONNECTED, node.shape, inputs, False, *node.attrs["bounds"])


LOWERINGS: dict[str, Callable[[Subgraph, Node], int]] = {
    "quantize": lambda g, n: _convert(g, g[n.inputs[0]], n, n.attrs["result"]),
    "dequantize": lambda g, n: _convert(g, read_as(g, n.inputs[0], n.attrs["first"]), n),
    "quantized_add": _pair,
    "quantized_mul": _pair,
    "quantized_conv": _conv,
    "dynamic_matmul": _dynamic_matmul,
}
