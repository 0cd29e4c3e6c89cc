"""Fuses softmax(q k^T * scale) v, with its masks and PyTorch's guard, into one operator.

A mask that the model adds stays a sum, and one that it applies with `where` stays a selection. The
two differ for a hidden score that is NaN or infinite, as an unwritten part of a KV cache may give.
"""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from hotshoe.graph import Graph, Node, apply, build
from hotshoe.graph.folding import fold, scalar
from hotshoe.graph.ops.definition import F32, UNBOUNDED
from hotshoe.graph.ops.network import MASKED_ROWS, NAN_ROWS, NO_ROWS
from hotshoe.graph.sizes import same_shape
from hotshoe.passes.patterns import either_order, is_moderate, unscaled

_LARGEST_INSPECTED_MASK = 1 << 22


def _is_plain_product(node: Node) -> bool:
    plain = {"transpose_b": False, "bounds": UNBOUNDED}
    return node.op == "matmul" and len(node.inputs) == 2 and node.attrs == plain


def _is_filled_with(node: Node, value: float) -> bool:
    source = (node.inputs[0] if node.op == "expand" else node).constant
    if not source or math.prod(source.shape) > _LARGEST_INSPECTED_MASK:
        return False
    return bool((source.array() == value).all())


def _keeps_booleans(node: Node) -> bool:
    """Whether the node maps 0 to 0 and 1 to 1, as those around a reduction of booleans do."""
    if node.op in ("min", "max"):
        return scalar(node.inputs[1]) == (1 if node.op == "min" else 0)
    return node.op == "cast"


def _finds_masked_rows(test: Node, weights: Node) -> bool:
    """Matches not(any(not(logits == -inf))) along the last axis."""
    last = (weights.rank - 1,)
    for op in ("not", "reduce_max", "not", "equal"):
        while _keeps_booleans(test):
            test = test.inputs[0]
        if test.op != op or test.attrs.get("axes", last) != last:
            return False
        compared, test = test, test.inputs[0]
    return test is weights.inputs[0] and scalar(compared.inputs[1]) == -np.inf


def _split_guard(node: Node) -> tuple[Node, int]:
    """Matches PyTorch's guard, which zeroes a wholly masked row. Gives weights and `zero_rows`."""
    if node.op == "where" and node.inputs[2].op == "softmax":
        test, fill, weights = node.inputs
        if same_shape(node.shape, weights.shape) and _is_filled_with(fill, 0):
            if test.op == "isnan" and test.inputs[0] is weights:
                return weights, NAN_ROWS
            if _finds_masked_rows(test, weights):
                return weights, MASKED_ROWS
    return node, NO_ROWS


def _split_selection(logits: Node) -> tuple[Node, Node | None, float]:
    """Matches where(keep, scores, fill), either way round, and gives those three."""
    if logits.op == "where":
        test, if_true, if_false = logits.inputs
        for scores, other in ((if_true, if_false), (if_false, if_true)):
            fill = scalar(other)
            if fill is None or not fill < np.inf:
                continue
            if other is if_true:
                test = test.inputs[0] if test.op == "not" else fold(apply("not", test))
            return scores, None if _is_filled_with(test, True) else test, fill
    return logits, None, -np.inf


def _split_bias(logits: Node) -> tuple[Node, Node | None]:
    """Matches scores + bias, and gives those two."""
    for scores, mask in either_order(logits, "add"):
        if unscaled(scores)[0].op == "matmul":
            return scores, None if _is_filled_with(mask, 0) else mask
    # A bias for relative positions comes before the mask.
    for biased, mask in either_order(logits, "add"):
        for scores, bias in either_order(biased, "add"):
            if unscaled(scores)[0].op == "matmul":
                return scores, bias + mask
    return logits, None


def _attention(graph: Graph, node: Node) -> Node | None:
    if not _is_plain_product(node) or node.dtype != F32:
        return None
    guarded, v = node.inputs
    weights, zero_rows = _split_guard(guarded)
    if weights.op != "softmax" or weights.attrs["axis"] != weights.rank - 1:
        return None
    if graph.uses[guarded] != 1 or graph.uses[weights] != (2 if zero_rows == NAN_ROWS else 1):
        return None  # Something else needs the weights, so they would be computed twice.
    biased, keep, fill = _split_selection(weights.inputs[0])
    scores, bias = _split_bias(biased)
    product, scale = unscaled(scores)
    if not _is_plain_product(product) or not same_shape(product.shape, weights.shape):
        return None
    (q, q_scale), (k_transposed, k_scale) = map(unscaled, product.inputs)
    k, early_k_scale = unscaled(build.move_axis(k_transposed, -1, -2))
    scale *= q_scale * k_scale * early_k_scale
    batches_match = all(same_shape(x.shape[:-2], q.shape[:-2]) for x in (k, v))
    if not batches_match or not is_moderate(scale):
        return None
    masks = [build.with_rank(mask, 2) for mask in (keep, bias) if mask]
    if not keep and zero_rows == NO_ROWS:
        return apply("attention", q, k, v, *masks, scale=scale)
    return apply("masked_attention", q, k, v, *masks, scale=scale, fill=fill, zero_rows=zero_rows)


def recognize_attention(graph: Graph) -> None:
    graph.rewrite(partial(_attention, graph))
