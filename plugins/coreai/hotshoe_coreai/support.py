"""Which nodes Core AI takes."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from hotshoe.graph import Node

_MOST_ELEMENTS = 2**31 - 1
# The runtime adds in order, in float32, so the error of a sum grows with its length.
_LONGEST_SUM = 1 << 16

_FLOAT = ("float32",)
_NUMBERS = (*_FLOAT, "int32", "int64")
_STORED = (*_NUMBERS, "float16", "int8", "uint8", "bool")
_GROUPS = {
    "abs neg sign floor ceil round sqrt exp log log1p sin cos atan tanh erf isnan": _FLOAT,
    "sigmoid softplus gelu gelu_tanh hardswish leaky_relu elu clamp div mod fmod pow": _FLOAT,
    "reduce_sum reduce_prod reduce_mean reduce_max reduce_min argmax argmin cumsum": _FLOAT,
    "matmul attention softmax layer_norm conv conv_transpose max_pool avg_pool": _FLOAT,
    "masked_attention": (*_FLOAT, "bool"),
    "add sub mul max min equal less less_equal": _NUMBERS,
    "not and or xor where cast reshape expand transpose slice concat pad": _STORED,
    "gather gather_elements gather_nd scatter_nd iota sizes": _STORED,
}
_OPERAND_TYPES = {op: types for names, types in _GROUPS.items() for op in names.split()}
OPERATORS = frozenset(_OPERAND_TYPES)


def _cast(node: Node) -> str | None:
    source, target = node.inputs[0].dtype, node.dtype
    if target.name not in _STORED:
        return f"it has no {target}"
    if source.kind in "iu" and target.kind in "iu" and not np.can_cast(source, target):
        return "its cast to a narrower integer saturates, and does not wrap"
    return None


def _sum(node: Node) -> str | None:
    axes = node.attrs.get("axes", [node.attrs.get("axis", -1)])
    if prod(node.inputs[0].shape[axis] for axis in axes) > _LONGEST_SUM:
        return f"its sums of more than {_LONGEST_SUM} elements lose precision"
    return None


def _look_up(node: Node) -> str | None:
    pending, seen = [*node.inputs[:2]], set()
    while pending:
        x = pending.pop()
        if x.op == "input":
            return None
        if x not in seen:
            seen.add(x)
            pending += x.inputs
    return "its compiler folds a look-up in constants to zeros if an index is negative or too large"


_LIMITS: dict[str, Callable[[Node], str | None]] = {
    "cast": _cast,
    **dict.fromkeys(("gather", "gather_elements", "gather_nd", "scatter_nd"), _look_up),
    **dict.fromkeys(("reduce_sum", "reduce_mean", "cumsum", "softmax", "layer_norm"), _sum),
}


def reason_to_decline(node: Node) -> str | None:
    if node.op not in OPERATORS:
        return f"it has no {node.op}"
    for x in node.inputs:
        if x.dtype.name not in _OPERAND_TYPES[node.op]:
            return f"it has no {node.op} for {x.dtype}"
    for x in (node, *node.inputs):
        if 0 in x.shape:
            return "an operand is empty"
        if prod(x.shape) > _MOST_ELEMENTS:
            return "a tensor's size does not fit its 32-bit shapes"
    return _LIMITS[node.op](node) if node.op in _LIMITS else None
