"""Lowers each operator to XNNPACK's nodes, with workarounds where its kernels lose NaN or range."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from hotshoe.graph import Node
from hotshoe.plugins import Options, Partition, Program, pack_words
from hotshoe_xnnpack import quantized, winograd
from hotshoe_xnnpack.attention import attention, sign_of_nan
from hotshoe_xnnpack.subgraph import Kind, Subgraph, flattened
from hotshoe_xnnpack.support import BINARY, LIBM, REDUCTIONS, UNARY

_SIGMOID_IS_FLAT = 128.0
_MOST_CONCATENATED = 4
_LONGEST_SUM = 256
# Any row, times a factor between this and its inverse, has squares within float32's range.
_LARGEST_NORM_FACTOR = 2.0**80


def _unary(graph: Subgraph, node: Node) -> int:
    parameters = node.attrs.get("bounds") or node.attrs.values()
    return graph.unary(node.op, graph[node.inputs[0]], *parameters)


def _binary(graph: Subgraph, node: Node) -> int:
    return graph.binary(node.op, graph[node.inputs[0]], graph[node.inputs[1]])


def _one_or_nan(graph: Subgraph, x: int) -> int:
    """A factor that restores a NaN which a kernel has lost, and changes no other value."""
    return graph.clamp(x, 1, 1)


def _extremum(graph: Subgraph, node: Node) -> int:
    """XNNPACK's max and min may give the operand that is not NaN."""
    result = _binary(graph, node)
    for x in node.inputs:
        if not x.constant or np.isnan(x.constant.array()).any():
            result = graph.binary("mul", result, _one_or_nan(graph, graph[x]))
    return result


def _sigmoid(graph: Subgraph, node: Node) -> int:
    """XNNPACK's sigmoid gives NaN for a huge input, such as a mask's."""
    bounded = graph.clamp(graph[node.inputs[0]], -_SIGMOID_IS_FLAT, _SIGMOID_IS_FLAT)
    return graph.unary("sigmoid", bounded)


def _elu(graph: Subgraph, node: Node) -> int:
    """Some of XNNPACK's kernels give 0 for -0."""
    return graph.binary("copysign", _unary(graph, node), graph[node.inputs[0]])


def _reduction(graph: Subgraph, node: Node) -> int:
    (x,), axes = node.inputs, node.attrs["axes"]
    result, rest = graph[x], axes
    # XNNPACK adds in sequence, so a long sum goes axis by axis, which rounds far less.
    while len(rest) > 1 and prod(x.shape[axis] for axis in rest) > _LONGEST_SUM:
        result, rest = graph.reduce(node.op, result, rest[:1]), rest[1:]
    result = graph.reduce(node.op, result, rest)
    if node.op in ("reduce_max", "reduce_min"):  # These skip a NaN, and a sum does not.
        total = graph.reduce("reduce_sum", _one_or_nan(graph, graph[x]), axes)
        result = graph.binary("mul", result, _one_or_nan(graph, total))
    return result


def _matmul(graph: Subgraph, node: Node) -> int:
    a, b, *bias = node.inputs
    transpose_b, bounds = node.attrs["transpose_b"], node.attrs["bounds"]
    if b.rank == 2 and all(x.constant for x in (b, *bias)):
        inputs = [graph[a], *map(graph.packed, (b, *bias))]
        # XNNPACK's own order of weights is our transposed one.
        return graph.add(Kind.FULLY_CONNECTED, node.shape, inputs, not transpose_b, *bounds)
    operands = [graph.reshaped(x, (1,) * (node.rank - x.rank) + x.shape) for x in (a, b)]
    result = graph.add(Kind.BATCH_MATMUL, node.shape, operands, transpose_b)
    if bias:
        result = graph.binary("add", result, graph[bias[0]])
    return graph.clamp(result, *bounds)


def _conv(graph: Subgraph, node: Node) -> int:
    x, weight, *bias = node.inputs
    is_pointwise = node.attrs["strides"] == (1, 1) and not any(node.attrs["pads"])
    if is_pointwise and weight.shape == (node.attrs["groups"], 1, 1, 1):
        # XNNPACK's x86 kernel for one factor per channel turns NaN into the lower bound.
        result = graph.binary("mul", graph[x], graph.reshaped(weight, weight.shape[:1]))
        if bias:
            result = graph.binary("add", result, graph[bias[0]])
        return graph.clamp(result, *node.attrs["bounds"])
    inputs = [graph[x], *map(graph.packed, (weight, *bias))]
    return graph.add(Kind.CONVOLUTION, node.shape, inputs, *flattened(node.attrs))


def _windowed(kind: Kind) -> Callable[[Subgraph, Node], int]:
    return lambda g, n: g.add(kind, n.shape, [g[x] for x in n.inputs], *flattened(n.attrs))


def _max_pool(graph: Subgraph, node: Node) -> int:
    """XNNPACK's x86 kernels skip a NaN. An average over the same windows finds it.

    The average of values that are not negative is NaN or -inf only if one of them is NaN, and the
    square root of both is NaN. An average cannot be dilated, so a slower maximum stands in there.
    """
    (x,) = node.inputs

    def pool(kind: Kind, value: int) -> int:
        return graph.add(kind, node.shape, [value], *flattened(node.attrs))

    if node.attrs["dilations"] == (1, 1):
        follows_relu = x.op in ("conv", "clamp") and x.attrs["bounds"][0] >= 0
        probe = pool(Kind.AVERAGE_POOL, graph[x] if follows_relu else _one_or_nan(graph, graph[x]))
    else:
        probe = graph.unary("neg", pool(Kind.MAX_POOL, sign_of_nan(graph, graph[x])))
    factor = _one_or_nan(graph, graph.unary("sqrt", probe))
    return graph.binary("mul", pool(Kind.MAX_POOL, graph[x]), factor)


def _average_pool(graph: Subgraph, node: Node) -> int:
    """XNNPACK's x86 kernels give -inf for NaN. They do so for -x too, and -inf - -inf is NaN."""
    (x,), halves = node.inputs, []
    for factor in (0.5, -0.5):
        scaled = graph.binary("mul", graph[x], graph.literal(factor))
        halves.append(graph.add(Kind.AVERAGE_POOL, node.shape, [scaled], *flattened(node.attrs)))
    return graph.binary("sub", *halves)


def _softmax(graph: Subgraph, node: Node) -> int:
    x, axis, last = graph[node.inputs[0]], node.attrs["axis"], node.rank - 1
    if axis == last:
        return graph.add(Kind.SOFTMAX, node.shape, [x])
    swap = [{axis: last, last: axis}.get(i, i) for i in range(node.rank)]
    shape = tuple(node.shape[i] for i in swap)
    result = graph.add(Kind.SOFTMAX, shape, [graph.add(Kind.TRANSPOSE, shape, [x], *swap)])
    return graph.add(Kind.TRANSPOSE, node.shape, [result], *swap)


def _layer_norm(graph: Subgraph, node: Node) -> int:
    """Normalizes twice, since the squares of a huge or a tiny row leave float32's range.

    The first factor is bounded. The second is 1, within rounding, unless that bound applied.
    """
    x, *affine = (graph[operand] for operand in node.inputs)
    last, epsilon = [node.rank - 1], graph.literal(node.attrs["epsilon"])

    def inverse_deviation(rows: int, offset: int) -> int:
        variance = graph.reduce("mean_of_squares", rows, last)
        return graph.unary("rsqrt", graph.binary("add", variance, offset))

    centred = graph.binary("sub", x, graph.reduce("reduce_mean", x, last))
    factor = inverse_deviation(centred, epsilon)
    factor = graph.clamp(factor, 1 / _LARGEST_NORM_FACTOR, _LARGEST_NORM_FACTOR)
    scaled = graph.binary("mul", centred, factor)
    epsilon = graph.binary("mul", graph.binary("mul", factor, epsilon), factor)
    result = graph.binary("mul", scaled, inverse_deviation(scaled, epsilon))
    for op, vector in zip(("mul", "add"), affine, strict=False):
        result = graph.binary(op, result, vector)
    return result


def _pad(graph: Subgraph, node: Node) -> int:
    x, fill = node.inputs
    assert fill.constant
    widths = (*node.attrs["before"], *node.attrs["after"])
    value, number = graph[x], float(fill.constant.array())
    if x.dtype.kind != "f":
        scale, zero_point = graph.quantization(value)
        number = (number - zero_point) * scale
    return graph.add(Kind.PAD, node.shape, [value], number, *widths)


def _concat(graph: Subgraph, node: Node) -> int:
    axis = node.attrs["axis"]
    parts = [(graph[x], x.shape[axis]) for x in node.inputs]
    if node.dtype.kind != "f":
        shared = graph.quantization(parts[0][0])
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
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(("max", "min"), _extremum),
    "sigmoid": _sigmoid,
    "elu": _elu,
    **dict.fromkeys(REDUCTIONS, _reduction),
    "conv": _conv,
    # A deconvolution packs its weights before it asks the cache, so they are mapped.
    "conv_transpose": _windowed(Kind.DECONVOLUTION),
    "max_pool": _max_pool,
    "quantized_max_pool": _windowed(Kind.MAX_POOL),
    "avg_pool": _average_pool,
    "matmul": _matmul,
    "softmax": _softmax,
    "layer_norm": _layer_norm,
    "attention": attention,
    "masked_attention": attention,
    "reshape": lambda g, n: g.add(Kind.RESHAPE, n.shape, [g[n.inputs[0]]]),
    "transpose": lambda g, n: g.add(Kind.TRANSPOSE, n.shape, [g[n.inputs[0]]], *n.attrs["order"]),
    "slice": lambda g, n: g.add(Kind.SLICE, n.shape, [g[n.inputs[0]]], *n.attrs["starts"]),
    "pad": _pad,
    "concat": _concat,
    **quantized.LOWERINGS,
}


def group(partition: Partition) -> Sequence[Sequence[Node]]:
    """Gives each node that the C library runs a step of its own, and cuts few subgraphs for it.

    A node's stage is the most such nodes on a path to it. A stage's other nodes are one subgraph.
    """
    stages: dict[Node, int] = {}
    steps: dict[tuple[int, int], list[Node]] = {}
    for index, node in enumerate(partition.nodes):
        stage = max(stages.get(x, 0) for x in node.inputs)
        stages[node] = stage + (node.op in LIBM)
        steps.setdefault((stage, index if node.op in LIBM else -1), []).append(node)
    return [steps[key] for key in sorted(steps)]


def lower(partition: Partition, options: Options) -> Program:
    if (op := partition.nodes[0].op) in LIBM:
        return Program(pack_words([0, LIBM.index(op)]), [])
    graph = Subgraph(partition)
    for node in partition.nodes:
        parts = (
            winograd.expand(node) if options["winograd"] and winograd.is_faster(node) else [node]
        )
        for part in parts[:-1]:
            graph[part] = _LOWERINGS[part.op](graph, part)
        graph[node] = _LOWERINGS[parts[-1].op](graph, parts[-1])
    return graph.program()
