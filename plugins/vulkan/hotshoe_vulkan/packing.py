"""Packs weights in the shaders' order, as lazy constants that are computed on a cache miss."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from hotshoe.graph import Constant, Node, apply, constant


def _derived(op: str, *operands: Node, **attrs: Any) -> Node:
    node = apply(op, *operands, **attrs)
    sources = [x.constant for x in operands if x.constant]
    return constant(Constant.computed(op, sources, node.attrs, node.dtype, node.shape))


def pack(node: Node, groups: int, columns: range, width: int, dtype: str = "float32") -> Node:
    """Packs some of each group's columns as [groups, depth + 1, width], with the biases last."""
    weight, *bias = node.inputs[1:]
    count = node.shape[-1] // groups
    depth = prod(weight.shape) // node.shape[-1]
    if node.op == "matmul" and not node.attrs["transpose_b"]:
        matrices = _derived("reshape", weight, shape=(1, depth, count))
    else:
        filters = _derived("reshape", weight, shape=(groups, count, depth))
        matrices = _derived("transpose", filters, order=(0, 2, 1))
    biases = bias[0] if bias else constant(np.zeros(groups * count, np.float32))
    parts = [
        _derived(
            "slice",
            x,
            starts=(0, 0, columns.start),
            steps=(1, 1, 1),
            shape=(*x.shape[:2], len(columns)),
        )
        for x in (matrices, _derived("reshape", biases, shape=(groups, 1, count)))
    ]
    packed = _derived("concat", *parts, axis=1)
    if width > len(columns):
        zero = constant(0, np.float32)
        packed = _derived("pad", packed, zero, before=(0, 0, 0), after=(0, 0, width - len(columns)))
    return packed if packed.dtype == dtype else _derived("cast", packed, dtype=np.dtype(dtype))


def pack_booleans(mask: Node) -> Node:
    """Pads a constant mask to a multiple of four booleans, as the shader reads whole words."""
    count = prod(mask.shape)
    flat = _derived("reshape", mask, shape=(count,))
    return _derived("pad", flat, constant(False), before=(0,), after=(-count % 4,))
