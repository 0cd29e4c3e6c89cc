"""Composes attention from batch matmuls and a softmax.

XNNPACK has no `where` and no `isnan`. Its PReLU stands in for both: `prelu(a, b)` is `a * b` where
`a` is negative and `a` elsewhere, and every kernel picks between the two without arithmetic. So a
selector of -1 gives `-b`, and any other selector replaces `b`, even a NaN.
"""

from __future__ import annotations

from math import inf

import numpy as np

from hotshoe.graph import Node
from hotshoe_xnnpack.subgraph import Kind, Subgraph

# The values of the attribute `zero_rows`.
_NO_ROWS, _MASKED_ROWS = 0, 1


def _selector(graph: Subgraph, keep: Node, fill: float) -> int:
    """Gives -1 where `keep` is true, and `-fill` elsewhere."""
    kept = graph.unary("convert", graph.typed(graph[keep], np.dtype(np.uint8), (1.0, 0)))
    dropped = graph.binary("sub", kept, graph.literal(1))
    filled = graph.binary("prelu", dropped, graph.literal(-abs(fill)))
    return graph.binary("sub", filled, kept)


def sign_of_nan(graph: Subgraph, x: int) -> int:
    """Gives 1 for NaN and -1 for a number. A clamp passes a NaN on with its sign."""
    marked = graph.clamp(graph.unary("abs", x), -1, -1)
    return graph.binary("copysign", graph.literal(1), marked)


def _row_selector(graph: Subgraph, logits: int, weights: int, zero_rows: int) -> int:
    """Gives 0 for the rows whose weights become zero, and -1 for the others."""
    shape = graph.shape(weights)
    # A softmax that has a NaN is NaN throughout its row.
    first = graph.add(Kind.SLICE, (*shape[:-1], 1), [weights], *(0 for _ in shape))
    signs = sign_of_nan(graph, first)
    if zero_rows == _MASKED_ROWS:
        # Such a row is all -inf unless it has a NaN or +inf, and then its sum less inf is NaN.
        total = graph.reduce("reduce_sum", logits, [len(shape) - 1])
        is_invalid = sign_of_nan(graph, graph.binary("sub", total, graph.literal(inf)))
        signs = graph.binary("sub", graph.binary("sub", signs, is_invalid), graph.literal(1))
    return graph.clamp(signs, -1, 0)


def attention(graph: Subgraph, node: Node) -> int:
    """Lowers `attention` and `masked_attention`."""
    q, k, v, *masks = node.inputs
    shape = (*q.shape[:-1], k.shape[-2])
    scale = graph.literal(node.attrs["scale"])
    # The queries are fewer than the logits, but a scale above 1 could overflow them.
    scales_queries = abs(node.attrs["scale"]) <= 1
    queries = graph.binary("mul", graph[q], scale) if scales_queries else graph[q]
    logits = graph.add(Kind.BATCH_MATMUL, shape, [queries, graph[k]], True)
    if not scales_queries:
        logits = graph.binary("mul", logits, scale)
    for mask in reversed(masks):  # The added mask applies before the boolean one.
        if mask.dtype == np.bool_:
            selector = graph.once(_selector, mask, node.attrs["fill"])
            logits = graph.unary("neg", graph.binary("prelu", selector, logits))
        else:
            logits = graph.binary("add", logits, graph[mask])
    weights = graph.add(Kind.SOFTMAX, shape, [logits])
    zero_rows = node.attrs.get("zero_rows", _NO_ROWS)
    if zero_rows == _NO_ROWS:
        return graph.add(Kind.BATCH_MATMUL, node.shape, [weights, graph[v]], False)
    negated = graph.binary("prelu", _row_selector(graph, logits, weights, zero_rows), weights)
    result = graph.add(Kind.BATCH_MATMUL, node.shape, [negated, graph[v]], False)
    return graph.binary("sub", graph.literal(0), result)
