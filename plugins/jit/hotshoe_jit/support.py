"""Decides which nodes jit takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from hotshoe.graph import Node

_FLOAT32 = np.dtype(np.float32)

# Each elementwise operator's number of arguments, in the order of EACH_FUNCTION in kernels.h.
FUNCTIONS = {
    **dict.fromkeys(("abs", "neg", "floor", "ceil", "round", "sqrt", "exp", "tanh", "erf"), 1),
    **dict.fromkeys(("sigmoid", "gelu", "gelu_tanh", "hardswish"), 1),
    **dict.fromkeys(("leaky_relu", "elu"), 2),
    "clamp": 3,
    **dict.fromkeys(("add", "sub", "mul", "div", "max", "min"), 2),
}
# The values are those of `Reduction` in kernels.h.
REDUCTIONS = {"reduce_sum": 0, "reduce_mean": 0, "reduce_max": 1, "reduce_min": 2}
POOLS = {"avg_pool": 0, "max_pool": 1}
VIEWS = ("reshape", "transpose", "slice", "expand")

# Taking the light nodes between these would cut another backend's model into many pieces.
_FROM_INTEGERS = frozenset(("dequantize", "dynamic_matmul"))
_HEAVY = ("conv", "matmul")
_REACH = 6

_LIMITS: dict[str, Callable[[Node], str | None]] = {
    "conv": lambda node: None if node.inputs[1].constant else "its weights are not constant",
    "softmax": lambda node: (
        None if node.attrs["axis"] == node.rank - 1 else "it is not along the last axis"
    ),
}
_OTHERS = ("matmul", "attention", "layer_norm", "concat", "pad")
OPERATORS = frozenset((*FUNCTIONS, *REDUCTIONS, *POOLS, *VIEWS, *_LIMITS, *_OTHERS))


def _follows_integers(node: Node) -> bool:
    """Whether it is a light node just after a quantized layer."""
    front = [node]
    for _ in range(_REACH):
        front = [x for y in front if y.op not in _HEAVY for x in y.inputs if x.inputs]
        if not front:
            break
        if not _FROM_INTEGERS.isdisjoint([x.op for x in front]):
            return True
        del front[_REACH:]
    return False


def reason_to_decline(node: Node) -> str | None:
    if node.op not in OPERATORS:
        return f"it has no {node.op}"
    for x in (node, *node.inputs):
        if x.dtype != _FLOAT32:
            return f"it computes in float32, not {x.dtype}"
        if 0 in x.shape and node.op != "concat":
            return "an operand is empty"
    if _follows_integers(node):
        return "it follows a quantized layer, and is best left to that layer's backend"
    return _LIMITS[node.op](node) if node.op in _LIMITS else None
