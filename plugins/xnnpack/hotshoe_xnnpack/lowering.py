"""Writes each operator in XNNPACK's. Layer norm and attention are composed, as it has neither."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

import numpy as np

from hotshoe.graph import Node
from hotshoe.plugins import Options, Partition, Program
from hotshoe_xnnpack import quantized, winograd
from hotshoe_xnnpack.subgraph import Kind, Shape, Subgraph, flattened
from hotshoe_xnnpack.support import BINARY, REDUCTIONS, UNARY

_RECIPROCAL_ROOT = 15
_POWER = 11
_MEAN_OF_SQUARES = 3
_SIGMOID_IS_FLAT = 128.0
_MOST_CONCATENATED = 4


def _binary(graph: Subgraph, op: str, shape: Shape, a: int, b: int) -> int:
    return graph.add(Kind.BINARY, shape, (a, b), BINARY[op])


def _unary(graph: Subgraph, node: Node) -> int:
    parameters = node.attrs.get("bounds") or node.attrs.values()
    return graph.add(Kind.UNARY, node.shape, [graph[node.inputs[0]]], UNARY[node.op], *parameters)


def _clamp(graph: Subgraph, x: Node, low: float, high: float) -> int:
    return graph.add(Kind.UNARY, x.shape, [graph[x]], UNARY["clamp"], low, high)


def _plain_binary(graph: Subgraph, node: Node) -> int:
    return _binary(graph, node.op, node.shape, graph[node.inputs[0]], graph[node.inputs[1]])


def _keeping_nan(graph: Subgraph, node: Node) -> int:
    """XNNPACK's exp, max and min turn NaN into a number. A clamp to 0 gives 0 or NaN to add."""
    result = (_unary if node.op in UNARY else _plain_binary)(graph, node)
    for x in node.inputs:
        if not x.constant or np.isnan(x.constant.array()).any():
            result = _binary(graph, "add", node.shape, result, _clamp(graph, x, 0.0, 0.0))
    return result


def _sigmoid(graph: Subgraph, node: Node) -> int:
    """XNNPACK's gives NaN for a huge input, such as a mask's."""
    bounded = _clamp(graph, node.inputs[0], -_SIGMOID_IS_FLAT, _SIGMOID_IS_FLAT)
    return graph.add(Kind.UNARY, node.shape, [bounded], UNARY["sigmoid"])


def _square_root(graph: Subgraph, node: Node) -> int:
    """XNNPACK's own is wrong from about 1e38 up, and its power, though slow, is exact."""
    x = _clamp(graph, node.inputs[0], -1.0, inf)  # A power of -inf would be inf, not NaN.
    return graph.add(Kind.BINARY, node.shape, [x, graph.literal(0.5)], _POWER)


def _reduction(graph: Subgraph, node: Node) -> int:
    (x,), axes = node.inputs, node.attrs["axes"]

    def reduced(op: str, value: int) -> int:
        return graph.add(Kind.REDUCE, node.shape, [value], REDUCTIONS[op], len(axes), *axes)

    result = reduced(node.op, graph[x])
    if node.op in ("reduce_max", "reduce_min"):  # They skip a NaN, which a sum does not.
        zero_or_nan = reduced("reduce_sum", _clamp(graph, x, 0.0, 0.0))
        result = _binary(graph, "add", node.shape, result, zero_or_nan)
    return result


def _with_rank(graph: Subgraph, node: Node, rank: int) -> int:
    shape = (1,) * (rank - node.rank) + node.shape
    return graph[node] if node.rank == rank else graph.add(Kind.RESHAPE, shape, [graph[node]])


def _matmul(graph: Subgraph, node: Node) -> int:
    a, b, *bias = node.inputs
    transpose_b, bounds = node.attrs["transpose_b"], node.attrs["bounds"]
    if b.rank == 2 and all(x.constant for x in (b, *bias)):
        inputs = [graph[a], *map(graph.packed, (b, *bias))]
        # Its own order of weights is our transposed one.
        return graph.add(Kind.FULLY_CONNECTED, node.shape, inputs, not transpose_b, *bounds)
    operands = [_with_rank(graph, x, node.rank) for x in (a, b)]
    result = graph.add(Kind.BATCH_MATMUL, node.shape, operands, transpose_b)
    if bias:
        result = _binary(graph, "add", node.shape, result, graph[bias[0]])
    if bounds != (-inf, inf):
        result = graph.add(Kind.UNARY, node.shape, [result], UNARY["clamp"], *bounds)
    return result


_WINDOWS = {
    "conv": Kind.CONVOLUTION,
    "conv_transpose": Kind.DECONVOLUTION,
    "max_pool": Kind.MAX_POOL,
    "quantized_max_pool": Kind.MAX_POOL,
}


def _window(graph: Subgraph, node: Node) -> int:
    x, *weights = node.inputs
    # A deconvolution packs its weights before it asks the cache, so they must be there.
    inputs = [graph[x], *(graph.packed(w) if node.op == "conv" else graph[w] for w in weights)]
    return graph.add(_WINDOWS[node.op], node.shape, inputs, *flattened(node.attrs))


def _average_pool(graph: Subgraph, node: Node) -> int:
    """XNNPACK's gives -inf for NaN. It does so for -x too, and the two differ by NaN."""
    (x,), halves = node.inputs, []
    for factor in (0.5, -0.5):
        scaled = _binary(graph, "mul", x.shape, graph[x], graph.literal(factor))
        halves.append(graph.add(Kind.AVERAGE_POOL, node.shape, [scaled], *flattened(node.attrs)))
    return _binary(graph, "sub", node.shape, *halves)


def _softmax(graph: Subgraph, node: Node) -> int:
    x, axis, last = graph[node.inputs[0]], node.attrs["axis"], node.rank - 1
    if axis == last:
        return graph.add(Kind.SOFTMAX, node.shape, [x])
    swap = [{axis: last, last: axis}.get(i, i) for i in range(node.rank)]
    shape = tuple(node.shape[i] for i in swap)
    result = graph.add(Kind.SOFTMAX, shape, [graph.add(Kind.TRANSPOSE, shape, [x], *swap)])
    return graph.add(Kind.TRANSPOSE, node.shape, [result], *swap)


def _layer_norm(graph: Subgraph, node: Node) -> int:
    x, *affine = (graph[operand] for operand in node.inputs)
    shape, per_row, last = node.shape, (*node.shape[:-1], 1), node.rank - 1
    mean = graph.add(Kind.REDUCE, per_row, [x], REDUCTIONS["reduce_mean"], 1, last)
    centred = _binary(graph, "sub", shape, x, mean)
    variance = graph.add(Kind.REDUCE, per_row, [centred], _MEAN_OF_SQUARES, 1, last)
    variance = _binary(graph, "add", per_row, variance, graph.literal(node.attrs["epsilon"]))
    result = _binary(
        graph, "mul", shape, centred, graph.add(Kind.UNARY, per_row, [variance], _RECIPROCAL_ROOT)
    )
    for op, vector in zip(("mul", "add"), affine, strict=False):
        result = _binary(graph, op, shape, result, vector)
    return result


def _attention(graph: Subgraph, node: Node) -> int:
    q, k, v, *mask = node.inputs
    shape = (*q.shape[:-1], k.shape[-2])
    scaled = _binary(graph, "mul", q.shape, graph[q], graph.literal(node.attrs["scale"]))
    scores = graph.add(Kind.BATCH_MATMUL, shape, [scaled, graph[k]], True)
    if mask:
        scores = _binary(graph, "add", shape, scores, graph[mask[0]])
    return graph.add(
        Kind.BATCH_MATMUL, node.shape, [graph.add(Kind.SOFTMAX, shape, [scores]), graph[v]], False
    )


def _pad(graph: Subgraph, node: Node) -> int:
    x, fill = node.inputs
    assert fill.constant
    widths = (*node.attrs["before"], *node.attrs["after"])
    value, number = graph[x], float(fill.constant.array())
    if x.dtype.kind != "f":
        scale, zero_point = graph.settle(value)
        number = (number - zero_point) * scale
    return graph.add(Kind.PAD, node.shape, [value], number, *widths)


def _concat(graph: Subgraph, node: Node) -> int:
    axis = node.attrs["axis"]
    parts = [(graph[x], x.shape[axis]) for x in node.inputs]
    if node.dtype.kind != "f":
        shared = graph.settle(parts[0][0])
        parts[1:] = [(quantized.read_as(graph, x, shared), x.shape[axis]) for x in node.inputs[1:]]
    if len(parts) == 1:
        return graph.add(Kind.RESHAPE, node.shape, [parts[0][0]])

    def joined(group: list[tuple[int, int]]) -> tuple[int, int]:
        values, lengths = zip(*group, strict=True)
        shape = (*node.shape[:axis], sum(lengths), *node.shape[axis + 1 :])
        return (
            (graph.add(Kind.CONCATENATE, shape, values, axis), sum(lengths))
            if group[1:]
            else group[0]
        )

    while len(parts) > 1:
        starts = range(0, len(parts), _MOST_CONCATENATED)
        parts = [joined(parts[start : start + _MOST_CONCATENATED]) for start in starts]
    return parts[0][0]


_LOWERINGS: dict[str, Callable[[Subgraph, Node], int]] = {
    **dict.fromkeys(UNARY, _unary),
    **dict.fromkeys(BINARY, _plain_binary),
    **dict.fromkeys(("exp", "max", "min"), _keeping_nan),
    "sigmoid": _sigmoid,
    "sqrt": _square_root,
    **dict.fromkeys(REDUCTIONS, _reduction),
    **dict.fromkeys(_WINDOWS, _window),
    "avg_pool": _average_pool,
    "matmul": _matmul,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "attention": _attention,
    "reshape": lambda g, n: g.add(Kind.RESHAPE, n.shape, [g[n.inputs[0]]]),
    "transpose": lambda g, n: g.add(Kind.TRANSPOSE, n.shape, [g[n.inputs[0]]], *n.attrs["order"]),
    "slice": lambda g, n: g.add(Kind.SLICE, n.shape, [g[n.inputs[0]]], *n.attrs["starts"]),
    "pad": _pad,
    "concat": _concat,
    **quantized.LOWERINGS,
}


def lower(partition: Partition, options: Options) -> Program:
    graph = Subgraph(partition)
    for node in partition.nodes:
        parts = winograd.expand(node) if options["winograd"] and winograd.pays_off(node) else [node]
        for part in parts[:-1]:
            graph[part] = _LOWERINGS[part.op](graph, part)
        graph[node] = _LOWERINGS[parts[-1].op](graph, parts[-1])
    return graph.program()
