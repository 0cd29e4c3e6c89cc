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


def _without_nan_guard(node: Node) -> Node:
    """PyTorch writes where(isnan(p), 0, p), so that a wholly masked row gives zeros."""
    if node.op == "where":
        test, fill, weights = node.inputs
        is_zero = scalar(fill) == 0 and fill.rank <= weights.rank
        if test.op == "isnan" and test.inputs[0] is weights and is_zero:
            return weights
    return node


def _split_mask(logits: Node) -> tuple[Node, Node | None]:
    """The scores, and what is added to them."""
    for scores, mask in either_order(logits, "add"):
        if unscaled(scores)[0].op == "matmul":
            return scores, mask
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
    weights = _without_nan_guard(guarded)
    if weights.op != "softmax" or weights.attrs["axis"] != weights.rank - 1:
        return None
    has_guard = guarded is not weights
    if graph.uses[guarded] != 1 or graph.uses[weights] != 1 + has_guard:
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
