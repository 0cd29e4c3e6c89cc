"""Finds softmax(q k^T * scale + mask) v, with the scale and the mask in their usual places."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from hotshoe.graph import Graph, Node, apply, build, constant
from hotshoe.graph.folding import scalar
from hotshoe.graph.node import cast
from hotshoe.graph.ops.definition import F32, UNBOUNDED
from hotshoe.graph.sizes import same_shape
from hotshoe.passes.patterns import either_order, unscaled

# Adding a float32 below this to a score gives that number itself, just as replacing the score does.
_ABSORBING = -1e30
_LARGEST_INSPECTED_MASK = 1 << 22


def _is_plain_product(node: Node) -> bool:
    plain = {"transpose_b": False, "bounds": UNBOUNDED}
    return node.op == "matmul" and len(node.inputs) == 2 and node.attrs == plain


def _is_zeros(node: Node) -> bool:
    if node.op == "expand":
        node = node.inputs[0]
    return _masks_nothing(node)


def _finds_masked_rows(test: Node, weights: Node) -> bool:
    """Matches not(any(not(logits == -inf))) along the last axis."""
    for op in ("not", "reduce_max", "not", "equal"):
        # Booleans are reduced as integers, and bounded afterwards.
        while test.op in ("cast", "min", "max"):
            test = test.inputs[0]
        if test.op != op or test.attrs.get("axes", (weights.rank - 1,)) != (weights.rank - 1,):
            return False
        compared, test = test, test.inputs[0]
    return test is weights.inputs[0] and scalar(compared.inputs[1]) == -np.inf


def _without_guard(node: Node) -> tuple[Node, int]:
    """PyTorch puts zeros in a wholly masked row. Gives the weights, and their uses in the guard."""
    if node.op == "where" and node.inputs[2].op == "softmax":
        test, fill, weights = node.inputs
        if same_shape(node.shape, weights.shape) and _is_zeros(fill):
            if test.op == "isnan" and test.inputs[0] is weights:
                return weights, 2
            if _finds_masked_rows(test, weights):
                return weights, 1
    return node, 1


def _split_mask(logits: Node) -> tuple[Node, Node | None]:
    """The scores, and what is added to them."""
    for scores, mask in either_order(logits, "add"):
        if unscaled(scores)[0].op == "matmul":
            return scores, mask
    # A bias for relative positions comes before the mask.
    for biased, mask in either_order(logits, "add"):
        for scores, bias in either_order(biased, "add"):
            if unscaled(scores)[0].op == "matmul":
                return scores, bias + mask
    if logits.op == "where":
        test, *sides = logits.inputs
        for side, fill in enumerate(sides):
            if (scalar(fill) or 0) < _ABSORBING:
                added = [fill if i == side else constant(0, F32) for i in (0, 1)]
                return sides[1 - side], apply("where", test, *added)
    return logits, None


def _masks_nothing(mask: Node) -> bool:
    known = mask.constant and math.prod(mask.shape) <= _LARGEST_INSPECTED_MASK
    return bool(known and mask.constant and not mask.constant.array().any())


def _attention(graph: Graph, node: Node) -> Node | None:
    if not _is_plain_product(node) or node.dtype != F32:
        return None
    guarded, v = node.inputs
    weights, uses = _without_guard(guarded)
    if weights.op != "softmax" or weights.attrs["axis"] != weights.rank - 1:
        return None
    has_guard = guarded is not weights
    if graph.uses[guarded] != 1 or graph.uses[weights] != uses:
        return None  # Something else needs the weights, so they would be computed twice.
    scores, mask = _split_mask(weights.inputs[0])
    product, scale = unscaled(scores)
    if not _is_plain_product(product) or not same_shape(product.shape, weights.shape):
        return None
    (q, q_scale), (k_transposed, k_scale) = map(unscaled, product.inputs)
    k, late_scale = unscaled(build.move_axis(k_transposed, -1, -2))
    if not (same_shape(q.shape[:-2], k.shape[:-2]) and same_shape(k.shape[:-2], v.shape[:-2])):
        return None
    attend = partial(apply, "attention", q, k, v, scale=scale * q_scale * k_scale * late_scale)
    if mask is None or _masks_nothing(mask):
        return attend()
    mask = build.with_rank(mask, max(mask.rank, 2))
    if not has_guard:
        return attend(mask)
    is_open = apply("less", -np.inf, build.reduce("reduce_max", mask, [-1]))
    return attend(apply("where", is_open, mask, 0)) * cast(is_open, F32)


def recognize_attention(graph: Graph) -> None:
    graph.rewrite(partial(_attention, graph))
