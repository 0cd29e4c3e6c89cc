"""Keeps data channels-last from one convolution to the next.

A reader of a channels-first format puts a transpose on each side of a convolution. This pass moves
the one behind it down through whatever follows, until it meets the next one and they cancel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hotshoe.graph import OPERATORS, Graph, Node, apply, build
from hotshoe.graph.folding import fold
from hotshoe.graph.ops.elementwise import ELEMENTWISE
from hotshoe.graph.sizes import same_shape


def _is_to_channels_first(node: Node) -> bool:
    """Whether the node is the transpose from channels last to channels first."""
    last = node.rank - 1
    return node.op == "transpose" and last > 1 and node.attrs["order"] == (0, last, *range(1, last))


def _channels_last(x: Node, rank: int) -> Node:
    return fold(build.move_axis(fold(build.with_rank(x, rank)), 1, -1))


def _moved(axis: int, rank: int) -> int:
    return {0: 0, 1: rank - 1}.get(axis, axis - 1)


def _reordered(values: tuple[Any, ...]) -> tuple[Any, ...]:
    return (values[0], *values[2:], values[1])


def _on_all_operands(node: Node) -> Node:
    operands = [_channels_last(x, node.rank) if x.rank else x for x in node.inputs]
    attrs = dict(node.attrs)
    if "axis" in attrs:
        attrs["axis"] = _moved(attrs["axis"], node.rank)
    for name in attrs.keys() & {"starts", "steps", "shape", "before", "after"}:
        attrs[name] = _reordered(attrs[name])
    return apply(node.op, *operands, **attrs)


def _reduction(node: Node) -> Node:
    axes = [_moved(axis, node.rank) for axis in node.attrs["axes"]]
    return build.reduce(node.op, node.inputs[0].inputs[0], axes)


def _gather(node: Node) -> Node | None:
    x, indices = node.inputs
    if indices.rank != 1:
        return None
    return build.gather(x.inputs[0], indices, _moved(node.attrs["axis"], node.rank))


def _reshape(node: Node) -> Node | None:
    """Handles a reshape that only joins or splits spatial axes."""
    x = node.inputs[0]
    if node.rank < 3 or not same_shape(node.shape[:2], x.shape[:2]):
        return None
    return build.reshape(x.inputs[0], _reordered(node.shape))


_ANY_LAYOUT = ("concat", "slice", "pad", "expand", "softmax", "argmax", "argmin", "cumsum")

# Each rule gives the node's result with channels last.
_RULES: dict[str, Callable[[Node], Node | None]] = {
    **dict.fromkeys((*ELEMENTWISE, *_ANY_LAYOUT, "quantize", "dequantize"), _on_all_operands),
    **{op: _reduction for op in OPERATORS if op.startswith("reduce_")},
    "gather": _gather,
    "reshape": _reshape,
}


def _sink(node: Node) -> Node | None:
    if not any(map(_is_to_channels_first, node.inputs)):
        return None
    if node.op == "transpose":
        return build.transpose(node.inputs[0], node.attrs["order"])
    keeps_rank = any(_is_to_channels_first(x) and x.rank == node.rank for x in node.inputs)
    rule = _RULES.get(node.op) if keeps_rank or node.op == "reshape" else None
    result = rule(node) if rule else None
    return build.move_axis(result, -1, 1) if result else None


def sink_transposes(graph: Graph) -> None:
    if any(node.op in ("conv", "conv_transpose", "max_pool", "avg_pool") for node in graph.nodes):
        graph.rewrite(_sink)
