"""Constant folding: computes a node's result before the model runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import takewhile
from math import prod
from typing import Any

import numpy as np

from hotshoe.errors import ModelError
from hotshoe.graph.build import sizes
from hotshoe.graph.constants import SMALL, Constant, run_reference
from hotshoe.graph.node import Node, constant
from hotshoe.graph.ops.definition import BOOL, I32, I64
from hotshoe.graph.ops.elementwise import ELEMENTWISE
from hotshoe.graph.ops.network import ATTENTIONS
from hotshoe.graph.sizes import Dim, hint, is_static, pinned
from hotshoe.signature import Array

# A result may outgrow its operands up to this many elements; a larger one is left to run time.
_LARGEST_GROWTH = 1 << 20
# Nor may a chain of results outgrow the data that it starts from by more than this factor.
_LARGEST_GROWTH_FACTOR = 32
_DEEPEST_FOLD = 7

# The references of these operators work on arrays of `Size` objects.
_SYMBOLIC = frozenset(
    [
        "reshape",
        "expand",
        "transpose",
        "slice",
        "concat",
        "gather",
        "where",
        "cast",
        "abs",
        "neg",
        "add",
        "sub",
        "mul",
        "div",
        "mod",
        "max",
        "min",
        "equal",
        "less",
        "less_equal",
        "reduce_sum",
        "reduce_prod",
    ]
)


def _concrete(array: Array, node: Node) -> Array:
    if array.dtype != object:
        return array
    return np.array([int(size) for size in array.flat]).astype(node.dtype).reshape(array.shape)


def keeps_symbols(node: Node) -> bool:
    """Whether `evaluate` computes the node from sizes, or from the outcomes of comparing them."""
    return _stays_symbolic(node) or (node.op in ("not", "and", "or", "xor") and node.dtype == BOOL)


def _stays_symbolic(node: Node) -> bool:
    return node.op in _SYMBOLIC and node.dtype in (I64, I32, BOOL)


def _fits(size: Dim, node: Node) -> bool:
    """Whether the node's type holds the size.

    A small int64 gets no guard, since the size program checks its own arithmetic for overflow.
    """
    bits = 8 * node.dtype.itemsize - 1
    if node.dtype == I64 and abs(hint(size)) < 1 << 40:
        return True
    return bool(-(1 << bits) <= size < 1 << bits)


def _evaluate_sizes(node: Node, operands: Sequence[Array], attrs: Mapping[str, Any]) -> Array:
    if node.op == "cast" and node.dtype != BOOL:
        return operands[0]
    if node.op in ELEMENTWISE:
        # NumPy unwraps the result of an array without axes, which leaves it no array.
        operands = [np.atleast_1d(array) for array in operands]
    result = run_reference(node.op, operands, attrs, BOOL if node.dtype == BOOL else object)
    return result.reshape(pinned(node.shape))


def evaluate(node: Node, arrays: Sequence[Array]) -> Array:
    """Computes a node from small operands. An array of objects holds `sizes.Size` values."""
    if node.op == "sizes":
        return np.array(node.attrs["values"], object).reshape(node.shape)
    attrs = {name: pinned(value) for name, value in node.attrs.items()}
    operands = list(arrays)
    if node.op == "gather":
        operands[1] = _concrete(operands[1], node.inputs[1])
    if _stays_symbolic(node) and any(array.dtype == object for array in operands):
        result = _evaluate_sizes(node, operands, attrs)
        if node.dtype == BOOL or all(_fits(size, node) for size in result.flat):
            return result
        if node.op in ("mul", "reduce_prod") and any(abs(hint(x)) >> 64 for x in result.flat):
            raise OverflowError("a product of sizes does not fit 64 bits")
        # Symbols do not wrap around, so the sizes are fixed at their values.
    operands = [_concrete(array, x) for array, x in zip(operands, node.inputs, strict=True)]
    return run_reference(node.op, operands, attrs, node.dtype)


def is_costly(node: Node) -> bool:
    """Whether the node's reference may need far more memory than its operands and its result."""
    return "pads" in node.attrs or node.op in ATTENTIONS


def fold(node: Node) -> Node:
    """Folds a node whose operands are constants or sizes. Any other is given back as it is."""
    if node.op == "iota" and is_static(node.shape) and node.shape[0] <= SMALL:
        return constant(np.arange(node.shape[0]), I64)
    if not node.inputs or not all(x.constant or x.op == "sizes" for x in node.inputs):
        return node
    if not is_static(node.shape) or not all(map(is_static, node.attrs.values())):
        return node
    sources = [x.constant for x in node.inputs if x.constant]
    counts = [prod(x.shape) for x in node.inputs]
    try:
        if len(sources) == len(node.inputs):
            room = min(
                2 * sum(counts), _LARGEST_GROWTH_FACTOR * max(source.stored for source in sources)
            )
            if prod(node.shape) > max(_LARGEST_GROWTH, room) or is_costly(node):
                return node
            return constant(Constant.computed(node.op, sources, node.attrs, node.dtype, node.shape))
        if node.op in _SYMBOLIC and node.dtype == I64 and max(prod(node.shape), *counts) <= SMALL:
            arrays = [x.constant.array() if x.constant else evaluate(x, ()) for x in node.inputs]
            return sizes(evaluate(node, arrays).ravel().tolist(), node.shape)
    except (ModelError, OverflowError):
        pass  # The node stays, and is reported by its name if it ever runs.
    return node


def fold_deeply(wanted: Node) -> Node:
    """Folds a short chain of nodes at once, for a reader that cannot wait for the pass."""

    @cache
    def folded(node: Node, depth: int) -> Node | None:
        if node.constant or not depth:
            return node if node.constant else None
        inputs = tuple(takewhile(bool, (folded(x, depth - 1) for x in node.inputs)))
        if len(inputs) < len(node.inputs):
            return None
        result = fold(
            Node(node.op, tuple(filter(None, inputs)), node.attrs, node.dtype, node.shape)
        )
        return result if result.constant else None

    return folded(wanted, _DEEPEST_FOLD) or wanted


def scalar(node: Node) -> float | None:
    """Gives the value of a constant with one element, and None for any other node."""
    if node.constant is None or prod(node.shape) != 1:
        return None
    return float(node.constant.array().item())
