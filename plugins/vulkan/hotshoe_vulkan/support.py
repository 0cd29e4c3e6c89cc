"""Which nodes the Vulkan backend takes."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotshoe.graph import Node

MAX_RANK = 6
# lavapipe silently ends a thread's loops after 65,535 iterations, and a GPU may time out.
_MOST_ITERATIONS = 60_000

# The shaders number the operators in this order: UNARY and BINARY from 1, and LINES from 0.
UNARY = (
    *("clamp", "abs", "neg", "floor", "ceil", "round", "sqrt", "exp", "log", "tanh", "sigmoid"),
    *("erf", "gelu", "gelu_tanh", "hardswish", "leaky_relu", "elu"),
)
BINARY = ("add", "sub", "mul", "div", "max", "min")
LINES = ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "softmax", "layer_norm")

CONVOLUTIONS = ("conv", "conv_transpose")
ATTENTIONS = ("attention", "masked_attention")
_MOVEMENT = ("reshape", "transpose", "slice", "expand", "concat", "pad")
_LAYERS = ("matmul", *ATTENTIONS, "max_pool", "avg_pool")
OPERATORS = frozenset((*UNARY, *BINARY, *LINES, *CONVOLUTIONS, *_MOVEMENT, *_LAYERS))


def has_packed_weights(node: Node) -> bool:
    is_layer = node.op in CONVOLUTIONS or (node.op == "matmul" and node.inputs[1].rank == 2)
    return is_layer and all(x.constant for x in node.inputs[1:])


def is_depthwise(node: Node) -> bool:
    return node.op == "conv" and node.attrs["groups"] == node.shape[3] == node.inputs[0].shape[3]


def _largest_binding(node: Node) -> int:
    """Counts the elements of the largest buffer. Packed weights can be split every 4 columns."""
    counts = [prod(node.shape), prod(node.inputs[0].shape)]
    if has_packed_weights(node):
        groups, columns = node.attrs.get("groups", 1), node.shape[-1]
        rows = prod(node.inputs[1].shape) // columns + 1
        return int(max(*counts, rows * (columns if is_depthwise(node) else groups * 4)))
    counts += [prod(x.shape) for x in node.inputs[1:]]
    if node.op in ATTENTIONS:
        counts.append(prod(node.shape[:-1]) * node.inputs[1].shape[-2])
    if node.op == "matmul":  # An operand that is broadcast in part is expanded first.
        partial = [x for x in node.inputs[:2] if prod(x.shape[:-2]) != 1]
        counts += [prod(node.shape[:-2]) * prod(x.shape[-2:]) for x in partial]
    return int(max(counts))


def _longest_loop(node: Node) -> int:
    """Gives the most loop iterations that one thread runs."""
    x = node.inputs[0]
    if node.op in LINES:
        is_reduction = node.op.startswith("reduce")
        length = (
            prod(x.shape) // prod(node.shape)
            if is_reduction
            else x.shape[node.attrs.get("axis", -1)]
        )
        return int(3 * length // 64)
    if node.op in (*CONVOLUTIONS, "max_pool", "avg_pool"):
        taps = prod(node.attrs.get("window") or node.inputs[1].shape[1:3])
        return int(taps * (4 + (node.inputs[1].shape[3] // 2 if node.op in CONVOLUTIONS else 0)))
    if node.op in ATTENTIONS:
        return int(max(node.inputs[1].shape[-2:]) // 2)
    return int(x.shape[-1] // 2) if node.op == "matmul" else 0


def reason_to_decline(node: Node, largest_tensor: int) -> str | None:
    if node.op not in OPERATORS:
        return f"it has no {node.op}"
    for x in (node, *node.inputs):
        if x.dtype != "float32" and node.op != "masked_attention":
            return f"it computes in float32, not {x.dtype}"
        if x.rank > MAX_RANK:
            return f"its limit is rank {MAX_RANK}"
        if 0 in x.shape:
            return "an operand is empty"
    if node.op in CONVOLUTIONS and not has_packed_weights(node):
        return "its weights are not constant"
    if _longest_loop(node) > _MOST_ITERATIONS:
        return "it sums too many elements in one thread"
    if 4 * _largest_binding(node) > largest_tensor // 256 * 256:
        return "a tensor is larger than the option 'largest_tensor'"
    return None
