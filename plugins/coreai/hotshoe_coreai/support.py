"""Which nodes Core AI takes."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hotshoe.graph import Node

_MOST_ELEMENTS = 2**31 - 1

_FLOAT = ("float32",)
_FLOAT_OR_BOOL = ("float32", "bool")
_GROUPS = {
    "abs neg sign floor ceil round sqrt exp log sin cos atan tanh erf": _FLOAT,
    "sigmoid softplus gelu gelu_tanh hardswish leaky_relu elu clamp": _FLOAT,
    "add sub mul div pow max min equal less less_equal isnan": _FLOAT,
    "reduce_sum reduce_prod reduce_mean reduce_max reduce_min argmax argmin cumsum": _FLOAT,
    "matmul attention softmax layer_norm conv conv_transpose max_pool avg_pool": _FLOAT,
    "not and or xor where cast reshape expand transpose slice concat pad": _FLOAT_OR_BOOL,
}
_OPERAND_TYPES = {op: types for names, types in _GROUPS.items() for op in names.split()}
OPERATORS = frozenset(_OPERAND_TYPES)

_REASONS = dict.fromkeys(
    ("gather", "gather_elements", "gather_nd", "scatter_nd"),
    "it does not report an index that is out of range",
)


def reason_to_decline(node: Node) -> str | None:
    if node.op not in OPERATORS:
        return _REASONS.get(node.op, f"it has no {node.op}")
    types = _OPERAND_TYPES[node.op]
    for x in (*node.inputs, node) if node.op == "cast" else node.inputs:
        if x.dtype.name not in types:
            return f"its {node.op} takes {' and '.join(types)}, not {x.dtype}"
    for x in (node, *node.inputs):
        if 0 in x.shape:
            return "an operand is empty"
        if prod(x.shape) > _MOST_ELEMENTS:
            return "a tensor's size does not fit its 32-bit shapes"
    if all(x.constant for x in node.inputs):
        return "all its operands are constant"
    return None
